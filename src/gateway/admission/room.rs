//! The cap on all the requests that wait.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

#[derive(Default)]
pub(crate) struct WaitingRoom {
    occupied: AtomicUsize,
    /// Since the log last summed it up.
    pub(crate) turned_away: AtomicU64,
}

pub(super) struct Seat<'a>(&'a WaitingRoom);

impl WaitingRoom {
    pub(crate) fn occupied(&self) -> usize {
        self.occupied.load(Relaxed)
    }

    pub(super) fn spare(&self, seats: usize) -> usize {
        seats.saturating_sub(self.occupied())
    }

    pub(super) fn enter(&self, seats: usize) -> Option<Seat<'_>> {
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
