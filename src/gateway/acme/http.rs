//! Requests to the CA. The ACME crate's own client limits neither an answer's size nor its time.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST, RETRY_AFTER, USER_AGENT};
use http::response::Parts;
use http::uri::Scheme;
use http::{HeaderValue, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use instant_acme::{BodyWrapper, BytesResponse, HttpClient};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::certificate::Millis;
use crate::gateway::tls::Connector;

const LARGEST_ANSWER: usize = 256 * 1024;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: u64 = 7 * 24 * 3600;
const AGENT: &str = concat!("sluicegate/", env!("CARGO_PKG_VERSION"));

type Outgoing = Request<BodyWrapper<Bytes>>;
type AnyError = Box<dyn Error + Send + Sync>;

/// For one job. Each request has a connection of its own.
#[derive(Clone)]
pub(super) struct Http {
    connector: Arc<Connector>,
    /// The longest `Retry-After` that came with an error, in seconds. The crate does not pass it on.
    wait: Arc<AtomicU64>,
}

impl Http {
    pub(super) fn new(connector: Arc<Connector>) -> Self {
        Self { connector, wait: Arc::default() }
    }

    pub(super) fn wait(&self) -> Millis {
        self.wait.load(Relaxed) * 1000
    }

    async fn send(self, mut request: Outgoing) -> Result<BytesResponse, AnyError> {
        let url = request.uri().clone();
        let authority = url.authority().filter(|_| url.scheme() == Some(&Scheme::HTTPS));
        let authority = authority.ok_or("it names a URL that is not https")?;
        *request.uri_mut() = url.path_and_query().map_or("/", |it| it.as_str()).parse()?;
        request.headers_mut().insert(HOST, authority.as_str().parse()?);
        request.headers_mut().insert(USER_AGENT, HeaderValue::from_static(AGENT));

        let host = authority.host().trim_matches(['[', ']']);
        let socket = connect(host, authority.port_u16().unwrap_or(443)).await?;
        let name = host.to_owned().try_into()?;
        let stream = self.connector.connect(&name, socket, true).await?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let exchange = async {
            let (parts, body) = sender.send_request(request).await?.into_parts();
            Ok::<_, AnyError>((
                parts,
                Limited::new(body, LARGEST_ANSWER).collect().await?.to_bytes(),
            ))
        };
        // The exchange learns of the connection's errors too.
        let driving = async {
            connection.await.ok();
            std::future::pending().await
        };
        let (mut parts, body) = tokio::select! {
            answer = exchange => answer?,
            never = driving => never,
        };
        self.check(&mut parts)?;
        Ok(BytesResponse { parts, body: Box::new(body) })
    }

    fn check(&self, Parts { status, headers, .. }: &mut Parts) -> Result<(), AnyError> {
        // The crate would overflow on a huge one, and poll without pause on a zero.
        if let Some(seconds) = headers.remove(RETRY_AFTER).as_ref().and_then(seconds_in) {
            let seconds = seconds.clamp(1, LONGEST_RETRY_AFTER);
            headers.insert(RETRY_AFTER, seconds.into());
            if *status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error() {
                self.wait.fetch_max(seconds, Relaxed);
            }
        }
        let media_type = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
        let is_problem = status.as_u16() >= 400 && media_type.is_some_and(|it| it.contains("json"));
        if status.is_success() || is_problem {
            Ok(())
        } else {
            Err(format!("it answers {status}").into())
        }
    }
}

impl HttpClient for Http {
    fn request(
        &self,
        request: Outgoing,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, instant_acme::Error>> + Send>> {
        let host = request.uri().host().unwrap_or_default().to_owned();
        let sending = timeout(REQUEST_TIMEOUT, self.clone().send(request));
        Box::pin(async move {
            let answer = sending.await.unwrap_or_else(|_| Err("it did not answer in time".into()));
            // `is_away_or_busy` knows it by this type.
            let failed = |why| io::Error::other(format!("cannot use {host}: {why}"));
            answer.map_err(|why| instant_acme::Error::Other(failed(why).into()))
        })
    }
}

/// An address that drops packets, as IPv6 does on some networks, must leave time for the next.
async fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut last = io::Error::other("its name has no address");
    for address in lookup_host((host, port)).await? {
        match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(socket)) => return socket.set_nodelay(true).map(|()| socket),
            Ok(Err(error)) => last = error,
            Err(elapsed) => last = elapsed.into(),
        }
    }
    Err(last)
}

fn seconds_in(value: &HeaderValue) -> Option<u64> {
    let text = value.to_str().ok()?.trim();
    text.parse().ok().or_else(|| {
        let time = httpdate::parse_http_date(text).ok()?;
        Some(time.duration_since(SystemTime::now()).unwrap_or_default().as_secs() + 1)
    })
}
