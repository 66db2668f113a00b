//! What a gateway remembers of Redis's answers, to keep floods and hot keys off Redis.

use std::sync::Arc;

use super::lease::{Draw, LeaseTable};
use crate::gateway::store::redis::{Answer, Status};
use crate::limit::{Claim, Expiring, Key, MILLISECOND, Nanos, Standing, TtlMap};

/// So that a reset or a raised limit shows within a second.
const TRUSTED_FOR: Nanos = 500 * MILLISECOND;
const MAX_KEYS: usize = 100_000;

/// One for all workers. It outlives a reload.
pub(crate) struct DecisionCache {
    refusals: TtlMap<Refusal>,
    pub(crate) leases: Arc<LeaseTable>,
}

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

impl Default for DecisionCache {
    fn default() -> Self {
        Self { refusals: TtlMap::new(MAX_KEYS), leases: Arc::new(LeaseTable::new(MAX_KEYS)) }
    }
}

impl DecisionCache {
    /// The ban or the full count that would refuse this claim, if one is known.
    pub(super) fn refusal(&self, claim: &Claim, now: Nanos) -> Option<Refusal> {
        let note = |key, cost| self.refusals.with(claim.cache_key(key, cost), now, |note| *note);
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
        let noted = claim.cache_key(key, if is_ban { 0 } else { claim.cost.into() });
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
            self.refusals.with(claim.cache_key(key, 0), now, std::mem::take);
        }
    }

    /// Drops the lease and the refusals that would decide a claim like this without Redis.
    pub(crate) fn forget(&self, claim: &Claim, now: Nanos) {
        let ban = claim.ban_key.map(|key| claim.cache_key(key, 0));
        for noted in ban.into_iter().chain([claim.cache_key(claim.key, claim.cost.into())]) {
            self.refusals.with(noted, now, std::mem::take);
        }
        self.leases.forget(Draw::of(claim), now);
    }
}
