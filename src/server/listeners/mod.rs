//! Listening sockets, which outlive a reload for as long as their address stays.

pub(super) mod screening;

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use super::workers::Workers;
use crate::config::{Listener, Report};

/// The system lowers this to its own limit.
const BACKLOG: i32 = 65535;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
/// Connections that have given way and are yet to close, before accepting waits for them.
const MOST_LEAVING: usize = 32;

#[derive(Clone)]
pub(super) struct Bound {
    /// As the file has it, where the port may be 0.
    configured: SocketAddr,
    pub(super) local: SocketAddr,
    /// tokio's own listener would register each connection here, though a worker serves it.
    socket: Rc<AsyncFd<TcpListener>>,
}

/// How the connections of one listener begin.
pub(super) struct Entrance {
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) proxy_protocol: bool,
    pub(super) port: u16,
}

/// A socket for each listener, out of `existing` where it has one.
pub(super) fn bind(
    wanted: &[Listener],
    existing: &[Bound],
    flags: &[&str],
    report: &Report,
) -> Vec<Bound> {
    let mut spare = existing.to_vec();
    let mut bound = Vec::new();
    for (position, listener) in wanted.iter().enumerate() {
        let address = listener.address.value;
        if let Some(same) = spare.iter().position(|old| old.configured == address) {
            bound.push(spare.remove(same));
            continue;
        }
        // `[::]` takes IPv4 too, unless another listener wants that.
        let mut others = wanted.iter().map(|other| other.address.value);
        match open(address, others.any(|other| other.is_ipv4() && other.port() == address.port())) {
            Ok(socket) => bound.push(socket),
            Err(error) => {
                let cause = format!("cannot listen on {address}: {error}");
                let is_ours = spare.iter().any(|old| old.local.port() == address.port());
                match flags.get(position) {
                    Some(flag) => {
                        report.mistake(None, cause, format!("choose another address with `{flag}`"))
                    }
                    None => report.mistake(listener.address.place, cause, cure(&error, is_ours)),
                }
            }
        }
    }
    bound
}

fn cure(error: &io::Error, is_ours: bool) -> &'static str {
    match error.kind() {
        ErrorKind::AddrInUse if is_ours => "moving a port to another address needs a restart",
        ErrorKind::AddrInUse => "stop the program that uses this port, or choose another port",
        ErrorKind::PermissionDenied => "use a port from 1024 up, or grant CAP_NET_BIND_SERVICE",
        _ => "use an address of this machine, or `0.0.0.0` for all of them",
    }
}

fn open(address: SocketAddr, only_v6: bool) -> io::Result<Bound> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(only_v6)?;
    }
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit this.
    socket.set_tcp_nodelay(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    let listener = TcpListener::from(socket);
    let local = listener.local_addr()?;
    let socket = Rc::new(AsyncFd::with_interest(listener, Interest::READABLE)?);
    Ok(Bound { configured: address, local, socket })
}

impl Bound {
    pub(super) fn entrance(&self, listener: &Listener, tls: Option<TlsAcceptor>) -> Arc<Entrance> {
        Arc::new(Entrance { tls, proxy_protocol: listener.proxy_protocol, port: self.local.port() })
    }

    pub(super) async fn accept(self, entrance: Arc<Entrance>, workers: Rc<Workers>, limit: usize) {
        let mut is_failing = false;
        loop {
            match self.socket.async_io(Interest::READABLE, TcpListener::accept).await {
                Ok((stream, peer)) => {
                    is_failing = false;
                    workers.receive(stream, peer.ip(), &entrance, limit);
                    if workers.connections() > limit && workers.shield.leaving() > MOST_LEAVING {
                        tokio::time::sleep(Duration::from_millis(1)).await;
                    }
                }
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        warn!("cannot accept connections on {} for now: {error}", self.local);
                    }
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }

    /// Serves the connections that the system has already accepted, which closing would reset.
    pub(super) fn close(self, entrance: &Arc<Entrance>, workers: &Workers) {
        let waiting = std::iter::from_fn(|| self.socket.get_ref().accept().ok());
        for (stream, peer) in waiting.take(BACKLOG as usize) {
            workers.receive(stream, peer.ip(), entrance, usize::MAX);
        }
    }
}
