//! Constant room. All that counts is what is held, and a hold is always released.

use serde::{Deserialize, Serialize};

use super::Algorithm;
use crate::limit::{NEVER, Nanos, Quota};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::limit) struct Concurrency;

impl Algorithm for Concurrency {
    fn used(&self, _: &Quota, _: Nanos) -> u64 {
        0
    }

    fn ready_at(&self, quota: &Quota, now: Nanos, units: u64) -> Nanos {
        if units <= quota.capacity { now } else { NEVER }
    }

    fn spend(&mut self, _: &Quota, _: Nanos, _: u64) {}

    fn spend_refused(&mut self, _: &Quota, _: Nanos, _: u64) {}

    fn rests_at(&self) -> Nanos {
        0
    }

    /// A slot may come free at any moment.
    fn turn_at(&self, _: &Quota, now: Nanos, _: u64, _: u64) -> Nanos {
        now
    }
}
