//! A gateway's share of a limit while Redis is away: a part of what was last known to be left.

use super::memory::LastKnown;
use super::{Claim, Key, Kind, Nanos, OnFailure, Standing, TtlMap};

impl Claim<'_> {
    /// The same claim on this gateway's own memory, as one of `gateways` unless the limit says
    /// how many there are.
    pub(crate) fn local_share(&self, gateways: u32) -> Self {
        let (key, ban_key) = (self.local_key(), self.ban_key.map(|key| self.rehash(key)));
        let rule = self.rule.share(self.cost, self.nodes(gateways));
        Self { rule, key, ban_key, standing: None, ..*self }
    }

    /// Like [`Self::local_share`], and brings that count up to what Redis last said. Without news
    /// the count stays as it is, so a second outage is no second share.
    pub(crate) fn fall_back(&self, gateways: u32, now: Nanos) -> Self {
        let (local, memory) = (self.local_share(gateways), &self.limit.memory);
        let Some(notes) = memory.last_known.get() else { return local };
        // Under the note's lock, so that no other worker spends from the old count meanwhile.
        notes.with(local.key, now, |note| {
            let (known, quota) = (std::mem::take(note), self.rule.quota);
            let left = quota.capacity.saturating_sub(known.used);
            let share = (left / u64::from(self.nodes(gateways))).max(left.min(self.cost.into()));
            let spent_at = match self.limit.kind {
                // Only the time of its last charge is known.
                Kind::SlidingLog => known.reset_at.saturating_sub(quota.rate.period.length()),
                _ => known.at,
            };
            let used = local.rule.quota.capacity.saturating_sub(share);
            memory.counts.set_used(local.ask(), now, spent_at.min(now), used);
        });
        local
    }

    /// Keeps what Redis said when it was asked `at` that time.
    pub(crate) fn remember(&self, standing: Standing, at: Nanos) {
        if !self.falls_back() || self.limit.kind == Kind::Concurrency {
            return;
        }
        let used = self.rule.quota.capacity.saturating_sub(standing.remaining);
        let notes = self.limit.memory.last_known.get_or_init(|| TtlMap::new(self.rule.max_keys));
        notes.write(self.local_key(), at, |note| {
            // Workers get their answers in any order.
            if at >= note.at {
                *note = LastKnown { used, at, reset_at: standing.reset_at };
            }
        });
    }

    /// Counts a slot that Redis has granted against this gateway's share, until it is released.
    pub(crate) fn mirror_slot(&self, now: Nanos) {
        if self.falls_back() {
            self.limit.memory.counts.hold(self.local_share(1).ask(), now);
        }
    }

    pub(crate) fn release_mirrored_slot(&self) {
        if self.falls_back() {
            self.limit.memory.counts.release(self.local_key(), self.cost);
        }
    }

    /// Drops this gateway's own count of the key, and what Redis last said of it.
    pub(crate) fn forget_local_share(&self, now: Nanos) {
        if let Some(notes) = self.limit.memory.last_known.get() {
            notes.with(self.local_key(), now, std::mem::take);
        }
        self.local_share(1).set_used(now, 0);
    }

    /// In memory, keys are ones that clients cannot work out.
    pub(crate) fn local_key(&self) -> Key {
        self.rehash(self.key)
    }

    fn rehash(&self, key: Key) -> Key {
        let mut hasher = self.limit.memory.hasher();
        hasher.part(0, &key.0.to_le_bytes());
        hasher.finish()
    }

    fn nodes(&self, gateways: u32) -> u32 {
        self.limit.redis.as_ref().and_then(|redis| redis.nodes).unwrap_or(gateways).max(1)
    }

    pub(crate) fn falls_back(&self) -> bool {
        self.limit.redis.as_ref().is_some_and(|redis| redis.on_failure == OnFailure::Local)
    }
}
