//! All that a request holds, from its first limit until its response has been sent.

use std::rc::Rc;
use std::sync::Arc;

use super::wait::Waiter;
use super::{Declined, Redis, Stage, WaitOptions, turn};
use crate::gateway::clock;
use crate::gateway::store::redis::{Op, Verb};
use crate::gateway::upstream::{UpstreamLimiter, UpstreamPermit};
use crate::limit::{Applicant, Claim, Claims, Goal, Nanos};

/// A request is charged in all its limits or in none. Dropping the permit frees what it holds.
pub(crate) struct Permit<'p> {
    limits: Stage<'p>,
    /// Its place under `max_in_flight`.
    pub(crate) upstream: Option<Rc<UpstreamPermit>>,
    /// What a success would mark the client as known by.
    pub(crate) marks: Vec<Claim<'p>>,
    /// How often it has asked limits for room.
    steps: u8,
    is_admitted: bool,
}

impl<'p> Permit<'p> {
    pub(crate) fn new(redis: Redis<'p>) -> Self {
        let limits = Stage::empty(redis);
        Self { limits, upstream: None, marks: Vec::new(), steps: 0, is_admitted: false }
    }

    /// When its limits were last looked at, if they have been.
    pub(crate) fn now(&self) -> Option<Nanos> {
        (self.steps > 0).then_some(self.limits.memory.now)
    }

    /// With those that memory decided in place of Redis.
    pub(crate) fn claims(&self) -> impl Iterator<Item = &Claim<'p>> + Clone {
        self.limits.claims()
    }

    /// One for each key.
    pub(crate) fn own_claims(&self) -> impl Iterator<Item = &Claim<'p>> {
        self.limits.own_claims()
    }

    /// How long the request has stood in queues.
    pub(crate) fn waited(&self) -> Nanos {
        self.limits.waited()
    }

    fn add(&mut self, claims: Claims<'p>) -> &mut Stage<'p> {
        self.steps += 1;
        self.limits.add(claims);
        &mut self.limits
    }

    /// Holds room in these limits, ahead of [`Self::admit`]. A `departure` ends when the client
    /// has left.
    pub(crate) async fn hold<F: Future<Output = ()>>(
        &mut self,
        claims: Claims<'p>,
        options: WaitOptions<'_>,
        departure: impl Fn() -> F,
    ) -> Result<(), Declined> {
        self.add(claims).take(Goal::HoldEarly, &mut Waiter::new(options, departure)).await
    }

    /// Waits for room in these last limits, and then charges the request in all.
    pub(crate) async fn admit<F: Future<Output = ()>>(
        &mut self,
        claims: Claims<'p>,
        options: WaitOptions<'_>,
        departure: impl Fn() -> F,
    ) -> Result<(), Declined> {
        self.add(claims).take(Goal::Spend, &mut Waiter::new(options, departure)).await?;
        self.limits.commit_in_redis();
        self.spend();
        Ok(())
    }

    /// The same, with a wait for a slot at the upstream in between.
    pub(crate) async fn admit_through<F: Future<Output = ()>>(
        &mut self,
        claims: Claims<'p>,
        (limiter, who): (&Arc<UpstreamLimiter>, Applicant),
        options: WaitOptions<'_>,
        departure: impl Fn() -> F,
    ) -> Result<UpstreamPermit, Declined> {
        let mut waiter = Waiter::new(options, departure);
        self.add(claims).take(Goal::Hold, &mut waiter).await?;
        self.limits.commit_in_redis();
        // Held, a request that is shed costs its client nothing. But a limit that would refill
        // during the wait is charged now, or its holds would turn the overload into 429s.
        let refills = |claim: &Claim| {
            let quota = claim.rule.quota;
            quota.interval.saturating_mul(quota.capacity) <= who.max_wait
        };
        let (memory, mut waits_since) = (&mut self.limits.memory, None);
        let on_waiting = || {
            waits_since = Some(memory.now);
            memory.reservation.spend_ahead(memory.now, refills);
        };
        let slot = turn::take_slot((limiter, who), waiter, on_waiting).await;
        memory.now = clock::now();
        memory.waited += waits_since.map_or(0, |since| (memory.now - since).max(1));
        slot.inspect(|_| self.spend())
    }

    fn spend(&mut self) {
        self.is_admitted = true;
        self.limits.memory.reservation.spend(self.limits.memory.now);
    }

    pub(crate) fn is_admitted(&self) -> bool {
        self.is_admitted
    }

    /// Gives back what a request that is not going on holds.
    pub(crate) fn release(&mut self) {
        // The early limits had room, and the client is told where it stands in them too.
        let lacks_standings = self.steps > 1 && self.limits.memory.reservation.is_open();
        self.limits.abandon();
        if lacks_standings {
            self.limits.memory.reservation.survey(self.limits.memory.now);
        }
    }

    /// Whether any charge waits for the response's head.
    pub(crate) fn awaits_response(&self) -> bool {
        self.is_admitted && self.limits.has_more_to_settle()
    }

    /// Makes those charges. `reported` is the cost that the response states for a claim.
    pub(crate) async fn charge_response(
        &mut self,
        status: u16,
        reported: impl Fn(&Claim) -> Option<u64>,
        is_whole: bool,
    ) {
        self.limits.charge_response(status, reported, is_whole).await;
    }

    /// Charges one of its claims further units, as the response flows. The key may go into debt.
    pub(crate) fn charge_more(&self, claim: &Claim, units: u64) {
        match self.limits.redis.filter(|_| claim.limit.sharing.is_some()) {
            Some((link, _)) => link.hold(&mut Op::new(Verb::Hold, claim)).units_on_drop = units,
            None => claim.spend(clock::now(), units),
        }
    }

    /// Makes this all that the claim's key has used.
    pub(crate) fn set_used(&self, claim: &Claim) {
        match self.limits.redis.filter(|_| claim.limit.sharing.is_some()) {
            Some((link, _)) => link.post(Op::new(Verb::Set, claim)),
            None => claim.set_used(clock::now(), claim.cost.into()),
        }
    }
}
