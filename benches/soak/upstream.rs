//! An upstream that writes down the requests that reach it, in a file that outlasts its death.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::TcpListener;

use crate::{Result, time};

/// Each line is a request's `X-Entry`, when it arrived, and when the work on it ended.
pub(crate) const LEDGER: &str = "ledger";

/// Every body, in either direction, is the start of this. Its period is no buffer's size.
pub(crate) static PATTERN: LazyLock<Bytes> =
    LazyLock::new(|| (0..1_000_000).map(|place| (place % 251) as u8).collect());

pub(crate) fn serve(port_file: &Path) -> Result<()> {
    let port: u16 = fs::read_to_string(port_file)?.parse()?;
    let ledger = Arc::new(File::options().create(true).append(true).open(LEDGER)?);
    LazyLock::force(&PATTERN);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        loop {
            let (stream, ledger) = (listener.accept().await?.0, ledger.clone());
            stream.set_nodelay(true).ok();
            tokio::spawn(async move {
                let service = service_fn(|request| answer(request, ledger.clone()));
                let server = auto::Builder::new(TokioExecutor::new());
                server.serve_connection(TokioIo::new(stream), service).await.ok();
            });
        }
    })
}

async fn answer(
    request: Request<Incoming>,
    ledger: Arc<File>,
) -> io::Result<Response<Full<Bytes>>> {
    let (arrived, (head, body)) = (time::now(), request.into_parts());
    let field = |name| head.headers.get(name)?.to_str().ok();
    let number = |name| field(name).and_then(|text| text.parse::<usize>().ok()).unwrap_or(0);
    let upload = body.collect().await.map_err(io::Error::other)?.to_bytes();
    if let milliseconds @ 1.. = number("x-work") {
        tokio::time::sleep(Duration::from_millis(milliseconds as u64)).await;
    }
    if let Some(entry) = field("x-entry") {
        // In one write, as both upstreams append to it.
        (&*ledger).write_all(format!("{entry} {arrived} {}\n", time::now()).as_bytes())?;
    }
    let start = |name| PATTERN.slice(..number(name).min(PATTERN.len()));
    let is_whole = upload == start("x-upload");
    let body = if is_whole { start("x-download").into() } else { "a wrong upload".into() };
    // So that it can be compressed, and can stand for an auth service's answer.
    let head =
        Response::builder().header("content-type", "text/plain").header("x-consumer", "acme");
    head.body(body).map_err(io::Error::other)
}
