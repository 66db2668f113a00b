//! What the admin listener's requests can see.

use std::cell::RefCell;
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_rustls::TlsAcceptor;

use super::history::History;
use super::readiness::{Phase, Readiness};
use crate::config::{self, Report};
use crate::gateway::proxy::Snapshot;
use crate::gateway::shield::Shield;
use crate::gateway::store::redis::{Link, Reports};
use crate::gateway::tls::Certificates;
use crate::limit::Nanos;

/// What the admin listener sees of one load of the file.
pub(crate) struct View {
    pub(crate) settings: Option<config::Admin>,
    pub(crate) tls: Option<TlsAcceptor>,
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) certificates: Vec<Arc<Certificates>>,
    pub(crate) address_urls: Vec<config::AddressUrl>,
    /// Under `key_secret`, what keeps clients' names from a reader of Redis.
    pub(crate) fleet_key: Option<[u8; 32]>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Reloads {
    pub(super) taken: u64,
    pub(super) failed: u64,
    pub(super) has_last_failed: bool,
}

/// How a reload went.
#[derive(Default)]
pub(crate) struct Reloaded {
    pub(crate) is_taken: bool,
    pub(crate) report: Report,
    /// The settings that have changed and that only a restart changes.
    pub(crate) needs_restart: Vec<&'static str>,
}

pub(crate) type ReloadRequest = oneshot::Sender<Reloaded>;

/// A listening socket, with its address as the file has it, where the port may be 0.
pub(crate) struct Socket {
    pub(crate) configured: SocketAddr,
    pub(crate) listener: TcpListener,
}

/// What the main thread keeps up to date for the admin thread.
pub(super) struct GatewayState {
    pub(super) view: ArcSwap<View>,
    pub(super) shield: Arc<Shield>,
    pub(super) started_at: Nanos,
    pub(super) readiness: Arc<Readiness>,
    /// As the main thread has set it.
    pub(super) phase: Mutex<Phase>,
    pub(super) reloads: Mutex<Reloads>,
    pub(super) reloader: mpsc::Sender<ReloadRequest>,
    /// For an upgrade. Whatever accepts or serves a connection has a receiver.
    pub(super) is_paused: watch::Sender<bool>,
}

impl GatewayState {
    pub(super) fn phase(&self) -> Phase {
        match *self.phase.lock() {
            Phase::Ready => self.readiness.phase(Instant::now()),
            other => other,
        }
    }
}

/// What the admin thread's requests share.
pub(super) struct ThreadState {
    pub(super) gateway: Arc<GatewayState>,
    pub(super) link: RefCell<Option<Rc<Link>>>,
    pub(super) history: RefCell<History>,
    pub(super) reports: Reports,
}

impl ThreadState {
    /// This thread's own way to the gateway's Redis.
    pub(super) fn link(&self, snapshot: &Snapshot) -> Option<Rc<Link>> {
        let (fleet, mut kept) = (snapshot.fleet.as_ref()?, self.link.borrow_mut());
        kept.take_if(|link| !Arc::ptr_eq(&link.fleet, fleet));
        Some(kept.get_or_insert_with(|| Link::new(fleet.clone())).clone())
    }
}
