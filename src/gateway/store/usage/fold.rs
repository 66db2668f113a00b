//! Moves the journal into the totals, and deletes what is past its time.
//!
//! Both go in short steps, so that the thread can write new batches in between. A step that is
//! repeated, after a crash or by another process, changes nothing.

use rusqlite::TransactionBehavior::Immediate;
use rusqlite::{Connection, OptionalExtension, params};

use super::batch::Batch;
use super::counts::{Account, Counts};
use super::file::{self, COUNTS, FileError, Result};
use super::table::{Row, Table};
use super::time::Span;
use super::writers::WriterId;

const ROWS_AT_A_TIME: usize = 5000;
const BYTES_READ_AT_A_TIME: usize = 2 << 20;
const MAX_RUN_BYTES: usize = 64 << 20;

/// Folds what was in the journal when it began.
pub(super) struct Fold {
    /// Each writer that is left, and its last batch.
    goals: Vec<(WriterId, u64)>,
    run: Run,
}

/// Batches of one writer and hour. Only the latest counts of each row reach the tables.
#[derive(Default)]
struct Run {
    table: Table,
    hour: Option<i64>,
    last: u64,
    /// Once it has been read: the places of the rows that are left to write.
    unwritten: Option<Vec<usize>>,
}

impl Fold {
    pub(super) fn begin(connection: &Connection) -> Result<Self> {
        let sql = "SELECT writer, max(last) FROM journal GROUP BY writer";
        let read = |row: &rusqlite::Row| Ok((WriterId(row.get(0)?), row.get::<_, i64>(1)? as u64));
        let goals: rusqlite::Result<_> = connection.prepare(sql)?.query_map([], read)?.collect();
        Ok(Self { goals: goals?, run: Run::default() })
    }

    /// Says whether there is more to do.
    pub(super) fn step(&mut self, connection: &mut Connection) -> Result<bool> {
        let Some(&(writer, goal)) = self.goals.last() else { return Ok(false) };
        if self.run.unwritten.is_none() {
            self.run.read(connection, writer, goal)?;
        }
        if self.run.write(connection, writer)? {
            let run = std::mem::take(&mut self.run);
            self.goals.pop_if(|_| run.last >= goal || run.hour.is_none());
        }
        Ok(!self.goals.is_empty())
    }
}

impl Run {
    fn read(&mut self, connection: &Connection, writer: WriterId, goal: u64) -> Result<()> {
        let mut bytes = 0;
        while self.last < goal && self.table.bytes() < MAX_RUN_BYTES {
            if bytes >= BYTES_READ_AT_A_TIME {
                return Ok(());
            }
            let next = file::journal_after(connection, writer, self.last)?;
            let Some(next) = next.filter(|it| it.hour == *self.hour.get_or_insert(it.hour)) else {
                break;
            };
            for new in Batch::decode(&next.bytes).ok_or(FileError::Damaged)?.rows {
                let place = self.table.place(next.hour, new.account, usize::MAX);
                let row = &mut self.table.rows[place];
                if new.number > row.number {
                    (row.number, row.counts) = (new.number, new.counts);
                }
            }
            (self.last, bytes) = (next.last, bytes + next.bytes.len() + 1024);
        }
        // In the tables' order, each page is written once.
        let mut places = Vec::from_iter(0..self.table.rows.len());
        places.sort_unstable_by_key(|at| {
            std::cmp::Reverse(self.table.account(&self.table.rows[*at]))
        });
        self.unwritten = Some(places);
        Ok(())
    }

