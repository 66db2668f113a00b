//! A limit as the file names it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{BanRule, KeyHasher, Kind, Memory, Unit};

/// One named limit: how it charges, and the memory that its charges go to.
pub(crate) struct Limit {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) charging: Charging,
    pub(crate) ban: Option<BanRule>,
    pub(crate) memory: Arc<Memory>,
    /// With this its counts are in Redis, and `memory` only stands in while that is away.
    pub(crate) redis: Option<RedisStore>,
}

#[derive(Clone)]
pub(crate) struct RedisStore {
    /// The start of the names of its keys in Redis.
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
    pub(crate) unit: Unit,
    /// Only responses with these statuses are charged. Empty means all.
    pub(crate) statuses: Vec<RangeInclusive<u16>>,
    /// The response may report a cost that replaces the one held.
    pub(crate) reported_cost: bool,
    pub(crate) refused_too: bool,
    pub(crate) dry_run: bool,
}

impl Limit {
    pub(crate) fn hasher(&self) -> KeyHasher {
        self.redis
            .as_ref()
            .map_or_else(|| self.memory.hasher(), |redis| KeyHasher::new(&redis.seed))
    }

    /// Whether the charge is only known once the response has begun.
    pub(super) fn settles_on_response(&self) -> bool {
        let Charging { unit, statuses, reported_cost, .. } = &self.charging;
        *reported_cost || !statuses.is_empty() || (*unit != Unit::Requests && !self.paces())
    }

    pub(crate) fn counts(&self, unit: Unit) -> bool {
        self.charging.unit == unit
    }

    pub(crate) fn paces(&self) -> bool {
        self.charging.unit.is_paced_by(self.kind)
    }

    pub(crate) fn charges_status(&self, status: u16) -> bool {
        let statuses = &self.charging.statuses;
        statuses.is_empty() || statuses.iter().any(|range| range.contains(&status))
    }
}
