//! The response reader against hyper's client, and against damage.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use http::{HeaderMap, Method, Request};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use proptest::prelude::*;
use proptest::sample::select;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Connection, is_hop_by_hop};
use crate::testing::{damaged, fields, seeded};
use crate::upstream::{LARGEST_HEAD, Outbound, Upload};

/// A server that waits for a request, gives its answer in these pieces, and closes.
struct Recording {
    pieces: VecDeque<Vec<u8>>,
    is_asked: bool,
}

impl Recording {
    fn new(bytes: &[u8], step: usize) -> Self {
        Self { pieces: bytes.chunks(step).map(Vec::from).collect(), is_asked: false }
    }

    fn split_at(bytes: &[u8], at: usize) -> Self {
        let pieces = [&bytes[..at], &bytes[at..]].into_iter().filter(|piece| !piece.is_empty());
        Self { pieces: pieces.map(Vec::from).collect(), is_asked: false }
    }
}

impl AsyncRead for Recording {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.is_asked {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        if let Some(mut piece) = self.pieces.pop_front() {
            if piece.len() > buffer.remaining() {
                self.pieces.push_front(piece.split_off(buffer.remaining()));
            }
            buffer.put_slice(&piece);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Recording {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.is_asked = true;
        Poll::Ready(Ok(data.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[derive(Debug, PartialEq)]
struct Reading {
    status: u16,
    headers: HeaderMap,
    body: Vec<u8>,
    trailers: HeaderMap,
}

/// The whole response if there is one, and whether the connection would be kept.
fn ours(server: Recording, method: &Method) -> Option<(Reading, bool)> {
    use std::future::poll_fn;
    let mut connection = Connection::new(Box::new(server), 0);
    connection.begin(&Outbound { method, ..Outbound::get("/") }, "a", Some(0));
    let exchange = async {
        let mut upload = Upload::default();
        poll_fn(|context| connection.poll_send(context, &mut upload, &mut false)).await.unwrap();
        let head = poll_fn(|context| connection.poll_head(context)).await.ok()?;
        let (mut body, mut trailers) = (Vec::new(), HeaderMap::new());
        while let Some(frame) = poll_fn(|context| connection.poll_frame(context)).await.ok()? {
            body.extend(frame.data_ref().into_iter().flatten());
            trailers.extend(frame.into_trailers().unwrap_or_default());
        }
        let reading = Reading {
            status: head.status.into(),
            headers: head.fields.into_map(0).unwrap(),
            body,
            trailers,
        };
        Some((reading, connection.finish()))
    };
    exchange.now_or_never().expect("it waits though the server has closed")
}

fn hypers(bytes: &[u8], method: &Method) -> Option<Reading> {
    let exchange = async {
        let server = TokioIo::new(Recording::new(bytes, usize::MAX));
        let (mut sender, connection) = hyper::client::conn::http1::handshake(server).await.ok()?;
        tokio::spawn(connection);
        let request = Request::builder().method(method).body(String::new()).unwrap();
        let (head, body) = sender.send_request(request).await.ok()?.into_parts();
        let body = body.collect().await.ok()?;
        let (mut headers, mut trailers) =
            (head.headers, body.trailers().cloned().unwrap_or_default());
        crate::upstream::remove_fields(&mut headers, is_hop_by_hop);
        crate::upstream::remove_fields(&mut trailers, is_hop_by_hop);
        if head.status == 204 {
            headers.remove("content-length");
        }
        Some(Reading {
            status: head.status.into(),
            headers,
            body: body.to_bytes().into(),
            trailers,
        })
    };
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(exchange)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Framing {
    Length,
    Chunks,
    Close,
}

#[derive(Clone, Debug)]
struct Sample {
    method: Method,
    text: String,
    ends_by_close: bool,
    is_reusable: bool,
}

prop_compose! {
    fn sound_response()(
        method in select(vec![Method::GET, Method::GET, Method::POST, Method::HEAD]),
        interim in select(vec!["", "", "HTTP/1.1 100 Continue\r\n\r\n", "HTTP/1.1 103 \r\nA: b\r\n\r\n"]),
        status in select(vec!["200 OK", "200", "204 No Content", "304 ", "404 Not Found", "599 é"]),
        framing in select(vec![Framing::Length, Framing::Chunks, Framing::Close]),
        connection in select(vec!["", "Connection: Close\r\n", "connection: keep-alive\r\n"]),
        is_old: bool,
        chunks in prop::collection::vec(("[0a\r\n;]{1,20}", "0?", "( |;a|;a=\"b\")?"), 0..4),
        headers in fields(),
        trailers in fields(),
    ) -> Sample {
        let is_old = is_old && framing != Framing::Chunks;
        let plain: String = chunks.iter().map(|(data, ..)| &**data).collect();
        let chunk = |(data, zero, extension): &(String, String, String)| {
            format!("{zero}{:X}{extension}\r\n{data}\r\n", data.len())
        };
        let (field, body) = match framing {
            _ if status.starts_with("204") => (String::new(), String::new()),
            Framing::Length => (format!("Content-Length: {}\r\n", plain.len()), plain),
            Framing::Chunks => (
                "Transfer-Encoding: Chunked\r\n".into(),
                format!("{}0\r\n{trailers}\r\n", chunks.iter().map(chunk).collect::<String>()),
            ),
            Framing::Close => (String::new(), plain),
        };
        let has_body = method != Method::HEAD && !["204", "304"].contains(&&status[..3]);
        let (body, minor) = (if has_body { &body } else { "" }, u8::from(!is_old));
        let ends_by_close = has_body && framing == Framing::Close;
        let stays = if is_old { connection.contains("keep") } else { !connection.contains("Close") };
        Sample {
            text: format!("{interim}HTTP/1.{minor} {status}\r\n{headers}{field}{connection}\r\n{body}"),
            is_reusable: stays && !ends_by_close,
            ends_by_close,
            method,
        }
    }
}

fn damaged_response() -> impl Strategy<Value = (Method, Vec<u8>)> {
    sound_response().prop_flat_map(|sample| (Just(sample.method), damaged(sample.text)))
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_sound_response_reads_as_in_hyper_at_any_split(sample in sound_response()) {
        let (bytes, method) = (sample.text.as_bytes(), &sample.method);
        let expected = Some((hypers(bytes, method).unwrap(), sample.is_reusable));
        prop_assert_eq!(&ours(Recording::new(bytes, 1), method), &expected);
        for at in 0..bytes.len() {
            prop_assert_eq!(&ours(Recording::split_at(bytes, at), method), &expected, "{}", at);
        }
    }

    #[test]
    fn no_part_of_a_framed_response_passes_for_the_whole(sample in sound_response()) {
        prop_assume!(!sample.ends_by_close);
        let bytes = sample.text.as_bytes();
        for length in 0..bytes.len() {
            prop_assert_eq!(ours(Recording::new(&bytes[..length], 7), &sample.method), None);
        }
    }

    #[test]
    fn a_connection_with_bytes_to_spare_is_not_kept(sample in sound_response(), spare in "(?s).{1,9}") {
        let server = Recording::new((sample.text + &spare).as_bytes(), usize::MAX);
        prop_assert!(!ours(server, &sample.method).unwrap().1);
    }
}

proptest! {
    #![proptest_config(seeded(5000))]

    /// Either reader may refuse what the other takes, but they never see different responses.
    #[test]
    fn a_damaged_response_is_refused_or_reads_as_in_hyper(
        (method, bytes) in damaged_response(),
        step in 1..9usize,
    ) {
        let read = |step| ours(Recording::new(&bytes, step), &method).map(|(reading, _)| reading);
        let whole = read(usize::MAX);
        prop_assert_eq!(&read(step), &whole);
        if let (Some(ours), Some(theirs)) = (whole, hypers(&bytes, &method)) {
            prop_assert_eq!((ours.status, ours.body), (theirs.status, theirs.body));
        }
    }
}

#[test]
fn nothing_that_must_be_read_whole_may_pass_its_cap_however_it_arrives() {
    let (long, head) =
        ("a".repeat(LARGEST_HEAD), "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n");
    for text in [
        format!("{head}A: {long}\r\n\r\n0\r\n\r\n"),
        format!("{head}{}\r\n0\r\n\r\n", "A: b\r\n".repeat(300)),
        format!("{head}\r\n0;{}\r\n\r\n", &long[..6000]),
        format!("{head}\r\n0\r\nA: {long}\r\n\r\n"),
        format!("{}{head}\r\n0\r\n\r\n", "HTTP/1.1 100 Continue\r\n\r\n".repeat(17)),
    ] {
        for step in [1000, usize::MAX] {
            assert!(ours(Recording::new(text.as_bytes(), step), &Method::GET).is_none(), "{step}");
        }
    }
}
