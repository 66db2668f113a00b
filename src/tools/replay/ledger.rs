//! What is counted during a replay, for the whole and for each limit. Every table has a cap.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::demand::Demand;
use super::hits::{Fate, Hits};
use super::timeline::Timeline;
use crate::limit::{Claim, Key, Nanos};
use crate::policy::{LimitPolicy, Rejection, Route};
use crate::tools::replay::log::{Entry, Field};
use crate::tools::terminal::printable;

/// When this many keys have been hit, the lighter half is forgotten.
const MAX_HIT_KEYS: usize = 20_000;

#[derive(Default)]
pub(super) struct Totals {
    pub(super) requests: u64,
    pub(super) allowed: u64,
    pub(super) delayed: u64,
    pub(super) limited: u64,
    /// Refused because `max_waiting` others were waiting.
    pub(super) overloaded: u64,
    pub(super) rejected: Rejected,
    /// Requests whose client could not be told from a trusted proxy.
    pub(super) from_proxies: u64,
    pub(super) behind_auth: u64,
    pub(super) logged_429: u64,
    pub(super) has_queries: bool,
    pub(super) span: Option<(Nanos, Nanos)>,
}

/// Requests that are turned away before any limit counts them.
#[derive(Default, Serialize)]
pub(super) struct Rejected {
    pub(super) malformed: u64,
    pub(super) missing_key: u64,
    pub(super) forbidden: u64,
    pub(super) no_route: u64,
}

impl Totals {
    pub(super) fn note_arrival(&mut self, entry: &Entry) {
        self.requests += 1;
        self.has_queries = self.has_queries || entry.get(Field::Target).contains(&b'?');
        self.logged_429 += u64::from(entry.status == 429);
        self.span.get_or_insert((entry.time, entry.time)).1 = entry.time;
    }

    pub(super) fn note_rejection(&mut self, rejection: Rejection) {
        *match rejection {
            Rejection::Malformed(_) | Rejection::Unsupported(_) | Rejection::BodyTooLarge => {
                &mut self.rejected.malformed
            }
            Rejection::MissingKey(_) => &mut self.rejected.missing_key,
            Rejection::Forbidden | Rejection::ClientCert(_) => &mut self.rejected.forbidden,
            Rejection::NoRoute => &mut self.rejected.no_route,
        } += 1;
    }
}

pub(super) struct HitKey {
    pub(super) name: String,
    pub(super) hits: Hits,
    pub(super) bans: u64,
    pub(super) first: Nanos,
    pub(super) last: Nanos,
}

pub(super) struct Ledger<'p> {
    pub(super) policy: &'p LimitPolicy,
    pub(super) requests: u64,
    /// Requests on its routes whose lines lack what it needs.
    pub(super) unjudged: u64,
    pub(super) hits: Hits,
    pub(super) bans: u64,
    pub(super) total_wait: u128,
    pub(super) longest_wait: Nanos,
    pub(super) keys: HashMap<Key, HitKey>,
    pub(super) has_forgotten_keys: bool,
    pub(super) routes: BTreeMap<&'p str, Hits>,
    pub(super) timeline: Timeline,
    /// Under its own rule, and then under each plan's.
    pub(super) demands: Vec<Demand<'p>>,
}

impl<'p> Ledger<'p> {
    pub(super) fn new(policy: &'p LimitPolicy) -> Self {
        let (kind, rules) = (policy.limit.kind, &policy.rules);
        let plans = rules.plans.iter().filter_map(|(plan, rule)| Some((Some(&**plan), (*rule)?)));
        let rules = std::iter::once((None, rules.own)).chain(plans);
        Self {
            policy,
            requests: 0,
            unjudged: 0,
            hits: Hits::default(),
            bans: 0,
            total_wait: 0,
            longest_wait: 0,
            keys: HashMap::new(),
            has_forgotten_keys: false,
            routes: BTreeMap::new(),
            timeline: Timeline::default(),
            demands: rules.map(|(plan, rule)| Demand::new(plan, kind, rule.quota.rate)).collect(),
        }
    }

    /// `charge` is what the request comes to if it passes.
    pub(super) fn note_demand<'r>(
        &mut self,
        claim: &Claim,
        plan: impl Fn() -> &'r str,
        now: Nanos,
        charge: u64,
    ) {
        self.requests += 1;
        let is_theirs = |demand: &Demand| demand.plan.is_some_and(|name| name == plan());
        let position = self.demands.iter().position(is_theirs).unwrap_or(0);
        self.demands[position].note(claim.key, now, claim.cost.into(), charge);
    }

    pub(super) fn record(
        &mut self,
        key: Key,
        name: impl FnOnce() -> String,
        route: &'p Route,
        arrival: Nanos,
        fate: Fate,
    ) {
        if self.keys.len() >= MAX_HIT_KEYS && !self.keys.contains_key(&key) {
            self.forget_lighter_keys();
        }
        let hit = self.keys.entry(key).or_insert_with(|| {
            let name = printable(&name(), 60);
            HitKey { name, hits: Hits::default(), bans: 0, first: arrival, last: arrival }
        });
        (hit.first, hit.last) = (hit.first.min(arrival), hit.last.max(arrival));
        let one = match fate {
            Fate::Refused => Hits { refused: 1, delayed: 0 },
            Fate::Delayed(wait) => {
                self.total_wait += u128::from(wait);
                self.longest_wait = self.longest_wait.max(wait);
                Hits { refused: 0, delayed: 1 }
            }
            Fate::Banned => {
                hit.bans += 1;
                self.bans += 1;
                return;
            }
        };
        hit.hits.add(one);
        self.hits.add(one);
        self.routes.entry(&route.name).or_default().add(one);
        self.timeline.add(arrival, one);
    }

    fn forget_lighter_keys(&mut self) {
        let mut all: Vec<_> = self.keys.drain().collect();
        all.sort_unstable_by_key(|(key, hit)| Reverse((hit.hits.sum(), hit.last, key.to_bits())));
        self.keys.extend(all.into_iter().take(MAX_HIT_KEYS / 2));
        self.has_forgotten_keys = true;
    }
}
