//! A cap on the requests in progress at an upstream, and the fair queue for those beyond it.
//!
//! There are two lanes: regulars, who were served before the queue formed, and newcomers. Within a
//! lane each request is stamped with its client's share of service so far, and the lowest goes first.

use std::collections::{BTreeMap, HashMap};
use std::task::Waker;

use super::{Expiring, HOUR, Key, Nanos, SECOND, TtlMap, whole_seconds};

/// While both lanes wait, so many regulars go for each newcomer.
const REGULARS_PER_NEWCOMER: u64 = 4;
/// What a request adds to its client's stamp, at a weight of one.
const STRIDE: u64 = 720_720;
/// Once the queue has overflowed, a longer wait would only make every answer late.
const WAIT_IN_OVERLOAD: Nanos = SECOND;
/// A gap in an overload that is shorter than this does not end it.
const CALM: Nanos = SECOND;
const MAX_REGULARS: usize = 100_000;

#[derive(Clone, Copy)]
pub(crate) struct Applicant {
    pub(crate) client: Key,
    pub(crate) weight: u32,
    pub(crate) is_consumer: bool,
    pub(crate) max_wait: Nanos,
}

/// Names a waiter, and orders it: by lane, by stamp, then by arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Turn(usize, u64, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TurnStatus {
    /// The slot must be released.
    Granted,
    /// The turn must be polled until it is decided, or left.
    Waiting(Turn),
    Shed,
}

pub(crate) struct FairQueue {
    slots: usize,
    in_flight: usize,
    waiters: BTreeMap<Turn, (Applicant, Waker)>,
    /// For waiters that have yet to look: whether they were granted a slot.
    decided: HashMap<Turn, bool>,
    lanes: [Lane; 2],
    arrivals: u64,
    regulars_in_a_row: u64,
    regulars: TtlMap<Regular>,
    backlog: Backlog,
}

const REGULARS: usize = 0;
const NEWCOMERS: usize = 1;

#[derive(Default)]
struct Lane {
    /// The stamp last served.
    stamp: u64,
    waiting: u64,
    /// Of each client that has waiters: their number, the last one's stamp, and its weight.
    clients: HashMap<Key, (u64, u64, u64)>,
    weights: u64,
}

#[derive(Default)]
struct Regular {
    since: Nanos,
    last_served: Nanos,
}

impl Expiring for Regular {
    fn expires_at(&self) -> Nanos {
        self.last_served + HOUR
    }
}

/// The present spell of queueing.
#[derive(Default)]
struct Backlog {
    began: Nanos,
    /// When anyone last waited or was shed.
    last_seen: Nanos,
    has_overflowed: bool,
    last_release: Nanos,
    releases: u64,
    /// The mean time between releases.
    interval: Nanos,
}

