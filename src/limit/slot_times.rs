//! A claim on a `concurrency` limit tells when its request runs, and asks when to try again.

use super::durations::Durations;
use super::{Claim, Kind, MINUTE, Nanos, SECOND, Unit};

impl Claim<'_> {
    fn durations(&self) -> &Durations {
        self.limit.memory.durations.get_or_init(Box::default)
    }

    /// Notes that its request has been admitted, if what it holds lasts to its end: a slot, or tokens.
    pub(crate) fn begin_slot(&mut self, now: Nanos) {
        if self.outlasts_head(|_| None) && self.slot_since == 0 {
            self.slot_since = now.max(1);
            self.durations().begin(self.key, || self.local_key(), self.slot_since);
        }
    }

    /// Notes that the request has ended, if it had begun.
    pub(crate) fn end_slot(&mut self, now: impl FnOnce() -> Nanos) {
        if let began @ 1.. = std::mem::take(&mut self.slot_since) {
            self.durations().end(self.key, began, now());
        }
    }

    /// When to try again, now that its limit has no room. It is `now` for a rate, whose store knows.
    pub(crate) fn slot_expected_at(&self, now: Nanos) -> Nanos {
        if self.limit.kind != Kind::Concurrency {
            return now;
        }
        let seconds = self.durations().refuse(self.key, || self.local_key(), now);
        // One that has waited in vain leaves a place in the queue, and can spend some time there.
        let in_queue = if self.waited > 0 { self.rule.queue.max_wait / 2 } else { 0 };
        if seconds > 1 { now + (seconds * SECOND).saturating_sub(in_queue) } else { now }
    }

    /// When to try again for tokens that would fit but for those that requests in progress hold.
    /// The store's `retry_at` supposes that they have all been used, and are charged now.
    pub(crate) fn tokens_expected_at(&self, retry_at: Nanos, now: Nanos) -> Nanos {
        let Some(standing) = self.standing.filter(|_| self.limit.counts(Unit::LlmTokens)) else {
            return retry_at;
        };
        let running = self.durations().refuse(self.key, || self.local_key(), now) * SECOND;
        // What is held begins to come back only once it is charged.
        let at_worst =
            if retry_at > standing.reset_at { retry_at.saturating_add(running) } else { retry_at };
        // Most requests use far less than they hold, so a long wait is not asked on that guess.
        if at_worst <= now + MINUTE { at_worst } else { now + running }
    }
}
