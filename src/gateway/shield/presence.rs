//! What a connection, or a trusted proxy's stream, and those who may evict it tell each other.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use crate::limit::{MILLISECOND, NEVER, Nanos};

/// A client that keeps the gateway waiting for longer than a retransmission takes is stalled.
pub(super) const STALLED_AFTER: Nanos = 400 * MILLISECOND;
/// Marks a time as that of [`Activity::Waiting`].
const WAITING: u64 = 1 << 63;
/// Later than any time, so that an unread connection has never been unused for long.
pub(super) const UNREAD: Nanos = WAITING - 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    /// It is new, and its worker has yet to see whether it has sent anything.
    Unread,
    AtWork,
    /// It has had no request since then.
    Idle(Nanos),
    /// Its requests have only waited for the client since then.
    Waiting(Nanos),
}

pub(crate) struct Presence {
    activity: AtomicU64,
    /// The bytes that evicting it would free. Only its own thread writes this.
    held: AtomicUsize,
    is_evicted: AtomicBool,
    task: Mutex<Option<Waker>>,
}

impl Presence {
    pub(super) fn new(activity: Activity) -> Self {
        let (held, is_evicted, task) = Default::default();
        let presence = Self { activity: NEVER.into(), held, is_evicted, task };
        presence.set_activity(activity);
        presence
    }

    pub(crate) fn set_activity(&self, activity: Activity) {
        let bits = match activity {
            Activity::Unread => UNREAD,
            Activity::AtWork => NEVER,
            Activity::Idle(since) => since,
            Activity::Waiting(since) => since | WAITING,
        };
        self.activity.store(bits, Relaxed);
    }

    /// Its worker began to read it at this time.
    pub(crate) fn note_read(&self, began: Nanos) {
        if self.activity() == Activity::Unread {
            self.set_activity(Activity::Idle(began));
        }
    }

    pub(super) fn activity(&self) -> Activity {
        match self.activity.load(Relaxed) {
            UNREAD => Activity::Unread,
            NEVER => Activity::AtWork,
            since @ ..WAITING => Activity::Idle(since),
            bits => Activity::Waiting(bits - WAITING),
        }
    }

    /// From when it counts as idle or stalled.
    pub(super) fn evictable_from(&self) -> Nanos {
        match self.activity() {
            Activity::Unread => UNREAD,
            Activity::AtWork => NEVER,
            Activity::Idle(since) => since,
            Activity::Waiting(since) => since + STALLED_AFTER,
        }
    }

    pub(super) fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    pub(super) fn replace_held(&self, old_bytes: usize, new_bytes: usize) {
        self.held.store(self.held() + new_bytes - old_bytes, Relaxed);
    }

    pub(crate) async fn until_evicted(&self, mut serving: Pin<&mut impl Future<Output = ()>>) {
        let task = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        *self.task.lock() = Some(task);
        poll_fn(|context| match self.is_evicted() {
            true => Poll::Ready(()),
            false => serving.as_mut().poll(context),
        })
        .await;
    }

    pub(crate) fn is_evicted(&self) -> bool {
        self.is_evicted.load(Relaxed)
    }

    pub(super) fn evict(&self) {
        self.is_evicted.store(true, Relaxed);
        self.task.lock().take().into_iter().for_each(Waker::wake);
    }
}
