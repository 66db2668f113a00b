//! A cap on the requests in progress at an upstream, and the fair queue for those beyond it.
//!
//! Within a lane each request is stamped with its client's share of service so far, and the lowest
//! goes first.

mod lane;
mod regulars;

use std::collections::{BTreeMap, HashMap};
use std::task::Waker;

use super::{Key, NEVER, Nanos, SECOND, whole_seconds};
use lane::{LANES, Lane, LaneId};
use regulars::Regulars;

/// A lane has so many slots for each that it passes on.
const IN_A_ROW: u64 = 4;
/// Once the queue has overflowed, a longer wait would only make every answer late. Those
/// who are not trusted get half of it.
const WAIT_IN_OVERLOAD: Nanos = SECOND;
/// So many may leave the queue, and one for every ten served, before that counts as an overflow.
const FEW_DEPARTURES: u64 = 8;
/// A gap in an overload that is shorter than this does not end it.
const CALM: Nanos = SECOND;
/// A cap that was found comes so much later than the overload, at most.
const FOUND_WITHIN: Nanos = 2 * SECOND;

#[derive(Clone, Copy)]
pub(crate) struct Applicant {
    pub(crate) client: Key,
    pub(crate) weight: u32,
    pub(crate) is_consumer: bool,
    pub(crate) max_wait: Nanos,
}

/// Names a waiter, and orders it: by lane, by stamp, then by arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Turn(LaneId, u64, u64);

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
    waiters: BTreeMap<Turn, Waiter>,
    /// For waiters that have yet to look: whether they were granted a slot.
    decided: HashMap<Turn, bool>,
    lanes: [Lane; LANES],
    arrivals: u64,
    pub(super) regulars: Regulars,
    /// When it went from no cap to one.
    capped_at: Nanos,
    backlog: Backlog,
}

