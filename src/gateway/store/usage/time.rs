//! The ledger's calendar. It is in UTC, and its times are Unix seconds.

use std::time::SystemTime;

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};

use crate::gateway::clock;
use crate::limit::{MILLISECOND, MINUTE, Nanos, SECOND};

pub(super) const HOUR: i64 = 3600;
pub(super) const DAY: i64 = 24 * HOUR;
/// Besides the current one.
pub(super) const MONTHS_KEPT: i64 = 13;

/// Each has a table of totals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Span {
    Hour,
    Day,
    Month,
}

impl Span {
    pub(super) const ALL: [Self; 3] = [Self::Hour, Self::Day, Self::Month];

    pub(super) fn table(self) -> &'static str {
        match self {
            Self::Hour => "hours",
            Self::Day => "days",
            Self::Month => "months",
        }
    }

    /// The start of the span that holds this time.
    pub(super) fn floor(self, time: i64) -> i64 {
        match self {
            Self::Hour => time - time.rem_euclid(HOUR),
            Self::Day => time - time.rem_euclid(DAY),
            Self::Month => month_start(time, 0),
        }
    }

    /// The first start at or after this time.
    pub(super) fn ceil(self, time: i64) -> i64 {
        match self {
            Self::Hour => self.floor(time + HOUR - 1),
            Self::Day => self.floor(time + DAY - 1),
            Self::Month => month_start(time - 1, 1),
        }
    }
}

fn month_start(time: i64, months_later: i64) -> i64 {
    midnight(date(time).first_of_month().saturating_add(months_later.months()))
}

pub(super) fn timestamp(time: i64) -> Timestamp {
    Timestamp::from_second(time).unwrap_or(Timestamp::MAX)
}

pub(super) fn date(time: i64) -> Date {
    Offset::UTC.to_datetime(timestamp(time)).date()
}

pub(super) fn midnight(date: Date) -> i64 {
    date.duration_since(Date::constant(1970, 1, 1)).as_secs()
}

pub(super) fn hour_of(time: Nanos) -> i64 {
    Span::Hour.floor((time / SECOND) as i64)
}

pub(super) fn now() -> i64 {
    (clock::now() / SECOND) as i64
}

pub(super) fn now_ms() -> i64 {
    (clock::now() / MILLISECOND) as i64
}

/// The gateway's clock follows the system's forwards, and never back.
pub(super) fn is_ahead() -> bool {
    clock::now() > clock::unix_time(SystemTime::now()).saturating_add(MINUTE)
}

/// What is earlier is deleted, a whole month at a time.
pub(super) fn kept_since(now: i64) -> i64 {
    month_start(now, -MONTHS_KEPT)
}
