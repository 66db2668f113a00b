//! The count of a response that may still be cut, which waits for the end of its body.

use std::sync::Arc;

use super::Outcome;
use super::meters::Requests;
use crate::gateway::counters::PerThread;

/// Dropping it counts the request on its route.
pub(crate) struct Ending {
    pub(super) route: Arc<PerThread<Requests>>,
    pub(super) all: Arc<PerThread<Requests>>,
    pub(crate) outcome: Outcome,
}

impl Drop for Ending {
    fn drop(&mut self) {
        self.route.mine().outcomes[self.outcome as usize].add(1);
        if self.outcome.is_cut() {
            self.all.mine().outcomes[self.outcome as usize].add(1);
        }
    }
}
