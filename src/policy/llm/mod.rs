//! The APIs of language models: what a request may use, and what a response says that it used.

mod api;
mod events;
mod prompt;
mod scanner;
mod tally;
#[cfg(test)]
mod tests;
mod usage;

pub(crate) use api::Api;
pub(crate) use prompt::Prompt;
pub(crate) use usage::{Event, UsageReader};

/// The usual figure for English. It decides a charge only where the upstream states none.
const BYTES_A_TOKEN: u64 = 4;
