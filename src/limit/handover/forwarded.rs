//! The old process's side: a limit whose counts and bans are in its successor.

use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;

use super::calls::{Call, InProgress, Reply, Step, Successor, Terms};
use crate::limit::ban::MovedBans;
use crate::limit::counts::{Counts, OwnCounts};
use crate::limit::line::{Lines, Place};
use crate::limit::shard::{Ask, Moment, Outcome};
use crate::limit::{BanRule, Key, MILLISECOND, Memory, NEVER, Nanos, Queue, Rule, Standing};

/// The successor cannot wake a waiter, so the first of each line asks again: soon if it waits for
/// another request, and now and then if it waits for a time, which may come sooner than was said.
const ASK_SOON: Nanos = 10 * MILLISECOND;
const ASK_AT_LATEST: Nanos = 100 * MILLISECOND;

impl Memory {
    /// Nothing may use the limit from this call until [`Self::move_to`], or until that is given up.
    pub(crate) fn in_progress(&self, now: Nanos) -> InProgress {
        let last_known = self.last_known.get().map(|notes| notes.entries(now)).unwrap_or_default();
        let own = &self.counts.own;
        InProgress { holds: own.holds(), waiters: own.waiters(), last_known }
    }

    pub(crate) fn move_to(&self, successor: Arc<dyn Successor>) {
        self.last_known.get().inspect(|notes| notes.clear());
        let own = self.counts.own.clone();
        let lines = own.take_lines();
        lines.by_key.values().for_each(|line| line.wake_first());
        self.bans.moved.get_or_init(|| Box::new(successor.clone()));
        let lines = lines.into();
        self.counts.moved.get_or_init(|| Box::new(Forwarded { successor, lines, own }));
    }
}

struct Forwarded {
    successor: Arc<dyn Successor>,
    /// This process's waiters, in the order that they have in the successor's lines.
    lines: Mutex<Lines>,
    /// As they were at the handover. They decide only once the successor is gone.
    own: Arc<dyn OwnCounts>,
}

impl Forwarded {
    fn call(&self, key: Key, step: Step) -> Option<Reply> {
        self.successor.call(Call(key, step))
    }
}

impl Counts for Forwarded {
    fn take(
        &self,
        ask: Ask<'_>,
        moment: Moment,
        spend: bool,
        place: Option<Place>,
        waker: &Waker,
    ) -> Outcome {
        let (mut lines, Moment { now, .. }) = (self.lines.lock(), moment);
        let place = match place {
            Some(place) if !lines.is_first(ask.key, Some(place), waker) => {
                return Outcome::Waiting { place, until: NEVER };
            }
            Some(place) => place,
            None => lines.enter((ask.key, ask.cost.into()), now, waker),
        };
        let step = Step::Take { terms: Terms::of(ask), moment, spend, number: place.number };
        let outcome = match self.call(ask.key, step) {
            Some(Reply::Waiting { until }) => {
                let latest = now + if until == NEVER { ASK_SOON } else { ASK_AT_LATEST };
                return Outcome::Waiting { place, until: until.min(latest) };
            }
            Some(Reply::Held { due }) => Outcome::Held { due },
            Some(Reply::Spent { due, standing }) => Outcome::Spent { due, standing },
            Some(_) => Outcome::Refused,
            None => {
                let rule = &Rule { queue: Queue::default(), ..*ask.rule };
                self.own.take(Ask { rule, ..ask }, moment, spend, None, waker)
            }
        };
        lines.leave(ask.key, place);
        outcome
    }

    fn leave_line(&self, key: Key, place: Place) {
        let mut lines = self.lines.lock();
        self.call(key, Step::LeaveLine { number: place.number });
        lines.leave(key, place);
    }

    fn settle(&self, ask: Ask<'_>, moment: Moment, units: u64) -> Standing {
        match self.call(ask.key, Step::Settle { terms: Terms::of(ask), moment, units }) {
            Some(Reply::Standing(standing)) => standing,
            _ => self.own.settle(ask, moment, units),
        }
    }

    fn hold(&self, ask: Ask<'_>, now: Nanos) {
        if self.call(ask.key, Step::Hold { terms: Terms::of(ask), now }).is_none() {
            self.own.hold(ask, now);
        }
    }

    fn release(&self, key: Key, cost: u32) {
        if self.call(key, Step::Release { cost }).is_none() {
            self.own.release(key, cost);
        }
    }

    fn spend_refused(&self, ask: Ask<'_>, now: Nanos) {
        if self.call(ask.key, Step::SpendRefused { terms: Terms::of(ask), now }).is_none() {
            self.own.spend_refused(ask, now);
        }
    }

    fn survey(&self, ask: Ask<'_>, now: Nanos, holds_count: bool) -> (Standing, Nanos) {
        match self.call(ask.key, Step::Survey { terms: Terms::of(ask), now, holds_count }) {
            Some(Reply::Survey { standing, retry_at }) => (standing, retry_at),
            _ => self.own.survey(ask, now, holds_count),
        }
    }

    fn set_used(&self, ask: Ask<'_>, now: Nanos, spent_at: Nanos, units: u64) {
        let step = Step::SetUsed { terms: Terms::of(ask), now, spent_at, units };
        if self.call(ask.key, step).is_none() {
            self.own.set_used(ask, now, spent_at, units);
        }
    }

    fn look(&self, ask: Ask<'_>, now: Nanos) -> Standing {
        match self.call(ask.key, Step::Look { terms: Terms::of(ask), now }) {
            Some(Reply::Standing(standing)) => standing,
            _ => self.own.look(ask, now),
        }
    }

    fn waiting(&self) -> usize {
        self.lines.lock().waiting()
    }
}

impl MovedBans for Arc<dyn Successor> {
    fn banned_until(&self, key: Key, now: Nanos) -> Option<Option<Nanos>> {
        let reply = self.call(Call(key, Step::BannedUntil { now }))?;
        if let Reply::BannedUntil(until) = reply { Some(until) } else { None }
    }

    fn strike(&self, key: Key, rule: &BanRule, max_keys: usize, now: Nanos) -> Option<bool> {
        let reply = self.call(Call(key, Step::Strike { rule: *rule, max_keys, now }))?;
        if let Reply::Struck { began_ban } = reply { Some(began_ban) } else { None }
    }

    fn pardon(&self, key: Key) {
        self.call(Call(key, Step::Pardon));
    }
}
