//! The lines that wait for limits in Redis. Only the first in each line asks, so order is kept
//! within a gateway and a queue costs Redis no more than its rate.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use crate::limit::{Claim, Key, Kind, Nanos};

/// `max_waiting` bounds its size.
#[derive(Default)]
pub(super) struct Lines(Mutex<HashMap<Key, (u32, Arc<Line>)>>);

#[derive(Default)]
struct Line {
    /// tokio grants it first come, first served.
    front: Arc<tokio::sync::Mutex<()>>,
    /// When Redis last said that the first would fit.
    ready_at: AtomicU64,
}

/// A place in a line. Dropping it leaves.
pub(super) struct Place<'a> {
    lines: &'a Lines,
    in_all_lines: &'a AtomicUsize,
    key: Key,
    line: Arc<Line>,
    front: Option<OwnedMutexGuard<()>>,
}

impl Lines {
    pub(super) fn has_line(&self, claim: &Claim) -> bool {
        self.0.lock().contains_key(&claim.key)
    }

    /// `ready_at` is what Redis has just said, if it was asked. The error is when to come back.
    pub(super) fn join<'a>(
        &'a self,
        claim: &Claim<'a>,
        ready_at: Option<Nanos>,
        now: Nanos,
    ) -> Result<Place<'a>, Nanos> {
        let (mut lines, queue) = (self.0.lock(), claim.rule.queue);
        let (waiting, known) =
            lines.get(&claim.key).map_or((0, now), |(n, line)| (*n, line.ready_at.load(Relaxed)));
        let first_at = ready_at.unwrap_or(known).max(now);
        let turn_at = first_at.saturating_add(time_behind(claim, waiting));
        let in_time_from = turn_at.saturating_sub(queue.max_wait);
        if waiting >= queue.places {
            return Err(first_at.max(in_time_from));
        } else if in_time_from > now {
            return Err(in_time_from);
        }
        let (waiting, line) = lines.entry(claim.key).or_default();
        *waiting += 1;
        line.ready_at.store(first_at, Relaxed);
        let in_all_lines = &claim.limit.memory.waiting_elsewhere;
        in_all_lines.fetch_add(1, Relaxed);
        Ok(Place { lines: self, in_all_lines, key: claim.key, line: line.clone(), front: None })
    }
}

/// How much later than the first a request leaves with `ahead` before it, if no other gateway asks.
fn time_behind(claim: &Claim, ahead: u32) -> Nanos {
    let (quota, units) = (claim.rule.quota, u64::from(ahead) * u64::from(claim.cost));
    match claim.limit.kind {
        Kind::Concurrency => 0,
        Kind::FixedWindow | Kind::SlidingLog => {
            quota.rate.period.length().saturating_mul(units / quota.capacity)
        }
        Kind::TokenBucket | Kind::LeakyBucket | Kind::SlidingCounter => {
            quota.interval.saturating_mul(units)
        }
    }
}

impl Place<'_> {
    pub(super) async fn reach_front(&mut self) {
        if self.front.is_none() {
            self.front = Some(self.line.front.clone().lock_owned().await);
        }
    }

    pub(super) fn note_ready_at(&self, time: Nanos) {
        self.line.ready_at.store(time, Relaxed);
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.in_all_lines.fetch_sub(1, Relaxed);
        let mut lines = self.lines.0.lock();
        match lines.get_mut(&self.key) {
            Some((waiting @ 2.., _)) => *waiting -= 1,
            _ => drop(lines.remove(&self.key)),
        }
    }
}
