//! One request, as the counters and the access log see it.

use std::net::IpAddr;
use std::time::Duration;

use http::StatusCode;
use smallvec::SmallVec;

use super::access::{self, Entry};
use super::heaviest::Label;
use super::meters::Requests;
use super::networks::Network;
use super::refusals::{Cause, Details, Refuser};
use super::traces::{Ending, Trace};
use super::{Meters, Outcome};
use crate::gateway::clock;
use crate::gateway::counters::PerThread;
use crate::gateway::store::usage::{Account, Counts, KeptAccount};
use crate::limit::{Claim, Kind, Nanos, Unit, Units};
use crate::policy::{ANONYMOUS_PLAN, Action, Policy, Request, Scope, Target};

/// nginx's status for a request whose client left.
const CLIENT_LEFT: u16 = 499;

pub(crate) struct RequestRecord<'a> {
    meters: &'a Meters,
    entry: Entry,
    client: IpAddr,
    /// The limit that the client is told of.
    limit: Option<usize>,
    /// The holds that are charged in full unless a response says otherwise, by limit.
    owed: SmallVec<[(u32, u32); 2]>,
    forwarded: Option<Forwarding>,
    /// The totals count a request at its response's head, and its route at the end.
    is_in_totals: bool,
    /// Whom the ledger bills for it, once it is admitted.
    account: KeptAccount,
}

/// The wait for an upstream's response.
struct Forwarding {
    upstream: usize,
    since: Nanos,
    /// Since when it waits for its own client's body, if it does.
    uploading_since: Option<Nanos>,
    upload_time: Nanos,
}

impl<'a> RequestRecord<'a> {
    pub(crate) fn new(meters: &'a Meters, client: IpAddr) -> Self {
        let arrived = if meters.access_log.is_some() { clock::now() } else { 0 };
        let (outcome, status) = (Outcome::Abandoned, CLIENT_LEFT);
        let entry = Entry {
            arrived,
            outcome,
            status,
            waited: None,
            bytes: 0,
            used: Units::default(),
            trace_id: None,
        };
        Self {
            meters,
            entry,
            client,
            limit: None,
            owed: SmallVec::new(),
            forwarded: None,
            is_in_totals: false,
            account: KeptAccount::default(),
        }
    }

    pub(crate) fn note_outcome(&mut self, outcome: Outcome, limit: Option<usize>) {
        (self.entry.outcome, self.limit) = (outcome, limit);
    }

