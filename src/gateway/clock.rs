//! The time that limits run on.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::limit::{MILLISECOND, Nanos};

/// A start on the monotonic clock, and the Unix time that it stands for. The start is not read
/// from tokio, whose clock one runtime may have paused and moved ahead of the others.
static ORIGIN: LazyLock<(Instant, AtomicU64)> =
    LazyLock::new(|| (std::time::Instant::now().into(), unix_time(SystemTime::now()).into()));

pub(crate) fn unix_time(time: SystemTime) -> Nanos {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since_epoch.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

/// Unix time that never runs backwards, whatever is done to the system's clock.
pub(crate) fn now() -> Nanos {
    let (start, unix) = &*ORIGIN;
    unix.load(Relaxed).saturating_add(start.elapsed().as_nanos() as Nanos)
}

/// Follows the system's clock forwards, as after a suspend, so that windows stay aligned to UTC.
pub(crate) fn follow_system() {
    let behind = unix_time(SystemTime::now()).saturating_sub(now());
    if behind > 100 * MILLISECOND {
        ORIGIN.1.fetch_add(behind, Relaxed);
    }
}

/// Goes on from another process's clock, which is ahead if the system's was set back in its time.
pub(crate) fn catch_up_with(other: Nanos) {
    ORIGIN.1.fetch_add(other.saturating_sub(now()), Relaxed);
}

pub(crate) fn instant_of(time: Nanos) -> Instant {
    let (start, unix) = &*ORIGIN;
    *start + Duration::from_nanos(time.saturating_sub(unix.load(Relaxed)))
}

pub(crate) fn time_of(instant: Instant) -> Nanos {
    let (start, unix) = &*ORIGIN;
    unix.load(Relaxed).saturating_add(instant.duration_since(*start).as_nanos() as Nanos)
}
