//! What a limit did to the requests that it had no room for.

use serde::Serialize;

use crate::limit::Nanos;

#[derive(Clone, Copy)]
pub(super) enum Fate {
    Refused,
    Delayed(Nanos),
    /// Its refusal began a ban.
    Banned,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Hits {
    pub(super) refused: u64,
    pub(super) delayed: u64,
}

impl Hits {
    pub(super) fn add(&mut self, other: Self) {
        self.refused += other.refused;
        self.delayed += other.delayed;
    }

    pub(super) fn sum(self) -> u64 {
        self.refused + self.delayed
    }
}
