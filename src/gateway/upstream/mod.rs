//! Upstream servers: choosing one, connecting to it, and exchanging a request for a response.
//!
//! What is known about a server belongs to the process. Connections belong to one worker each.

mod affinity;
mod attempt;
mod balance;
mod body;
mod client;
mod connect;
mod exchange;
mod failure;
mod health;
mod http1;
mod http2;
mod limiter;
mod outbound;
mod pause;
mod pool;
mod resolve;
mod server;
mod shares;
mod streams;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::config::{self, Endpoint, MaxInFlight, Report};
use crate::gateway::tls::Connector;
use crate::http::response::Fields;
use resolve::Group;
use shares::Shares;

pub(crate) use affinity::{Bindings, Owner};
pub(crate) use body::UpstreamBody;
pub(crate) use client::Client;
pub(crate) use connect::probe_when_silent;
pub(crate) use failure::Failure;
pub(crate) use http1::Tunnel;
#[cfg(any(test, fuzzing))]
pub(crate) use http1::fuzz::fuzz as fuzz_response;
pub(crate) use limiter::{UpstreamLimiter, UpstreamPermit};
pub(crate) use outbound::{Outbound, SendProgress};
pub(crate) use pause::Pause;
pub(crate) use server::{ServerHealth, ServerState};
pub(crate) use shares::{Occupancy, WAITING_CONNECTIONS, WAITING_DESCRIPTORS, set_capacity};

const MAX_INTERIM_RESPONSES: u8 = 16;

/// Takes the fields of each `103 Early Hints`, if the client can be sent them.
type OnHint<'a> = Option<&'a dyn Fn(Fields)>;

pub(crate) struct Upstream {
    pub(crate) settings: config::Upstream,
    groups: Vec<Arc<Group>>,
    pub(crate) tls: Option<Connector>,
    pause: Arc<Pause>,
    pub(crate) shares: Arc<Shares>,
    pub(crate) limiter: Option<Arc<UpstreamLimiter>>,
}

impl Upstream {
    pub(crate) fn new(settings: config::Upstream, report: &Report) -> Self {
        let groups = settings.servers.iter().map(|server| Group::new(server.endpoint.clone()));
        Self {
            groups: groups.map(Arc::new).collect(),
            tls: settings.uses_tls().then(|| Connector::new(&settings, report)).flatten(),
            pause: Arc::default(),
            shares: Arc::new(Shares::new()),
            limiter: (settings.max_in_flight != MaxInFlight::Off)
                .then(|| Arc::new(UpstreamLimiter::new(settings.max_in_flight.slots()))),
            settings,
        }
    }

    /// Takes over what was learnt of the same servers before a reload.
    pub(crate) fn inherit(&mut self, old: &Self) {
        (self.pause, self.shares) = (old.pause.clone(), old.shares.clone());
        if let (Some(new), Some(old)) = (&mut self.limiter, &old.limiter) {
            let now = crate::gateway::clock::now();
            if new.is_auto == old.is_auto {
                let slots = self.settings.max_in_flight.slots();
                slots.inspect(|slots| old.with(|control| control.queue.resize(*slots, now)));
                *new = old.clone();
            } else {
                new.with(|control| old.with(|old| control.take_over(old)));
                new.shed.store(old.shed.load(Relaxed), Relaxed);
            }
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
}
