//! The clock that the clients, the upstreams, the gateway's log and Redis share.

use std::time::{Duration, SystemTime};

/// Floods, reloads and faults repeat with this period, so that one cycle is like another.
pub(crate) const CYCLE: Duration = Duration::from_secs(40);

/// Unix seconds.
pub(crate) fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) from: f64,
    pub(crate) to: f64,
}

impl Span {
    pub(crate) fn seconds(self) -> f64 {
        self.to - self.from
    }

    pub(crate) fn widened(self, before: f64, after: f64) -> Self {
        Self { from: self.from - before, to: self.to + after }
    }

    pub(crate) fn overlap(self, other: Self) -> Option<Self> {
        let shared = Self { from: self.from.max(other.from), to: self.to.min(other.to) };
        (shared.from <= shared.to).then_some(shared)
    }
}
