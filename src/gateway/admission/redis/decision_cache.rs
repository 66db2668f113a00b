//! What a gateway remembers of Redis's answers, to keep floods and hot keys off Redis.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use crate::gateway::store::redis::{Answer, Status};
use crate::limit::{Claim, Expiring, Key, Kind, MILLISECOND, Nanos, Standing, TtlMap};

/// So that a reset or a raised limit shows within a second.
const TRUSTED_FOR: Nanos = 500 * MILLISECOND;
const MAX_KEYS: usize = 100_000;

/// One for all workers. It outlives a reload.
pub(crate) struct DecisionCache {
    refusals: TtlMap<Refusal>,
    leases: TtlMap<TokenLease>,
    /// The process is on its way out, so a lease would go unused.
    has_given_up_leases: AtomicBool,
}

/// Leases on their way to the next process. They are part of the upgrade's protocol.
#[derive(Serialize, Deserialize)]
pub(crate) struct Leases(Vec<(Key, TokenLease)>);

#[derive(Clone, Copy, Default)]
pub(super) struct Refusal {
    pub(super) retry_at: Nanos,
    pub(super) standing: Standing,
    pub(super) is_ban: bool,
    answered_at: Nanos,
}

impl Expiring for Refusal {
    fn expires_at(&self) -> Nanos {
        self.retry_at
    }
}

impl Refusal {
    pub(super) fn is_fresh(&self, now: Nanos) -> bool {
        now < self.answered_at + TRUSTED_FOR
    }
}

/// Units that Redis has debited already, for this gateway to hand out.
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

/// Which lease some units came from.
#[derive(Clone, Copy)]
pub(super) struct Receipt(Nanos);

/// A refusal holds for one cost and depth only. The hash is this process's own, as anyone can work
/// out the fleet's and could aim many keys at one place in a table.
fn refusal_key(claim: &Claim, key: Key, cost: u64) -> Key {
    let mut hasher = claim.limit.memory.hasher();
    let depth = if cost == 0 { 0 } else { claim.rule.quota.capacity };
    hasher.part(0, [key.to_bits(), cost, depth].map(u64::to_le_bytes).as_flattened());
    hasher.finish()
}

fn lease_key(claim: &Claim) -> Key {
    refusal_key(claim, claim.key, 0)
}

impl Default for DecisionCache {
    fn default() -> Self {
        let (refusals, leases) = (TtlMap::new(MAX_KEYS), TtlMap::new(MAX_KEYS));
        Self { refusals, leases, has_given_up_leases: false.into() }
    }
}

impl DecisionCache {
    pub(crate) fn leases(&self, now: Nanos) -> Leases {
        Leases(self.leases.entries(now))
    }

    pub(crate) fn give_up_leases(&self) {
        self.has_given_up_leases.store(true, Relaxed);
        self.leases.clear();
    }

    pub(crate) fn adopt_leases(&self, Leases(all): Leases, now: Nanos) {
        for (key, lease) in all {
            self.leases.write(key, now, |own| *own = TokenLease { refilling_until: 0, ..lease });
        }
    }

    /// The ban or the full count that would refuse this claim, if one is known.
    pub(super) fn refusal(&self, claim: &Claim, now: Nanos) -> Option<Refusal> {
        let note = |key, cost| self.refusals.with(refusal_key(claim, key, cost), now, |note| *note);
        let ban = claim.ban_key.and_then(|key| note(key, 0));
        let count = if claim.cost > 0 { note(claim.key, claim.cost.into()) } else { None };
        ban.into_iter().chain(count).max_by_key(|refusal| refusal.retry_at)
    }

    /// Takes note of what an answer means for the next request like this one.
    pub(super) fn record(
        &self,
        claim: &Claim,
        key: Key,
        answer: &Answer,
        asked_at: Nanos,
        now: Nanos,
    ) {
        let is_ban = matches!(answer.status, Status::Banned | Status::NewlyBanned);
        // Requests in progress may end at any moment, so they make no lasting refusal.
        let is_full = answer.status == Status::Full
            || (answer.status == Status::Fits && claim.is_spent_on_admission());
        let noted = refusal_key(claim, key, if is_ban { 0 } else { claim.cost.into() });
        if (is_ban || is_full) && answer.retry_in > 0 {
            // Counted from the question, it errs on the side of asking again too early.
            let (retry_at, standing) = (asked_at + answer.retry_in, answer.standing(asked_at));
            self.refusals.write(noted, now, |note| {
                *note = Refusal { retry_at, standing, is_ban, answered_at: now }
            });
        } else if answer.status == Status::Fits {
            self.refusals.with(noted, now, std::mem::take);
        }
        if !is_ban && claim.ban_key == Some(key) {
            self.refusals.with(refusal_key(claim, key, 0), now, std::mem::take);
        }
    }

    /// Drops the lease and the refusals that would decide a claim like this without Redis.
    pub(crate) fn forget(&self, claim: &Claim, now: Nanos) {
        let ban = claim.ban_key.map(|key| refusal_key(claim, key, 0));
        for noted in ban.into_iter().chain([refusal_key(claim, claim.key, claim.cost.into())]) {
            self.refusals.with(noted, now, std::mem::take);
        }
        self.leases.with(lease_key(claim), now, std::mem::take);
    }

    pub(super) fn take_from_lease(&self, claim: &Claim, now: Nanos) -> Option<(Standing, Receipt)> {
        let take = |lease: &mut TokenLease| {
            lease.units =
                lease.units.checked_sub(claim.cost.into()).filter(|_| now < lease.good_until)?;
            let standing =
                Standing { remaining: lease.standing.remaining + lease.units, ..lease.standing };
            Some((standing, Receipt(lease.good_until)))
        };
        self.leases.with(lease_key(claim), now, take)?
    }

    pub(super) fn give_back(&self, claim: &Claim, receipt: Receipt, now: Nanos) {
        self.leases.with(lease_key(claim), now, |lease| {
            if lease.good_until == receipt.0 {
                lease.units += u64::from(claim.cost);
            }
        });
    }

    /// How many units to ask for, up to `most`. Only one request at a time asks for a lease; for
    /// the others it is none, and they ask for their own cost meanwhile.
    pub(super) fn begin_refill(&self, claim: &Claim, most: u64, now: Nanos, timeout: Nanos) -> u64 {
        self.leases.write(lease_key(claim), now, |lease| {
            if lease.refilling_until > now || self.has_given_up_leases.load(Relaxed) {
                return 0;
            }
            lease.refilling_until = now + timeout;
            // A log's lease is short and what is left of it is lost, so it grows with demand.
            let ran_out = now < lease.good_until;
            lease.size = match claim.limit.kind {
                Kind::SlidingLog if ran_out => most.min(2 * lease.size),
                Kind::SlidingLog => claim.cost.into(),
                _ => most,
            };
            lease.size
        })
    }

    /// Adds what was granted beyond the request's own cost.
    pub(super) fn end_refill(
        &self,
        claim: &Claim,
        answer: &Answer,
        asked_at: Nanos,
        now: Nanos,
    ) -> Option<Receipt> {
        self.leases.write(lease_key(claim), now, |lease| {
            lease.refilling_until = 0;
            lease.units = answer.granted.checked_sub(claim.cost.into())?;
            lease.standing = answer.standing(asked_at);
            lease.good_until = asked_at + answer.lease_lasts;
            Some(Receipt(lease.good_until))
        })
    }
}
