//! A limit's shards, behind one interface for all algorithms.

use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use super::algorithm::{Algorithm, Bucket, Concurrency, FixedWindow, SlidingCounter, SlidingLog};
use super::line::{Lines, Place};
use super::shard::{Ask, Moment, Outcome, Shard, Standing};
use super::table::{Sharded, Totals};
use super::{Batch, Key, Kind, Nanos, Quota, Rule, Stored, Taken};

/// Each method is the [`Shard`] method of the same name, under that shard's lock.
pub(super) trait Counts: Send + Sync {
    fn take(&self, _: Ask<'_>, _: Moment, spend: bool, _: Option<Place>, _: &Waker) -> Outcome;
    fn leave_line(&self, key: Key, place: Place);
    fn settle(&self, ask: Ask<'_>, moment: Moment, units: u64) -> Standing;
    fn hold(&self, ask: Ask<'_>, now: Nanos);
    fn release(&self, key: Key, cost: u32);
    fn spend_refused(&self, ask: Ask<'_>, now: Nanos);
    fn survey(&self, ask: Ask<'_>, now: Nanos, holds_count: bool) -> (Standing, Nanos);
    fn set_used(&self, ask: Ask<'_>, now: Nanos, spent_at: Nanos, units: u64);
    fn look(&self, ask: Ask<'_>, now: Nanos) -> Standing;

    /// Of all shards together.
    fn waiting(&self) -> usize;
}

/// Counts in this process's own tables.
pub(super) trait OwnCounts: Counts + Stored {
    fn totals(&self) -> &Totals;

    /// These take the requests under way from one process to the next.
    fn holds(&self) -> Vec<(Key, u32)>;
    fn waiters(&self) -> Vec<(Key, u64, u64)>;
    fn take_lines(&self) -> Lines;
    fn adopt_hold(&self, key: Key, units: u32, rule: &Rule, now: Nanos);
    fn adopt_waiter(&self, key: Key, cost: u64, now: Nanos) -> Place;
}

/// A limit's counts: its own, until an upgrade has moved them to another process.
pub(super) struct CurrentCounts {
    pub(super) own: Arc<dyn OwnCounts>,
    pub(super) moved: OnceLock<Box<dyn Counts>>,
}

impl Deref for CurrentCounts {
    type Target = dyn Counts;

    fn deref(&self) -> &Self::Target {
        self.moved.get().map_or(&*self.own, |moved| &**moved)
    }
}

pub(super) fn new(kind: Kind, max_keys: usize) -> CurrentCounts {
    fn of<A: Algorithm>(max_keys: usize) -> CurrentCounts {
        let own = Arc::new(Sharded::new(max_keys, Shard::<A>::new));
        CurrentCounts { own, moved: OnceLock::new() }
    }
    match kind {
        Kind::TokenBucket | Kind::LeakyBucket => of::<Bucket>(max_keys),
        Kind::FixedWindow => of::<FixedWindow>(max_keys),
        Kind::SlidingLog => of::<SlidingLog>(max_keys),
        Kind::SlidingCounter => of::<SlidingCounter>(max_keys),
        Kind::Concurrency => of::<Concurrency>(max_keys),
    }
}

impl<A: Algorithm> Counts for Sharded<Shard<A>> {
    fn take(
        &self,
        ask: Ask<'_>,
        moment: Moment,
        spend: bool,
        place: Option<Place>,
        waker: &Waker,
    ) -> Outcome {
        self.lock(ask.key).take(ask, moment, spend, place, waker)
    }

    fn leave_line(&self, key: Key, place: Place) {
        self.lock(key).lines.leave(key, place);
    }

    fn settle(&self, ask: Ask<'_>, moment: Moment, units: u64) -> Standing {
        self.lock(ask.key).settle(ask, moment, units)
    }

    fn hold(&self, ask: Ask<'_>, now: Nanos) {
        self.lock(ask.key).hold(ask, now);
    }

    fn release(&self, key: Key, cost: u32) {
        self.lock(key).release(key, cost);
    }

    fn spend_refused(&self, ask: Ask<'_>, now: Nanos) {
        self.lock(ask.key).spend_refused(ask, now);
    }

    fn survey(&self, ask: Ask<'_>, now: Nanos, holds_count: bool) -> (Standing, Nanos) {
        self.lock(ask.key).survey(ask, now, holds_count)
    }

    fn set_used(&self, ask: Ask<'_>, now: Nanos, spent_at: Nanos, units: u64) {
        self.lock(ask.key).set_used(ask, now, spent_at, units);
    }

    fn look(&self, ask: Ask<'_>, now: Nanos) -> Standing {
        self.lock(ask.key).look(ask, now)
    }

    fn waiting(&self) -> usize {
        self.each().map(|shard| shard.lines.waiting()).sum()
    }
}

impl<A: Algorithm> OwnCounts for Sharded<Shard<A>> {
    fn totals(&self) -> &Totals {
        &self.totals
    }

    fn holds(&self) -> Vec<(Key, u32)> {
        let of_shard = |shard: &Shard<A>| {
            let held = shard.table.iter().filter(|entry| entry.held > 0);
            held.map(|entry| (entry.key, entry.held)).collect::<Vec<_>>()
        };
        self.each().flat_map(|shard| of_shard(&shard)).collect()
    }

    fn waiters(&self) -> Vec<(Key, u64, u64)> {
        self.each().flat_map(|shard| shard.lines.waiters().collect::<Vec<_>>()).collect()
    }

    fn take_lines(&self) -> Lines {
        let lines = self.each().map(|mut shard| std::mem::take(&mut shard.lines));
        lines.fold(Lines::default(), Lines::merged)
    }

    fn adopt_hold(&self, key: Key, units: u32, rule: &Rule, now: Nanos) {
        // The rule may be another plan's than the key's own, so a key that is there is not advanced.
        let mut shard = self.lock(key);
        match shard.table.get(key) {
            Some(entry) => entry.held = units,
            None => shard.entry(key, rule, now).held = units,
        }
    }

    fn adopt_waiter(&self, key: Key, cost: u64, now: Nanos) -> Place {
        self.lock(key).lines.enter((key, cost), now, Waker::noop())
    }
}

impl<A: Algorithm> Stored for Sharded<Shard<A>> {
    fn save(&self, now: Nanos) -> Box<dyn Iterator<Item = postcard::Result<Batch>> + '_> {
        Box::new(self.each().map(move |shard| {
            let live = shard.table.iter().filter(|entry| entry.state.rests_at() > now);
            let copy: Vec<_> = live.map(|entry| (entry.key, entry.state.clone())).collect();
            drop(shard);
            Batch::of(&copy)
        }))
    }

    fn rank<'a>(&self, saved: &'a [u8], quota: &Quota, now: Nanos) -> Taken<'a, Option<u8>> {
        let ((_, state), rest): ((Key, A), _) = postcard::take_from_bytes(saved)?;
        let share = || state.used(quota, now).saturating_mul(255) / quota.capacity.max(1);
        Ok(((state.rests_at() > now).then(|| share().min(255) as u8), rest))
    }

    fn reserve(&self, keys: usize, left_out: usize) {
        self.totals.evicted.fetch_add(left_out as u64, Relaxed);
        self.share_out(keys, |shard, share| shard.table.reserve(share));
    }

    fn restore<'a>(&self, saved: &'a [u8], rule: &Rule, now: Nanos) -> Taken<'a, ()> {
        let ((key, state), rest): ((Key, A), _) = postcard::take_from_bytes(saved)?;
        if key != Key::NONE && state.rests_at() > now {
            self.lock(key).entry(key, rule, now).state = state;
        }
        Ok(((), rest))
    }
}
