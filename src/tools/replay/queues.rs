//! Waiting tickets on a virtual clock: what timers and tasks do for a running gateway.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::Mutex;

use crate::limit::{Denial, Nanos, Reservation, Step};

type Woken = Arc<Mutex<VecDeque<u64>>>;

/// A reservation whose wait is over, and what came with it.
pub(super) struct Departure<'p, T> {
    pub(super) reservation: Reservation<'p>,
    pub(super) request: T,
    pub(super) denial: Option<Denial>,
    pub(super) at: Nanos,
}

pub(super) struct Queues<'p, T> {
    /// By number of arrival.
    waiters: HashMap<u64, Waiter<'p, T>>,
    arrivals: u64,
    timers: BTreeSet<(Nanos, u64)>,
    woken: Woken,
    now: Nanos,
}

struct Waiter<'p, T> {
    reservation: Reservation<'p>,
    request: T,
    waker: Waker,
    until: Nanos,
}

struct Bell(u64, Woken);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.1.lock().push_back(self.0);
    }
}

impl<'p, T> Queues<'p, T> {
    pub(super) fn new() -> Self {
        let (waiters, timers, woken) = Default::default();
        Self { waiters, arrivals: 0, timers, woken, now: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.waiters.len()
    }

    /// Takes a reservation that has been told to wait. Its next poll gives its line the waker.
    pub(super) fn add(&mut self, reservation: Reservation<'p>, request: T, now: Nanos) {
        self.arrivals += 1;
        let waker = Waker::from(Arc::new(Bell(self.arrivals, self.woken.clone())));
        self.waiters.insert(self.arrivals, Waiter { reservation, request, waker, until: now });
        self.timers.insert((now, self.arrivals));
    }

    /// The next to leave no later than `horizon`. With none, the clock moves on to that time.
    pub(super) fn next_by(&mut self, horizon: Nanos) -> Option<Departure<'p, T>> {
        while let Some(number) = self.next_to_poll(horizon) {
            let Some(waiter) = self.waiters.get_mut(&number) else { continue };
            self.timers.remove(&(waiter.until, number));
            let denial = match waiter.reservation.poll(self.now, 0, &waiter.waker) {
                Step::Wait(until) => {
                    waiter.until = until;
                    self.timers.insert((until, number));
                    continue;
                }
                Step::Admitted => None,
                Step::Denied(denial) => Some(denial),
            };
            let Waiter { reservation, request, .. } = self.waiters.remove(&number)?;
            return Some(Departure { reservation, request, denial, at: self.now });
        }
        self.now = horizon;
        None
    }

    fn next_to_poll(&mut self, horizon: Nanos) -> Option<u64> {
        let (due, number) = *self.timers.first()?;
        self.woken.lock().pop_front().or_else(|| {
            self.now = self.now.max(due.min(horizon));
            (due <= horizon).then_some(number)
        })
    }
}
