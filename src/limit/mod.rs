//! The limit core: algorithms, key tables, waiting lines, bans and reservations.
//!
//! It does no I/O and reads no clock. Time is an argument and a wait is a return value.

mod algorithm;
mod ban;
mod claim;
mod concurrency_guard;
mod counts;
mod fair;
mod fallback;
mod key;
mod line;
mod memory;
mod reservation;
mod rule;
mod shard;
mod slots;
mod table;
#[cfg(test)]
mod tests;
mod ttl_map;

use std::ops::RangeInclusive;
use std::sync::Arc;

pub(crate) use algorithm::Kind;
pub(crate) use ban::{BanRule, BanScope};
pub(crate) use claim::{Claim, Claims};
pub(crate) use concurrency_guard::ConcurrencyGuard;
pub(crate) use fair::{Applicant, FairQueue, Reception, Turn};
pub(crate) use key::{Key, KeyHasher};
pub(crate) use memory::{Memory, Saved};
pub(crate) use reservation::{Denial, Reservation, Step};
pub(crate) use rule::{LONGEST_REFILL, Period, Queue, Quota, Rate, Rule};
pub(crate) use shard::{CATCH_UP, Standing};
pub(crate) use ttl_map::{Note, TtlMap};

/// Nanoseconds: since the Unix epoch for an instant, or a length of time.
pub(crate) type Nanos = u64;

pub(crate) const MILLISECOND: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1_000 * MILLISECOND;
pub(crate) const MINUTE: Nanos = 60 * SECOND;
pub(crate) const HOUR: Nanos = 60 * MINUTE;
pub(crate) const DAY: Nanos = 24 * HOUR;
/// The time of something that waiting alone never brings.
pub(crate) const NEVER: Nanos = Nanos::MAX;

/// One named limit: how it charges, and the memory that its charges go to.
pub(crate) struct Limit {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) charging: Charging,
    pub(crate) ban: Option<BanRule>,
    pub(crate) memory: Arc<Memory>,
    /// With this its counts are in a store, and `memory` only stands in while that is away.
    pub(crate) sharing: Option<Sharing>,
}

#[derive(Clone)]
pub(crate) struct Sharing {
    /// The start of the names of its keys in the store.
    pub(crate) namespace: Arc<str>,
    pub(crate) seed: [u8; 16],
    pub(crate) on_failure: OnFailure,
    /// How many units to take at a time; none for just the request's own.
    pub(crate) lease: u64,
    /// How many gateways share it, where that is not left to be counted.
    pub(crate) nodes: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnFailure {
    Local,
    Allow,
    Reject,
}

#[derive(Clone, Default)]
pub(crate) struct Charging {
    /// Only responses with these statuses are charged. Empty means all.
    pub(crate) statuses: Vec<RangeInclusive<u16>>,
    /// The response may report a cost that replaces the one held.
    pub(crate) reported_cost: bool,
    pub(crate) refused_too: bool,
    pub(crate) dry_run: bool,
}

impl Limit {
    pub(crate) fn hasher(&self) -> KeyHasher {
        self.sharing
            .as_ref()
            .map_or_else(|| self.memory.hasher(), |sharing| KeyHasher::new(&sharing.seed))
    }

    /// Whether the charge is only known once the response has begun.
    fn settles_on_response(&self) -> bool {
        self.charging.reported_cost || !self.charging.statuses.is_empty()
    }

    pub(crate) fn charges_status(&self, status: u16) -> bool {
        let statuses = &self.charging.statuses;
        statuses.is_empty() || statuses.iter().any(|range| range.contains(&status))
    }
}

/// The fewest whole seconds that cover `length`.
pub(crate) fn whole_seconds(length: Nanos) -> u64 {
    length.div_ceil(SECOND)
}
