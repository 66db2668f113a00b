//! Drives a ticket for limits in memory through real time. Dropping it settles the ticket.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, Waker, ready};

use super::{Declined, Door};
use crate::clock::{self, Deadline};
use crate::limit::{Claims, Nanos, Step, Ticket, whole_seconds};

pub(super) struct LocalPass<'p> {
    pub(super) ticket: Ticket<'p>,
    /// When the ticket was last looked at.
    pub(super) now: Nanos,
    pub(super) waited: Nanos,
}

impl<'p> LocalPass<'p> {
    pub(super) fn new(claims: Claims<'p>) -> Self {
        let now = clock::now();
        Self { ticket: Ticket::new(claims, now), now, waited: 0 }
    }

    pub(super) async fn admit<F: Future<Output = ()>>(
        &mut self,
        door: &Door<'_>,
        departure: impl FnOnce() -> F,
    ) -> Result<(), Declined> {
        match self.step(door, Waker::noop())? {
            Some(_) => Box::pin(self.wait(door, departure())).await,
            None => Ok(()),
        }
    }

    async fn wait(
        &mut self,
        door: &Door<'_>,
        departure: impl Future<Output = ()>,
    ) -> Result<(), Declined> {
        let _seat = door.room.enter(door.seats).ok_or(Declined::TooManyWaiting)?;
        let (mut departure, mut timer) = (pin!(departure), Deadline::default());
        let began = self.now;
        poll_fn(|context| {
            loop {
                self.now = clock::now();
                self.waited = (self.now - began).max(1);
                if departure.as_mut().poll(context).is_ready() {
                    return Poll::Ready(Err(Declined::ClientLeft));
                }
                let Some(until) = self.step(door, context.waker())? else {
                    return Poll::Ready(Ok(()));
                };
                ready!(timer.poll(context, clock::instant_of(until)));
            }
        })
        .await
    }

    /// The time to wait until, or `None` once the request is through.
    fn step(&mut self, door: &Door<'_>, waker: &Waker) -> Result<Option<Nanos>, Declined> {
        let paused_until = door.paused_until();
        if paused_until > self.now && paused_until - self.now > door.longest_pause {
            return Err(Declined::Paused { retry_after: whole_seconds(paused_until - self.now) });
        }
        match self.ticket.poll(self.now, paused_until, waker) {
            Step::Admitted => Ok(None),
            Step::Wait(until) => Ok(Some(until)),
            Step::Denied(denial) => Err(Declined::OverLimit(denial)),
        }
    }

    pub(super) fn abandon(&mut self) {
        if self.ticket.is_open() {
            self.ticket.abandon(clock::now());
        }
    }
}

impl Drop for LocalPass<'_> {
    fn drop(&mut self) {
        self.abandon();
    }
}
