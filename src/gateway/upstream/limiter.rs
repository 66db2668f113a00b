//! An upstream's `max_in_flight`, shared by all workers. It outlives a reload.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;

use crate::gateway::clock;
use crate::limit::{Flight, Key, LoadControl, Nanos, Surge, Traits};

pub(crate) struct UpstreamLimiter {
    control: Mutex<LoadControl>,
    pub(super) is_auto: bool,
    /// A copy, so that a request need not lock to learn that there is no cap.
    is_capped: AtomicBool,
    hasher: RandomState,
    /// Requests answered with 503, since the start.
    pub(crate) shed: AtomicU64,
}

/// One request in flight.
pub(crate) struct UpstreamPermit {
    limiter: Arc<UpstreamLimiter>,
    flight: Flight,
    route: Key,
    /// It was taken under a cap, so others may be waiting for it.
    pub(crate) is_scarce: bool,
    is_answered: Cell<bool>,
}

impl UpstreamLimiter {
    /// Without a number of `slots`, it is `"auto"`.
    pub(super) fn new(slots: Option<usize>) -> Self {
        Self {
            control: LoadControl::new(slots, fastrand::u64(..), clock::now()).into(),
            is_auto: slots.is_none(),
            is_capped: slots.is_some().into(),
            hasher: RandomState::new(),
            shed: 0.into(),
        }
    }

    pub(crate) fn with<R>(&self, action: impl FnOnce(&mut LoadControl) -> R) -> R {
        let mut control = self.control.lock();
        let result = action(&mut control);
        self.is_capped.store(control.cap().is_some(), Relaxed);
        result
    }

    pub(crate) fn is_capped(&self) -> bool {
        self.is_capped.load(Relaxed)
    }

    /// None while `"auto"` finds that the upstream has room.
    pub(crate) fn cap(&self) -> Option<usize> {
        self.with(|control| control.cap())
    }

    /// The latest first.
    pub(crate) fn surges(&self) -> Vec<Surge> {
        self.with(|control| control.crowd.surges().cloned().collect())
    }

    pub(crate) fn key_of(&self, consumer: &str) -> Key {
        Key::from_bits(self.hasher.hash_one(consumer))
    }

    /// Counts a request in while there is no cap. Only a sample has its traits read.
    pub(crate) fn enter<'a>(
        self: &Arc<Self>,
        client: Key,
        route: Key,
        traits: impl FnOnce() -> Traits<'a>,
        now: Nanos,
    ) -> UpstreamPermit {
        let (flight, is_sampled) = self.with(|control| control.enter(client, now));
        if is_sampled {
            let traits = traits();
            self.with(|control| control.crowd.observe(client, &traits));
        }
        self.permit(flight, route, false)
    }

    /// Takes charge of a slot that the queue has granted.
    pub(crate) fn granted(self: &Arc<Self>, route: Key) -> UpstreamPermit {
        let now = clock::now();
        self.permit(self.with(|control| control.begin(now)), route, true)
    }

    fn permit(self: &Arc<Self>, flight: Flight, route: Key, is_scarce: bool) -> UpstreamPermit {
        let (limiter, is_answered) = (self.clone(), false.into());
        UpstreamPermit { limiter, flight, route, is_scarce, is_answered }
    }

    /// Counts a request that is shed, and gives its `Retry-After`.
    pub(crate) fn note_shed(&self) -> u64 {
        self.shed.fetch_add(1, Relaxed);
        self.with(|control| {
            control.crowd.note_shed();
            control.queue.retry_after()
        })
    }
}

impl UpstreamPermit {
    /// Whether a request waits for one like it.
    pub(crate) fn is_wanted(&self) -> bool {
        self.limiter.with(|control| control.queue.waiting() > 0)
    }

    /// Whether it is held however long the request takes. `"auto"` stops counting at the response's
    /// head, or sooner.
    pub(crate) fn lasts_to_the_end(&self) -> bool {
        !self.limiter.is_auto
    }

    /// How long it is worth keeping for a request whose client has left.
    pub(super) fn longest_hold(&self) -> Duration {
        self.limiter
            .with(|control| control.longest_hold())
            .map_or(Duration::MAX, Duration::from_nanos)
    }

    /// An upstream that turns requests away does so quickly, which is no sign of room.
    pub(super) fn note_answer(&self, status: StatusCode) {
        self.is_answered.set(!status.is_server_error() && status != StatusCode::TOO_MANY_REQUESTS);
    }
}

impl Drop for UpstreamPermit {
    fn drop(&mut self) {
        let (now, answered) = (clock::now(), self.is_answered.get().then_some(self.route));
        self.limiter.with(|control| control.end(self.flight, answered, now));
    }
}
