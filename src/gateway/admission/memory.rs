//! Drives a ticket for limits in memory through real time. Dropping it settles the ticket.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, Waker, ready};

use super::{Declined, WaitOptions};
use crate::gateway::clock;
use crate::http::Deadline;
use crate::limit::{Claims, Nanos, Reservation, Step, whole_seconds};

pub(super) struct MemoryPermit<'p> {
    pub(super) reservation: Reservation<'p>,
    /// When the ticket was last looked at.
    pub(super) now: Nanos,
    pub(super) waited: Nanos,
}

impl<'p> MemoryPermit<'p> {
    pub(super) fn new(claims: Claims<'p>) -> Self {
        let now = clock::now();
        Self { reservation: Reservation::new(claims, now), now, waited: 0 }
    }

    pub(super) async fn admit<F: Future<Output = ()>>(
        &mut self,
        options: &WaitOptions<'_>,
        departure: impl FnOnce() -> F,
    ) -> Result<(), Declined> {
        match self.step(options, Waker::noop())? {
            Some(_) => Box::pin(self.wait(options, departure())).await,
            None => Ok(()),
        }
    }

    async fn wait(
        &mut self,
        options: &WaitOptions<'_>,
        departure: impl Future<Output = ()>,
    ) -> Result<(), Declined> {
        let _seat = options.room.enter(options.seats).ok_or(Declined::TooManyWaiting)?;
        let (mut departure, mut timer) = (pin!(departure), Deadline::default());
        let began = self.now;
        poll_fn(|context| {
            loop {
                self.now = clock::now();
                self.waited = (self.now - began).max(1);
                if departure.as_mut().poll(context).is_ready() {
                    return Poll::Ready(Err(Declined::ClientLeft));
                }
                let Some(until) = self.step(options, context.waker())? else {
                    return Poll::Ready(Ok(()));
                };
                ready!(timer.poll(context, clock::instant_of(until)));
            }
        })
        .await
    }

    /// The time to wait until, or `None` once the request is through.
    fn step(
        &mut self,
        options: &WaitOptions<'_>,
        waker: &Waker,
    ) -> Result<Option<Nanos>, Declined> {
        let paused_until = options.paused_until();
        if paused_until > self.now && paused_until - self.now > options.longest_pause {
            return Err(Declined::Paused { retry_after: whole_seconds(paused_until - self.now) });
        }
        match self.reservation.poll(self.now, paused_until, waker) {
            Step::Admitted => Ok(None),
            Step::Wait(until) => Ok(Some(until)),
            Step::Denied(denial) => Err(Declined::OverLimit(denial)),
        }
    }

    pub(super) fn abandon(&mut self) {
        if self.reservation.is_open() {
            self.reservation.abandon(clock::now());
        }
    }
}

impl Drop for MemoryPermit<'_> {
    fn drop(&mut self) {
        self.abandon();
    }
}
