//! The limits that a request asks in one step, each in its store.

use std::rc::Rc;

use super::memory::MemoryPermit;
use super::redis::{RedisPermit, RedisState};
use super::{Declined, WaitOptions};
use crate::gateway::clock;
use crate::gateway::store::redis::Link;
use crate::limit::{Claim, Claims, ConcurrencyGuard, Nanos};

/// A worker's way to Redis, if there is one.
pub(crate) type Redis<'p> = Option<(&'p Rc<Link>, &'p RedisState)>;

pub(crate) struct Stage<'p> {
    pub(super) memory: MemoryPermit<'p>,
    redis: Option<Box<RedisPermit<'p>>>,
    /// For limits in Redis that memory decides while Redis is away.
    fallback: Option<Box<MemoryPermit<'p>>>,
}

impl<'p> Stage<'p> {
    pub(crate) fn new(claims: Claims<'p>, redis: Redis<'p>) -> Self {
        let is_in_redis = |claim: &Claim| claim.limit.sharing.is_some();
        let Some((link, state)) = redis.filter(|_| claims.iter().any(is_in_redis)) else {
            return Self { memory: MemoryPermit::new(claims), redis: None, fallback: None };
        };
        let (in_redis, in_memory) = claims.into_iter().partition(is_in_redis);
        let redis = Some(Box::new(RedisPermit::new(in_redis, link, state)));
        Self { memory: MemoryPermit::new(in_memory), redis, fallback: None }
    }

    /// One for each key, whether its store or the fallback decided it.
    pub(crate) fn own_claims(&self) -> impl Iterator<Item = &Claim<'p>> + Clone {
        let in_redis = self.redis.as_ref().map_or(&[][..], |redis| &redis.claims);
        self.memory.reservation.claims().iter().chain(in_redis)
    }

    pub(crate) fn claims(&self) -> impl Iterator<Item = &Claim<'p>> + Clone {
        self.own_claims()
            .chain(self.fallback.as_ref().map_or(&[][..], |it| it.reservation.claims()))
    }

    pub(super) fn waited(&self) -> Nanos {
        let in_redis = self.redis.as_ref().map_or(0, |redis| redis.waited);
        self.memory.waited + in_redis + self.fallback.as_ref().map_or(0, |it| it.waited)
    }

    /// Waits until every limit has room. If this `is_only` step, the last limit asked is charged
    /// at once, which saves a second look at it.
    pub(super) async fn hold<F: Future<Output = ()>>(
        &mut self,
        is_only: bool,
        options: &WaitOptions<'_>,
        departure: &impl Fn() -> F,
    ) -> Result<(), Declined> {
        if !is_only || self.redis.is_some() {
            self.memory.reservation.only_hold();
        }
        // Memory is asked first, since what it refuses need not trouble Redis.
        self.memory.admit(options, departure).await?;
        match self.redis {
            Some(_) => Box::pin(self.hold_in_redis(options, departure)).await,
            None => Ok(()),
        }
    }

    /// Redis then holds what it would charge, until [`Self::commit_in_redis`].
    pub(super) fn expect_more(&mut self) {
        self.redis.iter_mut().for_each(|redis| redis.only_holds = true);
    }

    async fn hold_in_redis<F: Future<Output = ()>>(
        &mut self,
        options: &WaitOptions<'_>,
        departure: &impl Fn() -> F,
    ) -> Result<(), Declined> {
        let Some(redis) = &mut self.redis else { return Ok(()) };
        let taken = redis.take(options, departure()).await;
        self.memory.now = clock::now();
        taken?;
        redis.keep_holds_alive();
        let claims = redis.fall_back()?;
        if claims.is_empty() {
            return Ok(());
        }
        let fallback = self.fallback.insert(Box::new(MemoryPermit::new(claims)));
        fallback.reservation.only_hold();
        let outcome = fallback.admit(options, departure).await;
        self.memory.now = fallback.now;
        redis.take_note_of(fallback.reservation.claims());
        outcome
    }

    pub(super) fn commit_in_redis(&mut self, now: Nanos) {
        self.fallback.iter_mut().for_each(|fallback| fallback.reservation.spend(now));
        self.redis.iter_mut().for_each(|redis| redis.commit());
    }

    /// Gives back what is only held. What has been admitted is charged in full.
    pub(super) fn abandon(&mut self) {
        self.memory.abandon();
        self.fallback.iter_mut().for_each(|fallback| fallback.abandon());
        self.redis.iter_mut().for_each(|redis| redis.abandon());
    }

    /// Most requests have been charged in full by the time they are admitted.
    pub(super) fn has_more_to_settle(&self) -> bool {
        self.memory.reservation.holds_anything()
            || self.fallback.is_some()
            || self.redis.as_ref().is_some_and(|redis| redis.holds_anything())
    }

    /// Charges what depended on the response's head. The slots of `concurrency` limits go into
    /// `slots`; in Redis they are freed at once if the response `is_whole` already.
    pub(super) async fn settle(
        &mut self,
        status: u16,
        reported: &impl Fn(&Claim) -> Option<u64>,
        slots: &mut ConcurrencyGuard,
        is_whole: bool,
    ) {
        let now = clock::now();
        for memory in std::iter::once(&mut self.memory).chain(self.fallback.as_deref_mut()) {
            memory.now = now;
            slots.absorb(memory.reservation.settle(now, status, reported));
        }
        if let Some(redis) = self.redis.as_mut().filter(|redis| redis.holds_anything()) {
            redis
                .settle(|claim| claim.charge(status, reported), (!is_whole).then_some(slots))
                .await;
        }
    }

    /// Fills in each claim's standing, for a request that is charged nothing. Says whether any
    /// is partial: this gateway's share, missing, or short of what is still to be charged.
    pub(crate) async fn survey(&mut self) -> Result<bool, Declined> {
        self.memory.reservation.survey(self.memory.now);
        let Some(redis) = &mut self.redis else { return Ok(false) };
        let is_partial = redis.survey().await;
        let fallback = self.fallback.insert(Box::new(MemoryPermit::new(redis.fall_back()?)));
        fallback.reservation.survey(fallback.now);
        Ok(is_partial)
    }
}
