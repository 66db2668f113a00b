//! Numbers, lengths of time and rates, as every command words them.

use std::fmt::Display;
use std::time::Duration;

use bytesize::ByteSize;
use indicatif::HumanCount;

use crate::limit::{DAY, HOUR, MILLISECOND, MINUTE, Nanos, Period, SECOND, Unit};

/// With commas between the thousands.
pub(crate) fn number(count: u64) -> String {
    HumanCount(count).to_string()
}

pub(crate) fn plural(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// Never rounded to none or all.
pub(crate) fn share(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        percent if part > 0 && percent < 0.1 => "<0.1%".into(),
        percent if part < whole && percent > 99.9 => ">99.9%".into(),
        percent => format!("{percent:.1}%"),
    }
}

/// In its two largest units, as the configuration spells them.
pub(crate) fn length(nanos: Nanos) -> String {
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

/// As in "10 minutes", in the largest unit that leaves a whole number.
pub(crate) fn length_in_full(length: Nanos) -> String {
    let units = [(DAY, "day"), (HOUR, "hour"), (MINUTE, "minute"), (SECOND, "second")];
    match units.into_iter().find(|(unit, _)| length >= *unit && length.is_multiple_of(*unit)) {
        Some((unit, name)) if length == unit => format!("1 {name}"),
        Some((unit, name)) => format!("{} {name}s", length / unit),
        None => format!("{:.3?}", Duration::from_nanos(length)).replace(".000", ""),
    }
}

/// With its unit, unless that is requests.
pub(crate) fn amount(count: u64, unit: Unit) -> String {
    match unit {
        Unit::Requests => count.to_string(),
        Unit::LlmTokens => plural(count, "token"),
        Unit::Messages => plural(count, "message"),
        Unit::Bytes if count.is_multiple_of(1000) => {
            ByteSize(count).display().si().to_string().replace(".0 ", " ")
        }
        Unit::Bytes => ByteSize(count).display().iec().to_string().replace(".0 ", " "),
    }
}

/// As the configuration spells it.
pub(crate) fn rate(count: impl Display, period: Period) -> String {
    let whole = period.length();
    let units = [(DAY, "day"), (HOUR, "h"), (MINUTE, "min")];
    let fitting = units.into_iter().find(|(unit, _)| whole.is_multiple_of(*unit));
    match fitting.unwrap_or((SECOND, "s")) {
        _ if period == Period::Month => format!("{count}/month"),
        (unit, name) if unit == whole => format!("{count}/{name}"),
        (unit, name) => format!("{count}/{}{name}", whole / unit),
    }
}
