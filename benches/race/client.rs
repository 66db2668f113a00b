//! Keeps connections to a proxy open from round to round, and checks every answer.
//!
//! h2load cannot. Its connections also walk a list of URIs in step, so requests that are in
//! progress together would share a few keys.

use std::cell::Cell;
use std::io::Write;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use h2::client::SendRequest;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{Builder, Runtime};

use crate::Result;
use crate::configs::REPLY;
use crate::dial::{Dialler, Protocol, Stream};
use crate::load::{CONNECTIONS, STREAMS};

const TIME_LIMIT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
pub(crate) enum Answer<'a> {
    Reply,
    Refusal,
    /// One of these statuses, with any body.
    Among(&'a [u16]),
    /// A refusal, or else a reply, which is counted here.
    Counted(&'a Cell<u64>),
}

impl Answer<'_> {
    fn check(self, status: u16, body: &[u8]) -> Result<()> {
        let is_right = match self {
            Self::Reply => status == 200 && body == REPLY.as_bytes(),
            Self::Among(statuses) => statuses.contains(&status),
            Self::Counted(passed) if status == 200 => {
                passed.update(|count| count + 1);
                body == REPLY.as_bytes()
            }
            Self::Refusal | Self::Counted(_) => {
                status == 429 && str::from_utf8(body)?.contains("Too Many Requests")
            }
        };
        if !is_right {
            let body = String::from_utf8_lossy(body);
            return Err(format!("a wrong answer, with status {status}:\n{body}").into());
        }
        Ok(())
    }
}

/// Runs clients on this thread, for a bounded time.
pub(crate) struct Driver(Runtime);

impl Driver {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(Builder::new_current_thread().enable_all().build()?))
    }

    pub(crate) fn run<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let bounded = async { tokio::time::timeout(TIME_LIMIT, work).await };
        self.0.block_on(bounded).map_err(|_| "the requests took too long")?
    }
}

pub(crate) struct Clients {
    pub(crate) lanes: Vec<Lane>,
    pub(crate) driver: Driver,
    /// How many requests an HTTP/1.1 connection sends at a time.
    pub(crate) pipeline: u32,
    pub(crate) sent: u32,
}

impl Clients {
    pub(crate) fn connect(dialler: &Dialler, lanes: u32) -> Result<Self> {
        let mut clients = Self { lanes: Vec::new(), driver: Driver::new()?, pipeline: 1, sent: 0 };
        clients.add(dialler, lanes)?;
        Ok(clients)
    }

    pub(crate) fn add(&mut self, dialler: &Dialler, lanes: u32) -> Result<()> {
        let wanted = self.lanes.len() + lanes as usize;
        while self.lanes.len() < wanted {
            self.lanes.extend(self.driver.run(Lane::open(dialler))?);
        }
        Ok(())
    }

    /// With as many lanes as the race has connections.
    pub(crate) fn usual(dialler: &Dialler) -> Result<Self> {
        Self::connect(dialler, CONNECTIONS)
    }

    /// Each lane goes on as soon as it is answered. `path` gets the request's number.
    pub(crate) fn send(
        &mut self,
        requests: u32,
        path: impl Fn(u32) -> String,
        answer: Answer<'_>,
    ) -> Result<()> {
        let (next, end, path) = (&Cell::new(self.sent), self.sent + requests, &path);
        let pipeline = self.pipeline;
        self.sent = end;
        let senders = self.lanes.iter_mut().map(|lane| async move {
            while next.get() < end {
                let first = next.replace(end.min(next.get() + pipeline));
                lane.exchange((first..next.get()).map(path), answer).await?;
            }
            Ok(())
        });
        self.driver.run(try_join_all(senders)).map(drop)
    }
}

/// An HTTP/1.1 connection, or one stream's share of an HTTP/2 connection.
pub(crate) enum Lane {
    Http1(Box<dyn Stream>, Vec<u8>),
    Http2(SendRequest<Bytes>),
}

impl Lane {
    /// The lanes of one new connection.
    async fn open(dialler: &Dialler) -> Result<Vec<Self>> {
        let stream = dialler.connect().await?;
        if dialler.protocol != Protocol::Http2 {
            return Ok(vec![Self::Http1(stream, Vec::with_capacity(1024))]);
        }
        let (sender, connection) = h2::client::handshake(stream).await?;
        tokio::spawn(connection);
        Ok((0..STREAMS).map(|_| Self::Http2(sender.clone())).collect())
    }

    pub(crate) async fn exchange(
        &mut self,
        paths: impl IntoIterator<Item = impl AsRef<str>>,
        answer: Answer<'_>,
    ) -> Result<()> {
        match self {
            Self::Http1(stream, buffer) => exchange(stream, buffer, paths, answer).await,
            Self::Http2(sender) => {
                for path in paths {
                    exchange_on_stream(sender, path.as_ref(), answer).await?;
                }
                Ok(())
            }
        }
    }
}

/// A space after the path leads to more lines for the head.
pub(crate) fn write_request(out: &mut impl Write, path: &str) -> Result<()> {
    let (path, fields) = path.split_once(' ').unwrap_or((path, ""));
    Ok(write!(out, "GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{fields}\r\n")?)
}

/// Sends all the requests, and then reads their answers.
pub(crate) async fn exchange(
    stream: &mut impl Stream,
    buffer: &mut Vec<u8>,
    paths: impl IntoIterator<Item = impl AsRef<str>>,
    answer: Answer<'_>,
) -> Result<()> {
    buffer.clear();
    let mut owed = 0;
    for path in paths {
        write_request(buffer, path.as_ref())?;
        owed += 1;
    }
    stream.write_all(buffer).await?;
    stream.flush().await?;
    buffer.clear();
    let mut checked = 0;
    while owed > 0 {
        if stream.read_buf(buffer).await? == 0 {
            return Err("the proxy closed a connection".into());
        }
        while let Some(length) = check_once_whole(&buffer[checked..], answer)? {
            (checked, owed) = (checked + length, owed - 1);
        }
    }
    if checked < buffer.len() || owed < 0 { Err("an answer is too long".into()) } else { Ok(()) }
}

/// The length of the first answer, once all of it is there.
fn check_once_whole(bytes: &[u8], answer: Answer<'_>) -> Result<Option<usize>> {
    let mut headers = [httparse::EMPTY_HEADER; 24];
    let mut head = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(start) = head.parse(bytes)? else { return Ok(None) };
    let length =
        head.headers.iter().find(|field| field.name.eq_ignore_ascii_case("content-length"));
    let length: usize = str::from_utf8(length.ok_or("an answer has no length")?.value)?.parse()?;
    let Some(body) = bytes.get(start..start + length) else { return Ok(None) };
    answer.check(head.code.unwrap_or_default(), body)?;
    Ok(Some(start + length))
}

async fn exchange_on_stream(
    sender: &SendRequest<Bytes>,
    path: &str,
    answer: Answer<'_>,
) -> Result<()> {
    let request = http::Request::get(format!("https://127.0.0.1{path}")).body(())?;
    let (response, _) = sender.clone().ready().await?.send_request(request, true)?;
    let (head, mut chunks) = response.await?.into_parts();
    let mut body = Vec::new();
    while let Some(chunk) = chunks.data().await.transpose()? {
        chunks.flow_control().release_capacity(chunk.len())?;
        body.extend_from_slice(&chunk);
    }
    answer.check(head.status.as_u16(), &body)
}
