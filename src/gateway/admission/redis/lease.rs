//! Units that Redis has debited already, for this gateway to hand out.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use crate::gateway::store::redis::Answer;
use crate::limit::{Claim, Expiring, Key, Kind, Nanos, Standing, TtlMap};

pub(crate) struct LeaseTable {
    leases: TtlMap<TokenLease>,
    /// The process is on its way out, so a lease would go unused.
    has_given_up: AtomicBool,
}

/// Leases on their way to the next process. They are part of the upgrade's protocol.
#[derive(Serialize, Deserialize)]
pub(crate) struct Leases(Vec<(Key, TokenLease)>);

#[derive(Clone, Default, Serialize, Deserialize)]
struct TokenLease {
    units: u64,
    good_until: Nanos,
    /// As Redis last gave it, without these units.
    standing: Standing,
    refilling_until: Nanos,
    /// What the last lease asked for.
    size: u64,
}

impl Expiring for TokenLease {
    fn expires_at(&self) -> Nanos {
        self.good_until.max(self.refilling_until)
    }
}

impl TokenLease {
    fn usable(&self, now: Nanos) -> u64 {
        if now < self.good_until { self.units } else { 0 }
    }

    /// Adds units that are still good from an earlier lease, as far as the limit stays true.
    fn carry_over(&mut self, units: u64, kind: Kind) {
        self.units += match kind {
            // The window that they were charged to has not ended.
            Kind::FixedWindow | Kind::SlidingCounter => units,
            // A log would forget them too early, as it counts from the end of their own lease.
            Kind::SlidingLog => 0,
            // A bucket's burst can be larger by what is unused, so that stays under one lease.
            _ => units.min(self.size.saturating_sub(self.units + 1)),
        };
    }
}

/// What a claim needs from a lease. Unlike the claim, it can outlive its request.
#[derive(Clone, Copy)]
pub(super) struct Draw {
    key: Key,
    kind: Kind,
    cost: u64,
}

impl Draw {
    pub(super) fn of(claim: &Claim) -> Self {
        Self { key: claim.cache_key(claim.key, 0), kind: claim.limit.kind, cost: claim.cost.into() }
    }
}

/// Which lease some units came from, by its end.
#[derive(Clone, Copy)]
pub(super) struct Receipt(Nanos);

impl Receipt {
    pub(super) fn of(answer: &Answer, asked_at: Nanos) -> Self {
        Self(asked_at + answer.lease_lasts)
    }
}

impl LeaseTable {
    pub(super) fn new(max_keys: usize) -> Self {
        Self { leases: TtlMap::new(max_keys), has_given_up: false.into() }
    }

    pub(crate) fn all(&self, now: Nanos) -> Leases {
        Leases(self.leases.entries(now))
    }

    pub(crate) fn give_up(&self) {
        self.has_given_up.store(true, Relaxed);
        self.leases.clear();
    }

    pub(crate) fn adopt(&self, Leases(all): Leases, now: Nanos) {
        for (key, lease) in all {
            self.leases.write(key, now, |own| *own = TokenLease { refilling_until: 0, ..lease });
        }
    }

    pub(super) fn forget(&self, draw: Draw, now: Nanos) {
        self.leases.with(draw.key, now, std::mem::take);
    }

    pub(super) fn take(&self, draw: Draw, now: Nanos) -> Option<(Standing, Receipt)> {
        let take = |lease: &mut TokenLease| {
            lease.units = lease.units.checked_sub(draw.cost).filter(|_| now < lease.good_until)?;
            let standing =
                Standing { remaining: lease.standing.remaining + lease.units, ..lease.standing };
            Some((standing, Receipt(lease.good_until)))
        };
        self.leases.with(draw.key, now, take)?
    }

    pub(super) fn give_back(&self, draw: Draw, Receipt(good_until): Receipt, now: Nanos) {
        self.leases.with(draw.key, now, |lease| {
            if lease.good_until == good_until {
                lease.units += draw.cost;
            } else if now < good_until {
                lease.carry_over(draw.cost, draw.kind);
            }
        });
    }

