//! An upstream that remembers what reached it.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, Version};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::eventually;

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    pub target: String,
    pub version: Version,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub at: Instant,
    /// Counts the API's connections from 0.
    pub connection: usize,
}

/// Speaks HTTP/1 and plain HTTP/2, and answers `ok`. A request steers its own answer:
/// `X-Status` sets the status, `X-Reply-NAME` sets the header `NAME`, and `X-Hold` keeps the
/// answer back until [`Api::release`].
pub struct Api {
    pub address: SocketAddr,
    pub url: String,
    shared: Arc<Shared>,
    _task: JoinSet<()>,
}

struct Shared {
    seen: Mutex<Vec<Seen>>,
    releases: watch::Sender<()>,
}

impl Api {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let shared = Arc::new(Shared { seen: Mutex::default(), releases: watch::Sender::new(()) });
        let mut task = JoinSet::new();
        task.spawn(accept(listener, shared.clone()));
        Self { address, url: format!("http://{address}"), shared, _task: task }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.shared.seen.lock().clone()
    }

    pub fn last(&self) -> Seen {
        self.shared.seen.lock().last().expect("nothing reached the API").clone()
    }

    pub fn count(&self) -> usize {
        self.shared.seen.lock().len()
    }

    pub async fn wait_for(&self, count: usize) {
        eventually("requests reach the API", async || self.count() >= count).await;
    }

    /// Answers the requests that are held now.
    pub fn release(&self) {
        self.shared.releases.send_replace(());
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    for connection in 0.. {
        let (stream, _) = listener.accept().await.unwrap();
        stream.set_nodelay(true).unwrap();
        let shared = shared.clone();
        connections.spawn(async move {
            let service = service_fn(|request| answer(request, connection, shared.clone()));
            let mut builder = auto::Builder::new(TokioExecutor::new());
            builder.http2().max_header_list_size(128 * 1024);
            builder.serve_connection(TokioIo::new(stream), service).await.ok();
        });
    }
}

async fn answer(
    request: Request<Incoming>,
    connection: usize,
    shared: Arc<Shared>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let ((head, body), at) = (request.into_parts(), Instant::now());
    let Ok(body) = body.collect().await else { return Ok(Response::default()) };
    let mut released = shared.releases.subscribe();
    shared.seen.lock().push(Seen {
        method: head.method.to_string(),
        target: head.uri.path_and_query().unwrap().to_string(),
        version: head.version,
        headers: head.headers.clone(),
        body: body.to_bytes(),
        at,
        connection,
    });
    if head.headers.contains_key("x-hold") {
        released.changed().await.unwrap();
    }
    let mut response = Response::builder();
    for (name, value) in &head.headers {
        if name == "x-status" {
            response = response.status(value.as_bytes());
        } else if let Some(name) = name.as_str().strip_prefix("x-reply-") {
            response = response.header(name, value);
        }
    }
    Ok(response.body("ok".into()).unwrap())
}
