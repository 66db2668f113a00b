//! The new process's side: the old one's requests, as one limit has them.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;

use super::calls::{Call, InProgress, Reply, Step};
use crate::limit::line::Place;
use crate::limit::shard::Outcome;
use crate::limit::{Key, Memory, Nanos, Rule, TtlMap};

/// Dropping it frees what they still hold, so a process that is killed leaves nothing taken.
pub(crate) struct Predecessor {
    memory: Arc<Memory>,
    holds: HashMap<Key, u32>,
    /// By the number that the old process knows each by.
    places: HashMap<(Key, u64), Place>,
}

impl Predecessor {
    /// `memory` has the counts already, and has served no request.
    pub(crate) fn new(memory: Arc<Memory>, rule: &Rule, taken: InProgress, now: Nanos) -> Self {
        let InProgress { holds, waiters, last_known } = taken;
        let own = &memory.counts.own;
        holds.iter().for_each(|(key, units)| own.adopt_hold(*key, *units, rule, now));
        let enter = |(key, number, cost)| ((key, number), own.adopt_waiter(key, cost, now));
        let places = waiters.into_iter().map(enter).collect();
        for (key, known) in last_known {
            let notes = memory.last_known.get_or_init(|| TtlMap::new(rule.max_keys));
            notes.write(key, now, |note| *note = known);
        }
        Self { memory, holds: holds.into_iter().collect(), places }
    }

    pub(crate) fn answer(&mut self, Call(key, step): Call) -> Reply {
        let Memory { counts, bans, .. } = &*self.memory;
        let (mut held, mut freed) = (0, 0);
        let reply = match step {
            Step::Take { terms, moment, spend, number } => {
                let place = self.places.remove(&(key, number));
                match counts.take(terms.ask(key), moment, spend, place, Waker::noop()) {
                    Outcome::Held { due } => {
                        held = terms.cost;
                        Reply::Held { due }
                    }
                    Outcome::Spent { due, standing } => Reply::Spent { due, standing },
                    Outcome::Waiting { place, until } => {
                        self.places.insert((key, number), place);
                        Reply::Waiting { until }
                    }
                    Outcome::Refused => Reply::Refused,
                }
            }
            Step::LeaveLine { number } => {
                self.places.remove(&(key, number)).inspect(|it| counts.leave_line(key, *it));
                Reply::Done
            }
            Step::Settle { terms, moment, units } => {
                freed = terms.cost;
                Reply::Standing(counts.settle(terms.ask(key), moment, units))
            }
            Step::Hold { terms, now } => {
                held = terms.cost;
                counts.hold(terms.ask(key), now);
                Reply::Done
            }
            Step::Release { cost } => {
                freed = cost;
                counts.release(key, cost);
                Reply::Done
            }
            Step::SpendRefused { terms, now } => {
                counts.spend_refused(terms.ask(key), now);
                Reply::Done
            }
            Step::Survey { terms, now, holds_count } => {
                let (standing, retry_at) = counts.survey(terms.ask(key), now, holds_count);
                Reply::Survey { standing, retry_at }
            }
            Step::SetUsed { terms, now, spent_at, units } => {
                counts.set_used(terms.ask(key), now, spent_at, units);
                Reply::Done
            }
            Step::Look { terms, now } => Reply::Standing(counts.look(terms.ask(key), now)),
            Step::BannedUntil { now } => Reply::BannedUntil(bans.banned_until(key, now)),
            Step::Strike { rule, max_keys, now } => {
                Reply::Struck { began_ban: bans.strike(key, &rule, max_keys, now) }
            }
            Step::Pardon => {
                bans.pardon(key);
                Reply::Done
            }
        };
        let before = self.holds.remove(&key).unwrap_or(0);
        if let units @ 1.. = before.saturating_add(held).saturating_sub(freed) {
            self.holds.insert(key, units);
        }
        reply
    }
}

impl Drop for Predecessor {
    fn drop(&mut self) {
        let counts = &self.memory.counts;
        self.places.drain().for_each(|((key, _), place)| counts.leave_line(key, place));
        self.holds.drain().for_each(|(key, units)| counts.release(key, units));
    }
}
