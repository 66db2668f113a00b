//! A request's limits, each in its store.

use std::rc::Rc;

use super::Declined;
use super::memory::MemoryPermit;
use super::redis::{DecisionCache, RedisPermit};
use super::wait::Waiter;
use crate::gateway::clock;
use crate::gateway::store::redis::Link;
use crate::limit::{Claim, Claims, Goal, NEVER, Nanos};

/// A worker's way to Redis, if there is one.
pub(crate) type Redis<'p> = Option<(&'p Rc<Link>, &'p DecisionCache)>;

/// Dropping it frees all that the request holds, in every store.
pub(crate) struct Stage<'p> {
    pub(super) redis: Redis<'p>,
    pub(super) memory: MemoryPermit<'p>,
    /// One for each step that had limits in Redis.
    in_redis: Vec<RedisPermit<'p>>,
    /// For limits in Redis that memory decides while Redis is away.
    fallback: Option<Box<MemoryPermit<'p>>>,
}

impl<'p> Stage<'p> {
    pub(super) fn empty(redis: Redis<'p>) -> Self {
        Self { redis, memory: MemoryPermit::default(), in_redis: Vec::new(), fallback: None }
    }

    pub(crate) fn new(claims: Claims<'p>, redis: Redis<'p>) -> Self {
        let mut stage = Self::empty(redis);
        stage.add(claims);
        stage
    }

    pub(super) fn add(&mut self, claims: Claims<'p>) {
        let is_in_redis = |claim: &Claim| claim.limit.sharing.is_some();
        let Some((link, cache)) = self.redis.filter(|_| claims.iter().any(is_in_redis)) else {
            return self.memory.add(claims);
        };
        let (in_redis, in_memory) = claims.into_iter().partition(is_in_redis);
        self.in_redis.reserve_exact(1);
        self.in_redis.push(RedisPermit::new(in_redis, link, cache));
        self.memory.add(in_memory);
    }

    /// One for each key, whether its store or the fallback decided it.
    pub(crate) fn own_claims(&self) -> impl Iterator<Item = &Claim<'p>> + Clone {
        let in_redis = self.in_redis.iter().flat_map(|redis| &redis.claims);
        self.memory.reservation.claims().iter().chain(in_redis)
    }

    pub(crate) fn claims(&self) -> impl Iterator<Item = &Claim<'p>> + Clone {
        self.own_claims()
            .chain(self.fallback.as_ref().map_or(&[][..], |it| it.reservation.claims()))
    }

    fn in_memory(&mut self) -> impl Iterator<Item = &mut MemoryPermit<'p>> {
        std::iter::once(&mut self.memory).chain(self.fallback.as_deref_mut())
    }

    pub(super) fn waited(&self) -> Nanos {
        let in_redis: Nanos = self.in_redis.iter().map(|redis| redis.waited).sum();
        self.memory.waited + in_redis + self.fallback.as_ref().map_or(0, |it| it.waited)
    }

    /// Waits until the limits last added have room.
    pub(super) async fn take<F: Future<Output = ()>>(
        &mut self,
        goal: Goal,
        waiter: &mut Waiter<'_, impl Fn() -> F>,
    ) -> Result<(), Declined> {
        if waiter.pause.is_some() {
            // Whether a pause is too long is only known once all the queues are.
            let least = if goal == Goal::HoldEarly { NEVER } else { waiter.options.longest_pause };
            let in_queues = self.claims().map(|claim| claim.rule.queue.max_wait);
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
    pub(super) fn commit_in_redis(&mut self) {
        let now = self.memory.now;
        self.fallback.iter_mut().for_each(|it| it.reservation.spend(now));
        self.in_redis.iter_mut().for_each(RedisPermit::commit);
    }

    /// Gives back what is only held. What has been admitted is charged in full.
    pub(super) fn abandon(&mut self) {
        self.in_memory().for_each(MemoryPermit::abandon);
        self.in_redis.iter_mut().for_each(RedisPermit::abandon);
    }

    /// Most requests have been charged in full by the time they are admitted.
    pub(super) fn has_more_to_settle(&self) -> bool {
        self.memory.reservation.holds_anything()
            || self.fallback.is_some()
            || self.in_redis.iter().any(RedisPermit::holds_anything)
    }

    /// Charges what depended on the response's head. Slots in Redis are freed too if the response
    /// `is_whole` already.
    pub(super) async fn charge_response(
        &mut self,
        status: u16,
        reported: impl Fn(&Claim) -> Option<u64>,
        is_whole: bool,
    ) {
        let now = clock::now();
        self.memory.now = now;
        self.in_memory().for_each(|it| it.reservation.charge_response(now, status, &reported));
        // All are sent before any is awaited, so a client that leaves meanwhile changes no charge.
        for redis in &mut self.in_redis {
            redis.settle(|claim| claim.charge(status, &reported), is_whole);
        }
        for redis in &mut self.in_redis {
            redis.await_settlement().await;
        }
    }

    /// Fills in each claim's standing, for a request that is charged nothing. Says whether any
    /// is partial: this gateway's share, missing, or short of what is still to be charged.
    pub(crate) async fn survey(&mut self) -> Result<bool, Declined> {
        self.memory.reservation.survey(self.memory.now);
        let Some(redis) = self.in_redis.last_mut() else { return Ok(false) };
        let is_partial = redis.survey().await;
        let fallback = self.fallback.get_or_insert_default();
        fallback.add(redis.fall_back()?);
        fallback.reservation.survey(fallback.now);
        Ok(is_partial)
    }
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        self.abandon();
    }
}
