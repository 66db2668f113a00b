//! How many HTTP/2 frames a connection may send that carry no head and no data, such as pings.
//!
//! Honest ones follow its requests and responses: window updates, priorities, and the pings with
//! which gRPC measures bandwidth. So those earn them, and time earns enough for keepalives.

use std::cell::Cell;

use crate::limit::{Nanos, SECOND};

const PER_REQUEST: usize = 8;
const PER_CHUNK: usize = 4;
/// A client with a small window answers a chunk in many steps.
const BYTES_PER_FRAME: usize = 256;
/// So that a long past is soon outweighed.
const MAX_EARNED: usize = 64 * 1024;
const UNEARNED_EVERY: Nanos = SECOND / 4;
const UNEARNED_AT_ONCE: Nanos = 256;

/// What a connection has sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FrameCounts {
    pub(crate) requests: usize,
    pub(crate) data: usize,
    pub(crate) control: usize,
}

#[derive(Default)]
pub(crate) struct FrameAllowance {
    earned: Cell<usize>,
    /// When time has made up for the frames that were not earned.
    rests_at: Cell<Nanos>,
    is_exceeded: Cell<bool>,
}

impl FrameAllowance {
    /// Whether the latest frames were too many.
    pub(crate) fn is_exceeded(&self) -> bool {
        self.is_exceeded.get()
    }

    /// For a piece of a response's body.
    pub(crate) fn note_chunk(&self, bytes: usize) {
        self.earned.update(|earned| MAX_EARNED.min(earned + PER_CHUNK + bytes / BYTES_PER_FRAME));
    }

    pub(crate) fn note_frames(&self, counts: FrameCounts, now: impl FnOnce() -> Nanos) {
        if counts == FrameCounts::default() {
            return;
        }
        let earned = MAX_EARNED.min(self.earned.get() + PER_REQUEST * counts.requests);
        self.earned.set(earned.saturating_sub(counts.control));
        let unearned = counts.control.saturating_sub(earned) as Nanos;
        let are_earned = earned > 0 && unearned == 0;
        self.is_exceeded.set(!are_earned && !self.take_unearned(unearned, now()));
    }

    /// Says whether there is room for another.
    fn take_unearned(&self, count: Nanos, now: Nanos) -> bool {
        let rests_at = self.rests_at.get().max(now) + count * UNEARNED_EVERY;
        let latest = now + UNEARNED_AT_ONCE * UNEARNED_EVERY;
        self.rests_at.set(rests_at.min(latest));
        rests_at + UNEARNED_EVERY <= latest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exceeds(allowance: &FrameAllowance, requests: usize, control: usize, now: Nanos) -> bool {
        allowance.note_frames(FrameCounts { requests, data: 0, control }, || now);
        allowance.is_exceeded()
    }

    #[test]
    fn pings_alone_exceed_it_until_a_request_comes() {
        let allowance = FrameAllowance::default();
        assert_eq!((0..999).position(|_| exceeds(&allowance, 0, 1, 0)), Some(255));
        allowance.note_frames(FrameCounts { data: 1, ..FrameCounts::default() }, || 0);
        assert!(exceeds(&allowance, 0, 0, SECOND) && exceeds(&allowance, 1, 255, SECOND));
        assert!(!exceeds(&allowance, 1, 1, SECOND));
    }

    #[test]
    fn keepalives_never_exceed_it_nor_does_a_ping_and_two_updates_for_each_message() {
        let (idle, streaming) = <(FrameAllowance, FrameAllowance)>::default();
        for number in 0..100_000 {
            streaming.note_chunk(5);
            assert!(!exceeds(&idle, 0, 1, number * SECOND) && !exceeds(&streaming, 0, 3, 0));
        }
    }

    #[test]
    fn a_large_download_pays_for_no_endless_flood() {
        let allowance = FrameAllowance::default();
        allowance.note_chunk(1 << 30);
        assert!(!exceeds(&allowance, 0, MAX_EARNED, 0) && exceeds(&allowance, 0, 257, 0));
    }
}
