//! Sends requests to a gateway on loopback, and checks every answer.
//!
//! h2load will not do here. Its connections all walk a list of URIs in step, so the requests in one
//! script call would share a few keys, and Redis would seem to do far less than it does.

use std::cell::Cell;
use std::io::Write;
use std::net::Ipv4Addr;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};

use super::row::Pattern;
use crate::load::CONNECTIONS;
use crate::{Result, configs};

pub(super) const MANY_KEYS: u32 = 10_000;
const TIME_LIMIT: Duration = Duration::from_secs(120);

pub(super) struct Traffic {
    connections: Vec<TcpStream>,
    runtime: Runtime,
    pattern: Pattern,
    sent: u32,
}

impl Traffic {
    /// Also sends a first request alone, which uses up a flood's allowance.
    pub(super) fn connect(port: u16, pattern: Pattern) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let connect = |_| TcpStream::connect((Ipv4Addr::LOCALHOST, port));
        let connections = runtime.block_on(try_join_all((0..CONNECTIONS).map(connect)))?;
        let mut traffic = Self { connections, runtime, pattern, sent: 0 };
        traffic.send(1)?;
        Ok(traffic)
    }

    /// Each connection sends the next request as soon as it has its answer.
    pub(super) fn send(&mut self, requests: u32) -> Result<()> {
        let (pattern, next, end) = (self.pattern, &Cell::new(self.sent), self.sent + requests);
        self.sent = end;
        let senders = self.connections.iter_mut().map(|connection| async move {
            let mut buffer = Vec::with_capacity(1024);
            while next.get() < end {
                let number = next.replace(next.get() + 1);
                let key = if pattern == Pattern::ManyKeys { number % MANY_KEYS } else { 0 };
                let is_refused = pattern == Pattern::Flood && number > 0;
                exchange(connection, &mut buffer, key, is_refused).await?;
            }
            Result::Ok(())
        });
        let all = async { tokio::time::timeout(TIME_LIMIT, try_join_all(senders)).await };
        self.runtime.block_on(all).map_err(|_| "the requests took too long")??;
        Ok(())
    }
}

pub(super) fn write_request(out: &mut impl Write, key: u32) -> Result<()> {
    Ok(write!(out, "GET /api/items?k={key:05} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")?)
}

async fn exchange(
    connection: &mut TcpStream,
    buffer: &mut Vec<u8>,
    key: u32,
    is_refused: bool,
) -> Result<()> {
    buffer.clear();
    write_request(buffer, key)?;
    connection.write_all(buffer).await?;
    buffer.clear();
    while connection.read_buf(buffer).await? > 0 {
        let Some((status, body)) = whole_answer(buffer)? else { continue };
        let is_right = match is_refused {
            true => status == 429 && body.contains("Too Many Requests"),
            false => status == 200 && body == configs::REPLY,
        };
        if !is_right {
            return Err(format!("a wrong answer:\n{}", String::from_utf8_lossy(buffer)).into());
        }
        return Ok(());
    }
    Err("the gateway closed a connection".into())
}

/// The status and the body, once all of it is there.
fn whole_answer(bytes: &[u8]) -> Result<Option<(u16, &str)>> {
    let mut headers = [httparse::EMPTY_HEADER; 24];
    let mut head = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(start) = head.parse(bytes)? else { return Ok(None) };
    let length =
        head.headers.iter().find(|field| field.name.eq_ignore_ascii_case("content-length"));
    let length: usize = str::from_utf8(length.ok_or("an answer has no length")?.value)?.parse()?;
    if bytes.len() < start + length {
        return Ok(None);
    }
    Ok(head.code.zip(Some(str::from_utf8(&bytes[start..])?)))
}
