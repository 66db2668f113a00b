//! Numbers, times and clients' text, as a report shows them.

use std::fmt;

use indicatif::HumanCount;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::limit::{DAY, HOUR, MILLISECOND, MINUTE, Nanos, Period, SECOND};

/// At most `most` characters, with all that a terminal might act on spelt out.
pub(crate) fn printable(text: &str, most: usize) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        if shown.chars().count() >= most {
            return shown + "…";
        }
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown
}

/// The start of a line, without its queries, which may hold keys.
pub(super) fn excerpt(line: &[u8]) -> String {
    let text = String::from_utf8_lossy(line);
    let words = text.split(' ').map(|word| match word.split_once('?') {
        Some((path, _)) => format!("{path}?…"),
        None => word.into(),
    });
    printable(&words.collect::<Vec<_>>().join(" "), 110)
}

pub(super) fn plural(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Never rounded to none or all.
pub(super) fn share(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        percent if part > 0 && percent < 0.1 => "<0.1%".into(),
        percent if part < whole && percent > 99.9 => ">99.9%".into(),
        percent => format!("{percent:.1}%"),
    }
}

/// In its two largest units, as the configuration spells them.
pub(super) fn length(nanos: Nanos) -> String {
    let units = [(DAY, "d"), (HOUR, "h"), (MINUTE, "min"), (SECOND, "s"), (MILLISECOND, "ms")];
    let mut rest = nanos;
    let parts = units.into_iter().skip_while(|(unit, _)| nanos < *unit).take(2);
    let parts = parts.filter_map(|(unit, name)| {
        let count = rest / unit;
        rest %= unit;
        (count > 0).then(|| format!("{count}{name}"))
    });
    match parts.collect::<Vec<_>>().join(" ") {
        _ if nanos == 0 => "0s".into(),
        text if text.is_empty() => "under 1ms".into(),
        text => text,
    }
}

/// As the configuration spells it.
pub(super) fn rate(count: u64, period: Period) -> String {
    let whole = period.length();
    let units = [(DAY, "day"), (HOUR, "h"), (MINUTE, "min")];
    let fitting = units.into_iter().find(|(unit, _)| whole.is_multiple_of(*unit));
    match fitting.unwrap_or((SECOND, "s")) {
        _ if period == Period::Month => format!("{count}/month"),
        (unit, name) if unit == whole => format!("{count}/{name}"),
        (unit, name) => format!("{count}/{}{name}", whole / unit),
    }
}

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
