//! The hold mechanism, the same for every algorithm.
//!
//! Beside each key's state stand the units held and, while someone waits, a line. A hold succeeds
//! when it fits beside the others. Room never shrinks with time, so a hold can always be spent.

use std::task::Waker;

use serde::{Deserialize, Serialize};

use super::algorithm::Algorithm;
use super::line::{Lines, Place};
use super::table::{Entry, Table, Worth};
use super::{Key, MILLISECOND, NEVER, Nanos, Quota, Rule};

/// How late a waiter's timer may fire and still have it spent at the time it was due.
/// After a longer stall the lost time is not made up, as that would release a burst.
pub(crate) const CATCH_UP: Nanos = 20 * MILLISECOND;

/// What one request asks of one key.
#[derive(Clone, Copy)]
pub(super) struct Ask<'a> {
    pub(super) key: Key,
    pub(super) rule: &'a Rule,
    pub(super) cost: u32,
}

/// The real time, and the time at which the request would be here had no timer fired late.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Moment {
    pub(super) now: Nanos,
    pub(super) due: Nanos,
}

impl Moment {
    pub(super) fn at(now: Nanos) -> Self {
        Self { now, due: now }
    }

    fn for_algorithm<A: Algorithm>(self) -> Nanos {
        if A::CATCHES_UP { self.due.max(self.now.saturating_sub(CATCH_UP)) } else { self.now }
    }
}

/// What a client is told of a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub(crate) remaining: u64,
    /// When one more unit is back.
    pub(crate) next_at: Nanos,
    /// When all of them are.
    pub(crate) reset_at: Nanos,
}

pub(super) enum Outcome {
    Held {
        due: Nanos,
    },
    Spent {
        due: Nanos,
        standing: Standing,
    },
    /// In line. The waker is called when it is worth asking before `until`.
    Waiting {
        place: Place,
        until: Nanos,
    },
    Refused,
}

pub(super) struct Shard<A> {
    pub(super) table: Table<A>,
    pub(super) lines: Lines,
    /// Threads read the clock before they take the lock, so times can arrive out of order.
    latest: Nanos,
}

impl<A: Algorithm> Shard<A> {
    pub(super) fn new(table: Table<A>) -> Self {
        Self { table, lines: Lines::default(), latest: 0 }
    }

    fn catch_clock(&mut self, now: Nanos) -> Nanos {
        self.latest = self.latest.max(now);
        self.latest
    }

    pub(super) fn entry(&mut self, key: Key, rule: &Rule, now: Nanos) -> &mut Entry<A> {
        let lines = &self.lines.by_key;
        let entry = self.table.entry(key, rule.max_keys, |entry| {
            if entry.held > 0 || lines.contains_key(&entry.key) {
                return Worth::Pinned;
            }
            match entry.state.used(&rule.quota, now) {
                0 => Worth::Idle,
                used if used < rule.quota.capacity => Worth::Used(used),
                _ => Worth::Exhausted,
            }
        });
        entry.state.advance(&rule.quota, now);
        entry
    }

    /// Holds the cost, or with `spend` spends it in the same step; else joins the line if it may.
    /// A request that is already in line passes its `place`.
    pub(super) fn take(
        &mut self,
        ask: Ask<'_>,
        moment: Moment,
        spend: bool,
        place: Option<Place>,
        waker: &Waker,
    ) -> Outcome {
        let now = self.catch_clock(moment.now);
        let from = Moment { now, ..moment }.for_algorithm::<A>();
        let quota = &ask.rule.quota;
        let first = self.lines.is_first(ask.key, place, waker);
        let entry = self.entry(ask.key, ask.rule, now);
        let ready_at = match entry.held.checked_add(ask.cost) {
            Some(units) if first && u64::from(units) <= quota.capacity => {
                entry.state.ready_at(quota, from, units.into())
            }
            _ => NEVER,
        };
        if ready_at > now {
            return match place.or_else(|| self.join(ask, now, waker)) {
                Some(place) => Outcome::Waiting { place, until: ready_at },
                None => Outcome::Refused,
            };
        }

        let due = if A::CATCHES_UP || place.is_some() { ready_at } else { moment.due };
        let outcome = if spend {
            entry.state.spend(quota, ready_at, ask.cost.into());
            Outcome::Spent { due, standing: standing(&entry.state, entry.held.into(), quota, now) }
        } else {
            entry.held += ask.cost;
            Outcome::Held { due }
        };
        if let Some(place) = place {
            self.lines.leave(ask.key, place);
        }
        outcome
    }

