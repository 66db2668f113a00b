//! Takes each logged request the way that `proxy` takes a live one.

use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use smallvec::SmallVec;

use super::gaps::Detail;
use super::hits::Fate;
use super::ledger::{Ledger, Totals};
use super::queues::{Departure, Queues};
use super::stage::Stage;
use super::surges::{LoggedSurge, Surges};
use crate::config::Config;
use crate::limit::{Claim, Claims, Key, NEVER, Nanos, Reservation, Step};
use crate::policy::{Rejection, Route};
use crate::tools::replay::log::Entry;

/// The status that a log gives a request whose client left before the response.
const CLIENT_LEFT: u16 = 499;
/// A request with more text than this waits without it.
const MAX_TEXT_KEPT: usize = 512;

pub(super) struct Judge<'p> {
    config: &'p Config,
    stage: Stage<'p>,
    queues: Queues<'p, Case<'p>>,
    /// For each kind of line met so far, the limits that it can be put to.
    details: Vec<(Detail, Vec<bool>)>,
    ledgers: Vec<Ledger<'p>>,
    totals: Totals,
    surges: Surges,
}

/// A request that has reached its limits.
struct Case<'p> {
    entry: Entry,
    /// What its key in each limit is called, once the entry has lost its texts.
    names: Vec<((usize, Key), String)>,
    route: &'p Route,
    /// The limits with a queue that had no room when it came.
    held_up_by: SmallVec<[usize; 2]>,
}

impl Case<'_> {
    fn name(&self, claim: &Claim, stage: &mut Stage) -> String {
        if let Some((_, name)) = self.names.iter().find(|(of, _)| *of == (claim.id, claim.key)) {
            return name.clone();
        }
        stage.resolve(&self.entry).map(|target| target.key_label(claim, &[])).unwrap_or_default()
    }
}

pub(super) struct Findings<'p> {
    pub(super) totals: Totals,
    pub(super) ledgers: Vec<Ledger<'p>>,
    pub(super) details: Vec<Detail>,
    pub(super) surges: Vec<LoggedSurge>,
}

impl<'p> Judge<'p> {
    pub(super) fn new(config: &'p Config, stage: Stage<'p>) -> Self {
        let ledgers = config.policy.limits.iter().map(Ledger::new).collect();
        let (queues, totals) = (Queues::new(), Totals::default());
        Self {
            config,
            stage,
            queues,
            details: Vec::new(),
            ledgers,
            totals,
            surges: Surges::default(),
        }
    }

    /// Entries come in order of time.
    pub(super) fn hear(&mut self, entry: Entry) {
        let now = entry.time;
        self.run_queues(now);
        self.totals.note_arrival(&entry);
        let (route, claims) = match self.claims(&entry) {
            Ok(found) => found,
            Err(rejection) => return self.totals.note_rejection(rejection),
        };
        let is_short = |claim: &&Claim| {
            claim.rule.queue.places > 0 && claim.survey(now).0.remaining < claim.cost.into()
        };
        let held_up_by = claims.iter().filter(is_short).map(|claim| claim.id).collect();
        let (mut request, mut reservation) =
            (Case { entry, names: Vec::new(), route, held_up_by }, Reservation::new(claims, now));
        let denial = match reservation.poll(now, 0, Waker::noop()) {
            Step::Admitted => None,
            Step::Denied(denial) => Some(denial),
            Step::Wait(_) if self.queues.len() < self.config.server.max_waiting => {
                if request.entry.heap_bytes() > MAX_TEXT_KEPT {
                    let name = |claim: &Claim| {
                        ((claim.id, claim.key), request.name(claim, &mut self.stage))
                    };
                    request.names = reservation.claims().iter().map(name).collect();
                    request.entry.forget_texts();
                }
                return self.queues.add(reservation, request, now);
            }
            Step::Wait(_) => {
                reservation.abandon(now);
                self.totals.overloaded += 1;
                let full = reservation.claims().iter().find(|c| request.held_up_by.contains(&c.id));
                return full.into_iter().for_each(|c| self.record(c, &request, Fate::Refused));
            }
        };
        self.close(Departure { reservation, request, denial, at: now });
    }

    pub(super) fn finish(mut self) -> Findings<'p> {
        self.run_queues(NEVER - 1);
        let details = self.details.into_iter().map(|(detail, _)| detail).collect();
        let (_, end) = self.totals.span.unwrap_or_default();
        let surges = self.surges.finish(self.config, end);
        Findings { totals: self.totals, ledgers: self.ledgers, details, surges }
    }

    fn run_queues(&mut self, until: Nanos) {
        while let Some(departure) = self.queues.next_by(until) {
            self.close(departure);
        }
    }

    fn claims(&mut self, entry: &Entry) -> Result<(&'p Route, Claims<'p>), Rejection> {
        let detail = Detail::of(entry, self.stage.host(entry), &self.config.policy.geo);
        let known = self.details.iter().position(|(known, _)| *known == detail);
        let position = known.unwrap_or_else(|| {
            let limits = self.config.policy.limits.iter();
            self.details.push((detail, limits.map(|l| detail.obstacle(l).is_none()).collect()));
            self.details.len() - 1
        });
        let can_judge = &self.details[position].1;

        let target = self.stage.resolve(entry)?;
        self.surges.note(&target, self.config, entry.time);
        let request = &target.request;
        self.totals.from_proxies += u64::from(target.policy.trust.proxies.contains(request.client));
        self.totals.behind_auth += u64::from(target.has_auth());
        let (_, claims) = target.decide_offline(&[], |id| can_judge[id])?;
        for usage in target.route.limits.iter().filter(|usage| !can_judge[usage.id]) {
            self.ledgers[usage.id].unjudged += 1;
        }
        for claim in claims.iter().filter(|claim| claim.cost > 0) {
            // What one consumer was promised says nothing of the numbers that its plan needs.
            if target.has_own_terms(claim.id) {
                self.ledgers[claim.id].requests += 1;
                continue;
            }
            let charge = match entry.status {
                CLIENT_LEFT => claim.cost.into(),
                status => claim.charge(status, |_| None),
            };
            self.ledgers[claim.id].note_demand(claim, || request.plan(), entry.time, charge);
        }
        Ok((target.route, claims))
    }

    fn close(
        &mut self,
        Departure { mut reservation, request, denial, at }: Departure<'p, Case<'p>>,
    ) {
        if let Some(denial) = denial {
            self.totals.limited += 1;
            for claim in reservation.claims() {
                let bans = claim.limit.memory.tally.bans.load(Relaxed);
                if bans > self.ledgers[claim.id].bans {
                    self.record(claim, &request, Fate::Banned);
                }
            }
            let named = reservation.claims().iter().find(|claim| claim.id == denial.id);
            return named.into_iter().for_each(|claim| self.record(claim, &request, Fate::Refused));
        }
        self.totals.allowed += 1;
        match request.entry.status {
            _ if !reservation.holds_anything() => {}
            CLIENT_LEFT => reservation.abandon(at),
            status => reservation.settle(at, status, |_| None),
        }
        if at > request.entry.time {
            self.totals.delayed += 1;
            // A queue that had room on arrival can fill while the request waits in another.
            for claim in reservation.claims().iter().filter(|c| request.held_up_by.contains(&c.id))
            {
                self.record(claim, &request, Fate::Delayed(at - request.entry.time));
            }
        }
    }

    fn record(&mut self, claim: &Claim, case: &Case<'p>, fate: Fate) {
        let name = || case.name(claim, &mut self.stage);
        self.ledgers[claim.id].record(claim.key, name, case.route, case.entry.time, fate);
    }
}
