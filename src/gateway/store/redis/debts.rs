//! What passed while Redis did not answer, kept until it has been charged there.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tracing::warn;

use super::{Op, Verb};
use crate::limit::{Key, Kind, Nanos};

/// For each limit, so that a flood under one does not crowd out another's quotas.
const MAX_KEYS: usize = 100_000;
/// A bucket's or a log's charges are gathered into this many for each time that it takes to refill.
const PARTS: u64 = 16;

/// A limit's namespace, and a key of that limit.
pub(super) type Name = (Arc<str>, Key);

#[derive(Default)]
pub(crate) struct Debts(Mutex<Ledger>);

#[derive(Default)]
struct Ledger {
    limits: HashMap<Arc<str>, Keys>,
    last_number: u64,
}

#[derive(Default)]
struct Keys {
    debts: HashMap<Key, Debt>,
    has_overflowed: bool,
}

struct Debt {
    /// The key and its latest rule.
    op: Op,
    slot: u16,
    parts: SmallVec<[Part; 1]>,
}

struct Part {
    first_at: Nanos,
    last_at: Nanos,
    units: u64,
    /// Given when it is first sent, after which it stays as it is. Redis takes each number once.
    number: Option<u64>,
}

/// When units spent `at` this time no longer count.
fn lapses_at(op: &Op, at: Nanos) -> Nanos {
    let period = op.quota.rate.period;
    match op.kind {
        Kind::FixedWindow => period.boundary(at, 1),
        Kind::SlidingCounter => period.boundary(at, 2),
        Kind::SlidingLog => at.saturating_add(period.length()),
        Kind::TokenBucket | Kind::LeakyBucket => at.saturating_add(op.quota.refill_time()),
        Kind::Concurrency => at,
    }
}

fn is_windowed(op: &Op) -> bool {
    matches!(op.kind, Kind::FixedWindow | Kind::SlidingCounter)
}

impl Debt {
    fn add(&mut self, op: &Op, at: Nanos) {
        self.op = op.clone();
        let takes_it = |part: &&mut Part| {
            let lapses = lapses_at(op, part.first_at);
            let is_near = match is_windowed(op) {
                true => lapses == lapses_at(op, at),
                false => at.abs_diff(part.first_at) <= (lapses - part.first_at) / PARTS,
            };
            is_near && part.number.is_none()
        };
        match self.parts.iter_mut().rev().find(takes_it) {
            Some(part) => {
                part.last_at = part.last_at.max(at);
                part.units = part.units.saturating_add(op.cost);
            }
            None => {
                self.parts.push(Part { first_at: at, last_at: at, units: op.cost, number: None });
            }
        }
    }
}

impl Debts {
    /// The operation's cost passed `at` this time, and Redis has not charged it.
    pub(super) fn add(&self, op: &Op, at: Nanos) {
        if op.cost == 0 || op.kind == Kind::Concurrency {
            return;
        }
        let mut ledger = self.0.lock();
        let keys = ledger.limits.entry(op.namespace.clone()).or_default();
        if keys.debts.len() < MAX_KEYS || keys.debts.contains_key(&op.key) {
            let new = || Debt { op: op.clone(), slot: op.slot(), parts: SmallVec::new() };
            keys.debts.entry(op.key).or_insert_with(new).add(op, at);
        } else if !std::mem::replace(&mut keys.has_overflowed, true) {
            drop(ledger);
            let keys = &op.namespace;
            warn!("{MAX_KEYS} keys of {keys}* wait to be charged in Redis, and more will not be");
        }
    }

    pub(crate) fn has(&self, op: &Op) -> bool {
        self.0.lock().limits.get(&op.namespace).is_some_and(|keys| keys.debts.contains_key(&op.key))
    }

    pub(crate) fn forget(&self, op: &Op) {
        self.0.lock().limits.get_mut(&op.namespace).map(|keys| keys.debts.remove(&op.key));
    }

    /// The number of keys.
    pub(crate) fn len(&self) -> usize {
        self.0.lock().limits.values().map(|keys| keys.debts.len()).sum()
    }

    pub(super) fn drop_lapsed(&self, now: Nanos) {
        self.0.lock().limits.retain(|_, keys| {
            keys.debts.retain(|_, Debt { op, parts, .. }| {
                parts.retain(|part| lapses_at(op, part.last_at) > now);
                !parts.is_empty()
            });
            !keys.debts.is_empty()
        });
    }

