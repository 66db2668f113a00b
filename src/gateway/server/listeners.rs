//! Listening sockets, which outlive a reload for as long as their address stays.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, Type};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tracing::warn;

use super::screening::ListenerConfig;
use super::socket_file::SocketFile;
use super::upgrade::OfferedListener;
use super::workers::Workers;
use crate::config::{ListenAddress, Listener, Report};
use crate::gateway::tls::Acceptor;

/// The system lowers this to its own limit.
const BACKLOG: i32 = 65535;
/// Or the system takes megabytes at a time, and a slow reader shows no progress for seconds.
#[cfg(target_os = "linux")]
const MAX_UNSENT: u32 = 128 * 1024;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
/// Connections beyond the limit that are yet to close or to be named, before accepting waits.
const MAX_LEAVING: usize = 32;
const TIME_TO_LEAVE: Duration = Duration::from_millis(1);
/// A Unix socket's peer has no address, and is on this machine.
const UNIX_PEER: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

#[derive(Clone)]
pub(super) struct Bound {
    /// As the file has it, where the port may be 0.
    configured: ListenAddress,
    pub(super) local: ListenAddress,
    pub(super) is_from_systemd: bool,
    /// Ahead of the socket, so that a file is gone by the time that it would look stale.
    file: Option<Rc<SocketFile>>,
    /// Only waited on. tokio's listener would register each connection with this thread's runtime,
    /// though a worker serves it.
    ///
    /// Unix sockets are held as TCP streams too, here and in their connections. Reading and writing
    /// are the same system calls, so one type serves both and no connection pays for a choice.
    socket: Rc<TcpStream>,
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
        let address = &listener.address.value;
        let is_wanted = |old: &Bound| wanted.iter().any(|other| old.serves(&other.address.value));
        let stands_in =
            || spare.iter().position(|old| old.stands_in_for(address) && !is_wanted(old));
        if let Some(same) = spare.iter().position(|old| old.serves(address)).or_else(stands_in) {
            bound.push(spare.remove(same));
            continue;
        }
        match open(listener, wanted) {
            Ok(socket) => bound.push(socket),
            Err(error) => {
                let cause = format!("cannot listen on {address}: {error}");
                let holder = spare.iter().find(|old| old.local.port() == address.port());
                let help = match address {
                    ListenAddress::Tcp(_) => help_for_port(&error, holder),
                    ListenAddress::Unix(_) => help_for_path(&error),
                };
                match flags.get(position) {
                    Some(flag) => {
                        report.mistake(None, cause, format!("choose another address with `{flag}`"))
                    }
                    None => report.mistake(listener.address.place, cause, help),
                }
            }
        }
    }
    bound
}

fn help_for_port(error: &io::Error, holder: Option<&Bound>) -> &'static str {
    match error.kind() {
        _ if holder.is_some_and(|old| old.is_from_systemd) => {
            "systemd has this port on another address, so write the one in its `ListenStream`"
        }
        ErrorKind::AddrInUse if holder.is_some() => {
            "moving a port to another address needs a restart"
        }
        ErrorKind::AddrInUse => "stop the program that uses this port, or choose another port",
        ErrorKind::PermissionDenied => "use a port from 1024 up, or grant CAP_NET_BIND_SERVICE",
        _ => "use an address of this machine, or `0.0.0.0` for all of them",
    }
}

fn help_for_path(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::AddrInUse => "stop that program, or choose another path",
        ErrorKind::AlreadyExists => "move that file away, or choose another path",
        ErrorKind::NotFound => "make its folder first",
        _ => "choose a path of the gateway's own, in a folder that it can write to",
    }
}

fn open(listener: &Listener, all: &[Listener]) -> io::Result<Bound> {
    let configured = listener.address.value.clone();
    let (socket, file) = match &configured {
        ListenAddress::Tcp(address) => {
            // `[::]` takes IPv4 too, unless another listener wants that.
            let mut others = all.iter().filter_map(|other| other.address.value.tcp());
            let only_v6 = others.any(|other| other.is_ipv4() && other.port() == address.port());
            (listen_on_port(*address, only_v6)?, None)
        }
        ListenAddress::Unix(path) => {
            let (socket, file) = SocketFile::listen(path, listener.socket_mode, BACKLOG)?;
            (socket, Some(file))
        }
    };
    Bound::new(configured, socket, file)
}

fn listen_on_port(address: SocketAddr, only_v6: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(only_v6)?;
    }
    socket.set_reuse_address(true)?;
    tune(&socket)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

/// Accepted sockets inherit these.
fn tune(socket: &Socket) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    socket.set_tcp_notsent_lowat(MAX_UNSENT)?;
    socket.set_tcp_nodelay(true)
}

