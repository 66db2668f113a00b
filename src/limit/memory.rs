//! All that a limit remembers. It outlives a reload, and through the state file a restart.

use std::sync::atomic::AtomicU64;

use serde::{Deserialize, Serialize};

use super::ban::{Bans, Record};
use super::counts::{self, Counts};
use super::{Key, KeyHasher, Kind, Nanos, Rule};

pub(crate) struct Memory {
    seed: [u8; 16],
    pub(super) counts: Box<dyn Counts>,
    pub(super) bans: Bans,
    pub(crate) tally: Tally,
}

/// What has happened since the log last summed it up.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) refused: AtomicU64,
    pub(crate) would_refuse: AtomicU64,
    pub(crate) bans: AtomicU64,
}

/// One limit in the state file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Saved {
    seed: [u8; 16],
    counts: Vec<u8>,
    bans: Vec<(Key, Record)>,
}

impl Memory {
    /// `seed` keys the hash of the limit's keys, and must be one that clients cannot guess.
    pub(crate) fn new(kind: Kind, max_keys: usize, seed: [u8; 16]) -> Self {
        let (counts, bans) = (counts::new(kind, max_keys), Bans::new(max_keys));
        Self { seed, counts, bans, tally: Tally::default() }
    }

    pub(crate) fn hasher(&self) -> KeyHasher {
        KeyHasher::new(&self.seed)
    }

    pub(crate) fn save(&self, now: Nanos) -> postcard::Result<Saved> {
        Ok(Saved { seed: self.seed, counts: self.counts.save(now)?, bans: self.bans.save(now) })
    }

    pub(crate) fn restore(
        saved: &Saved,
        kind: Kind,
        rule: &Rule,
        now: Nanos,
    ) -> postcard::Result<Self> {
        let memory = Self::new(kind, rule.max_keys, saved.seed);
        memory.counts.restore(&saved.counts, rule, now)?;
        memory.bans.restore(&saved.bans, rule.max_keys, now);
        Ok(memory)
    }
}
