//! Follows a server's name to its addresses, each of which is a server of its own.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Acquire, Ordering::Release};
use std::time::Duration;

use rustls::pki_types::ServerName;
use tokio::net::lookup_host;
use tokio::sync::watch;
use tracing::{info, warn};

use super::server::{Reach, Server, Socket};
use crate::config::{Address, Endpoint};

const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(1);
const MAX_ADDRESSES: usize = 64;

/// One entry of `servers`, and the servers that it stands for now.
pub(super) struct Group {
    pub(super) endpoint: Endpoint,
    /// Never empty: a name without addresses has one server, which cannot be connected to.
    pub(super) servers: watch::Sender<Vec<Arc<Server>>>,
    /// Rises with each change, so that a request need not lock the list to learn of none.
    version: AtomicU64,
}

impl Group {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        let socket = match &endpoint.address {
            Address::Unix(path) => Socket::Unix(path.clone()),
            Address::Tcp { host: ServerName::IpAddress(ip), port } => {
                Socket::Tcp(SocketAddr::new((*ip).into(), *port))
            }
            Address::Tcp { .. } => Socket::Pending,
        };
        let servers = watch::Sender::new(vec![Arc::new(Server::new(endpoint.clone(), socket))]);
        Self { endpoint, servers, version: AtomicU64::new(0) }
    }

    pub(super) fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    pub(super) async fn first_lookup(&self) {
        let is_over = |all: &Vec<Arc<Server>>| all.iter().all(|one| one.socket != Socket::Pending);
        self.servers.subscribe().wait_for(is_over).await.ok();
    }

    /// Whether the server is of an IP version on which the name has never been reached, while the
    /// other may work. That is no fault: most servers on `localhost` listen on only one.
    pub(super) fn is_spare(&self, server: &Server) -> bool {
        if server.reach() != Reach::Never {
            return false;
        }
        let all = self.servers.borrow();
        let is_alike = |other: &Server| other.is_ipv4() == server.is_ipv4();
        all.iter().all(|other| !is_alike(other) || other.reach() != Reach::Reached)
            && all.iter().any(|other| !is_alike(other) && other.reach() != Reach::Never)
    }

    /// An address that stays keeps its health and its connections.
    fn update(&self, mut found: Vec<SocketAddr>) {
        self.servers.send_if_modified(|servers| {
            let known = |socket: &Socket| servers.iter().find(|server| server.socket == *socket);
            let mut seen = std::collections::HashSet::new();
            found.retain(|address| seen.insert(*address));
            // Name servers shuffle their answers, which must not change who is within the cap.
            found.sort_by_key(|address| known(&Socket::Tcp(*address)).is_none());
            let mut sockets: Vec<_> =
                found.into_iter().take(MAX_ADDRESSES).map(Socket::Tcp).collect();
            if sockets.is_empty() && known(&Socket::Pending).is_some() {
                sockets.push(Socket::Unresolved);
            }
            let is_same = sockets.len() == servers.len()
                && sockets.iter().all(|socket| known(socket).is_some());
            if is_same || sockets.is_empty() {
                return false;
            }
            let server = |socket| match known(&socket) {
                Some(server) => server.clone(),
                None => Arc::new(Server::new(self.endpoint.clone(), socket)),
            };
            *servers = sockets.into_iter().map(server).collect();
            self.version.fetch_add(1, Release);
            true
        });
    }
}

/// While lookups fail, the last addresses stay in use.
pub(super) async fn keep_resolved(group: Arc<Group>, interval: Duration) {
    let Address::Tcp { host: ServerName::DnsName(host), port } = &group.endpoint.address else {
        return;
    };
    let host: &str = host.as_ref();
    let mut was_failing = false;
    loop {
        let found = lookup_host((host, *port)).await.map(Vec::from_iter);
        match &found {
            Err(error) if !was_failing => {
                warn!("cannot resolve {host}, and will keep trying: {error}")
            }
            Ok(_) if was_failing => info!("{host} resolves again"),
            _ => {}
        }
        was_failing = found.is_err();
        group.update(found.unwrap_or_default());
        tokio::time::sleep(if was_failing { interval.min(RETRY_AFTER_FAILURE) } else { interval })
            .await;
    }
}
