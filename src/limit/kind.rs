//! The algorithms by name.

use super::{Nanos, Quota};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    TokenBucket,
    LeakyBucket,
    FixedWindow,
    SlidingLog,
    SlidingCounter,
    Concurrency,
}

impl Kind {
    pub(crate) const ALL: [Self; 6] = [
        Self::TokenBucket,
        Self::LeakyBucket,
        Self::FixedWindow,
        Self::SlidingLog,
        Self::SlidingCounter,
        Self::Concurrency,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::TokenBucket => "token_bucket",
            Self::LeakyBucket => "leaky_bucket",
            Self::FixedWindow => "fixed_window",
            Self::SlidingLog => "sliding_log",
            Self::SlidingCounter => "sliding_counter",
            Self::Concurrency => "concurrency",
        }
    }

    pub(crate) fn is_bucket(self) -> bool {
        matches!(self, Self::TokenBucket | Self::LeakyBucket)
    }

    /// The longest that a line of `places` requests of `cost` each can take to leave.
    pub(crate) fn drain_time(self, quota: &Quota, places: u32, cost: u32) -> Nanos {
        let cost = u64::from(cost.max(1));
        if self.is_bucket() {
            return quota.time_of(u64::from(places) * cost);
        }
        let mut windows = u64::from(places).div_ceil((quota.capacity / cost).max(1));
        if self == Self::SlidingCounter {
            // What a window spent weighs on the next as well.
            windows *= 2;
        }
        quota.rate.period.length().saturating_mul(windows)
    }
}
