//! What an admitted request is charged once its response is known.

use super::Permit;
use super::redis::RedisPermit;
use crate::gateway::clock;
use crate::gateway::store::redis::{Op, Verb};
use crate::limit::Claim;

impl Permit<'_> {
    /// Whether any charge waits for the response's head. Most requests have been charged in full.
    pub(crate) fn awaits_response(&self) -> bool {
        self.is_admitted()
            && (self.memory.reservation.holds_anything()
                || self.fallback.is_some()
                || self.in_redis.iter().any(RedisPermit::holds_anything))
    }

    /// Makes those charges. `reported` is the cost that the response states for a claim. Slots in
    /// Redis are freed too if the response `is_whole` already.
    pub(crate) async fn charge_response(
        &mut self,
        status: u16,
        reported: impl Fn(&Claim) -> Option<u64>,
        is_whole: bool,
    ) {
        let now = clock::now();
        self.memory.now = now;
        self.in_memory().for_each(|it| it.reservation.charge_response(now, status, &reported));
        // All are sent before any is awaited, so a client that leaves meanwhile changes no charge.
        for redis in &mut self.in_redis {
            redis.settle(status, &reported, is_whole);
        }
        for redis in &mut self.in_redis {
            redis.await_settlement().await;
            self.memory.now = clock::now();
        }
    }

    /// Holds so many tokens in all, for a response that has outgrown what was held for it.
    pub(crate) fn hold_tokens(&mut self, tokens: u64) {
        self.in_memory().for_each(|it| it.reservation.hold_tokens(clock::now(), tokens));
        self.in_redis.iter_mut().for_each(|redis| redis.hold_tokens(tokens));
    }

    /// Charges so many in place of those held. It is safe to call from `Drop`.
    pub(crate) fn charge_tokens(&mut self, tokens: u64) {
        self.in_memory().for_each(|it| it.reservation.charge_tokens(clock::now(), tokens));
        self.in_redis.iter_mut().for_each(|redis| redis.charge_tokens(tokens));
    }

    /// Charges a claim further units, as a body flows. The key may go into debt.
    pub(crate) fn charge_more(&self, claim: &Claim, units: u64) {
        let Some((link, _)) = self.redis.filter(|_| claim.limit.redis.is_some()) else {
            return claim.spend(clock::now(), units);
        };
        let mut op = Op::new(Verb::Hold, claim);
        if claim.falls_back() && !link.fleet.is_up_for(&op) {
            claim.fall_back(link.fleet.gateways(), clock::now()).spend(clock::now(), units);
        }
        link.hold(&mut op).units_on_drop = units;
    }

    /// Makes this all that the claim's key has used.
    pub(crate) fn set_used(&self, claim: &Claim) {
        match self.redis.filter(|_| claim.limit.redis.is_some()) {
            Some((link, _)) => link.post(Op::new(Verb::Set, claim)),
            None => claim.set_used(clock::now(), claim.cost.into()),
        }
    }
}
