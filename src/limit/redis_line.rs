//! A place in line for a limit in Redis. Only the first in each line asks, so order is kept
//! within a gateway and a queue costs Redis no more than its rate.

use std::task::Waker;

use super::line::Place;
use super::{Claim, Key, Kind, Limit, Nanos, Queue};

/// Dropping it leaves the line.
pub(crate) struct RedisPlace<'a> {
    limit: &'a Limit,
    key: Key,
    queue: Queue,
    place: Place,
}

impl<'a> Claim<'a> {
    pub(crate) fn has_line_for_redis(&self) -> bool {
        self.limit.memory.redis_lines.lock().by_key.contains_key(&self.key)
    }

    /// `ready_at` is what Redis has just said, if it was asked. The error is when to come back.
    pub(crate) fn join_line_for_redis(
        &self,
        ready_at: Option<Nanos>,
        now: Nanos,
    ) -> Result<RedisPlace<'a>, Nanos> {
        let (limit, key, queue) = (self.limit, self.key, self.rule.queue);
        let mut lines = limit.memory.redis_lines.lock();
        let known = lines.by_key.get(&key).map(|line| line.ready_at);
        let first_at = ready_at.or(known).unwrap_or(now).max(now);
        let turn_at = |ahead, _| first_at.saturating_add(self.time_behind(ahead));
        let joined = lines.join((key, self.cost.into()), &queue, now, Waker::noop(), turn_at);
        let place =
            joined.ok_or_else(|| lines.retry_at((key, self.cost.into()), &queue, now, turn_at))?;
        lines.by_key.entry(key).and_modify(|line| line.ready_at = first_at);
        Ok(RedisPlace { limit, key, queue, place })
    }

    /// How much later than the first a request leaves behind `units`, if no other gateway asks.
    fn time_behind(&self, units: u64) -> Nanos {
        let quota = self.rule.quota;
        match self.limit.kind {
            Kind::Concurrency => 0,
            Kind::FixedWindow | Kind::SlidingLog => {
                quota.rate.period.length().saturating_mul(units / quota.capacity)
            }
            Kind::TokenBucket | Kind::LeakyBucket | Kind::SlidingCounter => quota.time_of(units),
        }
    }
}

impl RedisPlace<'_> {
    /// Whether its turn to ask has come. If so, later arrivals reckon from Redis's `ready_at`.
    pub(crate) fn is_first(&self, ready_at: Option<Nanos>, waker: &Waker) -> bool {
        let mut lines = self.limit.memory.redis_lines.lock();
        let is_first = lines.is_first(self.key, Some(self.place), waker);
        if let Some(time) = ready_at.filter(|_| is_first) {
            lines.by_key.entry(self.key).and_modify(|line| line.ready_at = time);
        }
        is_first
    }

    /// When to look again, if it means to ask Redis at `ask_at`. None once its time is up.
    pub(crate) fn wake_at(&self, ask_at: Nanos, paused_until: Nanos, now: Nanos) -> Option<Nanos> {
        self.place.wake_at(&self.queue, ask_at, paused_until, now)
    }
}

impl Drop for RedisPlace<'_> {
    fn drop(&mut self) {
        self.limit.memory.redis_lines.lock().leave(self.key, self.place);
    }
}
