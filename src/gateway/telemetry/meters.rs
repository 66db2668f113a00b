//! The counters of one configuration. Each worker writes its own, and a reader adds them up.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::Outcome;
use super::heaviest::{self, Heavy, Label, Sketch};
use super::networks::Networks;
use super::overload_log::OverloadLog;
use super::refusals::{Cause, Details, Refusals, Refuser};
use super::upstream_health::HealthWatch;
use crate::config::AccessFormat;
use crate::gateway::counters::{Counter, Histogram, PerThread};
use crate::gateway::store::usage::Ledger;
use crate::limit::{Claim, Key, Nanos, Unit, Units};
use crate::policy::Policy;

#[derive(Default)]
pub(super) struct Requests {
    pub(super) outcomes: [Counter; Outcome::ALL.len()],
    pub(super) queued: Counter,
    /// Only in the totals of all routes.
    pub(super) used: [Counter; 4],
}

pub(crate) struct RequestTotals {
    pub(crate) outcomes: [(Outcome, u64); Outcome::ALL.len()],
    /// Those among them that waited in a queue.
    pub(crate) queued: u64,
}

impl RequestTotals {
    /// By what became of them up to the response's head, so one that was cut later is allowed.
    pub(crate) fn sum(&self, counts: fn(Outcome) -> bool) -> u64 {
        let at_head = |outcome: Outcome| if outcome.is_cut() { Outcome::Allowed } else { outcome };
        self.outcomes
            .iter()
            .filter(|(outcome, _)| counts(at_head(*outcome)))
            .map(|(_, count)| count)
            .sum()
    }
}

#[derive(Clone, Default)]
pub(crate) struct LimitTotals {
    pub(crate) allowed: u64,
    pub(crate) refused: u64,
    pub(crate) would_refuse: u64,
    pub(crate) units: u64,
    pub(crate) bans: u64,
    /// Responses that did not state their cost: no number in the `cost_header`, or no usage.
    pub(crate) missing_costs: u64,
    logged_missing_costs: u64,
    pub(crate) waits: Histogram,
    /// `refused` and `would_refuse` when the main log last summed them up.
    logged: (u64, u64),
}

#[derive(Clone, Default)]
pub(crate) struct UpstreamTotals {
    /// Requests that wait for the head of its response.
    pub(crate) in_flight: u64,
    /// Those among them that wait for their own client's body.
    pub(crate) uploading: u64,
    /// By the first digit of the status, from 1 on.
    pub(crate) responses: [u64; 5],
    /// Requests that got no response, retries or not.
    pub(crate) errors: u64,
    /// Requests whose client left while the upstream kept it waiting.
    pub(crate) abandoned: u64,
    /// Responses that it broke off, or left unfinished for too long.
    pub(crate) cut: u64,
    pub(crate) latency: Histogram,
    /// The part of that time which went on waiting for clients' bodies.
    pub(crate) upload_seconds: f64,
}

/// Only a reader ever meets a worker at one of these locks.
type Locked<T> = PerThread<Mutex<T>>;
/// In the order of the configuration. A reload hands each on by its name.
type Named<T> = Vec<(String, Arc<T>)>;

pub(crate) struct Meters {
    /// Of every route that there ever was, and of none. So that open streams show, a response
    /// counts here as allowed from its head on, and again if it is cut.
    pub(super) all: Arc<PerThread<Requests>>,
    pub(super) unrouted: Arc<PerThread<Requests>>,
    pub(super) routes: Named<PerThread<Requests>>,
    pub(super) limits: Named<Locked<(LimitTotals, Sketch)>>,
    pub(super) upstreams: Named<Locked<UpstreamTotals>>,
    overload_logs: Named<Mutex<OverloadLog>>,
    health_watches: Named<Mutex<HealthWatch>>,
    pub(crate) networks: Arc<Networks>,
    pub(crate) refusals: Arc<Refusals>,
    pub(super) access_log: Option<AccessFormat>,
    pub(crate) ledger: Option<Arc<Ledger>>,
    /// By limit, whether it puts a price on requests.
    pub(super) priced_limits: Vec<bool>,
    /// There is a ledger, or an access log with costs to tell.
    pub(super) is_billed: bool,
}

