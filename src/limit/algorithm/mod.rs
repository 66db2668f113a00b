//! The algorithms. Each is the state of one key, and arithmetic on it.

mod bucket;
mod concurrency;
mod fixed_window;
mod sliding_counter;
mod sliding_log;

use serde::{Serialize, de::DeserializeOwned};

use super::{Nanos, Quota};

pub(super) use bucket::Bucket;
pub(super) use concurrency::Concurrency;
pub(super) use fixed_window::FixedWindow;
pub(super) use sliding_counter::SlidingCounter;
pub(super) use sliding_log::SlidingLog;

/// The state of one key. The default is a key never seen. Room never shrinks as time passes.
///
/// The serialised form is part of the state file's format.
pub(super) trait Algorithm:
    Clone + Default + Send + Serialize + DeserializeOwned + 'static
{
    /// Whether a waiter whose timer fired late is spent at the time it was due.
    const CATCHES_UP: bool = false;

    /// The units in use at `now`. A key in debt uses more than the capacity.
    fn used(&self, quota: &Quota, now: Nanos) -> u64;

    /// The first time from `now` on at which `units` fit. Beyond the capacity, the time at which
    /// the last of them would fit if each were spent as soon as it could be.
    fn ready_at(&self, quota: &Quota, now: Nanos, units: u64) -> Nanos;

    /// Spends `units`, whether or not they fit.
    fn spend(&mut self, quota: &Quota, now: Nanos, units: u64);

    /// Spends `units` for a refused request. Refusals keep a key full, but add no debt.
    fn spend_refused(&mut self, quota: &Quota, now: Nanos, units: u64);

    /// The time from which the state is as good as a new one.
    fn rests_at(&self) -> Nanos;

    /// When the key has its whole allowance anew, as a client is told it.
    fn resets_at(&self, _quota: &Quota, now: Nanos) -> Nanos {
        self.rests_at().max(now)
    }

    /// Brings the state up to `now` and to this quota, without changing what is used.
    fn advance(&mut self, _quota: &Quota, _now: Nanos) {}

    /// When `units` would fit behind a line of `ahead` units.
    fn turn_at(&self, quota: &Quota, now: Nanos, ahead: u64, units: u64) -> Nanos {
        self.ready_at(quota, now, ahead.saturating_add(units))
    }
}
