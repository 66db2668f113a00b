//! Runs reservations as a runtime would: one is polled only when its timer fires or it is woken.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Wake;

use super::*;

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

struct Sleeper<'a> {
    number: usize,
    reservation: Reservation<'a>,
    woken: Arc<Woken>,
    until: Nanos,
}

pub(super) struct World<'a> {
    pub(super) now: Nanos,
    /// Timers fire on multiples of this.
    pub(super) tick: Nanos,
    pub(super) paused_until: Nanos,
    arrivals: usize,
    sleepers: Vec<Sleeper<'a>>,
    /// Each with its number, which counts arrivals from 0, and its time.
    pub(super) admitted: Vec<(usize, Nanos, Reservation<'a>)>,
    pub(super) denied: Vec<(usize, Nanos, Denial)>,
}

impl<'a> World<'a> {
    pub(super) fn new() -> Self {
        let (sleepers, admitted, denied) = (Vec::new(), Vec::new(), Vec::new());
        Self { now: START, tick: 1, paused_until: 0, arrivals: 0, sleepers, admitted, denied }
    }

    pub(super) fn arrive(&mut self, uses: &[(&'a Limit, &'a Rule)], times: usize) {
        (0..times).for_each(|_| self.arrive_with(reservation(uses, key(1), 1, self.now)));
    }

    pub(super) fn arrive_with(&mut self, reservation: Reservation<'a>) {
        self.sleepers.push(Sleeper {
            number: self.arrivals,
            reservation,
            woken: Arc::default(),
            until: 0,
        });
        self.arrivals += 1;
        self.run_for(0);
    }

    pub(super) fn waiting(&self) -> Vec<usize> {
        self.sleepers.iter().map(|sleeper| sleeper.number).collect()
    }

    pub(super) fn leave(&mut self, number: usize) {
        let position = self.sleepers.iter().position(|sleeper| sleeper.number == number).unwrap();
        self.sleepers.remove(position).reservation.abandon(self.now);
        self.run_for(0);
    }

    pub(super) fn run_for(&mut self, time: Nanos) {
        let end = self.now + time;
        loop {
            let is_due = |sleeper: &Sleeper| {
                sleeper.until <= self.now || sleeper.woken.0.swap(false, Relaxed)
            };
            if let Some(position) = self.sleepers.iter().position(is_due) {
                self.poll(position);
            } else if self.now == end {
                return;
            } else {
                self.now = self.sleepers.iter().map(|sleeper| sleeper.until).fold(end, Nanos::min);
            }
        }
    }

    fn poll(&mut self, position: usize) {
        let sleeper = &mut self.sleepers[position];
        match sleeper.reservation.poll(self.now, self.paused_until, &sleeper.woken.clone().into()) {
            Step::Wait(until) => {
                assert!(until > self.now, "it would spin");
                sleeper.until = until.next_multiple_of(self.tick);
            }
            Step::Admitted => {
                let Sleeper { number, reservation, .. } = self.sleepers.remove(position);
                self.admitted.push((number, self.now, reservation));
            }
            Step::Denied(denial) => {
                self.denied.push((self.sleepers.remove(position).number, self.now, denial))
            }
        }
    }

    /// Who was admitted, and how many milliseconds after the start.
    pub(super) fn departures(&self) -> Vec<(usize, u64)> {
        self.admitted.iter().map(|(number, at, _)| (*number, (at - START) / MILLISECOND)).collect()
    }
}