    /// How many units to ask for, up to `most`. Only one request at a time asks for a lease; for
    /// the others it is none, and they ask for their own cost meanwhile.
    pub(super) fn begin_refill(&self, draw: Draw, most: u64, now: Nanos, timeout: Nanos) -> u64 {
        self.leases.write(draw.key, now, |lease| {
            // Another worker's refill may have ended since this request found the lease empty.
            let is_needless = lease.refilling_until > now || lease.usable(now) >= draw.cost;
            if is_needless || self.has_given_up.load(Relaxed) {
                return 0;
            }
            lease.refilling_until = now + timeout;
            // A log's lease is short and what is left of it is lost, so it grows with demand.
            let ran_out = now < lease.good_until;
            lease.size = match draw.kind {
                Kind::SlidingLog if ran_out => most.min(2 * lease.size),
                Kind::SlidingLog => draw.cost,
                _ => most,
            };
            lease.size
        })
    }

    /// Adds what was granted beyond the request's own cost.
    pub(super) fn end_refill(&self, draw: Draw, answer: &Answer, asked_at: Nanos, now: Nanos) {
        self.leases.write(draw.key, now, |lease| {
            lease.refilling_until = 0;
            let Some(units) = answer.granted.checked_sub(draw.cost) else { return };
            let left_over = lease.usable(now);
            (lease.units, lease.standing) = (units, answer.standing(asked_at));
            lease.good_until = Receipt::of(answer, asked_at).0;
            lease.carry_over(left_over, draw.kind);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limit::tests::key;

    const LASTS: Nanos = 100;

    fn table(kind: Kind, cost: u64) -> (LeaseTable, Draw) {
        (LeaseTable::new(100), Draw { key: key(1), kind, cost })
    }

    /// Redis grants all that is asked for. Says how much that was.
    fn refill(table: &LeaseTable, draw: Draw, now: Nanos) -> u64 {
        let mut answer = Answer::default();
        (answer.granted, answer.lease_lasts) = (table.begin_refill(draw, 10, now, 1), LASTS);
        table.end_refill(draw, &answer, now, now);
        answer.granted
    }

    fn drain(table: &LeaseTable, draw: Draw, now: Nanos) -> Vec<Receipt> {
        std::iter::from_fn(|| Some(table.take(draw, now)?.1)).collect()
    }

    #[test]
    fn a_request_that_missed_another_workers_refill_asks_for_no_second_lease() {
        let (table, draw) = table(Kind::FixedWindow, 1);
        assert!(table.take(draw, 1).is_none());
        assert_eq!([refill(&table, draw, 1), refill(&table, draw, 1)], [10, 0]);
        assert_eq!(drain(&table, draw, 1).len(), 9);
    }

    #[test]
    fn what_is_too_little_for_a_request_joins_the_next_lease_while_it_is_good() {
        for kind in [Kind::FixedWindow, Kind::SlidingCounter, Kind::TokenBucket] {
            for (refilled_at, units) in [(LASTS, 8), (LASTS + 1, 4)] {
                let (table, draw) = table(kind, 6);
                assert_eq!([refill(&table, draw, 1), refill(&table, draw, refilled_at)], [10, 10]);
                assert_eq!(drain(&table, Draw { cost: 1, ..draw }, refilled_at).len(), units);
            }
        }
    }

    #[test]
    fn units_that_come_back_after_a_refill_are_kept_as_far_as_the_algorithm_allows() {
        use Kind::{FixedWindow, SlidingLog, TokenBucket};
        let cases = [
            (FixedWindow, 2, 18),
            (FixedWindow, LASTS + 1, 9),
            (TokenBucket, 2, 9),
            (SlidingLog, 2, 3),
        ];
        for (kind, back_at, units) in cases {
            let (table, draw) = table(kind, 1);
            // A log's leases are of 1, 2 and 4.
            (0..2).for_each(|_| _ = refill(&table, draw, 1));
            let receipts = drain(&table, draw, 1);
            refill(&table, draw, 2);
            receipts.into_iter().for_each(|receipt| table.give_back(draw, receipt, back_at));
            assert_eq!(drain(&table, draw, back_at).len(), units);
        }
    }
}
