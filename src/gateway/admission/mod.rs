//! Takes a request through its limits, in memory and in Redis. Dropping a pass settles it.

mod local;
mod redis;
mod room;
mod turn;

use std::rc::Rc;
use std::sync::Arc;

use crate::gateway::clock;
use crate::gateway::store::redis::Link;
use crate::gateway::upstream::{Pause, UpstreamLimiter, UpstreamPermit};
use crate::limit::{Applicant, Claim, Claims, ConcurrencyGuard, Denial, Nanos};
use local::MemoryPermit;
use redis::RedisPermit;

pub(crate) use redis::RedisState;
pub(crate) use room::WaitingRoom;

/// What a request may have to wait in, and for.
#[derive(Clone, Copy)]
pub(crate) struct WaitOptions<'a> {
    pub(crate) room: &'a WaitingRoom,
    pub(crate) seats: usize,
    pub(crate) pause: Option<&'a Pause>,
    /// The longest pause that is waited out.
    pub(crate) longest_pause: Nanos,
}

impl WaitOptions<'_> {
    fn paused_until(&self) -> Nanos {
        self.pause.map_or(0, Pause::until)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Declined {
    OverLimit(Denial),
    /// The upstream asked for a longer pause than the request may wait.
    Paused {
        retry_after: u64,
    },
    TooManyWaiting,
    /// The upstream has all that it can take, and more are waiting than it can get to.
    Overloaded {
        retry_after: u64,
    },
    StoreUnavailable,
    ClientLeft,
}

pub(crate) struct Permit<'p> {
    local: MemoryPermit<'p>,
    shared: Option<Box<RedisPermit<'p>>>,
    /// For shared limits that memory decides while Redis is away.
    fallback: Option<Box<MemoryPermit<'p>>>,
}

impl<'p> Permit<'p> {
    pub(crate) fn new(claims: Claims<'p>, redis: Option<(&'p Rc<Link>, &'p RedisState)>) -> Self {
        let is_shared = |claim: &Claim| claim.limit.sharing.is_some();
        let Some((link, redis)) = redis.filter(|_| claims.iter().any(is_shared)) else {
            return Self { local: MemoryPermit::new(claims), shared: None, fallback: None };
        };
        let (shared, local) = claims.into_iter().partition(is_shared);
        let shared = Some(Box::new(RedisPermit::new(shared, link, redis)));
        Self { local: MemoryPermit::new(local), shared, fallback: None }
    }

    pub(crate) fn now(&self) -> Nanos {
        self.local.now
    }

