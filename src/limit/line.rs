//! The first-in first-out line of requests that wait on one key.

use std::collections::VecDeque;
use std::task::Waker;

/// Names a waiter within its shard. Later waiters have higher numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place(u64);

impl Place {
    pub(super) fn take_next(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

struct Waiter {
    place: Place,
    cost: u32,
    waker: Waker,
}

/// Only the first waiter watches the clock. Each wakes the next as it goes.
#[derive(Default)]
pub(super) struct Line {
    waiters: VecDeque<Waiter>,
    units: u64,
}

impl Line {
    pub(super) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn units(&self) -> u64 {
        self.units
    }

    pub(super) fn join(&mut self, place: Place, cost: u32, waker: &Waker) {
        self.units += u64::from(cost);
        self.waiters.push_back(Waiter { place, cost, waker: waker.clone() });
    }

    fn position(&self, place: Place) -> Option<usize> {
        self.waiters.binary_search_by_key(&place, |waiter| waiter.place).ok()
    }

    /// Notes how to wake the waiter, and says whether it is first.
    pub(super) fn attend(&mut self, place: Place, waker: &Waker) -> bool {
        let position = self.position(place);
        if let Some(position) = position {
            self.waiters[position].waker.clone_from(waker);
        }
        position == Some(0)
    }

    pub(super) fn leave(&mut self, place: Place) {
        let Some(position) = self.position(place) else { return };
        self.units -= self.waiters.remove(position).map_or(0, |waiter| u64::from(waiter.cost));
        if position == 0 {
            self.wake_first();
        }
    }

    pub(super) fn wake_first(&self) {
        if let Some(first) = self.waiters.front() {
            first.waker.wake_by_ref();
        }
    }

    /// The units ahead of the waiter at `position`, and its own.
    pub(super) fn units_around(&self, position: usize) -> (u64, u64) {
        let mut costs = self.waiters.iter().map(|waiter| u64::from(waiter.cost));
        (costs.by_ref().take(position).sum(), costs.next().unwrap_or(0))
    }
}
