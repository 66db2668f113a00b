//! How a scenario came out.

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Held,
    Failed,
    /// It could not be played, or proved nothing.
    Unjudged,
    /// It does not apply to the configuration.
    Skipped,
}
