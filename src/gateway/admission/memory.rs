//! Drives a reservation of limits in memory through real time.

use std::task::Waker;

use super::Declined;
use super::wait::Waiter;
use crate::gateway::clock;
use crate::limit::{Claims, Goal, Nanos, Reservation, Step};

#[derive(Default)]
pub(super) struct MemoryPermit<'p> {
    pub(super) reservation: Reservation<'p>,
    /// When the reservation was last looked at. Zero until it has been.
    pub(super) now: Nanos,
    pub(super) waited: Nanos,
}

impl<'p> MemoryPermit<'p> {
    pub(super) fn add(&mut self, claims: Claims<'p>) {
        let before = std::mem::replace(&mut self.now, clock::now());
        self.reservation.add(claims, self.now.saturating_sub(before));
    }

    pub(super) async fn take<F: Future<Output = ()>>(
        &mut self,
        goal: Goal,
        waiter: &Waiter<'_, impl Fn() -> F>,
    ) -> Result<(), Declined> {
        let (began, reservation) = (self.now, &mut self.reservation);
        reservation.goal = goal;
        let mut step =
            |now, waker: &Waker| match reservation.poll(now, waiter.paused_until(now)?, waker) {
                Step::Admitted => Ok(None),
                Step::Wait(until) => Ok(Some(until)),
                Step::Denied(denial) => Err(Declined::OverLimit(denial)),
            };
        if step(began, Waker::noop())?.is_none() {
            return Ok(());
        }
        let outcome = Box::pin(async { waiter.begin()?.run(step).await }).await;
        self.now = clock::now();
        if !matches!(outcome, Err(Declined::TooManyWaiting)) {
            self.waited += (self.now - began).max(1);
        }
        outcome
    }

    pub(super) fn abandon(&mut self) {
        if self.reservation.is_open() {
            self.now = clock::now();
            self.reservation.abandon(self.now);
        }
    }
}
