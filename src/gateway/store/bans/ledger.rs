//! A capped list of bans that gateways can merge in any order: the latest change to each wins.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::limit::{Key, Nanos};

/// The serialised form is part of the state file's format, and of that in Redis.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Ban {
    /// First, since it decides which of two versions is the later.
    pub(crate) changed_at: Nanos,
    /// Zero once it is lifted.
    pub(crate) until: Nanos,
    /// A lifted or shortened ban stays on record until its old end, or a gateway that had missed
    /// the change would bring it back.
    pub(in crate::gateway::store) kept_until: Nanos,
    /// An operator's reason, or whom a limit banned.
    pub(crate) note: Option<String>,
    /// The key whose refusals brought a limit's ban about.
    pub(crate) offender: Option<u64>,
}

impl Ban {
    pub(in crate::gateway::store) fn is_behind(&self, other: &Self) -> bool {
        (self.changed_at, self.until) < (other.changed_at, other.until)
            || self.kept_until < other.kept_until
    }
}

pub(crate) struct Ledger {
    bans: Mutex<BTreeMap<String, Ban>>,
    most: usize,
    /// Counts the changes made on this gateway.
    revision: AtomicU64,
}

impl Ledger {
    pub(super) fn new(most: usize) -> Self {
        Self { bans: Mutex::default(), most, revision: AtomicU64::new(0) }
    }

    /// Adds or replaces a ban. A full ledger drops a lifted one, or else the one that ends first.
    pub(crate) fn record(
        &self,
        id: String,
        until: Nanos,
        note: Option<String>,
        offender: Option<Key>,
        now: Nanos,
    ) -> Ban {
        let mut bans = self.bans.lock();
        let ban = bans.entry(id).or_default();
        *ban = Ban {
            // Another gateway's clock may be ahead.
            changed_at: now.max(ban.changed_at.saturating_add(1)),
            kept_until: ban.kept_until.max(until),
            offender: offender.map(Key::to_bits),
            until,
            note,
        };
        let ban = ban.clone();
        // Some at a time, since in a flood every other request can begin a ban.
        if bans.len() > self.most + self.most / 8 {
            self.trim(&mut bans, now);
        }
        self.revision.fetch_add(1, Relaxed);
        ban
    }

    /// Says whether there was such a ban.
    pub(crate) fn lift(&self, id: &str, now: Nanos) -> bool {
        let is_live = self.get(id, now).is_some();
        if is_live {
            self.record(id.into(), 0, None, None, now);
        }
        is_live
    }

    pub(crate) fn get(&self, id: &str, now: Nanos) -> Option<Ban> {
        self.bans.lock().get(id).filter(|ban| ban.until > now).cloned()
    }

    pub(crate) fn live(&self, now: Nanos) -> Vec<(String, Ban)> {
        self.on_record(now).into_iter().filter(|(_, ban)| ban.until > now).collect()
    }

    pub(crate) fn count_live(&self, now: Nanos) -> usize {
        self.bans.lock().values().filter(|ban| ban.until > now).count()
    }

    pub(in crate::gateway::store) fn on_record(&self, now: Nanos) -> Vec<(String, Ban)> {
        let mut bans = self.bans.lock();
        bans.retain(|_, ban| ban.kept_until > now);
        bans.iter().map(|(id, ban)| (id.clone(), ban.clone())).collect()
    }

    pub(in crate::gateway::store) fn revision(&self) -> u64 {
        self.revision.load(Relaxed)
    }

    pub(in crate::gateway::store) fn merge(
        &self,
        others: impl IntoIterator<Item = (String, Ban)>,
        now: Nanos,
    ) {
        let mut bans = self.bans.lock();
        for (id, other) in others.into_iter().filter(|(_, ban)| ban.kept_until > now) {
            let ban = bans.entry(id).or_default();
            let kept_until = ban.kept_until.max(other.kept_until);
            *ban = Ban { kept_until, ..other.max(std::mem::take(ban)) };
        }
        self.trim(&mut bans, now);
    }

    fn trim(&self, bans: &mut BTreeMap<String, Ban>, now: Nanos) {
        let Some(excess @ 1..) = bans.len().checked_sub(self.most) else { return };
        let mut ranked: Vec<_> =
            bans.iter().map(|(id, ban)| (ban.until > now, ban.kept_until, id)).collect();
        ranked.select_nth_unstable(excess - 1);
        let dropped: Vec<_> = ranked[..excess].iter().map(|(.., id)| (*id).clone()).collect();
        dropped.iter().for_each(|id| drop(bans.remove(id)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(ledger: &Ledger, now: Nanos) -> Vec<String> {
        ledger.live(now).into_iter().map(|(id, _)| id).collect()
    }

    #[test]
    fn a_gateway_that_missed_a_lifting_does_not_bring_the_ban_back() {
        let (ahead, behind) = (Ledger::new(10), Ledger::new(10));
        ahead.record("a".into(), 1000, None, None, 50);
        behind.merge(ahead.on_record(10), 10);
        assert!(behind.lift("a", 11));
        behind.merge(ahead.on_record(12), 12);
        ahead.merge(behind.on_record(60), 60);
        assert!(ids(&ahead, 60).is_empty() && ids(&behind, 60).is_empty());
    }

    #[test]
    fn a_full_ledger_drops_the_lifted_and_then_what_ends_first() {
        let ledger = Ledger::new(2);
        ledger.record("lifted".into(), 900, None, None, 1);
        ledger.record("short".into(), 100, None, None, 1);
        ledger.lift("lifted", 2);
        ledger.record("long".into(), 500, None, None, 3);
        assert_eq!(ids(&ledger, 4), ["long", "short"]);
        ledger.record("new".into(), 300, None, None, 5);
        assert_eq!(ids(&ledger, 6), ["long", "new"]);
    }
}
