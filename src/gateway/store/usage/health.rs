//! How the ledger is doing, for the metrics and the log.

use std::fmt::Display;
use std::time::Instant;

use tracing::{error, info};

#[derive(Clone, Copy)]
pub(crate) struct Health {
    /// When the file last had all of this gateway's counts.
    pub(crate) written_at: Instant,
    /// When Redis last had all that the file had of them, if there is Redis.
    pub(crate) sent_at: Option<Instant>,
    pub(crate) write_failures: u64,
    pub(crate) unwritten_requests: u64,
    pub(crate) overflowed_requests: u64,
    /// Those that are silent, or whose counts have not all reached the file.
    pub(crate) missing_gateways: usize,
}

impl Health {
    pub(super) fn new() -> Self {
        Self {
            written_at: Instant::now(),
            sent_at: None,
            write_failures: 0,
            unwritten_requests: 0,
            overflowed_requests: 0,
            missing_gateways: 0,
        }
    }
}

/// Logs when something begins to fail and when it works again, and not each time.
#[derive(Default)]
pub(super) struct Alarm {
    is_raised: bool,
}

impl Alarm {
    pub(super) fn raise(&mut self, message: impl Display) {
        if !std::mem::replace(&mut self.is_raised, true) {
            error!("{message}");
        }
    }

    pub(super) fn clear(&mut self, message: &str) {
        if std::mem::take(&mut self.is_raised) {
            info!("{message}");
        }
    }
}
