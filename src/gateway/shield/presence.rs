//! What a connection and the thread that accepts new ones tell each other.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Waker;

use parking_lot::Mutex;

use crate::limit::{NEVER, Nanos};

pub(crate) struct Presence {
    /// From when it counts as idle or stalled; never while it has work in hand.
    evictable_from: AtomicU64,
    is_evicted: AtomicBool,
    task: Mutex<Option<Waker>>,
}

impl Presence {
    pub(super) fn new(now: Nanos) -> Self {
        Self { evictable_from: now.into(), is_evicted: false.into(), task: Mutex::new(None) }
    }

    pub(crate) fn set_evictable_from(&self, time: Option<Nanos>) {
        self.evictable_from.store(time.unwrap_or(NEVER), Relaxed);
    }

    pub(super) fn evictable_from(&self) -> Nanos {
        self.evictable_from.load(Relaxed)
    }

    /// To be called before the first look at [`Self::is_evicted`].
    pub(crate) fn wake_on_eviction(&self, task: Waker) {
        *self.task.lock() = Some(task);
    }

    pub(crate) fn is_evicted(&self) -> bool {
        self.is_evicted.load(Relaxed)
    }

    pub(super) fn evict(&self) {
        self.is_evicted.store(true, Relaxed);
        self.task.lock().take().into_iter().for_each(Waker::wake);
    }
}
