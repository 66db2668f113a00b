//! What is counted, and for whom.

use serde::{Deserialize, Serialize};

use crate::limit::Unit;

/// The consumer is empty for a request that has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Account<'a> {
    pub(crate) consumer: &'a str,
    pub(crate) plan: &'a str,
    pub(crate) route: &'a str,
}

impl Account<'_> {
    /// Takes what a full table has no row for. Every request has a route, so it is nobody's.
    pub(super) const OVERFLOW: Self = Self { consumer: "", plan: "", route: "" };
}

/// In the order of [`Self::NAMES`], which is part of the stored formats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Counts(pub(super) [u64; 6]);

impl Counts {
    pub(super) const NAMES: [&str; 6] =
        ["requests", "refused", "cost", "llm_tokens", "bytes", "messages"];
    /// Those from here on are units.
    pub(super) const FIRST_UNIT: usize = 2;
    /// Two such counts add up within SQLite's integers.
    pub(super) const MAX: u64 = (1 << 62) - 1;

    pub(crate) const SERVED: Self = Self([1, 0, 0, 0, 0, 0]);
    pub(crate) const REFUSED: Self = Self([0, 1, 0, 0, 0, 0]);

    /// The amount of `Requests` is a cost.
    pub(crate) fn with(mut self, unit: Unit, amount: u64) -> Self {
        let place = match unit {
            Unit::Requests => 2,
            Unit::LlmTokens => 3,
            Unit::Bytes => 4,
            Unit::Messages => 5,
        };
        self.0[place] = amount;
        self
    }

    pub(super) fn add(&mut self, more: &Self) {
        for (count, more) in self.0.iter_mut().zip(more.0) {
            *count = count.saturating_add(more).min(Self::MAX);
        }
    }

    /// Served and refused together.
    pub(super) fn requests(&self) -> u64 {
        self.0[0] + self.0[1]
    }
}
