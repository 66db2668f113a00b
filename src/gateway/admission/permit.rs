//! All that a request holds, from its first limit until its response has been sent.

use std::rc::Rc;
use std::sync::Arc;

use super::{Declined, Redis, Stage, WaitOptions, turn};
use crate::gateway::clock;
use crate::gateway::store::redis::{Op, Verb};
use crate::gateway::upstream::{UpstreamLimiter, UpstreamPermit};
use crate::limit::{Applicant, Claim, Claims, ConcurrencyGuard, Nanos};

/// A request is charged in all its limits or in none. Dropping the permit frees what it holds.
pub(crate) struct Permit<'p> {
    redis: Redis<'p>,
    /// The limits that were asked before the request's body and identity were known.
    early: Option<Box<Stage<'p>>>,
    last: Option<Stage<'p>>,
    slots: ConcurrencyGuard,
    /// Its place under `max_in_flight`.
    pub(crate) upstream: Option<Rc<UpstreamPermit>>,
    /// What a success would mark the client as known by.
    pub(crate) marks: Vec<Claim<'p>>,
    is_admitted: bool,
}

impl<'p> Permit<'p> {
    pub(crate) fn new(redis: Redis<'p>) -> Self {
        let slots = ConcurrencyGuard::default();
        Self {
            redis,
            early: None,
            last: None,
            slots,
            upstream: None,
            marks: Vec::new(),
            is_admitted: false,
        }
    }

    fn stages(&self) -> impl Iterator<Item = &Stage<'p>> + Clone {
        self.early.as_deref().into_iter().chain(&self.last)
    }

    fn stages_mut(&mut self) -> impl Iterator<Item = &mut Stage<'p>> {
        self.early.as_deref_mut().into_iter().chain(&mut self.last)
    }

    /// When its limits were last looked at, if they have been.
    pub(crate) fn now(&self) -> Option<Nanos> {
        self.stages().map(|stage| stage.memory.now).max()
    }

    /// With those that memory decided in place of Redis.
    pub(crate) fn claims(&self) -> impl Iterator<Item = &Claim<'p>> + Clone {
        self.stages().flat_map(Stage::claims)
    }

    /// One for each key.
    pub(crate) fn own_claims(&self) -> impl Iterator<Item = &Claim<'p>> {
        self.stages().flat_map(Stage::own_claims)
    }

    /// How long the request has stood in queues.
    pub(crate) fn waited(&self) -> Nanos {
        self.stages().map(Stage::waited).sum()
    }

    /// Holds room in these limits, ahead of [`Self::admit`]. A `departure` ends when the client
    /// has left.
    pub(crate) async fn hold<F: Future<Output = ()>>(
        &mut self,
        claims: Claims<'p>,
        options: WaitOptions<'_>,
        departure: impl Fn() -> F,
    ) -> Result<(), Declined> {
        let stage = self.early.insert(Box::new(Stage::new(claims, self.redis)));
        stage.expect_more();
        stage.hold(false, &WaitOptions { pause: None, ..options }, &departure).await
    }

    /// Waits for room in these last limits, and then charges the request in all.
    pub(crate) async fn admit<F: Future<Output = ()>>(
        &mut self,
        claims: Claims<'p>,
        options: WaitOptions<'_>,
        departure: impl Fn() -> F,
    ) -> Result<(), Declined> {
        let now = self.hold_last(claims, true, options, &departure).await?;
        self.spend(now);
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
        let since = self.hold_last(claims, false, options, &departure).await?;
        // Held, a request that is shed costs its client nothing. But a limit that would refill
        // during the wait is charged now, or its holds would turn the overload into 429s.
        let refills = |claim: &Claim| {
            let quota = claim.rule.quota;
            quota.interval.saturating_mul(quota.capacity) <= who.max_wait
        };
        let mut has_waited = false;
        let on_waiting = || {
            has_waited = true;
            self.stages_mut().for_each(|it| it.memory.reservation.spend_ahead(since, refills));
        };
        let slot = turn::take_slot(limiter, who, &options, departure, on_waiting).await;
        let now = clock::now();
        if let Some(stage) = &mut self.last {
            stage.memory.now = now;
            stage.memory.waited += if has_waited { (now - since).max(1) } else { 0 };
        }
        slot.inspect(|_| self.spend(now))
    }

    /// Gives the time at which all had room. Redis is charged by then.
    async fn hold_last<F: Future<Output = ()>>(
        &mut self,
        claims: Claims<'p>,
        is_only: bool,
        mut options: WaitOptions<'_>,
        departure: &impl Fn() -> F,
    ) -> Result<Nanos, Declined> {
        if options.pause.is_some() {
            let in_queues = self.claims().chain(&claims).map(|claim| claim.rule.queue.max_wait);
            options.longest_pause = in_queues.fold(options.longest_pause, Nanos::max);
        }
        let stage = self.last.insert(Stage::new(claims, self.redis));
        stage.hold(is_only, &options, departure).await?;
        let now = stage.memory.now;
        self.stages_mut().for_each(|stage| stage.commit_in_redis(now));
        Ok(now)
    }

    fn spend(&mut self, now: Nanos) {
        self.is_admitted = true;
        self.stages_mut().for_each(|stage| stage.memory.reservation.spend(now));
    }

    pub(crate) fn is_admitted(&self) -> bool {
        self.is_admitted
    }

    /// Gives back what a request that is not going on holds.
    pub(crate) fn release(&mut self) {
        self.stages_mut().for_each(Stage::abandon);
        // They had room, and the client is told where it stands in them too.
        if let Some(early) = self.early.as_mut().filter(|_| self.last.is_some()) {
            early.memory.reservation.survey(clock::now());
        }
    }

    /// Whether any charge waits for the response's head.
    pub(crate) fn awaits_response(&self) -> bool {
        self.is_admitted && self.stages().any(Stage::has_more_to_settle)
    }

    /// Makes those charges. `reported` is the cost that the response states for a claim.
    pub(crate) async fn charge_response(
        &mut self,
        status: u16,
        reported: impl Fn(&Claim) -> Option<u64>,
        is_whole: bool,
    ) {
        for stage in self.early.as_deref_mut().into_iter().chain(&mut self.last) {
            stage.settle(status, &reported, &mut self.slots, is_whole).await;
        }
    }

    /// Charges one of its claims further units, as the response flows. The key may go into debt.
    pub(crate) fn charge_more(&self, claim: &Claim, units: u64) {
        match self.redis.filter(|_| claim.limit.sharing.is_some()) {
            Some((link, _)) => link.hold(&mut Op::new(Verb::Hold, claim)).units_on_drop = units,
            None => claim.spend(clock::now(), units),
        }
    }

    /// Makes this all that the claim's key has used.
    pub(crate) fn set_used(&self, claim: &Claim) {
        match self.redis.filter(|_| claim.limit.sharing.is_some()) {
            Some((link, _)) => link.post(Op::new(Verb::Set, claim)),
            None => claim.set_used(clock::now(), claim.cost.into()),
        }
    }
}
