//! What the two processes tell each other of one limit.
//!
//! These types, and all within them, are part of the upgrade's protocol.

use serde::{Deserialize, Serialize};

use crate::limit::memory::LastKnown;
use crate::limit::shard::{Ask, Moment};
use crate::limit::{BanRule, Key, Nanos, Rule, Standing};

/// The process that now has the counts.
pub(crate) trait Successor: Send + Sync {
    /// None once that process is gone.
    fn call(&self, call: Call) -> Option<Reply>;
}

/// What a limit knows beyond what the state file keeps.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct InProgress {
    pub(super) holds: Vec<(Key, u32)>,
    /// Each line from its front, with each waiter's number and cost.
    pub(super) waiters: Vec<(Key, u64, u64)>,
    pub(super) last_known: Vec<(Key, LastKnown)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Call(pub(super) Key, pub(super) Step);

/// Each is the method of the same name on the key's count or ban.
#[derive(Serialize, Deserialize)]
pub(super) enum Step {
    /// `number` is what the caller knows its place by, should it have to wait.
    Take {
        terms: Terms,
        moment: Moment,
        spend: bool,
        number: u64,
    },
    LeaveLine {
        number: u64,
    },
    Settle {
        terms: Terms,
        moment: Moment,
        units: u64,
    },
    Hold {
        terms: Terms,
        now: Nanos,
    },
    Release {
        cost: u32,
    },
    SpendRefused {
        terms: Terms,
        now: Nanos,
    },
    Survey {
        terms: Terms,
        now: Nanos,
        holds_count: bool,
    },
    SetUsed {
        terms: Terms,
        now: Nanos,
        spent_at: Nanos,
        units: u64,
    },
    Look {
        terms: Terms,
        now: Nanos,
    },
    BannedUntil {
        now: Nanos,
    },
    Strike {
        rule: BanRule,
        max_keys: usize,
        now: Nanos,
    },
    Pardon,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Terms {
    pub(super) rule: Rule,
    pub(super) cost: u32,
}

impl Terms {
    pub(super) fn of(ask: Ask<'_>) -> Self {
        Self { rule: *ask.rule, cost: ask.cost }
    }

    pub(super) fn ask(&self, key: Key) -> Ask<'_> {
        Ask { key, rule: &self.rule, cost: self.cost }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Done,
    Held { due: Nanos },
    Spent { due: Nanos, standing: Standing },
    Waiting { until: Nanos },
    Refused,
    Standing(Standing),
    Survey { standing: Standing, retry_at: Nanos },
    BannedUntil(Option<Nanos>),
    Struck { began_ban: bool },
}
