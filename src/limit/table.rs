//! The capped hash table that holds one shard's keys.
//!
//! It is our own because a key must stay within 40 bytes at every size, which rules out doubling,
//! and because eviction has to walk the slots a few at a time.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};

use super::Key;
use super::slots::Slots;

/// A shard of this many keys is rebuilt in well under a millisecond.
const KEYS_PER_SHARD: usize = 4096;

/// Shards are made in this many groups, each when it is first used.
const GROUPS: usize = 16;

/// How full a table is after it has grown, and when it grows again, in percent.
const LEAST_LOAD: usize = 85;
const MOST_LOAD: usize = 91;

/// Eviction looks at this many keys, and at more only while all that it saw were exhausted.
const SAMPLE: usize = 16;
const LARGEST_SAMPLE: usize = 256;

#[derive(Default)]
pub(super) struct Entry<S> {
    pub(super) key: Key,
    pub(super) state: S,
    pub(super) held: u32,
    seen: u32,
}

/// What would be lost with a key, least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Worth {
    Idle,
    Used(u64),
    Exhausted,
    /// A request under way relies on it.
    Pinned,
}

/// Of all shards together.
#[derive(Default)]
pub(super) struct Totals {
    pub(super) keys: AtomicUsize,
    /// Keys that were dropped while they still counted for something.
    pub(super) evicted: AtomicU64,
}

/// Open addressing with linear probing. The keys of a run are in the order of their homes (Robin
/// Hood), which keeps a search short in a table this full.
pub(super) struct Table<S> {
    slots: Slots<Entry<S>>,
    len: usize,
    totals: Arc<Totals>,
    /// Counts lookups, to tell which key was seen longest ago.
    tick: u32,
}

impl<S: Default> Table<S> {
    fn home(&self, key: Key) -> usize {
        ((u128::from(key.0) * self.slots.len() as u128) >> 64) as usize
    }

    fn after(&self, slot: usize) -> usize {
        if slot + 1 == self.slots.len() { 0 } else { slot + 1 }
    }

    /// How far `slot` is past the home of `key`.
    fn distance(&self, key: Key, slot: usize) -> usize {
        let home = self.home(key);
        if slot >= home { slot - home } else { slot + self.slots.len() - home }
    }

    /// The slot that holds `key`, or else the one where it would go.
    fn probe(&self, key: Key) -> Result<usize, usize> {
        let (mut slot, mut distance) = (self.home(key), 0);
        loop {
            match self.slots.get(slot).map(|entry| entry.key) {
                None | Some(Key::NONE) => return Err(slot),
                Some(found) if found == key => return Ok(slot),
                Some(found) if self.distance(found, slot) < distance => return Err(slot),
                Some(_) => (slot, distance) = (self.after(slot), distance + 1),
            }
        }
    }

    /// Puts in an entry that is not there, and moves the rest of its run up by one.
    fn place(&mut self, mut entry: Entry<S>) -> usize {
        let (Ok(first) | Err(first)) = self.probe(entry.key);
        let mut slot = first;
        while entry.key != Key::NONE {
            std::mem::swap(&mut entry, &mut self.slots[slot]);
            slot = self.after(slot);
        }
        first
    }

    fn touch(&mut self, slot: usize) -> &mut Entry<S> {
        self.tick = self.tick.wrapping_add(1);
        let entry = &mut self.slots[slot];
        entry.seen = self.tick;
        entry
    }

    pub(super) fn get(&mut self, key: Key) -> Option<&mut Entry<S>> {
        self.probe(key).ok().map(|slot| self.touch(slot))
    }

    /// Finds or adds `key`. At `max_keys` it evicts first; only pinned keys can take it past.
    pub(super) fn entry(
        &mut self,
        key: Key,
        max_keys: usize,
        worth: impl Fn(&Entry<S>) -> Worth,
    ) -> &mut Entry<S> {
        let slot = self.probe(key).unwrap_or_else(|_| self.insert(key, max_keys, &worth));
        self.touch(slot)
    }

    fn insert(&mut self, key: Key, max_keys: usize, worth: &impl Fn(&Entry<S>) -> Worth) -> usize {
        // Two for one, so that a table over a lowered cap comes down to it.
        for _ in 0..2 {
            if self.totals.keys.load(Relaxed) >= max_keys
                && let Some((lost, victim)) = self.victim(self.home(key), worth)
            {
                if lost != Worth::Idle {
                    self.totals.evicted.fetch_add(1, Relaxed);
                }
                self.vacate(victim);
            }
        }
        if (self.len + 1) * 100 > self.slots.len() * MOST_LOAD {
            self.rebuild(0, worth);
        }
        self.len += 1;
        self.totals.keys.fetch_add(1, Relaxed);
        self.place(Entry { key, ..Entry::default() })
    }

