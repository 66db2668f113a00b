//! All that a request holds, from its first limit until its response has been sent.

use std::rc::Rc;
use std::sync::Arc;

use super::memory::MemoryPermit;
use super::redis::{DecisionCache, RedisPermit};
use super::wait::Waiter;
use super::{Arrival, Declined, WaitOptions, turn};
use crate::gateway::clock;
use crate::gateway::store::redis::Link;
use crate::gateway::upstream::{UpstreamLimiter, UpstreamPermit};
use crate::limit::{Claim, Claims, Goal, NEVER, Nanos, Traits};

/// A worker's way to Redis, if there is one.
pub(crate) type Redis<'p> = Option<(&'p Rc<Link>, &'p DecisionCache)>;

/// A request is charged in all its limits or in none. Dropping the permit frees what it holds.
#[derive(Default)]
pub(crate) struct Permit<'p> {
    pub(super) redis: Redis<'p>,
    pub(super) memory: MemoryPermit<'p>,
    /// One for each step that had limits in Redis.
    pub(super) in_redis: Vec<RedisPermit<'p>>,
    /// For limits in Redis that memory decides while Redis is away.
    pub(super) fallback: Option<Box<MemoryPermit<'p>>>,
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
        let mut permit = Self::default();
        permit.redis = redis;
        permit
    }

    /// When its limits were last looked at, if they have been.
    pub(crate) fn now(&self) -> Option<Nanos> {
        (self.steps > 0).then_some(self.memory.now)
    }

    /// One for each key, whether its store or the fallback decided it.
    pub(crate) fn own_claims(&self) -> impl Iterator<Item = &Claim<'p>> + Clone {
        let in_redis = self.in_redis.iter().flat_map(|redis| &redis.claims);
        self.memory.reservation.claims().iter().chain(in_redis)
    }

    /// With those that memory decided in place of Redis.
    pub(crate) fn claims(&self) -> impl Iterator<Item = &Claim<'p>> + Clone {
        self.own_claims()
            .chain(self.fallback.as_ref().map_or(&[][..], |it| it.reservation.claims()))
    }

    pub(super) fn in_memory(&mut self) -> impl Iterator<Item = &mut MemoryPermit<'p>> {
        std::iter::once(&mut self.memory).chain(self.fallback.as_deref_mut())
    }

    /// How long the request has stood in queues.
    pub(crate) fn waited(&self) -> Nanos {
        let in_redis: Nanos = self.in_redis.iter().map(|redis| redis.waited).sum();
        self.memory.waited + in_redis + self.fallback.as_ref().map_or(0, |it| it.waited)
    }

    /// Holds room in these limits, ahead of [`Self::admit`]. A `departure` ends when the client
    /// has left.
    pub(crate) async fn hold<F: Future<Output = ()>>(
        &mut self,
        claims: Claims<'p>,
        options: WaitOptions<'_>,
        departure: impl Fn() -> F,
    ) -> Result<(), Declined> {
        self.take(claims, Goal::HoldEarly, &mut Waiter { options, departure }).await
    }

    /// Waits for room in these last limits, and then charges the request in all.
    pub(crate) async fn admit<F: Future<Output = ()>>(
        &mut self,
        claims: Claims<'p>,
        options: WaitOptions<'_>,
        departure: impl Fn() -> F,
    ) -> Result<(), Declined> {
        self.take(claims, Goal::Spend, &mut Waiter { options, departure }).await?;
        self.commit_in_redis();
        self.spend();
        Ok(())
    }

    /// The same, with a wait for a slot at the upstream in between.
    pub(crate) async fn admit_through<'t, F: Future<Output = ()>>(
        &mut self,
        claims: Claims<'p>,
        (limiter, arrival): (&Arc<UpstreamLimiter>, Arrival<impl FnOnce() -> Traits<'t>>),
        options: WaitOptions<'_>,
        departure: impl Fn() -> F,
    ) -> Result<UpstreamPermit, Declined> {
        let mut waiter = Waiter { options, departure };
        self.take(claims, Goal::Hold, &mut waiter).await?;
        self.commit_in_redis();
        // Held, a request that is shed costs its client nothing. But a limit that would refill
        // during the wait is charged now, or its holds would turn the overload into 429s.
        let max_wait = arrival.who.max_wait;
        let refills = |claim: &Claim| claim.rule.quota.refill_time() <= max_wait;
        let (memory, mut waits_since) = (&mut self.memory, None);
        let on_waiting = || {
            waits_since = Some(memory.now);
            memory.reservation.spend_ahead(memory.now, refills);
        };
        let slot = turn::take_slot((limiter, arrival), waiter, on_waiting).await;
        memory.now = clock::now();
        memory.waited += waits_since.map_or(0, |since| (memory.now - since).max(1));
        slot.inspect(|_| self.spend())
    }

    fn spend(&mut self) {
        self.is_admitted = true;
        self.memory.reservation.spend(self.memory.now);
    }

    pub(crate) fn is_admitted(&self) -> bool {
        self.is_admitted
    }

    /// Gives back what a request that is not going on holds.
    pub(crate) fn release(&mut self) {
        // The early limits had room, and the client is told where it stands in them too.
        let lacks_standings = self.steps > 1 && self.memory.reservation.is_open();
        self.abandon();
        if lacks_standings {
            self.memory.reservation.survey(self.memory.now);
        }
    }

    fn add(&mut self, claims: Claims<'p>) {
        self.steps += 1;
        let is_in_redis = |claim: &Claim| claim.limit.redis.is_some();
        let Some((link, cache)) = self.redis.filter(|_| claims.iter().any(is_in_redis)) else {
            return self.memory.add(claims);
        };
        let (in_redis, in_memory) = claims.into_iter().partition(is_in_redis);
        self.in_redis.reserve_exact(1);
        self.in_redis.push(RedisPermit::new(in_redis, link, cache));
        self.memory.add(in_memory);
    }

    /// Waits until these limits have room.
    async fn take<F: Future<Output = ()>>(
        &mut self,
        claims: Claims<'p>,
        goal: Goal,
        waiter: &mut Waiter<'_, impl Fn() -> F>,
    ) -> Result<(), Declined> {
        self.add(claims);
        if waiter.options.pause.is_some() {
            // Whether a pause is too long is only known once all the queues are.
            let least = if goal == Goal::HoldEarly { NEVER } else { waiter.options.longest_pause };
            let of_requests = self.claims().filter(|claim| !claim.limit.paces());
            let in_queues = of_requests.map(|claim| claim.rule.queue.max_wait);
            waiter.options.longest_pause = in_queues.fold(least, Nanos::max);
        }
        match self.in_redis.last() {
            Some(redis) if redis.is_new() => Box::pin(self.take_with_redis(goal, waiter)).await,
            _ => self.memory.take(goal, waiter).await,
        }
    }

    async fn take_with_redis<F: Future<Output = ()>>(
        &mut self,
        goal: Goal,
        waiter: &Waiter<'_, impl Fn() -> F>,
    ) -> Result<(), Declined> {
        let Some(redis) = self.in_redis.last_mut() else { return Ok(()) };
        let goal = if goal == Goal::Spend { Goal::Hold } else { goal };
        // Memory is asked first, since what it refuses need not trouble Redis.
        self.memory.take(goal, waiter).await?;
        let taken = redis.take(goal, waiter).await;
        self.memory.now = clock::now();
        taken?;
        let claims = redis.fall_back()?;
        if claims.is_empty() {
            return Ok(());
        }
        let fallback = self.fallback.get_or_insert_default();
        fallback.add(claims);
        let outcome = fallback.take(goal, waiter).await;
        self.memory.now = fallback.now;
        redis.take_note_of(fallback.reservation.claims());
        outcome
    }

    /// Every limit has room. Those in Redis are charged now, ahead of any wait for the upstream.
    fn commit_in_redis(&mut self) {
        let now = self.memory.now;
        self.fallback.iter_mut().for_each(|it| it.reservation.spend(now));
        self.in_redis.iter_mut().for_each(RedisPermit::commit);
    }

    /// Gives back what is only held. What has been admitted is charged in full.
    fn abandon(&mut self) {
        self.in_memory().for_each(MemoryPermit::abandon);
        self.in_redis.iter_mut().for_each(RedisPermit::abandon);
    }

    /// Fills in each claim's standing, for a request that is charged nothing. Says whether any
    /// is partial: this gateway's share, missing, or short of what is still to be charged.
    pub(crate) async fn survey(&mut self, claims: Claims<'p>) -> Result<bool, Declined> {
        self.add(claims);
        self.memory.reservation.survey(self.memory.now);
        let Some(redis) = self.in_redis.last_mut() else { return Ok(false) };
        let is_partial = redis.survey().await;
        let fallback = self.fallback.get_or_insert_default();
        fallback.add(redis.fall_back()?);
        fallback.reservation.survey(fallback.now);
        Ok(is_partial)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.abandon();
    }
}
