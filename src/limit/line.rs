//! The first-in first-out lines of requests that wait on a key, whichever store has its count.
//!
//! A store only foretells turns: `turn_at(ahead, cost)` is when `cost` fits behind `ahead` units.

use std::collections::{HashMap, VecDeque};
use std::task::Waker;

use super::{Key, Nanos, Queue};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    /// Later waiters have higher numbers.
    pub(super) number: u64,
    pub(super) joined: Nanos,
}

impl Place {
    /// When a waiter that expects room at `ready_at` looks again. None once its time is up.
    pub(super) fn wake_at(
        self,
        queue: &Queue,
        ready_at: Nanos,
        paused_until: Nanos,
        now: Nanos,
    ) -> Option<Nanos> {
        let deadline = queue.deadline(self.joined, paused_until);
        (now < deadline).then_some(ready_at.min(deadline))
    }
}

struct Waiter {
    number: u64,
    cost: u64,
    waker: Waker,
}

/// Only the first waiter watches the clock. Each wakes the next as it goes.
#[derive(Default)]
pub(super) struct Line {
    waiters: VecDeque<Waiter>,
    units: u64,
    /// When Redis last said that the first would fit. A shard works that out afresh.
    pub(super) ready_at: Nanos,
}

impl Line {
    fn position(&self, place: Place) -> Option<usize> {
        self.waiters.binary_search_by_key(&place.number, |waiter| waiter.number).ok()
    }

    pub(super) fn wake_first(&self) {
        self.waiters.front().inspect(|first| first.waker.wake_by_ref());
    }
}

/// A key has a line only while someone waits, so `max_waiting` bounds their number.
#[derive(Default)]
pub(super) struct Lines {
    pub(super) by_key: HashMap<Key, Line>,
    last_number: u64,
}

impl Lines {
    pub(super) fn waiting(&self) -> usize {
        self.by_key.values().map(|line| line.waiters.len()).sum()
    }

    pub(super) fn units(&self, key: Key) -> u64 {
        self.by_key.get(&key).map_or(0, |line| line.units)
    }

    /// None if the line is full, or the request would not leave it within `max_wait`.
    pub(super) fn join(
        &mut self,
        (key, cost): (Key, u64),
        queue: &Queue,
        now: Nanos,
        waker: &Waker,
        turn_at: impl FnOnce(u64, u64) -> Nanos,
    ) -> Option<Place> {
        let (waiting, ahead) = self.by_key.get(&key).map_or((0, 0), |l| (l.waiters.len(), l.units));
        if waiting >= queue.places as usize || turn_at(ahead, cost) - now > queue.max_wait {
            return None;
        }
        Some(self.enter((key, cost), now, waker))
    }

    /// Joins the line, however long it is.
    pub(super) fn enter(&mut self, (key, cost): (Key, u64), now: Nanos, waker: &Waker) -> Place {
        self.last_number += 1;
        let (line, number) = (self.by_key.entry(key).or_default(), self.last_number);
        line.units += cost;
        line.waiters.push_back(Waiter { number, cost, waker: waker.clone() });
        Place { number, joined: now }
    }

    /// Each line from its front, with each waiter's number and cost.
    pub(super) fn waiters(&self) -> impl Iterator<Item = (Key, u64, u64)> {
        let lines = self.by_key.iter();
        lines.flat_map(|(key, line)| line.waiters.iter().map(|it| (*key, it.number, it.cost)))
    }

    /// Takes in lines of other keys. Their waiters keep their places.
    pub(super) fn merged(mut self, other: Self) -> Self {
        self.by_key.extend(other.by_key);
        Self { last_number: self.last_number.max(other.last_number), ..self }
    }

    /// The first time at which the request would have its turn, or a place in the line.
    pub(super) fn retry_at(
        &self,
        (key, cost): (Key, u64),
        queue: &Queue,
        now: Nanos,
        turn_at: impl Fn(u64, u64) -> Nanos,
    ) -> Nanos {
        let own_turn = turn_at(self.units(key), cost);
        if queue.places == 0 {
            return own_turn;
        }
        let place_free_at = self.by_key.get(&key).and_then(|line| {
            let excess = line.waiters.len().checked_sub(queue.places as usize)?;
            let mut costs = line.waiters.iter().map(|waiter| waiter.cost);
            Some(turn_at(costs.by_ref().take(excess).sum(), costs.next()?))
        });
        own_turn.saturating_sub(queue.max_wait).max(place_free_at.unwrap_or(now))
    }

    /// Whether nobody is ahead of a request. Notes how to wake one that has a `place`.
    pub(super) fn is_first(&mut self, key: Key, place: Option<Place>, waker: &Waker) -> bool {
        let Some(line) = self.by_key.get_mut(&key) else { return true };
        let Some(position) = place.and_then(|place| line.position(place)) else { return false };
        line.waiters[position].waker.clone_from(waker);
        position == 0
    }

    pub(super) fn leave(&mut self, key: Key, place: Place) {
        let Some(line) = self.by_key.get_mut(&key) else { return };
        let Some(position) = line.position(place) else { return };
        line.units -= line.waiters.remove(position).map_or(0, |waiter| waiter.cost);
        if line.waiters.is_empty() {
            self.by_key.remove(&key);
        } else if position == 0 {
            line.wake_first();
        }
    }
}
