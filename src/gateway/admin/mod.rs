//! The admin listener: health, metrics, the API and the dashboard.
//!
//! It has a thread of its own, so that it answers while the workers are saturated.

mod answer;
mod bans;
mod counts;
mod dashboard;
mod guard;
mod history;
mod input;
mod keys;
mod limits;
mod listener;
mod metrics;
mod routes;
mod status;

use std::cell::RefCell;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{mpsc, oneshot, watch};
use tracing::info;

use crate::config::{self, Report};
use crate::gateway::clock;
use crate::gateway::proxy::Snapshot;
use crate::gateway::shield::Shield;
use crate::gateway::store::redis::Link;
use crate::gateway::tls::Certificates;
use crate::limit::Nanos;

/// What the admin listener sees of one load of the file.
pub(crate) struct View {
    pub(crate) settings: Option<config::Admin>,
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) certificates: Vec<Arc<Certificates>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Starting,
    Ready,
    Draining,
}

impl Phase {
    fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Ready => "ready",
            Self::Draining => "draining",
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Reloads {
    taken: u64,
    failed: u64,
    has_last_failed: bool,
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
    configured: SocketAddr,
    listener: TcpListener,
}

struct Shared {
    view: ArcSwap<View>,
    shield: Arc<Shield>,
    started_at: Nanos,
    phase: Mutex<Phase>,
    reloads: Mutex<Reloads>,
    reloader: mpsc::Sender<ReloadRequest>,
}

/// The main thread's hold on the admin listener.
pub(crate) struct Admin {
    shared: Arc<Shared>,
    socket: watch::Sender<Option<Arc<Socket>>>,
}

impl Admin {
    /// The socket that `wanted` asks for, which is the present one while the address stays.
    pub(crate) fn bind(
        present: Option<&Self>,
        wanted: Option<&config::Admin>,
        report: &Report,
    ) -> Option<Arc<Socket>> {
        let config::Located { value: configured, place } = wanted?.address;
        let present = present.and_then(|admin| admin.socket.borrow().clone());
        if present.as_ref().is_some_and(|socket| socket.configured == configured) {
            return present;
        }
        let bound = TcpListener::bind(configured);
        match bound.and_then(|listener| listener.set_nonblocking(true).map(|()| listener)) {
            Ok(listener) => return Some(Arc::new(Socket { configured, listener })),
            Err(error) => {
                let help = match present {
                    Some(old) if old.configured.port() == configured.port() => {
                        "moving a port to another address needs a restart"
                    }
                    _ => "choose a free port on an address of this machine",
                };
                report.mistake(place, format!("cannot listen on {configured}: {error}"), help);
            }
        }
        None
    }

    /// The thread lasts as long as the process, with a socket or without.
    pub(crate) fn start(
        view: View,
        socket: Option<Arc<Socket>>,
        shield: Arc<Shield>,
        reloader: mpsc::Sender<ReloadRequest>,
    ) -> io::Result<Self> {
        let shared = Shared {
            view: ArcSwap::from_pointee(view),
            started_at: clock::now(),
            phase: Mutex::new(Phase::Starting),
            reloads: Mutex::default(),
            shield,
            reloader,
        };
        let admin = Self { shared: Arc::new(shared), socket: watch::Sender::new(None) };
        let (shared, sockets) = (admin.shared.clone(), admin.socket.subscribe());
        let (started, outcome) = std::sync::mpsc::channel();
        std::thread::Builder::new().name("admin".into()).spawn(move || {
            match Builder::new_current_thread().enable_all().build_local(LocalOptions::default()) {
                Ok(runtime) => {
                    drop(started);
                    let (link, history) = Default::default();
                    let desk = Rc::new(Desk { shared, link, history });
                    runtime.spawn_local(history::record(desk.clone()));
                    runtime.block_on(listener::serve(sockets, desk));
                }
                Err(error) => drop(started.send(error)),
            }
        })?;
        outcome.recv().map_or(Ok(()), Err)?;
        admin.listen_on(socket);
        Ok(admin)
    }

    pub(crate) fn adopt(&self, view: View, socket: Option<Arc<Socket>>) {
        self.shared.view.store(Arc::new(view));
        self.listen_on(socket);
    }

    fn listen_on(&self, socket: Option<Arc<Socket>>) {
        let local = |socket: &Option<Arc<Socket>>| socket.as_ref()?.listener.local_addr().ok();
        let (old, new) = (local(&self.socket.borrow()), local(&socket));
        self.socket.send_replace(socket);
        if let Some(address) = old.filter(|_| old != new) {
            info!("admin no longer listening on {address}");
        }
        if let Some(address) = new.filter(|_| old != new) {
            info!("admin listening on http://{address}");
        }
    }

    pub(crate) fn enter(&self, phase: Phase) {
        *self.shared.phase.lock() = phase;
    }

    pub(crate) fn count_reload(&self, is_taken: bool) {
        let reloads = &mut *self.shared.reloads.lock();
        *(if is_taken { &mut reloads.taken } else { &mut reloads.failed }) += 1;
        reloads.has_last_failed = !is_taken;
    }
}

/// What the admin thread's requests share.
struct Desk {
    shared: Arc<Shared>,
    link: RefCell<Option<Rc<Link>>>,
    history: RefCell<history::History>,
}

impl Desk {
    /// This thread's own way to the gateway's Redis.
    fn link(&self, snapshot: &Snapshot) -> Option<Rc<Link>> {
        let (fleet, mut kept) = (snapshot.fleet.as_ref()?, self.link.borrow_mut());
        kept.take_if(|link| !Arc::ptr_eq(&link.fleet, fleet));
        Some(kept.get_or_insert_with(|| Link::new(fleet.clone())).clone())
    }
}
