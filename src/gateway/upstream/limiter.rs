//! An upstream's `max_in_flight`, shared by all workers. It outlives a reload.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::gateway::clock;
use crate::limit::{FairQueue, Key};

pub(crate) struct UpstreamLimiter {
    pub(crate) queue: Mutex<FairQueue>,
    hasher: RandomState,
    /// Requests answered with 503, since the start.
    pub(crate) shed: AtomicU64,
}

/// One request in flight.
pub(crate) struct UpstreamPermit(Arc<UpstreamLimiter>);

impl UpstreamLimiter {
    pub(super) fn new(slots: usize) -> Self {
        Self { queue: FairQueue::new(slots).into(), hasher: RandomState::new(), shed: 0.into() }
    }

    pub(crate) fn key_of(&self, client: impl Hash) -> Key {
        Key::from_bits(self.hasher.hash_one(client))
    }

    /// Takes charge of a slot that the queue has granted.
    pub(crate) fn granted(self: &Arc<Self>) -> UpstreamPermit {
        UpstreamPermit(self.clone())
    }

    /// Counts a request that is shed, and gives its `Retry-After`.
    pub(crate) fn note_shed(&self) -> u64 {
        self.shed.fetch_add(1, Relaxed);
        self.queue.lock().retry_after()
    }
}

impl UpstreamPermit {
    /// Whether a request waits for one like it.
    pub(crate) fn is_wanted(&self) -> bool {
        self.0.queue.lock().waiting() > 0
    }
}

impl Drop for UpstreamPermit {
    fn drop(&mut self) {
        let now = clock::now();
        self.0.queue.lock().release(now);
    }
}
