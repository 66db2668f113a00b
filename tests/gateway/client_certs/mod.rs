//! Client certificates, with real clients.

mod attributes;
mod changes;
mod programs;
mod verifying;

use std::net::SocketAddr;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::version::{TLS12, TLS13};
use rustls::{HandshakeKind, SupportedProtocolVersion};
use tokio::net::TcpStream;

use crate::proxy::kit::pki::{Ca, Pair, TlsClient, named};
use crate::support::*;

const REQUIRED: &str = "client_ca = 'a.pem'";
const OPTIONAL: &str = "client_ca = 'a.pem'\nclient_auth = 'optional'";
/// Each answers with the name that it sees.
const ROUTES: &str = "route_defaults.respond.body = '{client_cert}'
    routes = [{ path = '/', client_auth = 'optional' }, { path = '/private', client_auth = 'required' }]";
/// Each version of TLS with each version of HTTP.
static PROTOCOLS: [(&SupportedProtocolVersion, &str); 4] =
    [(&TLS12, "http/1.1"), (&TLS12, "h2"), (&TLS13, "http/1.1"), (&TLS13, "h2")];

/// A folder with the server's certificate, and the CAs `a.pem` and `b.pem`.
struct Site {
    folder: Folder,
    server: Ca,
    a: Ca,
    b: Ca,
}

/// With a TLS listener for each of these settings.
fn config(rest: &str, listeners: &[&str]) -> String {
    let listener = |settings| format!("{LISTENER}tls = {{ cert = 'server.pem' }}\n{settings}\n");
    format!("{rest}\n{}", listeners.iter().map(listener).collect::<String>())
}

impl Site {
    fn new() -> Self {
        let (folder, server, a, b) = (Folder::new(), Ca::new(), Ca::named("A"), Ca::named("B"));
        folder.write("server.pem", server.issue(&["a.test", "b.test"]).combined());
        folder.write("a.pem", a.pem());
        folder.write("b.pem", b.pem());
        Self { folder, server, a, b }
    }

    async fn start(&self, rest: &str, listeners: &[&str]) -> Gateway {
        self.folder.write_config(&config(rest, listeners));
        Gateway::start_in(&self.folder).await
    }

    /// One for each of [`PROTOCOLS`].
    fn clients(&self, pair: Option<&Pair>) -> [TlsClient; 4] {
        PROTOCOLS.map(|(version, alpn)| self.server.client_with(pair, version, alpn))
    }

    /// What every kind of client gets, each on a new connection.
    async fn outcome(&self, pair: Option<&Pair>, address: SocketAddr, path: &str) -> String {
        let mut all = Vec::new();
        for client in self.clients(pair) {
            all.push(Connection::open(&client, address).await.get(path).await);
        }
        assert!(all.iter().all(|it| *it == all[0]), "{all:?}");
        all.remove(0)
    }
}

struct Connection {
    sender: Option<Sender>,
    is_resumed: bool,
}

enum Sender {
    Http1(http1::SendRequest<Empty<Bytes>>),
    Http2(http2::SendRequest<Empty<Bytes>>),
}

impl Connection {
    async fn open(client: &TlsClient, address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).await.unwrap();
        let Ok(stream) = client.over(socket, "a.test").await else {
            return Self { sender: None, is_resumed: false };
        };
        let session = stream.get_ref().1;
        let is_resumed = session.handshake_kind() == Some(HandshakeKind::Resumed);
        let (is_http2, io) = (session.alpn_protocol() == Some(b"h2"), TokioIo::new(stream));
        let sender = if is_http2 {
            http2::handshake(TokioExecutor::new(), io).await.ok().map(|(sender, driver)| {
                tokio::spawn(driver);
                Sender::Http2(sender)
            })
        } else {
            let (sender, driver) = http1::handshake(io).await.unwrap();
            tokio::spawn(driver);
            Some(Sender::Http1(sender))
        };
        Self { sender, is_resumed }
    }

    async fn get(&mut self, path: &str) -> String {
        self.send(http::Request::get(format!("https://a.test{path}"))).await
    }

    /// The body of a 200, another status, or `closed`.
    async fn send(&mut self, head: http::request::Builder) -> String {
        let mut request = head.body(Empty::new()).unwrap();
        let response = match &mut self.sender {
            Some(Sender::Http1(sender)) => {
                let host = request.uri().host().unwrap().parse().unwrap();
                request.headers_mut().insert("host", host);
                in_time(sender.ready()).await.ok();
                in_time(sender.send_request(request)).await.ok()
            }
            Some(Sender::Http2(sender)) => in_time(sender.send_request(request)).await.ok(),
            None => None,
        };
        let Some((head, body)) = response.map(|it| it.into_parts()) else { return "closed".into() };
        let body = in_time(body.collect()).await.unwrap().to_bytes();
        match head.status.as_u16() {
            200 => String::from_utf8(body.into()).unwrap(),
            status => status.to_string(),
        }
    }

    async fn wait_until_closed(&self) {
        let is_closed = async || match &self.sender {
            Some(Sender::Http1(sender)) => sender.is_closed(),
            Some(Sender::Http2(sender)) => sender.is_closed(),
            None => true,
        };
        eventually("the gateway closes the connection", is_closed).await;
    }
}
