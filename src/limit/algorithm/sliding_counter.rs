//! This window's count, plus the last window's weighted by how much of it is still in reach.

use serde::{Deserialize, Serialize};

use super::Algorithm;
use crate::limit::{Nanos, Quota, SECOND};

/// Times are in seconds and counts in 32 bits, so that a key is as small as a bucket's.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(in crate::limit) struct SlidingCounter {
    end: u32,
    period: u32,
    current: u32,
    previous: u32,
}

/// The state as it stands at some time, in units that are easy to reckon in.
#[derive(Clone, Copy)]
struct Window {
    end: Nanos,
    period: Nanos,
    current: u64,
    previous: u64,
}

impl SlidingCounter {
    fn window(&self, quota: &Quota, now: Nanos) -> Window {
        let period = quota.rate.period.length();
        let stored = Window {
            end: u64::from(self.end) * SECOND,
            period: u64::from(self.period) * SECOND,
            current: self.current.into(),
            previous: self.previous.into(),
        };
        let fresh =
            || Window { end: quota.rate.period.boundary(now, 1), period, current: 0, previous: 0 };
        if now >= self.rests_at() {
            return fresh();
        }
        let window = if now < stored.end { stored } else { stored.next() };
        if window.period == period {
            window
        } else {
            // The key has moved to a plan with another period, and takes along what it used.
            Window { current: window.used(now), ..fresh() }
        }
    }

    fn store(&mut self, window: Window) {
        let narrow = |number: u64| u32::try_from(number).unwrap_or(u32::MAX);
        *self = Self {
            end: narrow(window.end / SECOND),
            period: narrow(window.period / SECOND),
            current: narrow(window.current),
            previous: narrow(window.previous),
        };
    }
}

impl Window {
    fn next(self) -> Self {
        let end = self.end.saturating_add(self.period);
        Self { end, period: self.period, current: 0, previous: self.current }
    }

    fn used(&self, now: Nanos) -> u64 {
        let in_reach = self.end.saturating_sub(now).min(self.period);
        let weighted =
            (u128::from(self.previous) * u128::from(in_reach)).div_ceil(self.period.max(1).into());
        self.current + weighted as u64
    }

    /// When `units`, at most the capacity, fit all at once.
    fn ready_at(self, capacity: u64, now: Nanos, units: u64) -> Nanos {
        let window = if self.current + units <= capacity { self } else { self.next() };
        let spare = capacity.saturating_sub(window.current + units);
        let early = match window.previous {
            previous if previous <= spare => window.period,
            previous => {
                (u128::from(spare) * u128::from(window.period) / u128::from(previous)) as u64
            }
        };
        window.end.saturating_sub(early).max(now)
    }

    /// How many more units fit before the window ends, while the previous one still weighs.
    fn left(&self, capacity: u64) -> u64 {
        capacity.saturating_sub(self.current + u64::from(self.previous > 0))
    }
}

impl Algorithm for SlidingCounter {
    fn used(&self, quota: &Quota, now: Nanos) -> u64 {
        self.window(quota, now).used(now)
    }

    fn ready_at(&self, quota: &Quota, now: Nanos, units: u64) -> Nanos {
        if units > quota.capacity {
            return self.turn_at(quota, now, units - 1, 1);
        }
        self.window(quota, now).ready_at(quota.capacity, now, units)
    }

    fn spend(&mut self, quota: &Quota, now: Nanos, units: u64) {
        let window = self.window(quota, now);
        self.store(Window { current: window.current.saturating_add(units), ..window });
    }

    fn spend_refused(&mut self, quota: &Quota, now: Nanos, units: u64) {
        let room = quota.capacity.saturating_sub(self.window(quota, now).current);
        self.spend(quota, now, units.min(room));
    }

    fn rests_at(&self) -> Nanos {
        let lingers = if self.current > 0 { self.period } else { 0 };
        (u64::from(self.end) + u64::from(lingers)) * SECOND
    }

    fn advance(&mut self, quota: &Quota, now: Nanos) {
        if now < self.rests_at() {
            self.store(self.window(quota, now));
        }
    }

    fn turn_at(&self, quota: &Quota, now: Nanos, mut ahead: u64, units: u64) -> Nanos {
        let capacity = quota.capacity;
        let mut window = self.window(quota, now);
        // Kept full, the counter repeats itself: each window passes one less than the capacity,
        // or with a capacity of one, every other window passes one.
        let (cycle, passes) = if capacity > 1 { (1, capacity - 1) } else { (2, 1) };
        let mut windows = 0;
        while ahead > window.left(capacity) {
            ahead -= window.left(capacity);
            window.current += window.left(capacity);
            window = window.next();
            windows += 1;
            if windows == 3 {
                let cycles = (ahead / passes).saturating_sub(1);
                ahead -= cycles * passes;
                window.end =
                    window.end.saturating_add(window.period.saturating_mul(cycles * cycle));
            }
        }
        window.current += ahead;
        window.ready_at(capacity, now, units.min(capacity))
    }
}