struct Waiter {
    who: Applicant,
    since: Nanos,
    /// The wait that it was expected to stay within.
    patience: Nanos,
    waker: Waker,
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
    departures: u64,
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
            regulars: Regulars::new(),
            capped_at: NEVER,
            backlog: Backlog::default(),
        }
    }

    pub(super) fn slots(&self) -> usize {
        self.slots
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub(crate) fn waiting(&self) -> usize {
        self.waiters.len()
    }

    /// With `usize::MAX` slots there is no cap.
    pub(crate) fn resize(&mut self, slots: usize, now: Nanos) {
        match (self.slots, slots) {
            (_, usize::MAX) => self.capped_at = NEVER,
            (usize::MAX, _) => self.capped_at = now,
            _ => {}
        }
        self.slots = slots;
        self.fill_slots(now);
    }

    /// Takes a slot without a wait.
    pub(super) fn enter(&mut self, client: Key, now: Nanos) {
        self.in_flight += 1;
        // A flood must not earn a place among the regulars, nor crowd them out of the table.
        let may_join = self.capped_at == NEVER && !self.is_overloaded(now);
        self.regulars.note_served(client, may_join, now);
    }

    /// `lift` is how many times more common such a request is now than usual. `spare_places` is how
    /// many more may wait. With none, the last in the queue may be displaced.
    pub(super) fn arrive(
        &mut self,
        who: Applicant,
        lift: impl FnOnce() -> f64,
        spare_places: usize,
        now: Nanos,
    ) -> TurnStatus {
        if self.in_flight < self.slots {
            self.enter(who.client, now);
            return TurnStatus::Granted;
        }
        if self.waiters.is_empty() && !self.is_overloaded(now) {
            self.backlog = Backlog { began: now, ..Backlog::default() };
        }
        if self.waiters.is_empty() {
            self.backlog.last_release = now;
        }
        self.backlog.last_seen = now;

        let calm_until = self.backlog.began.min(self.capped_at.saturating_sub(FOUND_WITHIN));
        let lane = match who.is_consumer {
            true => LaneId::CONSUMERS,
            false => LaneId::new(lift(), self.regulars.had(who.client, calm_until, now)),
        };
        let (own, stamp) = self.lanes[lane.0].next_of(who.client, who.weight);
        self.arrivals += 1;
        let turn = Turn(lane, stamp, self.arrivals);

        let patience = match (self.backlog.has_overflowed, lane.is_trusted()) {
            (false, _) => Nanos::MAX,
            (true, true) => WAIT_IN_OVERLOAD,
            (true, false) => WAIT_IN_OVERLOAD / 2,
        };
        let ahead = self.ahead(lane, own, who.weight.into());
        // However slow the upstream, some must stand ready for the next free slots.
        let patience = if ahead < self.slots as u64 { Nanos::MAX } else { patience };
        // The others leave a quarter of the places to the trusted, and to the queues of limits.
        let places = if lane.is_trusted() { 0 } else { (self.waiters.len() + spare_places) / 4 };
        // With nobody waiting, the estimate could never learn that the upstream has recovered.
        let wait = if self.waiters.is_empty() { 0 } else { self.time_for(ahead + 1) };
        if wait >= patience.min(who.max_wait)
            || (spare_places <= places && !self.displace_one_behind(turn))
        {
            self.backlog.has_overflowed = true;
            return TurnStatus::Shed;
        }

        self.lanes[lane.0].add(who.client, who.weight, stamp);
        self.waiters
            .insert(turn, Waiter { who, since: now, patience, waker: Waker::noop().clone() });
        TurnStatus::Waiting(turn)
    }

    /// Says where a waiter stands, and notes how to wake it.
    pub(crate) fn poll(&mut self, turn: Turn, waker: &Waker) -> TurnStatus {
        if let Some(waiter) = self.waiters.get_mut(&turn) {
            waiter.waker.clone_from(waker);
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
        let Backlog { has_overflowed, departures, releases, .. } = &mut self.backlog;
        let waited = self.waiters.get(&turn).map_or(0, |waiter| now.saturating_sub(waiter.since));
        *departures += u64::from(waited >= WAIT_IN_OVERLOAD / 2);
        // Clients that give up before `max_wait` would keep the wait at just what they cannot bear.
        *has_overflowed |= has_timed_out || *departures > FEW_DEPARTURES + *releases / 10;
        if self.remove(turn, now).is_none() && self.decided.remove(&turn) == Some(true) {
            self.release(now);
        }
    }

    pub(super) fn release(&mut self, now: Nanos) {
        self.in_flight -= 1;
        if !self.waiters.is_empty() {
            let Backlog { last_release, releases, interval, .. } = &mut self.backlog;
            let gap = now.saturating_sub(std::mem::replace(last_release, now));
            *releases += 1;
            // Slots tend to come free in bunches, so the mean spans several rounds of them.
            let span = (*releases).min((self.slots as u64).saturating_mul(8));
            *interval = (interval.saturating_mul(span - 1) + gap) / span;
        }
        self.fill_slots(now);
    }

    /// Sheds those whom better lanes have held up for twice as long as anyone is let in to wait.
    pub(super) fn shed_overtaken(&mut self, now: Nanos) {
        let is_late = |it: &Waiter| now.saturating_sub(it.since) / 2 > it.patience;
        let late = self.waiters.iter().skip(self.slots).filter(|(_, waiter)| is_late(waiter));
        for turn in Vec::from_iter(late.map(|(turn, _)| *turn)) {
            self.decide(turn, false, now);
        }
    }

    /// About when those who wait now will have been served.
    pub(crate) fn retry_after(&self) -> u64 {
        whole_seconds(self.time_for(self.waiters.len() as u64)).clamp(1, 30)
    }

    /// Whether requests are being shed, or have been waiting for more than a moment.
    pub(super) fn is_backed_up(&self, now: Nanos) -> bool {
        self.is_overloaded(now) || !self.waiters.is_empty() && now >= self.backlog.began + CALM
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
    fn ahead(&self, lane: LaneId, own: u64, weight: u64) -> u64 {
        let Lane { weights, waiting, .. } = self.lanes[lane.0];
        let rounds = (own + 1).saturating_mul(weights) / weight;
        // In an overload the others keep coming, and overtake a client's later requests.
        let is_overtaken = self.backlog.has_overflowed && own > 0;
        let here = if is_overtaken { rounds } else { rounds.min(waiting) };
        let behind: u64 = self.lanes[lane.shares_with()].iter().map(|it| it.waiting).sum();
        (0..lane.0).rev().fold(here + behind.min(here / IN_A_ROW), |ahead, before| {
            let shares = LaneId(before).shares_with().contains(&lane.0);
            let most = if shares { (ahead + 1).saturating_mul(IN_A_ROW) } else { u64::MAX };
            ahead + self.lanes[before].waiting.min(most)
        })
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
        while self.in_flight < self.slots
            && let Some(turn) = self.next_turn()
        {
            self.lanes[turn.0.0].stamp = turn.1;
            self.decide(turn, true, now);
        }
    }

    fn next_turn(&mut self) -> Option<Turn> {
        let mut turn = *self.waiters.first_key_value()?.0;
        loop {
            let (behind, in_a_row) = (turn.0.shares_with(), &mut self.lanes[turn.0.0].in_a_row);
            *in_a_row += 1;
            let mut next = self.waiters.range(Turn(LaneId(behind.start), 0, 0)..);
            match next.next().filter(|(it, _)| *in_a_row > IN_A_ROW && behind.contains(&it.0.0)) {
                Some((next, _)) => (turn, *in_a_row) = (*next, 0),
                None => return Some(turn),
            }
        }
    }

    fn decide(&mut self, turn: Turn, is_granted: bool, now: Nanos) {
        let Some(Waiter { who, waker, .. }) = self.remove(turn, now) else { return };
        if is_granted {
            self.in_flight += 1;
            self.regulars.note_served(who.client, false, now);
        }
        self.decided.insert(turn, is_granted);
        waker.wake();
    }

    fn remove(&mut self, turn: Turn, now: Nanos) -> Option<Waiter> {
        let waiter = self.waiters.remove(&turn)?;
        self.backlog.last_seen = now;
        self.lanes[turn.0.0].remove(waiter.who.client, waiter.who.weight, turn.1);
        Some(waiter)
    }
}

#[cfg(test)]
mod tests;
