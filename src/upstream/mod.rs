//! Upstream servers: choosing one, connecting to it, and exchanging a request for a response.
//!
//! What is known about a server belongs to the process. Connections belong to one worker each.

mod balance;
mod client;
mod connect;
mod download;
mod exchange;
mod gate;
mod health;
mod http1;
mod http2;
mod outbound;
mod pause;
mod pool;
mod resolve;
mod server;
mod upload;

use std::sync::Arc;

use http::{HeaderMap, HeaderName};

use crate::config::{self, Report};
use crate::tls::Connector;
use server::Server;

pub(crate) use client::Client;
pub(crate) use connect::Stream;
pub(crate) use download::Download;
pub(crate) use exchange::Failure;
pub(crate) use gate::{Gate, Slot};
#[cfg(any(test, fuzzing))]
pub(crate) use http1::fuzz::fuzz as fuzz_response;
pub(crate) use http1::{Decoder, Step, Tunnel, content_length, is_hop_by_hop, tokens};
pub(crate) use outbound::Outbound;
pub(crate) use pause::Pause;
pub(crate) use server::{ServerHealth, ServerState};
pub(crate) use upload::{Inflow, REAL_PROGRESS, Sender, Upload, UploadError};

/// The largest head, in either direction and on either protocol.
pub(crate) const LARGEST_HEAD: usize = 64 * 1024;
pub(crate) const MOST_HEADERS: usize = 256;

pub(crate) struct Upstream {
    pub(crate) settings: config::Upstream,
    servers: Vec<Arc<Server>>,
    pub(crate) tls: Option<Connector>,
    pause: Arc<Pause>,
    pub(crate) gate: Option<Arc<Gate>>,
}

impl Upstream {
    pub(crate) fn new(settings: config::Upstream, report: &Report) -> Self {
        let servers = settings.servers.iter().map(|(endpoint, _)| Server::new(endpoint.clone()));
        Self {
            servers: servers.map(Arc::new).collect(),
            tls: settings.uses_tls().then(|| Connector::new(&settings, report)).flatten(),
            pause: Arc::default(),
            gate: settings.max_in_flight.map(|slots| Arc::new(Gate::new(slots))),
            settings,
        }
    }

    /// Takes over what was learnt of the same servers before a reload.
    pub(crate) fn inherit(&mut self, old: &Self) {
        self.pause = old.pause.clone();
        if let (Some(slots), Some(gate)) = (self.settings.max_in_flight, &old.gate) {
            gate.queue.lock().resize(slots, crate::clock::now());
            self.gate = Some(gate.clone());
        }
        for server in &mut self.servers {
            if let Some(same) = old.servers.iter().find(|old| old.endpoint == server.endpoint) {
                *server = same.clone();
            }
        }
    }

    /// What holds requests back after the upstream's own 429, if it is respected.
    pub(crate) fn pause(&self) -> Option<&Pause> {
        self.settings.respect_retry_after.then_some(&*self.pause)
    }

    /// A server that is listed twice is reported once.
    pub(crate) fn health(&self) -> Vec<ServerHealth> {
        let mut seen = std::collections::HashSet::new();
        let all = self.servers.iter().map(|server| server.health());
        all.filter(|server| seen.insert(server.url.clone())).collect()
    }

    /// Keeps the servers' addresses and health up to date, until the tasks are dropped.
    pub(crate) fn watch(self: &Arc<Self>, tasks: &mut tokio::task::JoinSet<()>) {
        for (position, server) in self.servers.iter().enumerate() {
            tasks.spawn_local(resolve::keep_resolved(
                server.clone(),
                self.settings.resolve_interval,
            ));
            tasks.spawn_local(health::keep_checked(self.clone(), position));
        }
    }
}

fn remove_fields(fields: &mut HeaderMap, is_unwanted: impl Fn(&HeaderName) -> bool) {
    let unwanted: Vec<_> = fields.keys().filter(|name| is_unwanted(name)).cloned().collect();
    unwanted.into_iter().for_each(|name| _ = fields.remove(name));
}