impl Bound {
    fn new(
        configured: ListenAddress,
        socket: Socket,
        file: Option<SocketFile>,
    ) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let local = socket.local_addr()?.as_socket().map_or(configured.clone(), ListenAddress::Tcp);
        let (file, socket) = (file.map(Rc::new), Rc::new(TcpStream::from_std(socket.into())?));
        Ok(Self { configured, local, is_from_systemd: false, file, socket })
    }

    pub(super) fn from_systemd(socket: Socket) -> io::Result<Self> {
        let local = socket.local_addr()?;
        let address = match (local.as_socket(), local.as_pathname()) {
            (Some(address), _) => tune(&socket).map(|()| ListenAddress::Tcp(address))?,
            (_, Some(path)) => ListenAddress::Unix(path.into()),
            _ => return Err(io::Error::other("a socket from systemd needs a port or a path")),
        };
        Ok(Self { is_from_systemd: true, ..Self::new(address, socket, None)? })
    }

    pub(super) fn inherit((offered, socket): (OfferedListener, OwnedFd)) -> io::Result<Self> {
        let OfferedListener { configured, file, is_from_systemd } = offered;
        let file = configured.path().zip(file).map(|(path, it)| SocketFile::inherit(path, it));
        Ok(Self { is_from_systemd, ..Self::new(configured, socket.into(), file)? })
    }

    pub(super) fn offer(&self) -> OfferedListener {
        let (configured, file) =
            (self.configured.clone(), self.file.as_ref().map(|it| it.identity));
        OfferedListener { configured, file, is_from_systemd: self.is_from_systemd }
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.socket, &other.socket)
    }

    pub(super) fn set_file_ours(&self, is_ours: bool) {
        self.file.iter().for_each(|file| file.is_ours.set(is_ours));
    }

    /// A bare port in a socket unit opens `[::]`, which takes IPv4 too.
    pub(super) fn stands_in_for(&self, address: &ListenAddress) -> bool {
        let on_all =
            |address: &ListenAddress| address.tcp().is_some_and(|it| it.ip().is_unspecified());
        self.is_from_systemd
            && on_all(&self.local)
            && on_all(address)
            && self.local.port() == address.port()
            && !SockRef::from(&*self.socket).only_v6().unwrap_or(false)
    }

    /// A socket whose file has been deleted serves nobody, and is made anew.
    pub(super) fn serves(&self, address: &ListenAddress) -> bool {
        let real = |path: Option<&std::path::Path>| path?.canonicalize().ok();
        match (&self.file, address.path()) {
            (Some(file), Some(path)) => file.is_at(path),
            (None, Some(path)) => {
                real(Some(path)).is_some_and(|it| real(self.local.path()) == Some(it))
            }
            _ => self.configured == *address,
        }
    }

    pub(super) fn set_mode(&self, mode: u32) {
        if let Some(Err(error)) = self.file.as_ref().map(|file| file.set_mode(mode)) {
            warn!("cannot set the mode of {}: {error}", self.local);
        }
    }

    pub(super) fn listener_config(
        &self,
        listener: &Listener,
        tls: Option<Acceptor>,
    ) -> Arc<ListenerConfig> {
        Arc::new(ListenerConfig {
            id: listener.id,
            tls,
            proxy_protocol: listener.proxy_protocol,
            port: self.local.port(),
            dialect: listener.decide.as_ref().map(|it| it.value),
        })
    }

    pub(super) async fn accept(
        self,
        listener_config: Arc<ListenerConfig>,
        workers: Rc<Workers>,
        limit: usize,
    ) {
        let mut is_failing = false;
        loop {
            match self.socket.async_io(Interest::READABLE, || self.take()).await {
                Ok((stream, peer)) => {
                    is_failing = false;
                    workers.receive(stream, peer, &listener_config, limit);
                    if workers.connections() > limit.saturating_add(MAX_LEAVING) {
                        tokio::time::sleep(TIME_TO_LEAVE).await;
                    }
                    workers.shield.catch_up(limit).await;
                }
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        warn!("cannot accept connections on {} for now: {error}", self.local);
                    }
                    // Most likely the descriptors have run out.
                    let has_room = workers.shield.make_room();
                    tokio::time::sleep(if has_room { TIME_TO_LEAVE } else { PAUSE_AFTER_ERROR })
                        .await;
                }
            }
        }
    }

    /// Serves the connections that the system has already accepted, which closing would reset.
    pub(super) fn close(self, listener_config: &Arc<ListenerConfig>, workers: &Workers) {
        // systemd keeps its socket open, and those that wait there are for the next gateway.
        if self.is_from_systemd {
            return;
        }
        for (stream, peer) in std::iter::from_fn(|| self.take().ok()).take(BACKLOG as usize) {
            workers.receive(stream, peer, listener_config, usize::MAX);
        }
    }

    fn take(&self) -> io::Result<(std::net::TcpStream, IpAddr)> {
        let (stream, peer) = SockRef::from(&*self.socket).accept()?;
        let peer = match self.local {
            ListenAddress::Tcp(_) => peer.as_socket().ok_or(ErrorKind::ConnectionAborted)?.ip(),
            ListenAddress::Unix(_) => UNIX_PEER,
        };
        Ok((stream.into(), peer))
    }
}
