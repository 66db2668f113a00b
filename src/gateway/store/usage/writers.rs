//! What is known of each run of a gateway, and so whether a report lacks anything.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::time::{self, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct WriterId(pub(super) i64);

impl WriterId {
    /// From the system, so that the clones of one machine differ.
    pub(super) fn random() -> Self {
        let mut bytes = fastrand::u64(..).to_le_bytes();
        aws_lc_rs::rand::fill(&mut bytes).ok();
        Self(i64::from_le_bytes(bytes) & i64::MAX)
    }
}

impl fmt::Display for WriterId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

impl FromStr for WriterId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        i64::from_str_radix(text, 16).map(Self)
    }
}

/// What the fleet tells of a writer. Each field only rises, so any two accounts of it can be merged.
/// Times are Unix milliseconds on the writer's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Record {
    /// Its latest batch.
    pub(super) number: i64,
    pub(super) started: i64,
    /// Its batches have all that it counted before this.
    pub(super) through: i64,
    /// It had stopped by then. A later `through` shows that to have been wrong.
    pub(super) stopped: i64,
    /// An operator has given up on its batches up to this one.
    pub(super) waived: i64,
}

impl Record {
    pub(super) fn fields(self) -> [i64; 5] {
        [self.number, self.started, self.through, self.stopped, self.waived]
    }

    pub(super) fn of_fields([number, started, through, stopped, waived]: [i64; 5]) -> Self {
        Self { number, started, through, stopped, waived }
    }

    pub(super) fn merged(self, other: Self) -> Self {
        let (ours, theirs) = (self.fields(), other.fields());
        Self::of_fields(std::array::from_fn(|at| ours[at].max(theirs[at])))
    }

    pub(super) fn is_running(self) -> bool {
        self.stopped < self.through
    }

    pub(super) fn is_before(self, time: i64) -> bool {
        self.through.max(self.stopped) / 1000 < time
    }

    /// Whether it says more than `other`, the mere passing of time aside.
    pub(super) fn has_news_for(self, other: Self) -> bool {
        let merged = self.merged(other);
        (merged.number, merged.waived, merged.is_running())
            != (other.number, other.waived, other.is_running())
    }

    pub(super) fn to_text(self) -> String {
        self.fields().map(|field| field.to_string()).join(" ")
    }

    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        let field = |word: &str| word.parse().ok().filter(|field| (0..1 << 53).contains(field));
        let fields: Option<Vec<_>> = str::from_utf8(text).ok()?.split(' ').map(field).collect();
        Some(Self::of_fields(fields?.try_into().ok()?))
    }
}

/// A writer, and how much of it this file has.
#[derive(Clone, Copy, Default)]
pub(super) struct Writer {
    pub(super) record: Record,
    /// The file has all its batches up to this one, which is for this hour.
    pub(super) held: u64,
    pub(super) hour: i64,
}

/// A reason why a report may lack counts.
#[derive(Clone, Serialize)]
pub(crate) struct Gap {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) gateway: Option<String>,
    pub(crate) detail: String,
}

impl Gap {
    pub(super) fn new(detail: impl Into<String>) -> Self {
        Self { gateway: None, detail: detail.into() }
    }

    pub(super) fn of_gateway(id: WriterId, trouble: &str) -> Self {
        Self { gateway: Some(id.to_string()), detail: format!("gateway {id} {trouble}") }
    }
}

impl Writer {
    /// Whether it has written batches that the file should have and does not.
    pub(super) fn is_lacking(&self) -> bool {
        self.record.number > self.record.waived.max(self.held as i64)
    }

    pub(super) fn lack_in(&self, id: WriterId, range: &Range<i64>) -> Option<Gap> {
        let since = self.hour.max(Span::Hour.floor(self.record.started / 1000));
        let overlaps = since < range.end && !self.record.is_before(range.start);
        let trouble = || {
            let since = time::timestamp(since);
            format!("has counts from {since} or later that have not reached this gateway's file")
        };
        (self.is_lacking() && overlaps).then(|| Gap::of_gateway(id, &trouble()))
    }

    /// For a writer that has not said what it has counted up to now.
    pub(super) fn silence_in(&self, id: WriterId, range: &Range<i64>) -> Option<Gap> {
        let since = self.record.through / 1000;
        let trouble = || format!("has not reported since {}", time::timestamp(since));
        (self.record.is_running() && since < range.end).then(|| Gap::of_gateway(id, &trouble()))
    }
}