    fn join(&mut self, ask: Ask<'_>, now: Nanos, waker: &Waker) -> Option<Place> {
        let (Rule { quota, queue, .. }, table) = (ask.rule, &mut self.table);
        self.lines.join((ask.key, ask.cost.into()), queue, now, waker, |ahead, cost| {
            let turn_at =
                |it: &mut Entry<A>| it.state.turn_at(quota, now, ahead + u64::from(it.held), cost);
            table.get(ask.key).map_or(NEVER, turn_at)
        })
    }

    /// Turns a hold into a charge of `units`, which may be none, or more than were held.
    pub(super) fn settle(&mut self, ask: Ask<'_>, moment: Moment, units: u64) -> Standing {
        let now = self.catch_clock(moment.now);
        let quota = &ask.rule.quota;
        let entry = self.entry(ask.key, ask.rule, now);
        if units > 0 {
            entry.state.spend(quota, Moment { now, ..moment }.for_algorithm::<A>(), units);
        }
        let others = entry.held.saturating_sub(ask.cost);
        let standing = standing(&entry.state, others.into(), quota, now);
        self.release(ask.key, ask.cost);
        standing
    }

    /// Holds the cost, whether or not it fits.
    pub(super) fn hold(&mut self, ask: Ask<'_>, now: Nanos) {
        let entry = self.entry(ask.key, ask.rule, now);
        entry.held = entry.held.saturating_add(ask.cost);
    }

    pub(super) fn release(&mut self, key: Key, cost: u32) {
        let Some(entry) = self.table.get(key) else { return };
        entry.held = entry.held.saturating_sub(cost);
        if let Some(line) = self.lines.by_key.get(&key) {
            line.wake_first();
        } else if entry.held == 0 && entry.state.rests_at() <= self.latest {
            // Requests that another limit refuses must not fill this one with empty keys.
            self.table.remove(key);
        }
    }

    pub(super) fn spend_refused(&mut self, ask: Ask<'_>, now: Nanos) {
        let now = self.catch_clock(now);
        let entry = self.entry(ask.key, ask.rule, now);
        entry.state.spend_refused(&ask.rule.quota, now, ask.cost.into());
    }

    /// Replaces what the key has used. What requests under way hold stays theirs.
    pub(super) fn set_used(&mut self, ask: Ask<'_>, now: Nanos, spent_at: Nanos, units: u64) {
        let now = self.catch_clock(now);
        if units > 0 {
            let entry = self.entry(ask.key, ask.rule, now);
            entry.state = A::default();
            entry.state.spend(&ask.rule.quota, spent_at, units);
        } else if let Some(entry) = self.table.get(ask.key) {
            entry.state = A::default();
        }
        self.release(ask.key, 0);
    }

    /// Works on a copy, as the rule may be another plan's than the key's own.
    pub(super) fn look(&mut self, ask: Ask<'_>, now: Nanos) -> Standing {
        let (now, quota) = (self.catch_clock(now), &ask.rule.quota);
        let found = self.table.get(ask.key).map(|entry| (entry.state.clone(), entry.held));
        let (mut state, held) = found.unwrap_or_default();
        state.advance(quota, now);
        standing(&state, u64::from(held) + self.lines.units(ask.key), quota, now)
    }

    /// The key's standing, and the first time at which this request would not be refused.
    /// `holds_count` says whether to expect the present holds to be spent.
    pub(super) fn survey(
        &mut self,
        ask: Ask<'_>,
        now: Nanos,
        holds_count: bool,
    ) -> (Standing, Nanos) {
        let now = self.catch_clock(now);
        let Rule { quota, queue, .. } = ask.rule;
        let mut unseen = Entry::default();
        let entry = self.table.get(ask.key).unwrap_or(&mut unseen);
        entry.state.advance(quota, now);
        let held = if holds_count { entry.held.into() } else { 0 };
        let turn_at = |ahead, cost| entry.state.turn_at(quota, now, held + ahead, cost);
        let retry_at = self.lines.retry_at((ask.key, ask.cost.into()), queue, now, turn_at);
        let promised = u64::from(entry.held) + self.lines.units(ask.key);
        (standing(&entry.state, promised, quota, now), retry_at)
    }
}

fn standing<A: Algorithm>(state: &A, promised: u64, quota: &Quota, now: Nanos) -> Standing {
    let used = state.used(quota, now);
    let room = quota.capacity.saturating_sub(used);
    Standing {
        remaining: room.saturating_sub(promised),
        next_at: if used == 0 { now } else { state.ready_at(quota, now, room + 1) },
        reset_at: state.resets_at(quota, now),
    }
}
