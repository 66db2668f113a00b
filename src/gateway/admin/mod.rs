//! The admin listener: health, metrics, the API and the dashboard.
//!
//! It has a thread of its own, so that it answers while the workers are saturated.

mod answer;
mod auth;
mod bans;
mod certificates;
mod client;
mod counts;
mod dashboard;
mod fleet;
mod guard;
mod history;
mod input;
mod keys;
mod limits;
mod listener;
mod metrics;
mod networks;
mod readiness;
mod refusals;
mod report;
mod routes;
mod state;
mod status;
mod surges;
mod times;
mod upstreams;
mod usage;

use std::io;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{mpsc, watch};
use tracing::info;

use crate::config::{self, Report};
use crate::gateway::clock;
use crate::gateway::shield::Shield;
use state::{GatewayState, ThreadState};

pub(crate) use readiness::{Heartbeat, Phase, Readiness};
pub(crate) use state::{ReloadRequest, Reloaded, Socket, View};

const PAUSE_WITHIN: Duration = Duration::from_secs(2);

/// The main thread's hold on the admin listener.
pub(crate) struct Admin {
    gateway: Arc<GatewayState>,
    socket: watch::Sender<Option<Arc<Socket>>>,
}

impl Admin {
    /// The socket that `wanted` asks for, which is the present one while the address stays.
    pub(crate) fn bind(
        present: Option<Arc<Socket>>,
        wanted: Option<&config::Admin>,
        report: &Report,
    ) -> Option<Arc<Socket>> {
        let config::Located { value: configured, place } = wanted?.address;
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

    /// The thread lasts as long as this, with a socket or without.
    pub(crate) fn start(
        view: View,
        shield: Arc<Shield>,
        readiness: Arc<Readiness>,
        reloader: mpsc::Sender<ReloadRequest>,
    ) -> io::Result<Self> {
        let gateway = GatewayState {
            view: ArcSwap::from_pointee(view),
            started_at: clock::now(),
            phase: Mutex::new(Phase::Starting),
            reloads: Mutex::default(),
            shield,
            readiness,
            reloader,
            is_paused: watch::Sender::new(false),
        };
        let admin = Self { gateway: Arc::new(gateway), socket: watch::Sender::new(None) };
        let (gateway, sockets) = (admin.gateway.clone(), admin.socket.subscribe());
        let (started, outcome) = std::sync::mpsc::channel();
        std::thread::Builder::new().name("admin".into()).spawn(move || {
            match Builder::new_current_thread().enable_all().build_local(LocalOptions::default()) {
                Ok(runtime) => {
                    drop(started);
                    let (link, history, reports) = Default::default();
                    let state = Rc::new(ThreadState { gateway, link, history, reports });
                    let snapshot = || state.gateway.view.load().snapshot.clone();
                    runtime.block_on(async {
                        tokio::select! {
                            () = history::record(&state.history, snapshot) => {}
                            () = fleet::keep_reporting(&state) => {}
                            () = listener::serve(sockets, state.clone()) => {}
                        }
                    });
                }
                Err(error) => drop(started.send(error)),
            }
        })?;
        outcome.recv().map_or(Ok(()), Err)?;
        Ok(admin)
    }

    pub(crate) fn adopt(&self, view: View, socket: Option<Arc<Socket>>) {
        let scheme = if view.tls.is_some() { "https" } else { "http" };
        self.gateway.view.store(Arc::new(view));
        let local = |socket: &Option<Arc<Socket>>| socket.as_ref()?.listener.local_addr().ok();
        let (old, new) = (local(&self.socket.borrow()), local(&socket));
        self.socket.send_replace(socket);
        if let Some(address) = old.filter(|_| old != new && !*self.gateway.is_paused.borrow()) {
            info!("admin no longer listening on {address}");
        }
        if let Some(address) = new.filter(|_| old != new) {
            info!("admin listening on {scheme}://{address}");
        }
    }

    pub(crate) fn socket(&self) -> Option<Arc<Socket>> {
        self.socket.borrow().clone()
    }

    /// Stops accepting, and waits a little for the requests under way, which may change a ban.
    pub(crate) async fn pause(&self) {
        self.gateway.is_paused.send_replace(true);
        tokio::time::timeout(PAUSE_WITHIN, self.gateway.is_paused.closed()).await.ok();
    }

    pub(crate) fn resume(&self) {
        self.gateway.is_paused.send_replace(false);
        self.socket.send_modify(|_| {});
    }

    pub(crate) fn enter(&self, phase: Phase) {
        *self.gateway.phase.lock() = phase;
    }

    pub(crate) fn count_reload(&self, is_taken: bool) {
        let reloads = &mut *self.gateway.reloads.lock();
        *(if is_taken { &mut reloads.taken } else { &mut reloads.failed }) += 1;
        reloads.has_last_failed = !is_taken;
    }
}
