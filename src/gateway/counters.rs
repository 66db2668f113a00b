//! Counters that threads write without getting in each other's way.

use std::num::NonZero;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};

use crate::limit::{MILLISECOND, Nanos};

/// Threads beyond this many share a lane, which is slower and just as exact.
static LANES: LazyLock<usize> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    (cores + 1).next_power_of_two().clamp(8, 256)
});
static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static LANE: usize = THREADS.fetch_add(1, Relaxed) % *LANES;
}

/// Processors fetch cache lines in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

/// A `T` for each thread, made when that thread first asks for it.
pub(crate) struct PerThread<T>(Box<[OnceLock<Box<Apart<T>>>]>);

impl<T> Default for PerThread<T> {
    fn default() -> Self {
        Self((0..*LANES).map(|_| OnceLock::new()).collect())
    }
}

impl<T: Default> PerThread<T> {
    pub(crate) fn mine(&self) -> &T {
        &self.0[LANE.with(|lane| *lane)].get_or_init(Box::default).0
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &T> {
        self.0.iter().filter_map(|lane| Some(&lane.get()?.0))
    }
}

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Lengths of time, counted by size.
#[derive(Clone, Default)]
pub(crate) struct Histogram {
    /// One for each bound, and one for all that is longer.
    pub(crate) counts: [u64; Self::BOUNDS.len() + 1],
    pub(crate) seconds: f64,
}

impl Histogram {
    pub(crate) const BOUNDS: [Nanos; 16] = {
        const MS: Nanos = MILLISECOND;
        [
            MS / 4,
            MS / 2,
            MS,
            5 * MS / 2,
            5 * MS,
            10 * MS,
            25 * MS,
            50 * MS,
            100 * MS,
            250 * MS,
            500 * MS,
            1000 * MS,
            2500 * MS,
            5000 * MS,
            10_000 * MS,
            60_000 * MS,
        ]
    };

    pub(crate) fn record(&mut self, length: Nanos) {
        self.counts[Self::BOUNDS.iter().take_while(|bound| length > **bound).count()] += 1;
        self.seconds += length as f64 * 1e-9;
    }

    pub(crate) fn absorb(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.seconds += other.seconds;
    }

    pub(crate) fn count(&self) -> u64 {
        self.counts.iter().sum()
    }
}