    /// Enters it in the account of refusals, once its outcome is noted. `body` is what its keys
    /// were read from.
    pub(crate) fn note_turned_away<'c, 'l: 'c>(
        &self,
        cause: Cause,
        target: Option<&Target>,
        claims: impl Iterator<Item = &'c Claim<'l>> + Clone,
        body: &[u8],
        now: Nanos,
    ) {
        // With several keys under one limit, any may be the one that is used up.
        let named = claims.clone().filter(|claim| Some(claim.id) == self.limit);
        let refuser = named.min_by_key(|claim| claim.standing.map_or(u64::MAX, |it| it.remaining));
        let details =
            || Some(Details::of(target?, self.limit, refuser.into_iter().chain(claims), body));
        self.meters.refusals.note(cause, self.client, refuser.map(Refuser::from), now, details);
    }

    /// Counts the request in each of its limits, once they have decided and any refusal is noted.
    /// `body` is what its keys were read from.
    pub(crate) fn note_limits<'c, 'l: 'c>(
        &mut self,
        target: &Target,
        claims: impl Iterator<Item = &'c Claim<'l>>,
        is_admitted: bool,
        waited: Nanos,
        body: &[u8],
        now: Nanos,
    ) {
        self.entry.waited = Some(waited);
        let mut refuser = self.limit;
        for claim in claims {
            let is_refuser = refuser.take_if(|id| *id == claim.id).is_some();
            if claim.cost == 0 && !is_refuser && !claim.is_metered {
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
                } else if claim.limit.kind != Kind::Concurrency && !claim.is_metered {
                    self.owed.push((claim.id as u32, claim.cost));
                }
            }
            totals.bans += u64::from(claim.bans_until > 0);
            if claim.waited > 0 {
                totals.waits.record(claim.waited);
            }
            sketch.count(claim.key, is_refuser || would_refuse, now, || {
                Label::of(target, claim, body)
            });
        }
    }

    /// Replaces the hold of this claim with what the response costs. Says whether there was one.
    pub(crate) fn note_charge(&mut self, claim: &Claim, units: u64) -> bool {
        let held = self.owed.iter().position(|(id, _)| *id as usize == claim.id);
        held.map(|at| self.owed.swap_remove(at))
            .inspect(|_| self.note_units(claim.id, units))
            .is_some()
    }

    pub(crate) fn note_units(&self, limit: usize, units: u64) {
        self.meters.limits[limit].1.mine().lock().0.units += units;
    }

    /// Once for the request, whatever its limits charge. A tunnel goes on after it is logged.
    pub(crate) fn note_used(&mut self, unit: Unit, amount: u64) {
        self.entry.used[unit] = self.entry.used[unit].saturating_add(amount);
        self.meters.all.mine().used[unit as usize].add(amount);
        if amount > 0 {
            self.bill(&Counts::default().with(unit, amount), clock::now);
        }
    }

    pub(crate) fn has_ledger(&self) -> bool {
        self.meters.ledger.is_some()
    }

    pub(crate) fn is_billed(&self) -> bool {
        self.meters.is_billed
    }

    pub(crate) fn priced_limits(&self) -> &'a [bool] {
        &self.meters.priced_limits
    }

    pub(crate) fn outcome(&self) -> Outcome {
        self.entry.outcome
    }

    /// That of its response, once it has one.
    pub(crate) fn status(&self) -> Option<StatusCode> {
        StatusCode::from_u16(self.entry.status).ok().filter(|_| self.is_in_totals)
    }

    /// Links its line in the log to its span, and returns what the span is to say.
    pub(crate) fn note_trace<'p>(&mut self, trace: &Trace, policy: &'p Policy) -> Ending<'p> {
        self.entry.trace_id = Some(trace.id().into());
        let Entry { outcome, waited, .. } = self.entry;
        let status = self.status().filter(|_| outcome != Outcome::Abandoned);
        let limit = self.limit.map(|id| &*policy.limits[id].limit.name);
        Ending { outcome, status, limit, waited }
    }

    /// From now on what it uses goes to the ledger.
    pub(crate) fn open_account(&mut self, target: &Target) {
        self.account = KeptAccount::new(account_of(&target.request.billed_name(), target));
    }

    pub(crate) fn note_served(&mut self, cost: u64, now: Nanos) {
        self.entry.used[Unit::Requests] = cost;
        self.bill(&Counts::SERVED.with(Unit::Requests, cost), || now);
    }

    pub(crate) fn raise_cost(&mut self, cost: u64) {
        if let more @ 1.. = cost.saturating_sub(self.entry.used[Unit::Requests]) {
            self.entry.used[Unit::Requests] = cost;
            self.bill(&Counts::default().with(Unit::Requests, more), clock::now);
        }
    }

    /// No token is verified and no service asked just to tell whose it was.
    pub(crate) fn note_refused(&self, target: &Target, now: Nanos) {
        let Some(ledger) = &self.meters.ledger else { return };
        let name = target.request.has_known_consumer().then(|| target.request.billed_name());
        let account = match &name {
            Some(name) => account_of(name, target),
            None => Account { consumer: "", plan: ANONYMOUS_PLAN, route: &target.route.name },
        };
        ledger.count(account, &Counts::REFUSED, now);
    }

    fn bill(&self, counts: &Counts, now: impl FnOnce() -> Nanos) {
        if let Some((account, ledger)) = self.account.get().zip(self.meters.ledger.as_ref()) {
            ledger.count(account, counts, now());
        }
    }

    pub(crate) fn note_missing_cost(&self, limit: usize) {
        self.meters.limits[limit].1.mine().lock().0.missing_costs += 1;
    }

    pub(crate) fn note_forwarding(&mut self, upstream: usize, now: Nanos) {
        self.meters.upstreams[upstream].1.mine().lock().in_flight += 1;
        self.forwarded =
            Some(Forwarding { upstream, since: now, uploading_since: None, upload_time: 0 });
    }

    /// Time spent waiting for the client's body is not the upstream's.
    pub(crate) fn note_uploading(&mut self, is_uploading: bool) {
        let has_changed = |it: &&mut Forwarding| it.uploading_since.is_some() != is_uploading;
        let Some(forwarding) = self.forwarded.as_mut().filter(has_changed) else { return };
        let now = clock::now();
        let mut totals = self.meters.upstreams[forwarding.upstream].1.mine().lock();
        if let Some(since) = forwarding.uploading_since.take() {
            forwarding.upload_time += now.saturating_sub(since);
            totals.uploading -= 1;
        } else {
            forwarding.uploading_since = Some(now);
            totals.uploading += 1;
        }
    }

    /// Ends a forwarding, with the upstream's status if it gave one. Note any refusal first.
    pub(crate) fn note_forwarded(&mut self, status: Option<StatusCode>) {
        let Some(Forwarding { upstream, since, uploading_since, upload_time }) =
            self.forwarded.take()
        else {
            return;
        };
        let is_uploading = uploading_since.is_some();
        let mut totals = self.meters.upstreams[upstream].1.mine().lock();
        totals.in_flight -= 1;
        totals.uploading -= u64::from(is_uploading);
        totals.errors += u64::from(self.entry.outcome == Outcome::UpstreamError);
        totals.abandoned += u64::from(self.entry.outcome == Outcome::Abandoned && !is_uploading);
        if let Some(status) = status {
            totals.responses[usize::from(status.as_u16() / 100).clamp(1, 5) - 1] += 1;
            totals.latency.record(clock::now().saturating_sub(since));
            totals.upload_seconds += Duration::from_nanos(upload_time).as_secs_f64();
        }
    }

    pub(crate) fn note_response(&mut self, status: StatusCode) {
        if self.entry.outcome != Outcome::Abandoned {
            self.entry.status = status.as_u16();
        }
        self.is_in_totals = true;
        self.count_in(&self.meters.all);
    }

    pub(crate) fn note_bytes(&mut self, count: usize) {
        self.entry.bytes += count as u64;
    }

    /// The first cause stands.
    pub(crate) fn note_cut(&mut self, cause: Outcome) {
        if self.entry.outcome == Outcome::Allowed {
            self.entry.outcome = cause;
            self.meters.all.mine().outcomes[cause as usize].add(1);
        }
    }

    fn count_in(&self, meter: &PerThread<Requests>) {
        let requests = meter.mine();
        requests.outcomes[self.entry.outcome as usize].add(1);
        if self.entry.waited > Some(0) {
            requests.queued.add(1);
        }
    }

    /// Counts and logs the request. One with no route is read again, if there is a log.
    pub(crate) fn finish<'h>(
        &mut self,
        policy: &Policy,
        target: Option<&Target<'_, 'h>>,
        read: impl FnOnce() -> Request<'h>,
        now: Nanos,
    ) {
        self.note_forwarded(None);
        for (id, cost) in std::mem::take(&mut self.owed) {
            self.note_units(id as usize, cost.into());
        }
        if !self.is_in_totals {
            self.count_in(&self.meters.all);
        }
        if let Outcome::CutUpstreamFailed | Outcome::CutUpstreamSilent = self.entry.outcome
            && let Some(Action::Forward(upstream)) = target.map(|target| &target.route.action)
        {
            self.meters.upstreams[*upstream].1.mine().lock().cut += 1;
        }
        let position = target.and_then(|target| policy.routes.element_offset(target.route));
        self.count_in(position.map_or(&self.meters.unrouted, |at| &self.meters.routes[at].1));
        self.meters.networks.count(Network::of(self.client), self.entry.outcome.is_refusal(), now);

        let Some(format) = self.meters.access_log else { return };
        if !self.is_in_totals {
            // Its limits had not decided, so it spent its time waiting for them.
            self.entry.waited.get_or_insert(clock::now().saturating_sub(self.entry.arrived));
        }
        let limit = self.limit.map(|id| &*policy.limits[id].limit.name);
        match target {
            Some(target) => access::write(format, policy, target.scope(), &self.entry, limit),
            None => access::write(
                format,
                policy,
                Scope { request: &read(), route: None },
                &self.entry,
                limit,
            ),
        }
    }
}

fn account_of<'t>(consumer: &'t str, Target { request, route, .. }: &'t Target) -> Account<'t> {
    Account { consumer, plan: request.plan(), route: &route.name }
}
