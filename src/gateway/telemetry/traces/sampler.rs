//! Which requests get a span.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::limit::{Nanos, SECOND};

pub(super) struct Sampler {
    share: f64,
    max_caller_spans: Option<u32>,
    /// A second in the high half, and how many spans callers have had in it in the low.
    granted: AtomicU64,
}

impl Sampler {
    pub(super) fn new(share: f64, max_caller_spans: Option<u32>) -> Self {
        Self { share, max_caller_spans, granted: AtomicU64::new(0) }
    }

    /// `wish` is the caller's decision. Anyone can send one, even through a trusted proxy.
    pub(super) fn decide(&self, wish: Option<bool>, now: impl FnOnce() -> Nanos) -> bool {
        match wish.zip(self.max_caller_spans) {
            Some((false, _)) => false,
            Some((true, most)) if self.grant(most, now()) => true,
            _ => fastrand::f64() < self.share,
        }
    }

    fn grant(&self, most: u32, now: Nanos) -> bool {
        let start = (now / SECOND) << 32;
        let add = |granted: u64| Some(granted.max(start) + 1).filter(|new| *new as u32 <= most);
        self.granted.fetch_update(Relaxed, Relaxed, add).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spans(sampler: &Sampler, wish: Option<bool>, second: u64) -> usize {
        (0..10_000).filter(|_| sampler.decide(wish, || second * SECOND)).count()
    }

    #[test]
    fn callers_get_their_spans_each_second_and_then_only_the_usual_share() {
        fastrand::seed(1);
        let none = Sampler::new(0.0, Some(7));
        assert_eq!([1, 1, 2].map(|second| spans(&none, Some(true), second)), [7, 0, 7]);
        let some = Sampler::new(0.1, Some(7));
        assert_eq!(spans(&some, Some(false), 1), 0);
        for wish in [None, Some(true)] {
            assert!((900..1100).contains(&spans(&some, wish, 1)));
        }
        assert_eq!(spans(&Sampler::new(1.0, None), Some(false), 1), 10_000);
    }
}
