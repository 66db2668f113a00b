//! Opens a connection to a server.

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream};

use super::Upstream;
use super::server::{Server, Socket};
use crate::config::{Address, Protocol};
use crate::gateway::tls::ALPN_HTTP2;
use crate::http::Stream;

pub(super) struct Opened {
    pub(super) stream: Box<dyn Stream>,
    pub(super) is_http2: bool,
}

pub(super) async fn open(
    upstream: &Upstream,
    server: &Server,
    http1_only: bool,
) -> io::Result<Opened> {
    let (address, host) = match (&server.socket, &server.endpoint.address) {
        (Socket::Tcp(address), Address::Tcp { host, .. }) => (address, host),
        (Socket::Unix(path), _) => {
            let stream = Box::new(UnixStream::connect(path).await?);
            return Ok(Opened { stream, is_http2: false });
        }
        _ => return Err(io::Error::other("its name does not resolve")),
    };
    let socket = TcpStream::connect(address).await?;
    server.note_connected();
    socket.set_nodelay(true)?;
    probe_when_silent(&socket);
    match (server.endpoint.protocol, &upstream.tls) {
        (Protocol::Https, Some(tls)) => {
            let stream = tls.connect(host, socket, http1_only).await?;
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(ALPN_HTTP2);
            Ok(Opened { stream: Box::new(stream), is_http2 })
        }
        (protocol, _) => {
            Ok(Opened { stream: Box::new(socket), is_http2: protocol == Protocol::H2c })
        }
    }
}

/// A stream may be silent for long, and nothing else would show that its peer has vanished.
pub(crate) fn probe_when_silent(socket: &TcpStream) {
    let probes = TcpKeepalive::new()
        .with_time(Duration::from_secs(60))
        .with_interval(Duration::from_secs(10));
    SockRef::from(socket).set_tcp_keepalive(&probes).ok();
}
