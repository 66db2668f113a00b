//! The unit in which counts are written and passed on: a byte for the version, and then postcard.

use serde::{Deserialize, Serialize};

use super::counts::{Account, Counts};
use super::time::{self, HOUR};
use super::writers::WriterId;

const VERSION: u8 = 1;
/// A batch ends once its rows take about so many bytes.
pub(super) const FULL_BATCH: usize = 256 * 1024;

/// Takes a file that holds a writer's batches up to at least `after` on to `last`.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Batch<'a> {
    pub(super) writer: WriterId,
    pub(super) after: u64,
    pub(super) last: u64,
    /// A writer's hours never go back as its numbers rise.
    pub(super) hour: i64,
    #[serde(borrow)]
    pub(super) rows: Vec<BatchRow<'a>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct BatchRow<'a> {
    #[serde(borrow)]
    pub(super) account: Account<'a>,
    /// Of two rows for one writer, hour and account, the one with the higher number counts.
    pub(super) number: u64,
    /// All that the writer has counted in the hour.
    pub(super) counts: Counts,
}

/// A batch as it is stored, with what is needed to file it.
pub(super) struct Encoded {
    pub(super) writer: WriterId,
    pub(super) after: u64,
    pub(super) last: u64,
    pub(super) hour: i64,
    pub(super) bytes: Vec<u8>,
}

impl<'a> Batch<'a> {
    pub(super) fn encode(&self) -> Encoded {
        let Self { writer, after, last, hour, .. } = *self;
        let bytes = postcard::to_extend(self, vec![VERSION]).unwrap_or_default();
        Encoded { writer, after, last, hour, bytes }
    }

    pub(super) fn decode(bytes: &'a [u8]) -> Option<Self> {
        let batch: Self = postcard::from_bytes(bytes.strip_prefix(&[VERSION])?).ok()?;
        let is_sound = |row: &BatchRow| {
            (1..=batch.last).contains(&row.number) && row.counts.0.iter().all(|n| *n <= Counts::MAX)
        };
        let is_hour =
            batch.hour % HOUR == 0 && time::timestamp(batch.hour).as_second() == batch.hour;
        let has_range = batch.after < batch.last && batch.last <= Counts::MAX;
        (is_hour && has_range && batch.rows.iter().all(is_sound)).then_some(batch)
    }
}

impl Encoded {
    pub(super) fn check(bytes: Vec<u8>) -> Option<Self> {
        let Batch { writer, after, last, hour, .. } = Batch::decode(&bytes)?;
        Some(Self { writer, after, last, hour, bytes })
    }
}

/// About what its row takes in a batch.
pub(super) fn row_bytes(account: Account) -> usize {
    account.consumer.len() + account.plan.len() + account.route.len() + 16
}
