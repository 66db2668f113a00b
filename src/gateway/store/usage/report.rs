//! Reads a report from the totals.
//!
//! A range is made of the fewest months, days and hours. The rows of each are in the order of their
//! consumers, so they are merged as they are read, and memory does not grow with the report.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use rusqlite::{Connection, Rows, params};

use super::counts::{Account, Counts};
use super::file::{self, COUNTS, FileError, Result};
use super::output::Output;
use super::query::Query;
use super::time::{self, Span};
use super::writers::Gap;

const MAX_GAPS_LISTED: usize = 100;

/// It reads the file as it was when it was opened.
pub(crate) struct Report {
    connection: Connection,
    query: Query,
    /// Those that have rows, with their starts, in order.
    periods: Vec<(Span, i64)>,
    pub(crate) gaps: Vec<Gap>,
}

impl Report {
    pub(super) fn open(path: &Path, query: Query, mut gaps: Vec<Gap>) -> Result<Self> {
        let connection = file::connect(path)?;
        connection.execute_batch("PRAGMA cache_size = -16384; BEGIN")?;
        let spans = match query.by_span {
            Some(Span::Hour) => &Span::ALL[..1],
            Some(Span::Day) => &Span::ALL[..2],
            Some(Span::Month) | None => &Span::ALL,
        };
        let start = query.range.start.max(time::kept_since(time::now()));
        let mut periods = Vec::new();
        find_periods(&connection, spans, start..query.range.end, &mut periods)?;

        let mut overflow = None;
        for (span, start) in &periods {
            let sql = format!(
                "SELECT sum(requests + refused) FROM {}
                 WHERE (start, consumer, plan, route) = (?1, '', '', '')",
                span.table()
            );
            let found: Option<i64> =
                connection.prepare_cached(&sql)?.query_row([start], |row| row.get(0))?;
            overflow = found.map(|found| found.saturating_add(overflow.unwrap_or(0))).or(overflow);
        }
        gaps.truncate(MAX_GAPS_LISTED);
        gaps.extend(overflow.map(|requests| {
            Gap::new(format!(
                "{requests} requests are under no name, as a gateway's table was full"
            ))
        }));
        Ok(Self { connection, query, periods, gaps })
    }

    pub(crate) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut output = Output::begin(out, &self.query, &self.gaps)?;
        match self.write_rows(&mut output) {
            Ok(()) => output.end(),
            Err(FileError::Io(error)) => Err(error),
            Err(error) => Err(io::Error::other(format!("cannot read the ledger: {error}"))),
        }
    }

    fn write_rows(&self, output: &mut Output) -> Result<()> {
        let query = &self.query;
        let (test, name) = match &query.consumer {
            Some(name) => ("=", name.as_str()),
            None if query.has_anonymous => (">=", ""),
            None => (">", ""),
        };
        let prepare = |(span, _): &(Span, i64)| {
            self.connection.prepare(&format!(
                "SELECT consumer, plan, route, {COUNTS} FROM {}
                 WHERE start = ?1 AND consumer {test} ?2 ORDER BY consumer",
                span.table()
            ))
        };
        let mut statements =
            self.periods.iter().map(prepare).collect::<rusqlite::Result<Vec<_>>>()?;
        let mut cursors = Vec::new();
        for (statement, (_, start)) in statements.iter_mut().zip(&self.periods) {
            let time = query.by_span.map_or(0, |span| span.floor(*start));
            let mut cursor = Cursor::new(statement.query(params![start, name])?, time);
            cursor.advance(query)?;
            cursors.push(cursor);
        }

        let (mut consumer, mut sums) = (String::new(), Sums::default());
        loop {
            cursors.retain(|cursor| !cursor.has_ended);
            let Some(next) = cursors.iter().map(|cursor| &cursor.consumer).min() else {
                return Ok(());
            };
            consumer.clone_from(next);
            for same_time in cursors.chunk_by_mut(|a, b| a.time == b.time) {
                for cursor in same_time.iter_mut() {
                    while !cursor.has_ended && cursor.consumer == consumer {
                        sums.add(&cursor.parts, &cursor.counts);
                        cursor.advance(query)?;
                    }
                }
                sums.drain(|(plan, route), counts| {
                    output.row(
                        Account { consumer: &consumer, plan, route },
                        same_time[0].time,
                        counts,
                    )
                })?;
            }
        }
    }
}

/// `spans` are those that may be used, the longest last.
fn find_periods(
    connection: &Connection,
    spans: &[Span],
    range: Range<i64>,
    periods: &mut Vec<(Span, i64)>,
) -> Result<()> {
    let Some((span, shorter)) = spans.split_last().filter(|_| !range.is_empty()) else {
        return Ok(());
    };
    let whole = span.ceil(range.start)..span.floor(range.end);
    if whole.is_empty() {
        return find_periods(connection, shorter, range, periods);
    }
    find_periods(connection, shorter, range.start..whole.start, periods)?;
    let sql = format!("SELECT min(start) FROM {} WHERE start >= ?1 AND start < ?2", span.table());
    let (mut first_in, mut from) = (connection.prepare(&sql)?, whole.start);
    while let Some(start) =
        first_in.query_row([from, whole.end], |row| row.get::<_, Option<i64>>(0))?
    {
        periods.push((*span, start));
        from = start + 1;
    }
    find_periods(connection, shorter, whole.end..range.end, periods)
}

/// The plan and the route. Each is empty unless the report is by it.
type Parts = (String, String);

/// The rows of one period, and a copy of the current one.
struct Cursor<'s> {
    rows: Rows<'s>,
    /// The time under which the report has them.
    time: i64,
    has_ended: bool,
    consumer: String,
    parts: Parts,
    counts: Counts,
}

impl<'s> Cursor<'s> {
    fn new(rows: Rows<'s>, time: i64) -> Self {
        let (has_ended, consumer, parts, counts) = Default::default();
        Self { rows, time, has_ended, consumer, parts, counts }
    }

    fn advance(&mut self, query: &Query) -> rusqlite::Result<()> {
        let Some(row) = self.rows.next()? else {
            self.has_ended = true;
            return Ok(());
        };
        file::text(row, 0)?.clone_into(&mut self.consumer);
        if query.by_plan {
            file::text(row, 1)?.clone_into(&mut self.parts.0);
        }
        if query.by_route {
            file::text(row, 2)?.clone_into(&mut self.parts.1);
        }
        self.counts = file::counts(row, 3)?;
        Ok(())
    }
}

/// One consumer's rows for one time.
#[derive(Default)]
struct Sums(BTreeMap<Parts, Counts>);

impl Sums {
    fn add(&mut self, parts: &Parts, counts: &Counts) {
        match self.0.get_mut(parts) {
            Some(sum) => sum.add(counts),
            None => drop(self.0.insert(parts.clone(), *counts)),
        }
    }

    fn drain(
        &mut self,
        mut write: impl FnMut(&Parts, &Counts) -> io::Result<()>,
    ) -> io::Result<()> {
        std::iter::from_fn(|| self.0.pop_first()).try_for_each(|(parts, sum)| write(&parts, &sum))
    }
}