impl Meters {
    pub(crate) fn new<'a>(
        policy: &Policy,
        upstreams: impl Iterator<Item = &'a String> + Clone,
        access_log: Option<AccessFormat>,
        ledger: Option<Arc<Ledger>>,
        old: Option<(&Self, &Policy)>,
    ) -> Self {
        let (old, old_policy) = old.unzip();
        let limit_names = policy.limits.iter().map(|limit| &limit.limit.name);
        let priced_limits = policy.priced_limits();
        let meters = Self {
            all: old.map(|old| old.all.clone()).unwrap_or_default(),
            unrouted: old.map(|old| old.unrouted.clone()).unwrap_or_default(),
            routes: hand_on(policy.routes.iter().map(|route| &route.name), old.map(|o| &o.routes)),
            limits: hand_on(limit_names, old.map(|old| &old.limits)),
            overload_logs: hand_on(upstreams.clone(), old.map(|old| &old.overload_logs)),
            health_watches: hand_on(upstreams.clone(), old.map(|old| &old.health_watches)),
            upstreams: hand_on(upstreams, old.map(|old| &old.upstreams)),
            networks: old.map(|old| old.networks.clone()).unwrap_or_default(),
            refusals: old.map(|old| old.refusals.clone()).unwrap_or_default(),
            is_billed: ledger.is_some() || (access_log.is_some() && priced_limits.contains(&true)),
            access_log,
            ledger,
            priced_limits,
        };
        // A limit that has changed its nature hashes its keys anew.
        let earlier = old_policy.iter().flat_map(|policy| &policy.limits);
        let earlier: HashSet<_> = earlier.map(|limit| &limit.identity).collect();
        for (limit, (_, meter)) in policy.limits.iter().zip(&meters.limits) {
            if !earlier.contains(&limit.identity) {
                meter.all().for_each(|lane| lane.lock().1 = Sketch::default());
            }
        }
        meters
    }

    pub(crate) fn requests(&self) -> RequestTotals {
        let mut totals = add_up(&self.all);
        let cut = totals.outcomes.iter().filter(|(outcome, _)| outcome.is_cut());
        let cut = cut.map(|(_, count)| count).sum();
        let (_, allowed) = &mut totals.outcomes[Outcome::Allowed as usize];
        *allowed = allowed.saturating_sub(cut);
        totals
    }

    /// Requests that found no route are under the empty name.
    pub(crate) fn requests_by_route(&self) -> impl Iterator<Item = (&str, RequestTotals)> {
        let routes = self.routes.iter().map(|(name, meter)| (name.as_str(), add_up(meter)));
        routes.chain([("", add_up(&self.unrouted))])
    }

    pub(crate) fn limit(&self, id: usize) -> LimitTotals {
        let mut sum = LimitTotals::default();
        for lane in self.limits[id].1.all() {
            let part = &lane.lock().0;
            sum.allowed += part.allowed;
            sum.refused += part.refused;
            sum.would_refuse += part.would_refuse;
            sum.units += part.units;
            sum.missing_costs += part.missing_costs;
            sum.bans += part.bans;
            sum.waits.absorb(&part.waits);
        }
        sum
    }

    /// The refusals since the last call, and those that a dry run would have made.
    pub(crate) fn take_new_refusals(&self, id: usize) -> (u64, u64) {
        self.limits[id].1.all().fold((0, 0), |sum, lane| {
            let totals = &mut lane.lock().0;
            let now = (totals.refused, totals.would_refuse);
            let before = std::mem::replace(&mut totals.logged, now);
            (sum.0 + now.0 - before.0, sum.1 + now.1 - before.1)
        })
    }

    pub(crate) fn take_new_missing_costs(&self, id: usize) -> u64 {
        let take = |totals: &mut LimitTotals| {
            let now = totals.missing_costs;
            now - std::mem::replace(&mut totals.logged_missing_costs, now)
        };
        self.limits[id].1.all().map(|lane| take(&mut lane.lock().0)).sum()
    }

    pub(crate) fn used(&self) -> Units {
        let mut used = Units::default();
        for unit in Unit::METERED {
            used[unit] = self.all.all().map(|lane| lane.used[unit as usize].get()).sum();
        }
        used
    }

    /// A limit has charged a key for tokens, bytes or messages.
    pub(crate) fn note_metered(
        &self,
        id: usize,
        key: Key,
        label: &Arc<Label>,
        units: u64,
        now: Nanos,
    ) {
        let (totals, sketch) = &mut *self.limits[id].1.mine().lock();
        totals.units += units;
        sketch.count_units(key, units, now, label);
    }

    /// A limit has been asked for a piece of a body, which a dry run `would_hold_back` or not.
    pub(crate) fn note_draw(&self, claim: &Claim, would_hold_back: bool) {
        let totals = &mut self.limits[claim.id].1.mine().lock().0;
        totals.would_refuse += u64::from(would_hold_back);
        if claim.waited > 0 {
            totals.waits.record(claim.waited);
        }
    }

    pub(crate) fn note_refused_body(&self, id: usize, key: Key, label: &Label, now: Nanos) {
        let (name, meter) = &self.limits[id];
        if let Some(address) = label.address {
            let refuser = Some(Refuser { limit: id, key, is_aggregate: false });
            let details = || Some(Details::of_body(name, key, label));
            self.refusals.note(Cause::Limit, address, refuser, now, details);
        }
        let (totals, sketch) = &mut *meter.mine().lock();
        totals.refused += 1;
        sketch.count(key, true, now, || label.clone());
    }

    /// The heaviest first.
    pub(crate) fn heaviest(&self, id: usize, now: Nanos) -> Vec<Heavy> {
        let lanes = self.limits[id].1.all();
        heaviest::ranked(|all| lanes.for_each(|lane| lane.lock().1.add_to(all, now)))
    }

    pub(crate) fn overload_log(&self, position: usize) -> MutexGuard<'_, OverloadLog> {
        self.overload_logs[position].1.lock()
    }

    pub(crate) fn health_watch(&self, position: usize) -> MutexGuard<'_, HealthWatch> {
        self.health_watches[position].1.lock()
    }

    pub(crate) fn upstream(&self, position: usize) -> UpstreamTotals {
        let mut sum = UpstreamTotals::default();
        for lane in self.upstreams[position].1.all() {
            let part = lane.lock();
            sum.in_flight += part.in_flight;
            sum.uploading += part.uploading;
            sum.upload_seconds += part.upload_seconds;
            sum.errors += part.errors;
            sum.abandoned += part.abandoned;
            sum.cut += part.cut;
            sum.responses.iter_mut().zip(part.responses).for_each(|(count, more)| *count += more);
            sum.latency.absorb(&part.latency);
        }
        sum
    }
}

fn hand_on<'a, T: Default>(
    names: impl Iterator<Item = &'a String>,
    old: Option<&Named<T>>,
) -> Named<T> {
    let mut known: HashMap<_, _> =
        old.into_iter().flatten().map(|(n, meter)| (n, meter.clone())).collect();
    names.map(|name| (name.clone(), known.remove(name).unwrap_or_default())).collect()
}

fn add_up(meter: &PerThread<Requests>) -> RequestTotals {
    let mut sum = RequestTotals { outcomes: Outcome::ALL.map(|outcome| (outcome, 0)), queued: 0 };
    for lane in meter.all() {
        sum.queued += lane.queued.get();
        sum.outcomes.iter_mut().zip(&lane.outcomes).for_each(|((_, n), more)| *n += more.get());
    }
    sum
}
