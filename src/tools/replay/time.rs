//! Times, as a report shows them.

use std::fmt;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::limit::{DAY, Nanos, SECOND};

/// An instant in UTC: RFC 3339 in JSON, and to the second for people.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Time(pub(super) Nanos);

impl Time {
    fn timestamp(self) -> Timestamp {
        Timestamp::from_nanosecond(self.0.into()).unwrap_or_default()
    }

    /// From this time to `end`, with the date only once where it can be.
    pub(super) fn until(self, end: Self) -> String {
        if self.0 / SECOND == end.0 / SECOND {
            self.to_string()
        } else if self.0 / DAY == end.0 / DAY {
            format!("{self} to {}", end.timestamp().strftime("%H:%M:%S"))
        } else {
            format!("{self} to {end}")
        }
    }
}

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.timestamp().strftime("%Y-%m-%d %H:%M:%S"))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.timestamp())
    }
}
