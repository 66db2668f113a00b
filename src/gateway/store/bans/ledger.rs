//! A capped list of bans that gateways can merge in any order: the latest change to each wins.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::limit::{Key, Nanos};

/// Whoever is more changes behind than this has to go through the whole list.
const CHANGES_KEPT: usize = 1024;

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
    state: Mutex<State>,
    most: usize,
}

#[derive(Default)]
struct State {
    bans: BTreeMap<String, Ban>,
    changes: Changes,
}

#[derive(Default)]
struct Changes {
    count: u64,
    /// The ids of the latest.
    latest: VecDeque<String>,
}

impl Changes {
    fn note(&mut self, id: String) {
        if self.latest.len() == CHANGES_KEPT {
            self.latest.pop_front();
        }
        self.latest.push_back(id);
        self.count += 1;
    }
}

/// What has changed in a ledger since an earlier revision.
pub(in crate::gateway::store) struct Update {
    pub(in crate::gateway::store) revision: u64,
    /// With `None` for one that is no longer on record.
    pub(in crate::gateway::store) bans: BTreeMap<String, Option<Ban>>,
    /// It has every ban on record, whether that has changed or not.
    pub(in crate::gateway::store) is_whole: bool,
}

impl Ledger {
    pub(in crate::gateway::store) fn new(most: usize) -> Self {
        Self { state: Mutex::default(), most }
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
        let mut state = self.state.lock();
        let ban = state.set(id, until, note, offender, now);
        state.trim_if_overfull(self.most, now);
        ban
    }

    /// Adds or replaces them all at once, or none if that would push out a ban that is in force.
    /// With no `note`, a ban that is replaced keeps its own.
    pub(crate) fn record_all(
        &self,
        ids: BTreeSet<String>,
        until: Nanos,
        note: Option<&str>,
        now: Nanos,
    ) -> Option<Vec<(String, Ban)>> {
        let mut state = self.state.lock();
        let is_live = |ban: &Ban| ban.until > now;
        let new = ids.iter().filter(|id| !state.bans.get(*id).is_some_and(is_live)).count();
        if new > 0
            && state.bans.len() + new > self.most
            && state.bans.values().filter(|ban| is_live(ban)).count() + new > self.most
        {
            return None;
        }
        let set = |id: String| {
            let old = || state.bans.get(&id).filter(|ban| is_live(ban))?.note.clone();
            let note = note.map(String::from).or_else(old);
            (id.clone(), state.set(id, until, note, None, now))
        };
        let bans = ids.into_iter().map(set).collect();
        state.trim_if_overfull(self.most, now);
        Some(bans)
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
        self.state.lock().bans.get(id).filter(|ban| ban.until > now).cloned()
    }

    pub(crate) fn live(&self, now: Nanos) -> Vec<(String, Ban)> {
        self.on_record(now).into_iter().filter(|(_, ban)| ban.until > now).collect()
    }

    pub(crate) fn count_live(&self, now: Nanos) -> usize {
        self.state.lock().bans.values().filter(|ban| ban.until > now).count()
    }

    pub(in crate::gateway::store) fn on_record(&self, now: Nanos) -> Vec<(String, Ban)> {
        let mut state = self.state.lock();
        state.drop_ended(now);
        state.bans.iter().map(|(id, ban)| (id.clone(), ban.clone())).collect()
    }

    pub(in crate::gateway::store) fn revision(&self) -> u64 {
        self.state.lock().changes.count
    }

    /// With no `revision`, or with one that is too old, the update is whole.
    pub(in crate::gateway::store) fn since(&self, revision: Option<u64>, now: Nanos) -> Update {
        let state = &mut *self.state.lock();
        let Changes { count, latest } = &state.changes;
        let first = revision.and_then(|seen| (latest.len() as u64).checked_sub(count - seen));
        if first.is_none() {
            state.drop_ended(now);
        }
        let current = |id: &String| {
            (id.clone(), state.bans.get(id).filter(|ban| ban.kept_until > now).cloned())
        };
        let bans = match first {
            Some(first) => state.changes.latest.range(first as usize..).map(current).collect(),
            None => state.bans.keys().map(current).collect(),
        };
        Update { revision: state.changes.count, bans, is_whole: first.is_none() }
    }

    /// Where the other's version is behind, that counts as a change too, so that ours gets round.
    pub(in crate::gateway::store) fn merge(
        &self,
        others: impl IntoIterator<Item = (String, Ban)>,
        now: Nanos,
    ) {
        let state = &mut *self.state.lock();
        for (id, other) in others.into_iter().filter(|(_, ban)| ban.kept_until > now) {
            let ban = state.bans.entry(id.clone()).or_default();
            if ban.is_behind(&other) || other.is_behind(ban) {
                state.changes.note(id);
            }
            let kept_until = ban.kept_until.max(other.kept_until);
            *ban = Ban { kept_until, ..other.max(std::mem::take(ban)) };
        }
        state.trim(self.most, now);
    }
}

impl State {
    fn set(
        &mut self,
        id: String,
        until: Nanos,
        note: Option<String>,
        offender: Option<Key>,
        now: Nanos,
    ) -> Ban {
        self.changes.note(id.clone());
        let ban = self.bans.entry(id).or_default();
        *ban = Ban {
            // Another gateway's clock may be ahead.
            changed_at: now.max(ban.changed_at.saturating_add(1)),
            kept_until: ban.kept_until.max(until),
            offender: offender.map(Key::to_bits),
            until,
            note,
        };
        ban.clone()
    }

    /// Some at a time, since in a flood every other request can begin a ban.
    fn trim_if_overfull(&mut self, most: usize, now: Nanos) {
        if self.bans.len() > most + most / 8 {
            self.trim(most, now);
        }
    }

    fn drop_ended(&mut self, now: Nanos) {
        let ended = self.bans.extract_if(.., |_, ban| ban.kept_until <= now);
        ended.for_each(|(id, _)| self.changes.note(id));
    }

    fn trim(&mut self, most: usize, now: Nanos) {
        let Some(excess @ 1..) = self.bans.len().checked_sub(most) else { return };
        let mut ranked: Vec<_> =
            self.bans.iter().map(|(id, ban)| (ban.until > now, ban.kept_until, id)).collect();
        ranked.select_nth_unstable(excess - 1);
        let dropped: Vec<_> = ranked[..excess].iter().map(|(.., id)| (*id).clone()).collect();
        for id in dropped {
            self.bans.remove(&id);
            self.changes.note(id);
        }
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
    fn an_update_has_only_what_changed_unless_that_is_too_much() {
        let ledger = Ledger::new(5000);
        (0..2000).for_each(|id| _ = ledger.record(id.to_string(), 900, None, None, 1));
        let seen = ledger.revision();
        ledger.merge(ledger.on_record(2), 2);
        ledger.lift("7", 2);
        let size = |since| {
            let update = ledger.since(since, 3);
            (update.bans.len(), update.is_whole)
        };
        assert_eq!([Some(seen), Some(0), None].map(size), [(1, false), (2000, true), (2000, true)]);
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