    pub(crate) fn claims(&self) -> impl Iterator<Item = &Claim<'p>> + Clone {
        let shared = self.shared.as_ref().map_or(&[][..], |shared| &shared.claims);
        let fallback = self.fallback.as_ref().map_or(&[][..], |local| local.reservation.claims());
        self.local.reservation.claims().iter().chain(shared).chain(fallback)
    }

    /// One for each key, whether its store or the fallback decided it.
    pub(crate) fn own_claims(&self) -> impl Iterator<Item = &Claim<'p>> {
        let shared = self.shared.as_ref().map_or(&[][..], |shared| &shared.claims);
        self.local.reservation.claims().iter().chain(shared)
    }

    /// How long the request has stood in queues.
    pub(crate) fn waited(&self) -> Nanos {
        let Some(shared) = &self.shared else { return self.local.waited };
        let in_fallback = self.fallback.as_ref().map_or(0, |fallback| fallback.waited);
        self.local.waited + shared.waited + in_fallback
    }

    /// Waits for the request's turn. A `departure` ends when the client has left.
    pub(crate) async fn admit<F: Future<Output = ()>>(
        &mut self,
        mut options: WaitOptions<'_>,
        departure: impl Fn() -> F,
    ) -> Result<(), Declined> {
        if options.pause.is_some() {
            let in_queues = self.claims().map(|claim| claim.rule.queue.max_wait);
            options.longest_pause = in_queues.fold(options.longest_pause, Nanos::max);
        }
        let outcome = match self.shared {
            None => self.local.admit(&options, departure).await,
            Some(_) => Box::pin(self.admit_with_redis(&options, departure)).await,
        };
        if outcome.is_err() {
            self.local.abandon();
            self.fallback.iter_mut().for_each(|fallback| fallback.abandon());
        }
        outcome
    }

    /// Waits for the request's turn, and then for a slot at its upstream.
    pub(crate) async fn admit_through<F: Future<Output = ()>>(
        &mut self,
        limiter: &Arc<UpstreamLimiter>,
        who: Applicant,
        options: WaitOptions<'_>,
        departure: impl Fn() -> F,
    ) -> Result<UpstreamPermit, Declined> {
        self.local.reservation.only_hold();
        self.admit(options, &departure).await?;
        // Held, a request that is shed costs its client nothing. But a limit that would refill
        // during the wait is charged now, or its holds would turn the overload into 429s.
        let refills = |claim: &Claim| {
            let quota = claim.rule.quota;
            quota.interval.saturating_mul(quota.capacity) <= who.max_wait
        };
        let (MemoryPermit { reservation, now, .. }, mut waits_since) = (&mut self.local, None);
        let on_waiting = || {
            waits_since = Some(*now);
            reservation.spend_ahead(*now, refills);
        };
        let slot = turn::take_slot(limiter, who, &options, departure, on_waiting).await;
        self.local.now = clock::now();
        self.local.waited += waits_since.map_or(0, |since| (self.local.now - since).max(1));
        match slot {
            Ok(_) => self.local.reservation.spend(self.local.now),
            Err(_) => self.local.abandon(),
        }
        slot
    }

    /// Memory is asked first and only holds, since what it refuses need not trouble Redis.
    async fn admit_with_redis<F: Future<Output = ()>>(
        &mut self,
        options: &WaitOptions<'_>,
        departure: impl Fn() -> F,
    ) -> Result<(), Declined> {
        let Some(shared) = &mut self.shared else { return Ok(()) };
        let is_last = self.local.reservation.only_hold();
        self.local.admit(options, &departure).await?;
        let taken = shared.take(options, departure()).await;
        self.local.now = clock::now();
        taken?;
        let alone = shared.fall_back()?;
        if !alone.is_empty() {
            let fallback = self.fallback.insert(Box::new(MemoryPermit::new(alone)));
            let outcome = fallback.admit(options, &departure).await;
            self.local.now = fallback.now;
            shared.take_note_of(fallback.reservation.claims());
            outcome?;
        }
        shared.commit();
        if is_last {
            self.local.reservation.spend(self.local.now);
        }
        Ok(())
    }

    /// Most requests have been charged in full by the time they are admitted.
    pub(crate) fn has_more_to_settle(&self) -> bool {
        self.local.reservation.holds_anything()
            || self.fallback.is_some()
            || self.shared.as_ref().is_some_and(|shared| shared.holds_anything())
    }

    /// Charges what depended on the response. `reported` is the cost that it states for a claim.
    /// The lease is to be kept until its body ends, unless that `is_whole` already.
    pub(crate) async fn settle(
        &mut self,
        status: u16,
        reported: impl Fn(&Claim) -> Option<u64>,
        is_whole: bool,
    ) -> ConcurrencyGuard {
        self.local.now = clock::now();
        let mut lease = self.local.reservation.settle(self.local.now, status, &reported);
        if let Some(fallback) = &mut self.fallback {
            lease.attach(fallback.reservation.settle(clock::now(), status, &reported));
        }
        if let Some(shared) = self.shared.as_mut().filter(|shared| shared.holds_anything()) {
            let charge = |claim: &Claim| claim.charge(status, &reported);
            shared.settle(charge, (!is_whole).then_some(&mut lease)).await;
        }
        lease
    }

    /// Fills in each claim's standing, for a request that is charged nothing. Says whether any
    /// is partial: this gateway's share, missing, or short of what is still to be charged.
    pub(crate) async fn survey(&mut self) -> Result<bool, Declined> {
        self.local.reservation.survey(self.local.now);
        let Some(shared) = &mut self.shared else { return Ok(false) };
        let is_partial = shared.survey().await;
        let fallback = self.fallback.insert(Box::new(MemoryPermit::new(shared.fall_back()?)));
        fallback.reservation.survey(fallback.now);
        Ok(is_partial)
    }
}
