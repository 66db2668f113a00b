//! Upstream servers: choosing one, connecting to it, and exchanging a request for a response.
//!
//! What is known about a server belongs to the process. Connections belong to one worker each.

mod affinity;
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
mod streams;
mod upload;

use std::net::IpAddr;
use std::sync::Arc;

use http::{HeaderMap, HeaderName};

use crate::config::{self, Endpoint, Report};
use crate::tls::Connector;
use resolve::Group;

pub(crate) use affinity::{Bindings, Owner};
pub(crate) use client::Client;
pub(crate) use connect::{Stream, probe_when_silent};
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
const MAX_INTERIM_RESPONSES: u8 = 16;

pub(crate) struct Upstream {
    pub(crate) settings: config::Upstream,
    groups: Vec<Arc<Group>>,
    pub(crate) tls: Option<Connector>,
    pause: Arc<Pause>,
    pub(crate) gate: Option<Arc<Gate>>,
}

impl Upstream {
    pub(crate) fn new(settings: config::Upstream, report: &Report) -> Self {
        let groups = settings.servers.iter().map(|(endpoint, _)| Group::new(endpoint.clone()));
        Self {
            groups: groups.map(Arc::new).collect(),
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
        for group in &mut self.groups {
            if let Some(same) = old.groups.iter().find(|old| old.endpoint == group.endpoint) {
                *group = same.clone();
            }
        }
    }

    /// Rises whenever a name's addresses change.
    fn version(&self) -> u64 {
        self.groups.iter().map(|group| group.version()).sum()
    }

    pub(crate) fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.groups.iter().map(|group| &group.endpoint)
    }

    /// Whether `ip` is an address of this entry of `servers`.
    pub(crate) fn resolves(&self, endpoint: &Endpoint, ip: IpAddr) -> bool {
        let mut groups = self.groups.iter().filter(|group| group.endpoint == *endpoint);
        groups.any(|group| group.servers.borrow().iter().any(|server| server.ip() == Some(ip)))
    }

    /// What holds requests back after the upstream's own 429, if it is respected.
    pub(crate) fn pause(&self) -> Option<&Pause> {
        self.settings.respect_retry_after.then_some(&*self.pause)
    }

    /// A server that is listed twice is reported once, and a spare address not at all.
    pub(crate) fn health(&self) -> Vec<ServerHealth> {
        let (mut seen, mut all) = (std::collections::HashSet::new(), Vec::new());
        for group in self.groups.iter().filter(|group| seen.insert(group.endpoint.to_string())) {
            let mut servers = group.servers.borrow().clone();
            servers.retain(|server| !group.is_spare(server));
            servers.sort_by_key(|server| server.ip());
            all.extend(servers.iter().map(|server| server.health(servers.len() > 1)));
        }
        all
    }

    /// Keeps the servers' addresses and health up to date, until the tasks are dropped.
    pub(crate) fn watch(self: &Arc<Self>, tasks: &mut tokio::task::JoinSet<()>) {
        for group in &self.groups {
            let interval = self.settings.resolve_interval;
            tasks.spawn_local(resolve::keep_resolved(group.clone(), interval));
            tasks.spawn_local(health::keep_all_checked(self.clone(), group.clone()));
        }
    }
}

fn remove_fields(fields: &mut HeaderMap, is_unwanted: impl Fn(&HeaderName) -> bool) {
    let unwanted: Vec<_> = fields.keys().filter(|name| is_unwanted(name)).cloned().collect();
    unwanted.into_iter().for_each(|name| _ = fields.remove(name));
}
