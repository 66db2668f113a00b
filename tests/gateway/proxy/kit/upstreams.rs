//! Upstreams that a test scripts, stops and starts.

use std::net::SocketAddr;

use tokio::io::{AsyncRead, AsyncWrite, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::Steps;
use crate::support::*;

/// The test itself reads and writes each connection.
pub struct Script {
    pub listener: TcpListener,
    pub url: String,
}

impl Script {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self { url: format!("http://{}", listener.local_addr().unwrap()), listener }
    }

    /// The same server, for a gateway that should speak another protocol to it.
    pub fn url_as(&self, scheme: &str) -> String {
        self.url.replace("http", scheme)
    }

    pub async fn stream(&self) -> TcpStream {
        let (stream, _) = in_time(self.listener.accept()).await.unwrap();
        stream.set_nodelay(true).unwrap();
        stream
    }

    pub async fn accept(&self) -> Wire {
        Wire(BufReader::new(self.stream().await))
    }

    /// Takes a new connection, reads a request's head from it, and sends `reply`.
    pub async fn reply(&self, reply: impl AsRef<[u8]>) -> Wire {
        let mut wire = self.accept().await;
        wire.request_head().await;
        wire.send(reply).await;
        wire
    }

    pub fn has_no_caller(&self) -> bool {
        socket2::SockRef::from(&self.listener).accept().is_err()
    }
}

/// A port that refuses connections except while it is served, and that no other test can be given.
pub struct Port {
    pub address: SocketAddr,
    pub url: String,
    _holder: TcpSocket,
}

impl Port {
    pub fn new() -> Self {
        let holder = TcpSocket::new_v4().unwrap();
        holder.bind(([127, 0, 0, 1], 0).into()).unwrap();
        holder.set_reuseport(true).unwrap();
        let address = holder.local_addr().unwrap();
        Self { address, url: format!("http://{address}"), _holder: holder }
    }

    pub fn listen(&self, backlog: u32) -> TcpListener {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseport(true).unwrap();
        socket.bind(self.address).unwrap();
        socket.listen(backlog).unwrap()
    }

    /// Leads to the API. Dropping the result ends every connection, as a crash would.
    pub fn serve(&self, api: &Api, tls: Option<TlsAcceptor>) -> JoinSet<()> {
        let (listener, address, mut task) = (self.listen(1024), api.address, JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let tls = tls.clone();
                connections.spawn(async move {
                    let Some(tls) = tls else { return relay(stream, address).await };
                    if let Ok(stream) = tls.accept(stream).await {
                        relay(stream, address).await;
                    }
                });
            }
        });
        task
    }
}

pub async fn relay(mut stream: impl AsyncRead + AsyncWrite + Unpin, to: SocketAddr) {
    let mut onward = TcpStream::connect(to).await.unwrap();
    onward.set_nodelay(true).unwrap();
    copy_bidirectional(&mut stream, &mut onward).await.ok();
}
