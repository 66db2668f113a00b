//! One configuration, made ready to serve.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use super::auth;
use crate::config::{self, HeaderStyles};
use crate::gateway::admission::{DecisionCache, Redis, WaitOptions, WaitingRoom};
use crate::gateway::clock;
use crate::gateway::store::bans::Bans;
use crate::gateway::store::redis::{Fleet, Link};
use crate::gateway::store::revocations::Revocations;
use crate::gateway::telemetry::{Meters, Tracer};
use crate::gateway::tls::{ListenerRules, Managed};
use crate::gateway::upstream::{Client, Upstream, WAITING_CONNECTIONS};
use crate::limit::Claim;
use crate::policy::{Action, Policy, Target};

/// What all workers share. A reload makes a new one; requests under way keep the old.
pub(crate) struct Snapshot {
    pub(crate) listener_rules: ListenerRules,
    /// The certificates and challenges of ACME.
    pub(crate) managed: Arc<Managed>,
    pub(crate) server: config::Server,
    pub(crate) policy: Policy,
    pub(crate) upstreams: Vec<Arc<Upstream>>,
    pub(crate) header_styles: HeaderStyles,
    pub(crate) waiting_room: Arc<WaitingRoom>,
    pub(crate) fleet: Option<Arc<Fleet>>,
    pub(crate) decision_cache: Arc<DecisionCache>,
    pub(crate) bans: Arc<Bans>,
    /// One for each of the policy's.
    pub(crate) auth: Vec<auth::Service>,
    pub(crate) revocations: Arc<Revocations>,
    pub(crate) meters: Meters,
    pub(crate) tracer: Option<Tracer>,
}

impl Snapshot {
    /// Whether a new connection from this address is closed at once. Where there is no handshake
    /// to save, a limit's ban is better told with a 429.
    pub(crate) fn bars(&self, address: IpAddr, is_tls: bool) -> bool {
        let is_banned = |claim: Claim| {
            let now = clock::now();
            match claim.limit.redis {
                None => claim.banned_until(now).is_some(),
                // Asking Redis would cost more than the handshake. The fleet's list is at hand.
                Some(_) => {
                    let id = Bans::offender_id(claim.limit, claim.key);
                    self.bans.offenders(claim.limit).get(&id, now).is_some()
                }
            }
        };
        self.bans.covers(address) || (is_tls && self.policy.address_claims(address).any(is_banned))
    }

    pub(super) fn upstream_of(&self, target: &Target) -> Option<&Upstream> {
        match *target.action() {
            Action::Forward(upstream) => Some(&self.upstreams[upstream]),
            _ => None,
        }
    }

    pub(super) fn wait_options(&self, target: &Target, is_http2: bool) -> WaitOptions<'_> {
        let upstream = self.upstream_of(target);
        let connections = if is_http2 { usize::MAX } else { WAITING_CONNECTIONS.room() };
        WaitOptions {
            room: &self.waiting_room,
            max_waiting: self
                .server
                .max_waiting
                .min(self.waiting_room.occupied().saturating_add(connections)),
            has_other_upstreams: self.upstreams.len() > 1,
            pause: upstream.and_then(|upstream| upstream.pause()),
            longest_pause: upstream.map_or(0, |upstream| upstream.settings.max_wait),
        }
    }
}

/// A gateway as one worker has it, with that worker's connections to the upstreams.
pub(crate) struct WorkerState {
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) clients: Vec<Client>,
    link: Option<Rc<Link>>,
    /// The snapshot of the latest reload. All of a worker's states share it.
    pub(super) latest: Rc<RefCell<Weak<Snapshot>>>,
}

impl WorkerState {
    pub(crate) fn new(snapshot: Arc<Snapshot>, old: Option<&Self>) -> Self {
        let earlier = old.iter().flat_map(|old| &old.clients);
        let earlier: HashMap<_, _> =
            earlier.map(|old| (&old.upstream.settings.name, old)).collect();
        let client = |upstream: &Arc<Upstream>| {
            let mut client = Client::new(upstream.clone());
            if let Some(same) = earlier.get(&upstream.settings.name) {
                client.inherit(same);
            }
            client
        };
        let link = snapshot.fleet.as_ref().map(|fleet| {
            let kept =
                old.and_then(|old| old.link.clone()).filter(|link| Arc::ptr_eq(&link.fleet, fleet));
            kept.unwrap_or_else(|| Link::new(fleet.clone()))
        });
        let latest: Rc<RefCell<_>> = old.map(|old| old.latest.clone()).unwrap_or_default();
        latest.replace(Arc::downgrade(&snapshot));
        Self { clients: snapshot.upstreams.iter().map(client).collect(), link, latest, snapshot }
    }

    pub(crate) async fn connect_to_redis(&self) {
        if let Some(link) = &self.link {
            link.connect().await;
        }
    }

    pub(super) fn redis(&self) -> Redis<'_> {
        Some((self.link.as_ref()?, &self.snapshot.decision_cache))
    }
}
