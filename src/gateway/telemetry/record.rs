//! One request, as the counters and the access log see it. Dropping it counts it, so a request
//! is counted once whether it is answered or its client leaves.

use std::sync::Arc;

use http::StatusCode;
use http::request::Parts;
use smallvec::SmallVec;

use super::access::{Facts, Line};
use super::heaviest::Label;
use super::meters::Requests;
use super::{Ending, Meters, Outcome};
use crate::gateway::clock;
use crate::gateway::counters::PerThread;
use crate::limit::{Claim, Kind, Nanos};
use crate::policy::{ConnectionInfo, Policy, Target};

/// nginx's status for a request whose client left.
const CLIENT_LEFT: u16 = 499;

pub(crate) struct RequestRecord<'a, 'p> {
    meters: &'a Meters,
    facts: Facts<'a, 'p>,
    /// The holds that are charged in full unless a response says otherwise, by limit.
    owed: SmallVec<[(u32, u32); 2]>,
    /// The upstream that it waits for, and since when.
    forwarded: Option<(usize, Nanos)>,
    needs_line: bool,
    /// An [`Ending`] counts it on its route.
    has_ending: bool,
}

impl<'a, 'p> RequestRecord<'a, 'p> {
    pub(crate) fn begin(
        meters: &'a Meters,
        policy: &'a Policy,
        head: &'a Parts,
        peer: &'a ConnectionInfo,
        target: Option<&'a Target<'p, 'a>>,
    ) -> Self {
        let needs_line = meters.access_log.is_some();
        let arrived = if needs_line { clock::now() } else { 0 };
        let (outcome, limit, waited) = (Outcome::Abandoned, None, None);
        let facts = Facts { policy, head, peer, target, arrived, outcome, limit, waited };
        Self {
            meters,
            facts,
            owed: SmallVec::new(),
            forwarded: None,
            needs_line,
            has_ending: false,
        }
    }

    /// `limit` is the one that the client is told of.
    pub(crate) fn refuse(&mut self, outcome: Outcome, limit: Option<usize>) {
        (self.facts.outcome, self.facts.limit) = (outcome, limit);
    }

