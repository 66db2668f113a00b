//! A directory in front of pebble's, for what pebble lacks: renewal information, and bad answers.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::pebble::Pebble;

pub struct Front {
    pub port: u16,
    shared: Arc<Shared>,
    _task: JoinSet<()>,
}

struct Shared {
    directory: String,
    /// A status, a `Retry-After` and a body.
    answer: Mutex<(u16, String, String)>,
    paths: Mutex<Vec<String>>,
}

impl Front {
    /// The directory's `entry` leads here, and all others to pebble.
    pub async fn start(pebble: &Pebble, entry: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let mut directory: Value = pebble.fetch(pebble.port, "/dir").await.parse().unwrap();
        directory[entry] = format!("https://127.0.0.1:{port}/own").into();
        let answer = Mutex::new((404, "1".into(), String::new()));
        let shared =
            Arc::new(Shared { directory: directory.to_string(), answer, paths: Mutex::default() });
        let (acceptor, state) = (pebble.ca.server("127.0.0.1", "", false), shared.clone());
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (accepting, state) =
                    (acceptor.accept(listener.accept().await.unwrap().0), state.clone());
                connections.spawn(async move {
                    let stream = TokioIo::new(accepting.await.ok()?);
                    let service = service_fn(|request| {
                        std::future::ready(Ok::<_, Infallible>(state.answer(&request)))
                    });
                    http1::Builder::new().serve_connection(stream, service).await.ok()
                });
            }
        });
        Self { port, shared, _task: task }
    }

    pub fn answer(&self, status: u16, retry_after: impl ToString, body: impl ToString) {
        *self.shared.answer.lock() = (status, retry_after.to_string(), body.to_string());
    }

    /// Those of the requests to its own entry.
    pub fn paths(&self) -> Vec<String> {
        self.shared.paths.lock().clone()
    }
}

impl Shared {
    fn answer<B>(&self, request: &Request<B>) -> Response<Full<Bytes>> {
        let response = Response::builder().header("content-type", "application/json");
        if request.uri() == "/dir" {
            return response.body(self.directory.clone().into()).unwrap();
        }
        self.paths.lock().push(request.uri().to_string());
        let (status, retry_after, body) = self.answer.lock().clone();
        response.status(status).header("retry-after", retry_after).body(body.into()).unwrap()
    }
}
