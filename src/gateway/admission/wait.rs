//! What a request may have to wait in, and how that can end.

use super::room::WaitingRoom;
use crate::gateway::upstream::Pause;
use crate::limit::{Denial, Nanos};

/// What a request may have to wait in, and for.
#[derive(Clone, Copy)]
pub(crate) struct WaitOptions<'a> {
    pub(crate) room: &'a WaitingRoom,
    pub(crate) seats: usize,
    pub(crate) pause: Option<&'a Pause>,
    /// The longest pause that is waited out.
    pub(crate) longest_pause: Nanos,
}

impl WaitOptions<'_> {
    pub(super) fn paused_until(&self) -> Nanos {
        self.pause.map_or(0, Pause::until)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Declined {
    OverLimit(Denial),
    /// The upstream asked for a longer pause than the request may wait.
    Paused {
        retry_after: u64,
    },
    TooManyWaiting,
    /// The upstream has all that it can take, and more are waiting than it can get to.
    Overloaded {
        retry_after: u64,
    },
    StoreUnavailable,
    ClientLeft,
}