    /// The least used of a sample of keys, and among equals the one longest unseen. It is taken from
    /// where the newcomer will go, so that no part of the table fills up while another empties.
    fn victim(&self, from: usize, worth: &impl Fn(&Entry<S>) -> Worth) -> Option<(Worth, usize)> {
        let mut best = None;
        let mut sampled = 0;
        for slot in (from..self.slots.len()).chain(0..from) {
            let entry = &self.slots[slot];
            if entry.key == Key::NONE {
                continue;
            }
            sampled += 1;
            let unseen = self.tick.wrapping_sub(entry.seen);
            let candidate = (worth(entry), std::cmp::Reverse(unseen), slot);
            let (least, ..) = *best.insert(best.map_or(candidate, |best| candidate.min(best)));
            let enough = match least {
                Worth::Idle => 1,
                Worth::Used(_) => SAMPLE,
                Worth::Exhausted | Worth::Pinned => LARGEST_SAMPLE,
            };
            if sampled >= enough {
                break;
            }
        }
        best.filter(|(worth, ..)| *worth != Worth::Pinned).map(|(worth, _, slot)| (worth, slot))
    }

    /// Drops the idle keys and sizes the table for the rest, which may be smaller than it was.
    fn rebuild(&mut self, more: usize, worth: &impl Fn(&Entry<S>) -> Worth) {
        let mut kept = Vec::with_capacity(self.len.next_power_of_two());
        let entries = self.slots.take_all().filter(|entry| entry.key != Key::NONE);
        kept.extend(entries.filter(|entry| worth(entry) != Worth::Idle));
        self.totals.keys.fetch_sub(self.len - kept.len(), Relaxed);
        self.len = kept.len();
        self.slots.resize(1 + (self.len + more) * 100 / LEAST_LOAD);
        kept.into_iter().for_each(|entry| _ = self.place(entry));
    }

    pub(super) fn reserve(&mut self, more: usize) {
        self.rebuild(more, &|_| Worth::Pinned);
    }

    pub(super) fn remove(&mut self, key: Key) {
        if let Ok(slot) = self.probe(key) {
            self.vacate(slot);
        }
    }

    /// Empties a slot, and moves back the keys that had to probe past it.
    fn vacate(&mut self, mut hole: usize) {
        self.slots[hole] = Entry::default();
        self.len -= 1;
        self.totals.keys.fetch_sub(1, Relaxed);
        loop {
            let (slot, key) = (self.after(hole), self.slots[self.after(hole)].key);
            if key == Key::NONE || self.home(key) == slot {
                return;
            }
            self.slots[hole] = std::mem::take(&mut self.slots[slot]);
            hole = slot;
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Entry<S>> {
        self.slots.iter().filter(|entry| entry.key != Key::NONE)
    }
}

/// Tables behind a lock each, which share one count of keys.
pub(super) struct Sharded<T> {
    groups: [OnceLock<Box<[Mutex<T>]>>; GROUPS],
    /// A power of two.
    shards: usize,
    /// A group has two to this power of them.
    group_bits: u32,
    new_shard: Box<dyn Fn() -> T + Send + Sync>,
    pub(super) totals: Arc<Totals>,
}

impl<T: 'static> Sharded<T> {
    pub(super) fn new<S: Default + 'static>(max_keys: usize, wrap: fn(Table<S>) -> T) -> Self {
        let totals = Arc::new(Totals::default());
        let shared = Arc::clone(&totals);
        let new_shard = Box::new(move || {
            let totals = Arc::clone(&shared);
            wrap(Table { slots: Slots::default(), len: 0, totals, tick: 0 })
        });
        let shards = (max_keys / KEYS_PER_SHARD).next_power_of_two();
        let group_bits = shards.div_ceil(GROUPS).ilog2();
        Self { groups: Default::default(), shards, group_bits, new_shard, totals }
    }
}

impl<T> Sharded<T> {
    /// The low bits of a key pick its shard, and the high bits its slot.
    pub(super) fn lock(&self, key: Key) -> MutexGuard<'_, T> {
        self.shard(key.0 as usize & (self.shards - 1))
    }

    fn shard(&self, number: usize) -> MutexGuard<'_, T> {
        let size = 1 << self.group_bits;
        let new_group = || (0..size).map(|_| Mutex::new((self.new_shard)())).collect();
        self.groups[number >> self.group_bits].get_or_init(new_group)[number & (size - 1)].lock()
    }

    /// Locks one shard after another, never two at once.
    pub(super) fn each(&self) -> impl Iterator<Item = MutexGuard<'_, T>> {
        self.groups.iter().filter_map(OnceLock::get).flatten().map(Mutex::lock)
    }

    /// Calls `reserve` with each shard and its share of so many keys, unless that is next to none.
    pub(super) fn share_out(&self, keys: usize, reserve: impl Fn(&mut T, usize)) {
        if let share @ 1.. = keys / self.shards {
            (0..self.shards).for_each(|number| reserve(&mut self.shard(number), share));
        }
    }
}
