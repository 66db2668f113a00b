//! Opens a connection to a server.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use super::Upstream;
use super::server::Server;
use crate::config::{Address, Protocol};
use crate::tls::ALPN_HTTP2;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

pub(super) struct Opened {
    pub(super) stream: Box<dyn Stream>,
    pub(super) is_http2: bool,
}

pub(super) async fn open(
    upstream: &Upstream,
    server: &Server,
    http1_only: bool,
) -> io::Result<Opened> {
    let host = match &server.endpoint.address {
        Address::Tcp { host, .. } => host,
        Address::Unix(path) => {
            return Ok(Opened {
                stream: Box::new(UnixStream::connect(path).await?),
                is_http2: false,
            });
        }
    };
    let socket = open_tcp(server, upstream.settings.connect_timeout).await?;
    socket.set_nodelay(true)?;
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

/// Tries each address, and gives none of them all the time.
async fn open_tcp(server: &Server, timeout: Duration) -> io::Result<TcpStream> {
    let mut updates = server.addresses.subscribe();
    let known = updates.wait_for(Option::is_some).await.ok().and_then(|known| known.clone());
    let mut addresses: Vec<SocketAddr> = known.unwrap_or_default();
    // Spread connections over the family that the system prefers, and keep the other in reserve.
    let prefers_v4 = addresses.first().is_some_and(SocketAddr::is_ipv4);
    fastrand::shuffle(&mut addresses);
    addresses.sort_by_key(|address| address.is_ipv4() != prefers_v4);

    let share = timeout / addresses.len().clamp(1, 3) as u32;
    let mut last_error = io::Error::other("its name does not resolve");
    for address in addresses {
        match tokio::time::timeout(share, TcpStream::connect(address)).await {
            Ok(Ok(socket)) => return Ok(socket),
            Ok(Err(error)) => last_error = error,
            Err(elapsed) => last_error = elapsed.into(),
        }
    }
    Err(last_error)
}
