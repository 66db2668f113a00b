//! What a replay is asked to do.

use super::stage::Assumed;
use crate::limit::Nanos;

pub(crate) struct Options {
    /// How far out of order a line may be.
    pub(crate) window: Nanos,
    pub(crate) assumed: Assumed,
    /// The limits that the file only has as dry runs, and that the configuration here enforces.
    pub(crate) dry_runs: Vec<usize>,
}
