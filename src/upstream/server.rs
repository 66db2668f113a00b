//! What all workers know about one server.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use tokio::sync::watch;
use tracing::warn;

use super::Failure;
use crate::clock;
use crate::config::{self, Endpoint};
use crate::limit::{Nanos, SECOND};

/// A server's failures get one line of the log in this time.
const QUIET_TIME: Nanos = 10 * SECOND;

pub(super) struct Server {
    pub(super) endpoint: Endpoint,
    /// `None` until the name has been looked up once.
    pub(super) addresses: watch::Sender<Option<Vec<SocketAddr>>>,
    /// Rises when an address is withdrawn. Connections from before that are not used again.
    pub(super) generation: AtomicU64,
    pub(super) in_flight: AtomicUsize,
    pub(super) fails_checks: AtomicBool,
    failures: AtomicU64,
    failures_in_a_row: AtomicU32,
    ejected_until: AtomicU64,
    quiet_until: AtomicU64,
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
    pub(crate) state: ServerState,
    /// Attempts that have failed since the start.
    pub(crate) failures: u64,
}

impl Server {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            addresses: watch::Sender::new(None),
            generation: AtomicU64::new(0),
            in_flight: AtomicUsize::new(0),
            fails_checks: AtomicBool::new(false),
            failures: AtomicU64::new(0),
            failures_in_a_row: AtomicU32::new(0),
            ejected_until: AtomicU64::new(0),
            quiet_until: AtomicU64::new(0),
        }
    }

    pub(super) fn health(&self) -> ServerHealth {
        let state = if self.fails_checks.load(Relaxed) {
            ServerState::FailsChecks
        } else if self.is_ejected() {
            ServerState::Ejected
        } else if self.failures_in_a_row.load(Relaxed) > 0 {
            ServerState::Failing
        } else {
            ServerState::Up
        };
        ServerHealth {
            url: self.endpoint.to_string(),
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

    pub(super) fn note_failure(&self, failure: &Failure, settings: &config::Upstream) {
        let (now, name) = (clock::now(), &settings.name);
        self.failures.fetch_add(1, Relaxed);
        if self.quiet_until.load(Relaxed) <= now {
            self.quiet_until.store(now + QUIET_TIME, Relaxed);
            warn!("upstream {name}: {} failed: {failure}", self.endpoint);
        }
        let failures = self.failures_in_a_row.fetch_add(1, Relaxed).saturating_add(1);
        if (1..=failures).contains(&settings.eject_after) && settings.servers.len() > 1 {
            let until = now + settings.eject_for.as_nanos() as Nanos;
            if self.ejected_until.swap(until, Relaxed) <= now {
                warn!("upstream {name}: {} is ejected for {:?}", self.endpoint, settings.eject_for);
            }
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
