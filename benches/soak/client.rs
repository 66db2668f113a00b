//! One connection to the gateway, over any of its protocols.

use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use flate2::read::GzDecoder;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::task::AbortHandle;

use crate::Result;
use crate::dial::{Dialler, Protocol};
use crate::upstream::PATTERN;

/// Far beyond the gateway's own timeouts, so only a request that is stuck meets it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// A request, with what the upstream is to do about it.
#[derive(Clone, Default)]
pub(crate) struct Ask {
    pub(crate) route: String,
    pub(crate) key: String,
    /// For the upstream's ledger.
    pub(crate) entry: Option<String>,
    pub(crate) upload: usize,
    pub(crate) download: usize,
    pub(crate) work: Duration,
}

impl Ask {
    pub(crate) fn small(route: &str) -> Self {
        Self { route: route.into(), download: 100, ..Self::default() }
    }
}

pub(crate) enum Answer {
    Reply,
    /// One of the gateway's own, by status.
    Refusal(u16),
    Corrupt,
}

/// Dropping it hangs up at once.
pub(crate) struct Client {
    sender: Sender,
    connection: AbortHandle,
}

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

impl Client {
    pub(crate) async fn connect(dialler: &Dialler) -> Result<Self> {
        let stream = TokioIo::new(dialler.connect().await?);
        let (sender, connection) = if dialler.protocol == Protocol::Http2 {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
            (Sender::Http2(sender), tokio::spawn(connection))
        } else {
            let (sender, connection) = http1::handshake(stream).await?;
            (Sender::Http1(sender), tokio::spawn(connection))
        };
        Ok(Self { sender, connection: connection.abort_handle() })
    }

    /// Reads the answer to its end, and checks its body.
    pub(crate) async fn ask(&mut self, ask: &Ask) -> Result<Answer> {
        let (head, body) = self.begin(ask).await?.into_parts();
        let mut body = body.collect().await?.to_bytes();
        if head.headers.contains_key("content-encoding") {
            let mut plain = Vec::new();
            GzDecoder::new(&body[..]).read_to_end(&mut plain)?;
            body = plain.into();
        }
        Ok(match head.status.as_u16() {
            200 if body == PATTERN[..ask.download] => Answer::Reply,
            status @ 400.. if body.starts_with(br#"{"error":"#) => Answer::Refusal(status),
            _ => Answer::Corrupt,
        })
    }

    /// Returns with the answer's head.
    pub(crate) async fn begin(&mut self, ask: &Ask) -> Result<Response<Incoming>> {
        let mut request = Request::builder()
            .method(if ask.upload > 0 { Method::POST } else { Method::GET })
            .header("accept-encoding", "gzip")
            .header("x-key", &ask.key)
            .header("x-upload", ask.upload)
            .header("x-download", ask.download)
            .header("x-work", ask.work.as_millis() as u64);
        if let Some(entry) = &ask.entry {
            request = request.header("x-entry", entry);
        }
        let (route, body) = (&ask.route, Full::new(PATTERN.slice(..ask.upload)));
        Ok(match &mut self.sender {
            Sender::Http1(sender) => {
                let request = request.uri(format!("/{route}")).header("host", "127.0.0.1");
                sender.ready().await?;
                sender.send_request(request.body(body)?).await?
            }
            Sender::Http2(sender) => {
                let request = request.uri(format!("https://127.0.0.1/{route}"));
                sender.ready().await?;
                sender.send_request(request.body(body)?).await?
            }
        })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.connection.abort();
    }
}