impl FairQueue {
    pub(crate) fn new(slots: usize) -> Self {
        Self {
            slots,
            in_flight: 0,
            waiters: BTreeMap::new(),
            decided: HashMap::new(),
            lanes: Default::default(),
            arrivals: 0,
            regulars_in_a_row: 0,
            regulars: TtlMap::new(MAX_REGULARS),
            backlog: Backlog::default(),
        }
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub(crate) fn waiting(&self) -> usize {
        self.waiters.len()
    }

    pub(crate) fn resize(&mut self, slots: usize, now: Nanos) {
        self.slots = slots;
        self.fill_slots(now);
    }

    /// `spare_places` is how many more may wait. With none, the last in the queue may be displaced.
    pub(crate) fn arrive(&mut self, who: Applicant, spare_places: usize, now: Nanos) -> TurnStatus {
        if self.in_flight < self.slots {
            // A flood must not earn a place among the regulars, nor crowd them out of the table.
            if !self.grant(who.client, now) && !self.is_overloaded(now) {
                let regular = Regular { since: now, last_served: now };
                self.regulars.write(who.client, now, |new| *new = regular);
            }
            return TurnStatus::Granted;
        }
        if self.waiters.is_empty() && !self.is_overloaded(now) {
            self.backlog = Backlog { began: now, ..Backlog::default() };
        }
        if self.waiters.is_empty() {
            self.backlog.last_release = now;
        }
        self.backlog.last_seen = now;

        let since = self.regulars.with(who.client, now, |regular| regular.since);
        let is_regular = who.is_consumer || since.is_some_and(|since| since < self.backlog.began);
        let lane = if is_regular { REGULARS } else { NEWCOMERS };
        let Lane { stamp, clients, .. } = &self.lanes[lane];
        let (own, last_stamp, _) = clients.get(&who.client).copied().unwrap_or_default();
        self.arrivals += 1;
        let turn =
            Turn(lane, last_stamp.max(*stamp) + STRIDE / u64::from(who.weight), self.arrivals);

        let patience = if self.backlog.has_overflowed { WAIT_IN_OVERLOAD } else { Nanos::MAX };
        let ahead = self.ahead(lane, own, who.weight.into());
        // However slow the upstream, some must stand ready for the next free slots.
        let patience = if ahead < self.slots as u64 { Nanos::MAX } else { patience };
        // Newcomers leave a quarter of the places to regulars, and to the queues of limits.
        let places = if is_regular { 0 } else { (self.waiters.len() + spare_places) / 4 };
        // With nobody waiting, the estimate could never learn that the upstream has recovered.
        let wait = if self.waiters.is_empty() { 0 } else { self.time_for(ahead + 1) };
        if wait >= patience.min(who.max_wait)
            || (spare_places <= places && !self.displace_one_behind(turn))
        {
            self.backlog.has_overflowed = true;
            return TurnStatus::Shed;
        }

        let lane = &mut self.lanes[lane];
        let client = lane.clients.entry(who.client).or_insert_with(|| {
            lane.weights += u64::from(who.weight);
            (0, 0, who.weight.into())
        });
        (client.0, client.1, lane.waiting) = (own + 1, turn.1, lane.waiting + 1);
        self.waiters.insert(turn, (who, Waker::noop().clone()));
        TurnStatus::Waiting(turn)
    }

    /// Says where a waiter stands, and notes how to wake it.
    pub(crate) fn poll(&mut self, turn: Turn, waker: &Waker) -> TurnStatus {
        if let Some((_, known)) = self.waiters.get_mut(&turn) {
            known.clone_from(waker);
            return TurnStatus::Waiting(turn);
        }
        if self.decided.remove(&turn) == Some(true) {
            TurnStatus::Granted
        } else {
            TurnStatus::Shed
        }
    }

    /// Gives up a turn, and the slot if it was granted meanwhile.
    pub(crate) fn leave(&mut self, turn: Turn, has_timed_out: bool, now: Nanos) {
        self.backlog.has_overflowed |= has_timed_out;
        if self.remove(turn, now).is_none() && self.decided.remove(&turn) == Some(true) {
            self.release(now);
        }
    }

    pub(crate) fn release(&mut self, now: Nanos) {
        self.in_flight -= 1;
        if !self.waiters.is_empty() {
            let Backlog { last_release, releases, interval, .. } = &mut self.backlog;
            let gap = now.saturating_sub(std::mem::replace(last_release, now));
            *releases += 1;
            // Slots tend to come free in bunches, so the mean spans several rounds of them.
            let span = (*releases).min(8 * self.slots as u64);
            *interval = (interval.saturating_mul(span - 1) + gap) / span;
        }
        self.fill_slots(now);
    }

    /// About when those who wait now will have been served.
    pub(crate) fn retry_after(&self) -> u64 {
        whole_seconds(self.time_for(self.waiters.len() as u64)).clamp(1, 30)
    }

    fn is_overloaded(&self, now: Nanos) -> bool {
        let is_recent = !self.waiters.is_empty() || now < self.backlog.last_seen + CALM;
        self.backlog.has_overflowed && is_recent
    }

    /// Nothing is known until each slot has come free once.
    fn time_for(&self, requests: u64) -> Nanos {
        let is_known = self.backlog.releases >= self.slots as u64;
        if is_known { self.backlog.interval.saturating_mul(requests) } else { 0 }
    }

    /// About how many would go before a client's next request, if it has `own` waiting.
    fn ahead(&self, lane: usize, own: u64, weight: u64) -> u64 {
        let [regulars, newcomers] = &self.lanes;
        let rounds = (own + 1).saturating_mul(self.lanes[lane].weights) / weight;
        // In an overload the others keep coming, and overtake a client's later requests.
        let is_overtaken = self.backlog.has_overflowed && own > 0;
        let here = if is_overtaken { rounds } else { rounds.min(self.lanes[lane].waiting) };
        here + match lane {
            REGULARS => newcomers.waiting.min(here / REGULARS_PER_NEWCOMER),
            _ => regulars.waiting.min((here + 1) * REGULARS_PER_NEWCOMER),
        }
    }

    fn displace_one_behind(&mut self, turn: Turn) -> bool {
        let Some(last) = self.waiters.keys().next_back().copied().filter(|last| *last > turn)
        else {
            return false;
        };
        self.backlog.has_overflowed = true;
        self.decide(last, false, self.backlog.last_seen);
        true
    }

    fn fill_slots(&mut self, now: Nanos) {
        while self.in_flight < self.slots {
            let is_due = self.regulars_in_a_row >= REGULARS_PER_NEWCOMER;
            let newcomer = is_due.then(|| self.waiters.range(Turn(NEWCOMERS, 0, 0)..).next());
            let Some((&turn, _)) = newcomer.flatten().or(self.waiters.first_key_value()) else {
                return;
            };
            self.regulars_in_a_row =
                if turn.0 == REGULARS { self.regulars_in_a_row + 1 } else { 0 };
            self.lanes[turn.0].stamp = turn.1;
            self.decide(turn, true, now);
        }
    }

    fn decide(&mut self, turn: Turn, is_granted: bool, now: Nanos) {
        let Some((who, waker)) = self.remove(turn, now) else { return };
        if is_granted {
            self.grant(who.client, now);
        }
        self.decided.insert(turn, is_granted);
        waker.wake();
    }

    fn remove(&mut self, turn: Turn, now: Nanos) -> Option<(Applicant, Waker)> {
        let (who, waker) = self.waiters.remove(&turn)?;
        self.backlog.last_seen = now;
        let lane = &mut self.lanes[turn.0];
        lane.waiting -= 1;
        match lane.clients.get_mut(&who.client)? {
            (1, _, weight) => {
                lane.weights -= *weight;
                lane.clients.remove(&who.client);
            }
            (count, last_stamp, _) => {
                *count -= 1;
                // The last of its requests went unserved, so the client is not behind for it.
                if *last_stamp == turn.1 {
                    *last_stamp -= STRIDE / u64::from(who.weight);
                }
            }
        }
        Some((who, waker))
    }

    /// Says whether the client is known as a regular.
    fn grant(&mut self, client: Key, now: Nanos) -> bool {
        self.in_flight += 1;
        self.regulars.with(client, now, |known| known.last_served = now).is_some()
    }
}

#[cfg(test)]
mod tests;
