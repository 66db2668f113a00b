//! The same requests as the gateway reads them and as hyper does, for fuzzing and for the tests.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "test code, which fails by panicking")]

use std::cell::RefCell;

use std::future::poll_fn;
use std::io::Cursor;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::FutureExt;
use http::request::Parts;
use http::{HeaderMap, Request, Response};
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::request;
use super::wire::{IncomingBody, Wire};
use crate::http::{Stream, is_hop_by_hop};

/// Either reader may stop before the other, but they never see different requests.
pub(crate) fn fuzz(input: &[u8]) {
    let whole = ours(client([input].into_iter()));
    for step in crate::tools::fuzz::steps(input) {
        assert_eq!(ours(client(input.chunks(step))), whole, "{step}");
    }
    if !whole.is_empty() {
        whole.iter().zip(&hypers(input)).for_each(|(ours, hypers)| assert_eq!(ours, hypers));
    }
}

/// A client that sends these pieces, one to a read, and closes.
pub(super) fn client<'a>(pieces: impl DoubleEndedIterator<Item = &'a [u8]>) -> Box<dyn Stream> {
    let end: Box<dyn AsyncRead + Unpin> = Box::new(tokio::io::empty());
    let reader = pieces.rfold(end, |rest, piece| Box::new(Cursor::new(piece.to_vec()).chain(rest)));
    Box::new(tokio::io::join(reader, tokio::io::sink()))
}

pub(super) fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

#[derive(Debug, PartialEq)]
pub(super) struct Reading {
    line: String,
    headers: HeaderMap,
    body: Bytes,
    trailers: Vec<String>,
}

async fn reading(mut head: Parts, body: impl Body<Data = Bytes>) -> Option<Reading> {
    let body = body.collect().await.ok()?;
    let trailers = body.trailers().into_iter().flatten().filter(|(name, _)| !is_hop_by_hop(name));
    let trailers = trailers.map(|(name, value)| format!("{name}: {value:?}")).collect();
    // The body's own length stands for it.
    head.headers.remove("content-length");
    let line = format!("{} {} {:?}", head.method, head.uri, head.version);
    Some(Reading { line, headers: head.headers, trailers, body: body.to_bytes() })
}

pub(super) fn ours(client: Box<dyn Stream>) -> Vec<Reading> {
    let (wire, mut all) = (Rc::new(RefCell::new(Wire::new(client))), Vec::new());
    let reading_all = async {
        loop {
            let head = poll_fn(|context| wire.borrow_mut().poll_head(context)).await.ok()??;
            let (head, terms) = request::parse(&head.ok()?).ok()?;
            wire.borrow_mut().begin_body(terms.body, terms.awaits_continue);
            all.push(reading(head, IncomingBody(wire.clone())).await?);
            terms.keeps_alive.then_some(())?;
        }
    };
    let _: Option<()> = reading_all.now_or_never().expect("it waits though the client has closed");
    all
}

pub(super) fn hypers(bytes: &[u8]) -> Vec<Reading> {
    let all = RefCell::new(Vec::new());
    let service = hyper::service::service_fn(async |request: Request<Incoming>| {
        let (head, body) = request.into_parts();
        let reading = reading(head, body).await.ok_or("broken")?;
        all.borrow_mut().push(reading);
        Ok::<_, &str>(Response::new(String::new()))
    });
    let io = TokioIo::new(client([bytes].into_iter()));
    block_on(
        hyper::server::conn::http1::Builder::new().half_close(true).serve_connection(io, service),
    )
    .ok();
    all.into_inner()
}