    /// Counts the request in each of its limits, once they have decided and any refusal is noted.
    /// `body` is what its keys were read from.
    pub(crate) fn note_limits<'c, 'l: 'c>(
        &mut self,
        claims: impl Iterator<Item = &'c Claim<'l>>,
        is_admitted: bool,
        waited: Nanos,
        body: &[u8],
        now: Nanos,
    ) {
        self.facts.waited = Some(waited);
        let (Some(target), mut refuser) = (self.facts.target, self.facts.limit) else { return };
        for claim in claims {
            let is_refuser = refuser.take_if(|id| *id == claim.id).is_some();
            if claim.cost == 0 && !is_refuser {
                continue;
            }
            // Whether a dry run is asked about a request that is refused anyway depends on the order
            // of the limits and on their stores.
            let would_refuse = claim.would_refuse && is_admitted;
            let mut lane = self.meters.limits[claim.id].1.mine().lock();
            let (totals, sketch) = &mut *lane;
            if is_refuser {
                totals.refused += 1;
            } else if would_refuse {
                totals.would_refuse += 1;
            } else if is_admitted {
                totals.allowed += 1;
                if claim.is_spent_on_admission() {
                    totals.units += u64::from(claim.cost);
                } else if claim.limit.kind != Kind::Concurrency {
                    self.owed.push((claim.id as u32, claim.cost));
                }
            }
            totals.bans += u64::from(claim.bans_until > 0);
            if claim.waited > 0 {
                totals.waits.record(claim.waited);
            }
            sketch.count(claim.key, is_refuser || would_refuse, now, || Label {
                text: target.key_label(claim, body),
                plan: target.plan_in(claim.id).map(String::from),
            });
        }
    }

    /// To be called before the charges are noted.
    pub(crate) fn note_missing_costs<'c, 'l: 'c>(
        &self,
        claims: impl Iterator<Item = &'c Claim<'l>>,
        lacks_cost: impl Fn(&Claim) -> bool,
    ) {
        let is_owed = |claim: &Claim| self.owed.iter().any(|(id, _)| *id as usize == claim.id);
        for claim in claims.filter(|claim| is_owed(claim) && lacks_cost(claim)) {
            self.meters.limits[claim.id].1.mine().lock().0.missing_costs += 1;
        }
    }

    /// Replaces the holds with what the response costs.
    pub(crate) fn note_charges<'c, 'l: 'c>(
        &mut self,
        claims: impl Iterator<Item = &'c Claim<'l>>,
        charge: impl Fn(&Claim) -> u64,
    ) {
        for claim in claims {
            if let Some(at) = self.owed.iter().position(|(id, _)| *id as usize == claim.id) {
                self.owed.swap_remove(at);
                self.meters.limits[claim.id].1.mine().lock().0.units += charge(claim);
            }
        }
    }

    pub(crate) fn note_forwarding(&mut self, upstream: usize, now: Nanos) {
        self.meters.upstreams[upstream].1.mine().lock().in_flight += 1;
        self.forwarded = Some((upstream, now));
    }

    /// Ends a forwarding, with the upstream's status if it gave one. Note any refusal first.
    pub(crate) fn note_forwarded(&mut self, status: Option<StatusCode>) {
        let Some((upstream, since)) = self.forwarded.take() else { return };
        let mut totals = self.meters.upstreams[upstream].1.mine().lock();
        totals.in_flight -= 1;
        totals.errors += u64::from(self.facts.outcome == Outcome::UpstreamError);
        if let Some(status) = status {
            totals.responses[usize::from(status.as_u16() / 100).clamp(1, 5) - 1] += 1;
            totals.latency.record(clock::now().saturating_sub(since));
        }
    }

    pub(crate) fn allow(&mut self) {
        self.facts.outcome = Outcome::Allowed;
    }

    /// The line for the access log, to be dropped when the response's body ends.
    pub(crate) fn line(&mut self, status: StatusCode) -> Option<Box<Line>> {
        self.needs_line = false;
        let status =
            if self.facts.outcome == Outcome::Abandoned { CLIENT_LEFT } else { status.as_u16() };
        Some(Box::new(Line::new(self.meters.access_log?, &self.facts, status)))
    }

    /// Puts off the count of an allowed request until its response has ended.
    pub(crate) fn ending(&mut self) -> Option<Ending> {
        let outcome = self.facts.outcome;
        self.has_ending = outcome == Outcome::Allowed;
        self.has_ending.then(|| Ending {
            route: self.route().clone(),
            all: self.meters.all.clone(),
            outcome,
        })
    }

    fn route(&self) -> &Arc<PerThread<Requests>> {
        let Facts { policy, target, .. } = self.facts;
        let position = target.and_then(|target| policy.routes.element_offset(target.route));
        position.map_or(&self.meters.unrouted, |at| &self.meters.routes[at].1)
    }

    #[cold]
    fn wind_up(&mut self) {
        self.note_forwarded(None);
        for (id, cost) in self.owed.drain(..) {
            self.meters.limits[id as usize].1.mine().lock().0.units += u64::from(cost);
        }
        if let Some(format) = self.meters.access_log.filter(|_| self.needs_line) {
            // Its limits had not decided, so it spent its time waiting for them.
            let facts = &mut self.facts;
            let waited = facts.waited.unwrap_or_else(|| clock::now().saturating_sub(facts.arrived));
            drop(Line::new(format, &Facts { waited: Some(waited), ..*facts }, CLIENT_LEFT));
        }
    }
}

impl Drop for RequestRecord<'_, '_> {
    fn drop(&mut self) {
        if self.needs_line || self.forwarded.is_some() || !self.owed.is_empty() {
            self.wind_up();
        }
        let Facts { outcome, waited, .. } = self.facts;
        let (route, all) = (self.route().mine(), self.meters.all.mine());
        all.outcomes[outcome as usize].add(1);
        if !self.has_ending {
            route.outcomes[outcome as usize].add(1);
        }
        if waited > Some(0) {
            route.queued.add(1);
            all.queued.add(1);
        }
    }
}
