//! One upstream's overload control: its cap, its usual visitors and its fair queue, as one.

#[cfg(test)]
mod tests;

use std::cell::LazyCell;

use serde::{Deserialize, Serialize};

use super::auto::{Auto, Capacity, Flight};
use super::crowd::{Crowd, Traits, Usual};
use super::fair::{Applicant, FairQueue, TurnStatus};
use super::{Key, MINUTE, Nanos};

/// A gateway that is back sooner goes on with the cap that it had.
const CAP_KEPT_FOR: Nanos = MINUTE;

pub(crate) struct LoadControl {
    pub(crate) queue: FairQueue,
    pub(crate) crowd: Crowd,
    /// None if the number of slots is set.
    auto: Option<Auto>,
}

/// What the state file keeps.
#[derive(Serialize, Deserialize)]
pub(crate) struct Learned {
    usual: Usual,
    /// If there was a cap, with the time.
    capacity: Option<(Capacity, Nanos)>,
}

impl LoadControl {
    /// Without a number of `slots`, it finds one when that is needed.
    pub(crate) fn new(slots: Option<usize>, seed: u64, now: Nanos) -> Self {
        Self {
            queue: FairQueue::new(slots.unwrap_or(usize::MAX)),
            crowd: Crowd::new(seed, now),
            auto: slots.is_none().then(Auto::default),
        }
    }

    pub(crate) fn cap(&self) -> Option<usize> {
        self.auto.as_ref().map_or(Some(self.queue.slots()), Auto::cap)
    }

    /// Lets a request in that came while there was no cap. Says whether to observe its traits.
    pub(crate) fn enter(&mut self, client: Key, now: Nanos) -> (Flight, bool) {
        self.advance(now);
        self.queue.enter(client, now);
        (self.begin(now), self.crowd.count())
    }

    /// `spare_places` is how many more may wait. One that is granted a slot must [`Self::begin`].
    /// Only a request that finds no slot, or is sampled, has its traits read.
    pub(crate) fn arrive<'a>(
        &mut self,
        (who, traits): (Applicant, impl FnOnce() -> Traits<'a>),
        spare_places: usize,
        now: Nanos,
    ) -> TurnStatus {
        self.advance(now);
        let traits = LazyCell::new(traits);
        let status = self.queue.arrive(who, || self.crowd.lift(&traits), spare_places, now);
        // Afterwards, so that no request is evidence against itself.
        if self.crowd.count() {
            self.crowd.observe(who.client, &traits);
        }
        if let Some(auto) = self.auto.as_mut().filter(|_| status != TurnStatus::Granted) {
            auto.note_waiting(now);
        }
        status
    }

    pub(crate) fn begin(&mut self, now: Nanos) -> Flight {
        self.auto.as_mut().map(|auto| auto.begin(now)).unwrap_or_default()
    }

    /// `answered` is the request's route, if the upstream has answered it without an error.
    pub(crate) fn end(&mut self, flight: Flight, answered: Option<Key>, now: Nanos) {
        self.note_queue(now);
        let Some(auto) = &mut self.auto else { return self.queue.release(now) };
        auto.end(flight, answered, now);
        self.follow_auto(now);
    }

    /// To be called a few times a second, as requests may stop coming.
    pub(crate) fn advance(&mut self, now: Nanos) {
        if !self.crowd.is_tick_due(now) {
            return;
        }
        self.note_queue(now);
        if let Some(auto) = &mut self.auto {
            auto.tick(now);
            self.follow_auto(now);
        }
        self.queue.shed_overtaken(now);
        let is_saturated = self.auto.as_ref().is_some_and(|auto| auto.cap().is_some());
        self.crowd.tick(is_saturated || self.queue.is_backed_up(now), now);
    }

    fn note_queue(&mut self, now: Nanos) {
        if let Some(auto) = self.auto.as_mut().filter(|_| self.queue.waiting() > 0) {
            auto.note_waiting(now);
        }
    }

    fn follow_auto(&mut self, now: Nanos) {
        let Some(auto) = &mut self.auto else { return };
        let slots = auto.cap().unwrap_or(usize::MAX);
        if slots != self.queue.slots() {
            self.queue.resize(slots, now);
        }
        (0..std::mem::take(&mut auto.freed)).for_each(|_| self.queue.release(now));
    }

    /// For how long a request counts as in progress, if not until its end.
    pub(crate) fn longest_hold(&self) -> Option<Nanos> {
        self.auto.as_ref().map(|auto| 2 * auto.longest_lag())
    }

    /// Takes what `old` knows of the visitors. That one goes on with the requests that it has.
    pub(crate) fn take_over(&mut self, old: &mut Self) {
        std::mem::swap(&mut self.crowd, &mut old.crowd);
        std::mem::swap(&mut self.queue.regulars, &mut old.queue.regulars);
    }

    pub(crate) fn learned(&self, now: Nanos) -> Learned {
        let capacity = self.auto.as_ref().and_then(Auto::capacity);
        Learned { usual: self.crowd.usual().clone(), capacity: capacity.map(|it| (it, now)) }
    }

    pub(crate) fn restore(&mut self, learned: Learned, now: Nanos) {
        self.crowd.restore(learned.usual);
        if let (Some(auto), Some((capacity, saved_at))) = (&mut self.auto, learned.capacity)
            && now < saved_at.saturating_add(CAP_KEPT_FOR)
        {
            auto.resume(capacity, now);
            self.follow_auto(now);
        }
    }
}
