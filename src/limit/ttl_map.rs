//! A capped table of short-lived notes on keys.

use super::table::{Sharded, Table, Worth};
use super::{Key, Nanos};

pub(crate) trait Expiring: Default + 'static {
    /// After this, it is as good as no note.
    fn expires_at(&self) -> Nanos;
}

pub(crate) struct TtlMap<T> {
    notes: Sharded<Table<T>>,
    max_keys: usize,
}

impl<T: Expiring> TtlMap<T> {
    pub(crate) fn new(max_keys: usize) -> Self {
        Self { notes: Sharded::new(max_keys, |table| table), max_keys }
    }

    pub(crate) fn with<R>(
        &self,
        key: Key,
        now: Nanos,
        read: impl FnOnce(&mut T) -> R,
    ) -> Option<R> {
        let mut table = self.notes.lock(key);
        table
            .get(key)
            .map(|entry| &mut entry.state)
            .filter(|note| note.expires_at() > now)
            .map(read)
    }

    pub(crate) fn entries(&self, now: Nanos) -> Vec<(Key, T)>
    where
        T: Clone,
    {
        let mut all = Vec::new();
        for table in self.notes.each() {
            let live = table.iter().filter(|entry| entry.state.expires_at() > now);
            all.extend(live.map(|entry| (entry.key, entry.state.clone())));
        }
        all
    }

    pub(crate) fn clear(&self) {
        for mut table in self.notes.each() {
            let keys: Vec<_> = table.iter().map(|entry| entry.key).collect();
            keys.into_iter().for_each(|key| table.remove(key));
        }
    }

    /// A full table drops an expired note, or else the one longest unread.
    pub(crate) fn write<R>(&self, key: Key, now: Nanos, write: impl FnOnce(&mut T) -> R) -> R {
        let worth = |note: &T| if note.expires_at() > now { Worth::Used(1) } else { Worth::Idle };
        write(
            &mut self.notes.lock(key).entry(key, self.max_keys, |entry| worth(&entry.state)).state,
        )
    }
}
