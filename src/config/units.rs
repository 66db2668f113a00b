//! Rates and durations, as people write them.

use bytesize::ByteSize;
use jiff::{Span, SpanRelativeTo};

use crate::limit::{DAY, Nanos, Period, Rate, SECOND, Unit};

const LONGEST: Nanos = 3660 * DAY;
const MAX_UNITS: u64 = 1_000_000_000_000_000;

/// Of requests. The error says what to write instead.
pub(crate) fn parse_rate(text: &str) -> Result<Rate, &'static str> {
    parse_rate_of(Unit::Requests, text)
}

pub(super) fn parse_rate_of(unit: Unit, text: &str) -> Result<Rate, &'static str> {
    let (nouns, form): (&[_], _) = match unit {
        Unit::Requests => (
            &["requests", "req", "r"],
            "write COUNT/PERIOD, such as `20/s`, `100/min`, `5/10min` or `50000/day`",
        ),
        Unit::LlmTokens => (&["tokens"], "write COUNT/PERIOD, such as `100000/min`"),
        Unit::Bytes => (&["bytes"], "write SIZE/PERIOD, such as `5MiB/s` or `100GB/month`"),
        Unit::Messages => (&["messages"], "write COUNT/PERIOD, such as `10/s`"),
    };
    if ["bit", "bps", "Kb", "Mb", "Gb"].iter().any(|of_bits| text.contains(of_bits)) {
        return Err("write bytes, not bits: 100 Mbit/s is `12.5MB/s`");
    }
    let text = text.to_lowercase().replace(" per ", "/").replace([' ', '\t', '_'], "");
    let (count, period) = text.split_once('/').ok_or(form)?;
    let count = nouns.iter().find_map(|noun| count.strip_suffix(noun)).unwrap_or(count);
    let size = count.parse().ok().filter(|_| unit == Unit::Bytes).map(|ByteSize(size)| size);
    let count = match size.map_or_else(|| count.parse(), Ok) {
        Ok(count @ 1..=MAX_UNITS) => count,
        Ok(0) => return Err("the count must be at least 1; to refuse all, use `allow_ips = []`"),
        Ok(_) => return Err("the count can be at most 10^15"),
        Err(_) if count.ends_with('b') && unit != Unit::Bytes => {
            return Err("for a size, set `unit = \"bytes\"`");
        }
        Err(_) if count.contains('.') => return Err("use a whole count: `1/2s`, not `0.5/s`"),
        Err(_) => return Err(form),
    };
    let starts_with_number = period.starts_with(|first: char| first.is_ascii_digit());
    let period = if starts_with_number { period.to_owned() } else { format!("1{period}") };
    if ["1month", "1months", "1mo"].contains(&&*period) {
        return Ok(Rate { count, period: Period::Month });
    }
    let length = parse_duration(&period).ok_or(form)?;
    if length == 0 || length % SECOND != 0 {
        return Err("the period must be a whole number of seconds: `100/s`, not `10/100ms`");
    }
    Ok(Rate { count, period: Period::Seconds((length / SECOND) as u32) })
}

pub(crate) fn parse_duration(text: &str) -> Option<Nanos> {
    let span: Span = text.to_lowercase().parse().ok()?;
    let length = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    length.as_nanos().try_into().ok().filter(|length| *length <= LONGEST)
}

pub(super) fn parse_fraction(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number| (0.0..=1.0).contains(number))
}
