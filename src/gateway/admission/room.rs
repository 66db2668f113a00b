//! The cap on all the requests that wait.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

#[derive(Default)]
pub(crate) struct WaitingRoom {
    occupied: AtomicUsize,
    /// Since the log last summed it up.
    pub(crate) turned_away: AtomicU64,
}

pub(super) struct WaitingPlace<'a>(&'a WaitingRoom);

impl WaitingRoom {
    pub(crate) fn occupied(&self) -> usize {
        self.occupied.load(Relaxed)
    }

    pub(super) fn spare(&self, max_waiting: usize) -> usize {
        max_waiting.saturating_sub(self.occupied())
    }

    pub(super) fn enter(&self, max_waiting: usize) -> Option<WaitingPlace<'_>> {
        let (taken, place) = (self.occupied.fetch_add(1, Relaxed), WaitingPlace(self));
        if taken >= max_waiting {
            self.turned_away.fetch_add(1, Relaxed);
            return None;
        }
        Some(place)
    }
}

impl Drop for WaitingPlace<'_> {
    fn drop(&mut self) {
        self.0.occupied.fetch_sub(1, Relaxed);
    }
}
