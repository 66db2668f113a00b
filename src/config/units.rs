//! Rates and durations, as people write them.

use jiff::{Span, SpanRelativeTo};

use crate::limit::{DAY, Nanos, Period, Rate, SECOND};

const LONGEST: Nanos = 3660 * DAY;
const MAX_UNITS: u64 = 1_000_000_000_000_000;

/// The error says what to write instead.
pub(crate) fn parse_rate(text: &str) -> Result<Rate, &'static str> {
    const FORM: &str = "write COUNT/PERIOD, such as `20/s`, `100/min`, `5/10min` or `50000/day`";
    let text = text.to_lowercase().replace(" per ", "/").replace([' ', '\t', '_'], "");
    let (count, period) = text.split_once('/').ok_or(FORM)?;
    let count =
        ["requests", "req", "r"].iter().find_map(|r| count.strip_suffix(r)).unwrap_or(count);
    let count = match count.parse() {
        Ok(count @ 1..=MAX_UNITS) => count,
        Ok(0) => return Err("the count must be at least 1; to refuse all, use `allow_ips = []`"),
        Ok(_) => return Err("the count can be at most 10^15"),
        Err(_) if count.contains('.') => return Err("use a whole count: `1/2s`, not `0.5/s`"),
        Err(_) => return Err(FORM),
    };
    let starts_with_number = period.starts_with(|first: char| first.is_ascii_digit());
    let period = if starts_with_number { period.to_owned() } else { format!("1{period}") };
    if ["1month", "1months", "1mo"].contains(&&*period) {
        return Ok(Rate { count, period: Period::Month });
    }
    let length = parse_duration(&period).ok_or(FORM)?;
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
