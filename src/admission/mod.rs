//! Drives a ticket through real time. Dropping a pass settles its ticket.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, Waker};

use crate::clock::{self, Deadline};
use crate::limit::{Claim, Claims, Denial, Lease, Nanos, Step, Ticket, whole_seconds};
use crate::upstream::Upstream;

/// Counts the requests that wait in all queues together.
#[derive(Default)]
pub(crate) struct WaitingRoom {
    occupied: AtomicUsize,
    /// Since the log last summed it up.
    pub(crate) turned_away: AtomicU64,
}

struct Seat<'a>(&'a WaitingRoom);

impl WaitingRoom {
    fn enter(&self, seats: usize) -> Option<Seat<'_>> {
        let (taken, seat) = (self.occupied.fetch_add(1, Relaxed), Seat(self));
        if taken >= seats {
            self.turned_away.fetch_add(1, Relaxed);
            return None;
        }
        Some(seat)
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.occupied.fetch_sub(1, Relaxed);
    }
}

/// What a request may have to wait in, and for.
pub(crate) struct Door<'a> {
    pub(crate) room: &'a WaitingRoom,
    pub(crate) seats: usize,
    pub(crate) upstream: Option<&'a Upstream>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Declined {
    OverLimit(Denial),
    /// The upstream asked for a longer pause than the request may wait.
    Paused {
        retry_after: u64,
    },
    TooManyWaiting,
    ClientLeft,
}

pub(crate) struct Pass<'p> {
    ticket: Ticket<'p>,
    /// When the ticket was last looked at.
    pub(crate) now: Nanos,
}

impl<'p> Pass<'p> {
    pub(crate) fn new(claims: Claims<'p>) -> Self {
        let now = clock::now();
        Self { ticket: Ticket::new(claims, now), now }
    }

    pub(crate) fn claims(&self) -> &[Claim<'p>] {
        self.ticket.claims()
    }

    /// Waits for the request's turn. `departure` ends when the client has left.
    pub(crate) async fn admit<F: Future<Output = ()>>(
        &mut self,
        door: Door<'_>,
        departure: impl FnOnce() -> F,
    ) -> Result<(), Declined> {
        let outcome = match self.step(&door, Waker::noop()) {
            Ok(Some(_)) => Box::pin(self.wait(&door, departure())).await,
            decided => decided.map(drop),
        };
        if outcome.is_err() && self.ticket.is_open() {
            self.ticket.abandon(self.now);
        }
        outcome
    }

    async fn wait(
        &mut self,
        door: &Door<'_>,
        departure: impl Future<Output = ()>,
    ) -> Result<(), Declined> {
        let _seat = door.room.enter(door.seats).ok_or(Declined::TooManyWaiting)?;
        let (mut departure, mut timer) = (pin!(departure), Deadline::default());
        poll_fn(|context| {
            loop {
                self.now = clock::now();
                if departure.as_mut().poll(context).is_ready() {
                    return Poll::Ready(Err(Declined::ClientLeft));
                }
                let Some(until) = self.step(door, context.waker())? else {
                    return Poll::Ready(Ok(()));
                };
                std::task::ready!(timer.poll(context, clock::instant_of(until)));
            }
        })
        .await
    }

    /// The time to wait until, or `None` once the request is admitted.
    fn step(&mut self, door: &Door<'_>, waker: &Waker) -> Result<Option<Nanos>, Declined> {
        let pause = door.upstream.and_then(|upstream| Some((upstream.pause()?, upstream)));
        let paused_until = pause.map_or(0, |(pause, _)| pause.until());
        if let Some((_, upstream)) = pause.filter(|_| paused_until > self.now) {
            let in_queues = self.claims().iter().map(|claim| claim.rule.queue.max_wait);
            if paused_until - self.now > in_queues.fold(upstream.settings.max_wait, Nanos::max) {
                return Err(Declined::Paused {
                    retry_after: whole_seconds(paused_until - self.now),
                });
            }
        }
        match self.ticket.poll(self.now, paused_until, waker) {
            Step::Admitted => Ok(None),
            Step::Wait(until) => Ok(Some(until)),
            Step::Denied(denial) => Err(Declined::OverLimit(denial)),
        }
    }

    /// Charges what depended on the response. The lease is to be kept until its body ends.
    pub(crate) fn settle(
        &mut self,
        status: u16,
        reported: impl Fn(&Claim) -> Option<u64>,
    ) -> Lease {
        if self.ticket.holds_anything() {
            self.now = clock::now();
        }
        self.ticket.settle(self.now, status, reported)
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if self.ticket.is_open() {
            self.ticket.abandon(clock::now());
        }
    }
}
