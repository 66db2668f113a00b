//! The least of an HTTP client. It knows the gateway by its port alone, so it stays on loopback.

use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{default_provider, kx_group};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsConnector;

use crate::Result;

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n";
const LONGEST_REPLY: usize = 2048;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

/// Full handshakes with X25519 alone, so that every gateway does the same sums.
pub(crate) fn tls_settings(certificate: CertificateDer<'static>) -> Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    roots.add(certificate)?;
    let provider = CryptoProvider { kx_groups: vec![kx_group::X25519], ..default_provider() };
    let builder = ClientConfig::builder_with_provider(provider.into());
    let builder = builder.with_safe_default_protocol_versions()?;
    let mut settings = builder.with_root_certificates(roots).with_no_client_auth();
    settings.resumption = Resumption::disabled();
    Ok(Arc::new(settings))
}

pub(crate) fn client_hello(settings: &Arc<ClientConfig>) -> Result<Vec<u8>> {
    let mut hello = Vec::new();
    ClientConnection::new(settings.clone(), server_name())?.write_tls(&mut hello)?;
    Ok(hello)
}

fn server_name() -> ServerName<'static> {
    Ipv4Addr::LOCALHOST.into()
}

/// One of 65,536 loopback addresses in a `group`.
#[derive(Clone, Copy)]
pub(crate) struct Source {
    pub(crate) group: u8,
    pub(crate) number: u32,
}

#[derive(Clone)]
pub(crate) struct Dialler {
    pub(crate) port: u16,
    pub(crate) tls: Option<TlsConnector>,
}

impl Dialler {
    pub(crate) async fn connect_tcp(&self, source: Source) -> io::Result<TcpStream> {
        let socket = TcpSocket::new_v4()?;
        // Closing with a reset leaves no port in TIME_WAIT.
        SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
        socket.set_nodelay(true)?;
        let [.., high, low] = source.number.to_be_bytes();
        socket.bind((Ipv4Addr::new(127, source.group, high, low), 0).into())?;
        socket.connect((Ipv4Addr::LOCALHOST, self.port).into()).await
    }

    pub(crate) async fn connect(&self, source: Source) -> io::Result<Box<dyn Stream>> {
        let stream = self.connect_tcp(source).await?;
        Ok(match &self.tls {
            Some(connector) => Box::new(connector.connect(server_name(), stream).await?),
            None => Box::new(stream),
        })
    }
}

/// Sends one request, reads its reply to the end, and gives the status.
pub(crate) async fn exchange(stream: &mut dyn Stream) -> io::Result<u16> {
    stream.write_all(REQUEST).await?;
    stream.flush().await?;
    let (mut reply, mut filled) = ([0; LONGEST_REPLY], 0);
    loop {
        match stream.read(&mut reply[filled..]).await? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            read => filled += read,
        }
        if let Some(status) = status_once_whole(&reply[..filled]) {
            return Ok(status);
        }
    }
}

fn status_once_whole(reply: &[u8]) -> Option<u16> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut head = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(size) = head.parse(reply).ok()? else { return None };
    let length = head.headers.iter().find(|h| h.name.eq_ignore_ascii_case("content-length"))?;
    let length: usize = str::from_utf8(length.value).ok()?.parse().ok()?;
    head.code.filter(|_| reply.len() >= size + length)
}
