//! What all workers know about one server.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use rustls::pki_types::ServerName;
use tracing::warn;

use super::Failure;
use crate::config::{self, Address, Endpoint};
use crate::gateway::clock;
use crate::limit::{Nanos, SECOND};

/// A server's failures get one line of the log in this time.
const QUIET_TIME: Nanos = 10 * SECOND;

pub(super) struct Server {
    pub(super) endpoint: Endpoint,
    pub(super) socket: Socket,
    has_connected: AtomicBool,
    has_failed_to_connect: AtomicBool,
    pub(super) in_flight: AtomicUsize,
    pub(super) fails_checks: AtomicBool,
    failures: AtomicU64,
    failures_in_a_row: AtomicU32,
    ejected_until: AtomicU64,
    quiet_until: AtomicU64,
}

#[derive(PartialEq, Eq)]
pub(super) enum Socket {
    Tcp(SocketAddr),
    Unix(PathBuf),
    /// The first lookup of its name has not ended.
    Pending,
    /// No lookup of its name has succeeded.
    Unresolved,
}

/// Whether a connection to it has ever been made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Untried,
    Never,
    Reached,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ServerState {
    Up,
    FailsChecks,
    Ejected,
    /// Its last attempts failed, but it is still in use.
    Failing,
}

impl ServerState {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::FailsChecks => "down",
            Self::Ejected => "ejected",
            Self::Failing => "failing",
        }
    }
}

pub(crate) struct ServerHealth {
    pub(crate) url: String,
    /// Which it is, where the name in the URL has several.
    pub(crate) address: Option<String>,
    pub(crate) state: ServerState,
    /// Attempts that have failed since the start.
    pub(crate) failures: u64,
}

impl Server {
    pub(super) fn new(endpoint: Endpoint, socket: Socket) -> Self {
        Self {
            endpoint,
            socket,
            has_connected: AtomicBool::new(false),
            has_failed_to_connect: AtomicBool::new(false),
            in_flight: AtomicUsize::new(0),
            fails_checks: AtomicBool::new(false),
            failures: AtomicU64::new(0),
            failures_in_a_row: AtomicU32::new(0),
            ejected_until: AtomicU64::new(0),
            quiet_until: AtomicU64::new(0),
        }
    }

    pub(super) fn has_address(&self) -> bool {
        matches!(self.socket, Socket::Tcp(_) | Socket::Unix(_))
    }

    pub(super) fn ip(&self) -> Option<IpAddr> {
        if let Socket::Tcp(address) = self.socket { Some(address.ip()) } else { None }
    }

    pub(super) fn is_ipv4(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_ipv4())
    }

    pub(super) fn reach(&self) -> Reach {
        match (self.has_connected.load(Relaxed), self.has_failed_to_connect.load(Relaxed)) {
            (true, _) => Reach::Reached,
            (false, true) => Reach::Never,
            (false, false) => Reach::Untried,
        }
    }

    pub(super) fn note_connected(&self) {
        self.has_connected.store(true, Relaxed);
    }

    pub(super) fn note_not_connected(&self) {
        self.has_failed_to_connect.store(true, Relaxed);
    }

    pub(super) fn health(&self, is_one_of_several: bool) -> ServerHealth {
        let state = if self.fails_checks.load(Relaxed) {
            ServerState::FailsChecks
        } else if self.is_ejected() {
            ServerState::Ejected
        } else if self.failures_in_a_row.load(Relaxed) > 0 || self.socket == Socket::Unresolved {
            ServerState::Failing
        } else {
            ServerState::Up
        };
        ServerHealth {
            url: self.endpoint.to_string(),
            address: self.ip().filter(|_| is_one_of_several).map(|ip| ip.to_string()),
            state,
            failures: self.failures.load(Relaxed),
        }
    }

    pub(super) fn is_ejected(&self) -> bool {
        let until = self.ejected_until.load(Relaxed);
        until != 0 && clock::now() < until
    }

    pub(super) fn note_success(&self) {
        // Reading first keeps workers from fighting over the cache line while all is well.
        if self.failures_in_a_row.load(Relaxed) != 0 {
            self.failures_in_a_row.store(0, Relaxed);
            self.ejected_until.store(0, Relaxed);
        }
    }

    pub(super) fn note_failure(
        &self,
        failure: &Failure,
        settings: &config::Upstream,
        has_peers: bool,
    ) {
        let (now, name) = (clock::now(), &settings.name);
        self.failures.fetch_add(1, Relaxed);
        if self.quiet_until.load(Relaxed) <= now {
            self.quiet_until.store(now + QUIET_TIME, Relaxed);
            warn!("upstream {name}: {self} failed: {failure}");
        }
        let failures = self.failures_in_a_row.fetch_add(1, Relaxed).saturating_add(1);
        if (1..=failures).contains(&settings.eject_after) && has_peers {
            let until = now + settings.eject_for.as_nanos() as Nanos;
            if self.ejected_until.swap(until, Relaxed) <= now {
                warn!("upstream {name}: {self} is ejected for {:?}", settings.eject_for);
            }
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.endpoint.address, self.ip()) {
            (Address::Tcp { host: ServerName::DnsName(_), .. }, Some(ip)) => {
                write!(out, "{} at {ip}", self.endpoint)
            }
            _ => self.endpoint.fmt(out),
        }
    }
}

/// Counts a request against its server for as long as it lives.
pub(super) struct InFlight(Arc<Server>);

impl InFlight {
    pub(super) fn begin(server: &Arc<Server>) -> Self {
        server.in_flight.fetch_add(1, Relaxed);
        Self(server.clone())
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}
