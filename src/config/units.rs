//! Rates, durations, sizes and names, as people write them.

use std::time::Duration;

use http::{HeaderName, Method, StatusCode};
use jiff::{Span, SpanRelativeTo};

use super::reader::Value;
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

impl Value<'_> {
    pub(super) fn rate(self) -> Option<Rate> {
        let text = if self.is_text() { self.text()? } else { String::new() };
        parse_rate(&text).map_or_else(|help| self.reject("this is not a rate", help), Some)
    }

    pub(super) fn nanos_or_zero(self) -> Option<Nanos> {
        let help = "write a number and a unit in quotes, such as \"500ms\", \"30s\" or \"1h\"";
        self.parsed("a duration of up to ten years", help, parse_duration)
    }

    pub(super) fn nanos(self) -> Option<Nanos> {
        match self.nanos_or_zero()? {
            0 => self.reject(format!("`{}` cannot be zero", self.name), "give it some time"),
            length => Some(length),
        }
    }

    pub(super) fn duration(self) -> Option<Duration> {
        self.nanos().map(Duration::from_nanos)
    }

    pub(super) fn size(self) -> Option<u64> {
        if !self.is_text() {
            return self.number(0..=i64::MAX as u64);
        }
        let parse = |text: &str| text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
        self.parsed("a size", "write a number and a unit, such as `64KiB` or `10MB`", parse)
    }

    pub(super) fn method(self) -> Option<Method> {
        let parse = |text: &str| text.to_uppercase().parse().ok();
        self.parsed("a method", "write one method, such as `POST`, to each entry", parse)
    }

    pub(super) fn header_name(self) -> Option<HeaderName> {
        self.parsed("a header name", HEADER_NAME_CURE, |text| text.parse().ok())
    }

    /// The key that the value stands under, as a header name.
    pub(super) fn key_as_header_name(self) -> Option<HeaderName> {
        let name = self.name.parse().ok();
        name.or_else(|| self.reject(format!("`{}` is no header name", self.name), HEADER_NAME_CURE))
    }

    pub(super) fn status(self, range: std::ops::RangeInclusive<u16>) -> Option<StatusCode> {
        StatusCode::from_u16(self.number(range)?).ok()
    }
}

const HEADER_NAME_CURE: &str = "use letters, digits and `-`, as in `X-Api-Key`";