    /// Says whether all is written.
    fn write(&mut self, connection: &mut Connection, writer: WriterId) -> Result<bool> {
        let Some(unwritten) = &mut self.unwritten else { return Ok(false) };
        let Some(hour) = self.hour else { return Ok(true) };
        let transaction = connection.transaction_with_behavior(Immediate)?;
        let places = unwritten.split_off(unwritten.len().saturating_sub(ROWS_AT_A_TIME));
        let rows = places.iter().rev().map(|place| &self.table.rows[*place]);
        set_rows(&transaction, writer, hour, rows.map(|row| (self.table.account(row), row)))?;
        if unwritten.is_empty() {
            let last = self.last as i64;
            if !self.table.rows.is_empty() {
                let sql = "INSERT INTO writer_hours VALUES (?1, ?2, ?3)
                           ON CONFLICT DO UPDATE SET last = max(last, ?3)";
                transaction.execute(sql, [writer.0, hour, last])?;
            }
            let sql = "DELETE FROM journal WHERE writer = ?1 AND last <= ?2";
            transaction.execute(sql, [writer.0, last])?;
        }
        transaction.commit()?;
        Ok(unwritten.is_empty())
    }
}

/// Replaces the writer's totals for the hour, and adds the difference to the day and the month.
fn set_rows<'t>(
    connection: &Connection,
    WriterId(writer): WriterId,
    hour: i64,
    rows: impl Iterator<Item = (Account<'t>, &'t Row)>,
) -> Result<()> {
    let mut get = connection.prepare_cached(&format!(
        "SELECT number, {COUNTS} FROM hours
         WHERE (start, consumer, plan, route, writer) = (?, ?, ?, ?, ?)"
    ))?;
    let mut set = connection
        .prepare_cached("REPLACE INTO hours VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    let sums = Counts::NAMES
        .map(|name| format!("{name} = min({name} + excluded.{name}, {})", Counts::MAX));
    let adder = |span: Span| {
        let sql = format!(
            "INSERT INTO {} VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET {}",
            span.table(),
            sums.join(", ")
        );
        connection.prepare_cached(&sql).map(|statement| (span.floor(hour), statement))
    };
    let mut adders = [adder(Span::Day)?, adder(Span::Month)?];

    for (Account { consumer, plan, route }, row) in rows {
        let read = |old: &rusqlite::Row| Ok((old.get::<_, i64>(0)?, file::counts(old, 1)?));
        let old = get.query_row(params![hour, consumer, plan, route, writer], read).optional()?;
        let ((old_number, old), number) = (old.unwrap_or_default(), row.number as i64);
        if number <= old_number {
            continue;
        }
        let [a, b, c, d, e, f] = row.counts.0.map(|count| count as i64);
        set.execute(params![hour, consumer, plan, route, writer, number, a, b, c, d, e, f])?;
        let [a, b, c, d, e, f] =
            std::array::from_fn(|at| row.counts.0[at].saturating_sub(old.0[at]) as i64);
        for (start, adder) in &mut adders {
            adder.execute(params![*start, consumer, plan, route, a, b, c, d, e, f])?;
        }
    }
    Ok(())
}

/// Deletes some of what is from before `time`, and says whether there may be more.
pub(super) fn prune(connection: &Connection, time: i64) -> Result<bool> {
    for table in Span::ALL.map(Span::table) {
        let sql = format!(
            "DELETE FROM {table} WHERE (start, consumer) <= (
                 SELECT start, consumer FROM (
                     SELECT start, consumer FROM {table} WHERE start < ?1
                     ORDER BY 1, 2 LIMIT {ROWS_AT_A_TIME}
                 ) ORDER BY 1 DESC, 2 DESC LIMIT 1
             )"
        );
        if connection.execute(&sql, [time])? > 0 {
            return Ok(true);
        }
    }
    connection.execute("DELETE FROM writer_hours WHERE hour < ?1", [time])?;
    let sql = "DELETE FROM writers WHERE max(through / 1000, stopped / 1000, hour) < ?1";
    connection.execute(sql, [time])?;
    Ok(false)
}

/// The start of the earliest of the latest so many months that have counts, if there are so many.
pub(super) fn start_of_latest(months: i64, connection: &Connection) -> Result<Option<i64>> {
    let mut start = Some(i64::MAX);
    for _ in 0..months {
        let sql = "SELECT max(start) FROM months WHERE start < ?1";
        start = connection.query_row(sql, [start], |row| row.get(0))?;
    }
    Ok(start)
}
