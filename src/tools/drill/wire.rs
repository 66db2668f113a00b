//! Connections to the private copy. It is known by its port alone, so they stay on loopback.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsConnector;

use super::client::Host;
use super::request::MARK;
use super::tally::Fate;
use super::tally::PATIENCE;
use crate::http::{LARGEST_HEAD, MAX_HEADERS, Stream};
use crate::tools::unverified_tls;

/// Linux answers on all of 127.0.0.0/8; macOS and the BSDs on one address.
pub(super) fn has_many_addresses() -> bool {
    TcpListener::bind((Ipv4Addr::new(127, 100, 0, 1), 0)).is_ok()
}

pub(super) struct Dialler {
    pub(super) port: u16,
    pub(super) tls: Option<TlsConnector>,
    pub(super) proxy_protocol: bool,
    /// A status that means success though the stand-in did not send it.
    pub(super) own_status: Option<u16>,
}

impl Dialler {
    pub(super) async fn connect_tcp(&self, [b, c, d]: Host) -> io::Result<TcpStream> {
        let socket = TcpSocket::new_v4()?;
        // Closing with a reset leaves no thousands of ports in TIME_WAIT.
        SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
        socket.set_nodelay(true)?;
        let source = Ipv4Addr::new(127, b, c, d);
        if !self.proxy_protocol {
            socket.bind((source, 0).into())?;
        }
        let mut stream = socket.connect((Ipv4Addr::LOCALHOST, self.port).into()).await?;
        if self.proxy_protocol {
            let header = format!("PROXY TCP4 {source} 127.0.0.1 1024 {}\r\n", self.port);
            stream.write_all(header.as_bytes()).await?;
        }
        Ok(stream)
    }

    pub(super) async fn connect(&self, host: Host) -> io::Result<Box<dyn Stream>> {
        let stream = self.connect_tcp(host).await?;
        Ok(match &self.tls {
            Some(connector) => Box::new(connector.connect(unverified_tls::name(), stream).await?),
            None => Box::new(stream),
        })
    }

    /// Without TLS, the gateway knows HTTP/2 by its first bytes.
    pub(super) async fn connect_for_http2(&self, host: Host) -> io::Result<Box<dyn Stream>> {
        let stream = self.connect_tcp(host).await?;
        Ok(match self.tls.as_ref().map(|connector| connector.with_alpn(vec![b"h2".into()])) {
            Some(connector) => Box::new(connector.connect(unverified_tls::name(), stream).await?),
            None => Box::new(stream),
        })
    }

    /// Sends a request over `kept`, or else a new connection, which it leaves there if it can.
    pub(super) async fn ask(
        &self,
        kept: &mut Option<Box<dyn Stream>>,
        host: Host,
        request: &[u8],
    ) -> Fate {
        let asking = async {
            // As any client does, it tries again if an idle connection turns out to be closed.
            if let Some(stream) = kept.take()
                && let Ok(answer) = self.exchange(stream, request).await
            {
                return Ok(answer);
            }
            self.exchange(self.connect(host).await?, request).await
        };
        match tokio::time::timeout(PATIENCE, asking).await {
            Ok(Ok((fate, stream))) => {
                *kept = stream;
                fate
            }
            Ok(Err(error)) => Fate::from(error),
            Err(_) => Fate::TimedOut,
        }
    }

    async fn exchange(
        &self,
        mut stream: Box<dyn Stream>,
        request: &[u8],
    ) -> io::Result<(Fate, Option<Box<dyn Stream>>)> {
        stream.write_all(request).await?;
        stream.flush().await?;
        let (fate, unread) = self.read_answer(&mut stream).await?;
        let Some(unread) = unread.filter(|_| !request.starts_with(b"HEAD ")) else {
            return Ok((fate, None));
        };
        tokio::io::copy(&mut (&mut stream).take(unread), &mut tokio::io::sink()).await?;
        Ok((fate, Some(stream)))
    }

    /// Reads at least an answer's head, and gives what `read_head` makes of it.
    pub(super) async fn read_answer(
        &self,
        stream: &mut (impl AsyncRead + Unpin),
    ) -> io::Result<(Fate, Option<u64>)> {
        let mut buffer = Vec::with_capacity(1024);
        loop {
            if buffer.len() > LARGEST_HEAD || stream.read_buf(&mut buffer).await? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            if let Some(head) = self.read_head(&buffer)? {
                return Ok(head);
            }
        }
    }

    /// Once the head is whole: what it means, and how much of the body is still to come, if known.
    fn read_head(&self, bytes: &[u8]) -> io::Result<Option<(Fate, Option<u64>)>> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut headers);
        let parsed = head.parse(bytes).map_err(|_| ErrorKind::InvalidData)?;
        let httparse::Status::Complete(size) = parsed else { return Ok(None) };
        let value = |name: &str| {
            let header = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
            str::from_utf8(header?.value).ok()
        };
        let status = head.code.unwrap_or_default();
        let has_passed = value(MARK.as_str()).is_some() || self.own_status == Some(status);
        let length = value("content-length").and_then(|length| length.parse::<u64>().ok());
        let unread = length.and_then(|length| length.checked_sub((bytes.len() - size) as u64));
        Ok(Some((if has_passed { Fate::Served } else { Fate::Refused(status) }, unread)))
    }
}
