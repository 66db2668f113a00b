//! All that a limit remembers. It outlives a reload, and through the state file a restart.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::ban::Bans;
use super::counts::{self, CurrentCounts};
use super::durations::Durations;
use super::line::Lines;
use super::{Expiring, Key, KeyHasher, Kind, Nanos, Stored, TtlMap};

pub(crate) struct Memory {
    seed: [u8; 16],
    pub(super) counts: CurrentCounts,
    pub(super) bans: Bans,
    /// Of counts in Redis, for when it is away.
    pub(super) last_known: OnceLock<TtlMap<LastKnown>>,
    pub(crate) tally: Tally,
    /// Of a `concurrency` limit's requests.
    pub(super) durations: OnceLock<Box<Durations>>,
    /// The requests that wait for a count in Redis.
    pub(super) redis_lines: Mutex<Lines>,
}

/// What Redis last said of a key. It is handed to the count in memory once.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct LastKnown {
    pub(super) used: u64,
    pub(super) at: Nanos,
    pub(super) reset_at: Nanos,
}

impl Expiring for LastKnown {
    fn expires_at(&self) -> Nanos {
        self.reset_at
    }
}

/// What has happened since the log last summed it up.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) bans: AtomicU64,
}

impl Memory {
    /// `max_keys` only sets the number of shards. `seed` keys the hash of the limit's keys, and
    /// must be one that clients cannot guess.
    pub(crate) fn new(kind: Kind, max_keys: usize, seed: [u8; 16]) -> Self {
        let (counts, bans) = (counts::new(kind, max_keys), Bans::new(max_keys));
        let (last_known, tally, durations, redis_lines) = Default::default();
        Self { seed, counts, bans, last_known, tally, durations, redis_lines }
    }

    pub(crate) fn hasher(&self) -> KeyHasher {
        KeyHasher::new(&self.seed)
    }

    /// The keys in its table, idle ones too until their room is needed.
    pub(crate) fn keys(&self) -> usize {
        self.counts.own.totals().keys.load(Relaxed)
    }

    /// How many keys a full table has dropped while they still counted for something.
    pub(crate) fn evictions(&self) -> u64 {
        self.counts.own.totals().evicted.load(Relaxed)
    }

    pub(crate) fn waiting(&self) -> usize {
        self.counts.waiting() + self.redis_lines.lock().waiting()
    }

    /// Calls `visit` with each banned key and the end of its ban, under a lock.
    pub(crate) fn each_ban(&self, now: Nanos, visit: impl FnMut(Key, Nanos)) {
        self.bans.each_live(now, visit);
    }

    pub(crate) fn seed(&self) -> [u8; 16] {
        self.seed
    }

    pub(crate) fn stored_counts(&self) -> &dyn Stored {
        &*self.counts.own
    }

    pub(crate) fn stored_bans(&self) -> &dyn Stored {
        &self.bans
    }
}
