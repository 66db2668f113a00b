//! Bans for keys that keep being refused.

use std::collections::VecDeque;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::table::{Entry, Sharded, Table, Worth};
use super::{Batch, DAY, Key, Nanos, Quota, Rule, Stored, Taken};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum BanScope {
    /// The limit's key, wherever the limit applies.
    Key,
    /// The client's address, on every route.
    Address,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct BanRule {
    pub(crate) after: u32,
    pub(crate) within: Nanos,
    pub(crate) duration: Nanos,
    pub(crate) max_duration: Nanos,
    pub(crate) scope: BanScope,
}

/// The serialised form is part of the state file's format.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Record {
    /// When each recent refusal stops counting.
    strikes: VecDeque<Nanos>,
    banned_until: Nanos,
    last_duration: Nanos,
}

impl Record {
    fn is_repeat(&self, now: Nanos) -> bool {
        self.last_duration > 0 && now < self.banned_until.saturating_add(DAY)
    }

    fn worth(&self, now: Nanos) -> Worth {
        if self.banned_until > now {
            Worth::Exhausted
        } else if self.is_repeat(now) {
            Worth::Used(u64::MAX)
        } else if self.strikes.back().is_some_and(|expiry| *expiry > now) {
            Worth::Used(self.strikes.len() as u64)
        } else {
            Worth::Idle
        }
    }
}

/// The bans of a limit that another process has taken over. None says that it is gone.
pub(super) trait MovedBans: Send + Sync {
    fn banned_until(&self, key: Key, now: Nanos) -> Option<Option<Nanos>>;
    fn strike(&self, key: Key, rule: &BanRule, max_keys: usize, now: Nanos) -> Option<bool>;
    fn pardon(&self, key: Key);
}

pub(super) struct Bans {
    pub(super) moved: OnceLock<Box<dyn MovedBans>>,
    records: Sharded<Table<Record>>,
    /// When the last ban ends. After it, requests need not look.
    quiet_from: AtomicU64,
}

impl Bans {
    pub(super) fn new(max_keys: usize) -> Self {
        let records = Sharded::new(max_keys, |table| table);
        Self { moved: OnceLock::new(), records, quiet_from: AtomicU64::new(0) }
    }

    pub(super) fn banned_until(&self, key: Key, now: Nanos) -> Option<Nanos> {
        if let Some(until) = self.moved.get().and_then(|moved| moved.banned_until(key, now)) {
            return until;
        }
        if now >= self.quiet_from.load(Relaxed) {
            return None;
        }
        let until = self.records.lock(key).get(key)?.state.banned_until;
        (until > now).then_some(until)
    }

    /// Counts a refusal, and says whether it began a ban.
    pub(super) fn strike(&self, key: Key, rule: &BanRule, max_keys: usize, now: Nanos) -> bool {
        if let Some(began) = self.moved.get().and_then(|it| it.strike(key, rule, max_keys, now)) {
            return began;
        }
        let mut table = self.records.lock(key);
        let record = &mut table.entry(key, max_keys, |entry| entry.state.worth(now)).state;
        if record.banned_until > now {
            return false;
        }
        record.strikes.drain(..record.strikes.partition_point(|expiry| *expiry <= now));
        record.strikes.push_back(now.saturating_add(rule.within));
        if record.strikes.len() < rule.after as usize {
            return false;
        }
        let doubled =
            if record.is_repeat(now) { record.last_duration.saturating_mul(2) } else { 0 };
        let duration = doubled.min(rule.max_duration).max(rule.duration);
        let banned_until = now.saturating_add(duration);
        *record = Record { strikes: VecDeque::new(), banned_until, last_duration: duration };
        self.quiet_from.fetch_max(banned_until, Relaxed);
        true
    }

    /// Ends the key's ban, and forgets its strikes and its earlier bans.
    pub(super) fn pardon(&self, key: Key) {
        self.moved.get().inspect(|moved| moved.pardon(key));
        self.records.lock(key).remove(key);
    }

    /// Calls `visit` with each banned key and the end of its ban.
    pub(super) fn each_live(&self, now: Nanos, mut visit: impl FnMut(Key, Nanos)) {
        for table in self.records.each().take_while(|_| now < self.quiet_from.load(Relaxed)) {
            let live = table.iter().filter(|entry| entry.state.banned_until > now);
            live.for_each(|entry| visit(entry.key, entry.state.banned_until));
        }
    }
}

impl Stored for Bans {
    fn save(&self, now: Nanos) -> Box<dyn Iterator<Item = postcard::Result<Batch>> + '_> {
        Box::new(self.records.each().map(move |table| {
            let live = table.iter().filter(|entry| entry.state.worth(now) != Worth::Idle);
            let copy: Vec<_> = live.map(|entry| (entry.key, entry.state.clone())).collect();
            drop(table);
            Batch::of(&copy)
        }))
    }

    fn rank<'a>(&self, saved: &'a [u8], _: &Quota, now: Nanos) -> Taken<'a, Option<u8>> {
        let ((_, record), rest): ((Key, Record), _) = postcard::take_from_bytes(saved)?;
        let rank = match record.worth(now) {
            Worth::Idle => None,
            Worth::Used(strikes) => Some(strikes.min(254) as u8),
            Worth::Exhausted | Worth::Pinned => Some(u8::MAX),
        };
        Ok((rank, rest))
    }

    fn reserve(&self, keys: usize, _: usize) {
        self.records.share_out(keys, Table::reserve);
    }

    fn restore<'a>(&self, saved: &'a [u8], rule: &Rule, now: Nanos) -> Taken<'a, ()> {
        let ((key, record), rest): ((Key, Record), _) = postcard::take_from_bytes(saved)?;
        if key != Key::NONE && record.worth(now) != Worth::Idle {
            self.quiet_from.fetch_max(record.banned_until, Relaxed);
            let worth = |entry: &Entry<Record>| entry.state.worth(now);
            self.records.lock(key).entry(key, rule.max_keys, worth).state = record;
        }
        Ok(((), rest))
    }
}