    pub(super) fn names(&self, has_slot: impl Fn(u16) -> bool) -> Vec<Name> {
        let ledger = self.0.lock();
        let debts = ledger.limits.values().flat_map(|keys| keys.debts.values());
        let wanted = debts.filter(|debt| has_slot(debt.slot));
        wanted.map(|debt| (debt.op.namespace.clone(), debt.op.key)).collect()
    }

    /// What to send for a key: the charges that Redis has not confirmed, or else the new ones.
    /// `on_redis_clock` converts a time.
    pub(super) fn charges(&self, name: &Name, on_redis_clock: impl Fn(Nanos) -> Nanos) -> Vec<Op> {
        let Ledger { limits, last_number } = &mut *self.0.lock();
        let debt = limits.get_mut(&name.0).and_then(|keys| keys.debts.get_mut(&name.1));
        let Some(Debt { op, parts, .. }) = debt else { return Vec::new() };
        if parts.iter().all(|part| part.number.is_none()) {
            for part in parts.iter_mut() {
                *last_number += 1;
                part.number = Some(*last_number);
            }
        }
        let charge = |part: &Part| {
            // The middle is the least likely to fall into another window on Redis's clock.
            let at =
                if is_windowed(op) { part.first_at.midpoint(part.last_at) } else { part.last_at };
            let mut op = op.clone();
            (op.verb, op.cost, op.extra) = (Verb::Charge, part.units, part.number?);
            op.lag = on_redis_clock(at);
            Some(op)
        };
        parts.iter().filter_map(charge).collect()
    }

    pub(super) fn confirm(&self, charge: &Op) {
        let mut ledger = self.0.lock();
        let Some(keys) = ledger.limits.get_mut(&charge.namespace) else { return };
        let Some(debt) = keys.debts.get_mut(&charge.key) else { return };
        debt.parts.retain(|part| part.number != Some(charge.extra));
        if debt.parts.is_empty() {
            keys.debts.remove(&charge.key);
        }
    }
}

/// An operation that got no answer in time. Its request learns whether it is due, and its
/// connection whether Redis ran it, in either order. When both have let go, it may be a debt.
pub(crate) struct Unanswered {
    op: Op,
    at: Nanos,
    debts: Arc<Debts>,
    pub(crate) is_due: Cell<bool>,
    /// It stays set if the reply is lost, so that nothing is charged twice.
    pub(super) may_be_charged: Cell<bool>,
}

impl Unanswered {
    pub(super) fn new(op: &Op, at: Nanos, debts: &Arc<Debts>, is_sent: bool) -> Self {
        let (is_due, may_be_charged) = (Cell::new(op.verb == Verb::Settle), Cell::new(is_sent));
        Self { op: op.clone(), at, debts: debts.clone(), is_due, may_be_charged }
    }
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        if self.is_due.get() && !self.may_be_charged.get() {
            self.debts.add(&self.op, self.at);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limit::{HOUR, Period, Quota, Rate, SECOND};

    fn op(limit: &str, kind: Kind, key: u64) -> Op {
        let mut op = Op::probe(limit.into(), Key::from_bits(key));
        let rate = Rate { count: 60, period: Period::Seconds(3600) };
        (op.kind, op.quota, op.cost) = (kind, Quota::new(rate, 60), 1);
        op
    }

    #[test]
    fn a_flood_of_keys_fills_only_its_own_limit() {
        let debts = Debts::default();
        (1..MAX_KEYS as u64 + 9).for_each(|key| debts.add(&op("a", Kind::FixedWindow, key), 0));
        debts.add(&op("b", Kind::FixedWindow, 1), 0);
        assert_eq!(debts.len(), MAX_KEYS + 1);
        debts.drop_lapsed(HOUR);
        assert_eq!(debts.len(), 0);
    }

    #[test]
    fn a_long_outage_keeps_few_charges_for_a_key() {
        for kind in Kind::ALL.into_iter().filter(|kind| *kind != Kind::Concurrency) {
            let debts = Debts::default();
            for now in (0..5 * HOUR).step_by(10 * SECOND as usize) {
                debts.add(&op("a", kind, 1), now);
                debts.drop_lapsed(now);
            }
            let charges = debts.charges(&debts.names(|_| true)[0], |at| at);
            assert!(charges.len() <= PARTS as usize + 1, "{kind:?}");
            assert!(charges.iter().map(|op| op.cost).sum::<u64>() >= 360, "{kind:?}");
        }
    }
}
