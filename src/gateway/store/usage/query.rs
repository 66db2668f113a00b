//! What a report is asked for, by the admin API and the command alike.

use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::Date;

use super::time::{self, DAY, HOUR, Span};

/// A report reads all its hours side by side.
const MAX_DAYS_BY_HOUR: i64 = 35;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Json,
    Csv,
}

#[derive(Clone)]
pub(crate) struct Query {
    pub(super) range: Range<i64>,
    /// With none, a row is for the whole range.
    pub(super) by_span: Option<Span>,
    pub(super) by_plan: bool,
    pub(super) by_route: bool,
    pub(super) consumer: Option<String>,
    pub(super) has_anonymous: bool,
    pub(crate) format: Format,
}

/// The field that is at fault, and what to write there.
pub(crate) type Mistake = (&'static str, &'static str);

impl Query {
    pub(crate) const FIELDS: [&str; 6] = ["from", "to", "by", "consumer", "anonymous", "format"];

    pub(crate) fn parse<'t>(field: impl Fn(&str) -> Option<&'t str>) -> Result<Self, Mistake> {
        let word = |name| field(name).map(|text| text.trim().to_ascii_lowercase());
        let time = |name| {
            let wanted = "a date such as 2026-12-01, or a whole hour such as 2026-12-01T05:00Z";
            field(name).map(|text| parse_time(text).ok_or((name, wanted))).transpose()
        };
        let (from, to, now) = (time("from")?, time("to")?, time::now());
        let start = from.unwrap_or_else(|| Span::Month.floor(to.map_or(now, |to| to - 1)));
        let end = to.unwrap_or_else(|| Span::Month.ceil(now.max(start) + 1));
        if end <= start {
            return Err(("to", "later than `from`, as the report ends just before it"));
        }
        let mut query = Self {
            range: start..end,
            by_span: None,
            by_plan: false,
            by_route: false,
            consumer: field("consumer").map(String::from),
            has_anonymous: match word("anonymous").as_deref() {
                None | Some("false") => false,
                Some("true") => true,
                Some(_) => return Err(("anonymous", "`true` or `false`")),
            },
            format: match word("format").as_deref() {
                None | Some("json") => Format::Json,
                Some("csv") => Format::Csv,
                Some(_) => return Err(("format", "`json` or `csv`")),
            },
        };
        for part in word("by").iter().flat_map(|list| list.split(',')) {
            match (part.trim(), query.by_span) {
                ("hour", None) => query.by_span = Some(Span::Hour),
                ("day", None) => query.by_span = Some(Span::Day),
                ("plan", _) => query.by_plan = true,
                ("route", _) => query.by_route = true,
                _ => return Err(("by", "a list of `day` or `hour`, `plan` and `route`")),
            }
        }
        if query.by_span == Some(Span::Hour) && end - start > MAX_DAYS_BY_HOUR * DAY {
            return Err(("by", "`day` for more than 35 days"));
        }
        if query.consumer.as_deref() == Some("") {
            return Err(("consumer", "a consumer's name"));
        }
        Ok(query)
    }
}

fn parse_time(text: &str) -> Option<i64> {
    let text = text.trim();
    let time = match text.len() {
        ..=10 => time::midnight(text.parse::<Date>().ok()?),
        _ => {
            // A query turns an offset's `+` into a space.
            let with_plus =
                || text.rsplit_once(' ').map(|(time, offset)| format!("{time}+{offset}"));
            let time: Timestamp = text.parse().ok().or_else(|| with_plus()?.parse().ok())?;
            Some(time.as_second()).filter(|_| time.subsec_nanosecond() == 0)?
        }
    };
    (time % HOUR == 0).then_some(time.clamp(0, time::midnight(Date::constant(9999, 1, 1))))
}
