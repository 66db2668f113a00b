//! A claim on a `concurrency` limit tells when its request runs, and asks when to try again.

use super::durations::Durations;
use super::{Claim, Kind, Nanos, SECOND};

impl Claim<'_> {
    fn durations(&self) -> &Durations {
        self.limit.memory.durations.get_or_init(Box::default)
    }

    /// Notes that its request has been admitted, if what it holds is a slot.
    pub(crate) fn begin_slot(&mut self, now: Nanos) {
        if self.limit.kind == Kind::Concurrency && self.slot_since == 0 {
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
}
