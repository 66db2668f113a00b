//! The SQLite file: opening it, and putting batches in and taking them out.

use std::path::Path;
use std::time::Duration;

use rusqlite::TransactionBehavior::Immediate;
use rusqlite::{Connection, ErrorCode, MAIN_DB, OpenFlags, OptionalExtension, Row, params};

use super::batch::{Batch, BatchRow, Encoded, FULL_BATCH, row_bytes};
use super::counts::{Account, Counts};
use super::writers::{Record, Writer, WriterId};

/// `SGUS`.
const APPLICATION: i64 = 0x5347_5553;
const VERSION: i64 = 1;
pub(super) const COUNTS: &str = "requests, refused, cost, llm_tokens, bytes, messages";

#[derive(Debug, thiserror::Error)]
pub(crate) enum FileError {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("it is a database of another program")]
    Foreign,
    #[error("it is in format {0}, which needs a later version of sluicegate")]
    Newer(i64),
    #[error("it is read-only")]
    ReadOnly,
    #[error("a batch in it is damaged")]
    Damaged,
}

pub(super) type Result<T> = std::result::Result<T, FileError>;

impl FileError {
    /// Whether it can end with no change to the settings.
    pub(super) fn may_pass(&self) -> bool {
        use ErrorCode::{DatabaseBusy, DiskFull, SystemIoFailure};
        use std::io::ErrorKind::{QuotaExceeded, StorageFull};
        match self {
            Self::Sqlite(error) => {
                matches!(error.sqlite_error_code(), Some(DiskFull | SystemIoFailure | DatabaseBusy))
            }
            Self::Io(error) => matches!(error.kind(), StorageFull | QuotaExceeded),
            Self::Foreign | Self::Newer(_) | Self::ReadOnly | Self::Damaged => false,
        }
    }
}

/// SQLite's own waits grow so long that they miss the pauses in another process's fold.
fn wait_for_lock(tries: i32) -> bool {
    std::thread::sleep(Duration::from_millis(1));
    tries < 2000
}

/// The file must exist.
pub(super) fn connect(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut connection = Connection::open_with_flags(path, flags)?;
    connection.busy_handler(Some(wait_for_lock))?;
    Ok(connection)
}

fn is_new(connection: &Connection) -> Result<bool> {
    let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
               FROM pragma_application_id, pragma_user_version";
    match connection.query_row(sql, [], |row| <(i64, i64, i64)>::try_from(row))? {
        (0, 0, 0) => Ok(true),
        (APPLICATION, VERSION, _) => Ok(false),
        (APPLICATION, version, _) => Err(FileError::Newer(version)),
        _ => Err(FileError::Foreign),
    }
}

pub(super) fn text<'r>(row: &'r Row, column: usize) -> rusqlite::Result<&'r str> {
    Ok(row.get_ref(column)?.as_str()?)
}

/// From the row's columns in the order of [`COUNTS`].
pub(super) fn counts(row: &Row, first: usize) -> rusqlite::Result<Counts> {
    let mut counts = Counts::default();
    for (count, column) in counts.0.iter_mut().zip(first..) {
        *count = row.get_ref(column)?.as_i64()?.unsigned_abs();
    }
    Ok(counts)
}

pub(super) struct File {
    pub(super) connection: Connection,
    data_version: Option<i64>,
}

impl File {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let mut connection = connect(path)?;
        if connection.is_readonly(MAIN_DB)? {
            return Err(FileError::ReadOnly);
        }
        let was_new = is_new(&connection)?;
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY;
             PRAGMA journal_size_limit = 16777216; PRAGMA cache_size = -16384",
        )?;
        if was_new {
            let transaction = connection.transaction_with_behavior(Immediate)?;
            if is_new(&transaction)? {
                transaction.execute_batch(include_str!("schema.sql"))?;
            }
            transaction.commit()?;
        }
        Ok(Self { connection, data_version: None })
    }

    /// All the writers, the first time and whenever another process has written since.
    pub(super) fn changed_writers(&mut self) -> Result<Vec<(WriterId, Writer)>> {
        let mut asking = self.connection.prepare_cached("PRAGMA data_version")?;
        let version = Some(asking.query_row([], |row| row.get(0))?);
        if version == self.data_version {
            return Ok(Vec::new());
        }
        let sql = "SELECT id, held, hour, number, started, through, stopped, waived FROM writers";
        let read = |row: &Row| {
            let (id, held, hour, a, b, c, d, e): (_, i64, _, _, _, _, _, _) = row.try_into()?;
            let record = Record::of_fields([a, b, c, d, e]);
            Ok((WriterId(id), Writer { record, held: held as u64, hour }))
        };
        let writers: rusqlite::Result<_> =
            self.connection.prepare_cached(sql)?.query_map([], read)?.collect();
        self.data_version = version.filter(|_| writers.is_ok());
        Ok(writers?)
    }

    /// Adds the records, and each batch that follows on what the file has. For each batch, it
    /// returns the last number that the file then has of that writer.
    pub(super) fn write(
        &mut self,
        batches: &[Encoded],
        records: &[(WriterId, Record)],
    ) -> Result<Vec<u64>> {
        let written = self.try_write(batches, records);
        if written.is_err() {
            // It lets the write-ahead log start over, in the room that it has already.
            self.connection.execute_batch("PRAGMA wal_checkpoint").ok();
        }
        written
    }

    fn try_write(
        &mut self,
        batches: &[Encoded],
        records: &[(WriterId, Record)],
    ) -> Result<Vec<u64>> {
        let transaction = self.connection.transaction_with_behavior(Immediate)?;
        for (id, record) in records {
            let sql = "INSERT INTO writers (id, number, started, through, stopped, waived)
                VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE SET number = max(number, ?2),
                started = max(started, ?3), through = max(through, ?4), stopped = max(stopped, ?5),
                waived = max(waived, ?6)";
            let [a, b, c, d, e] = record.fields();
            transaction.prepare_cached(sql)?.execute([id.0, a, b, c, d, e])?;
        }
        let mut all_held = Vec::new();
        for batch in batches {
            let (id, last) = (batch.writer.0, batch.last as i64);
            let held = held(&transaction, batch.writer)?;
            let follows = (batch.after..batch.last).contains(&held);
            if follows {
                let sql = "INSERT INTO journal VALUES (?1, ?2, ?3)";
                transaction.prepare_cached(sql)?.execute(params![id, last, batch.bytes])?;
                let sql = "INSERT INTO writers (id, number, held, hour) VALUES (?1, ?2, ?2, ?3)
                    ON CONFLICT DO UPDATE SET number = max(number, ?2), held = ?2, hour = max(hour, ?3)";
                transaction.prepare_cached(sql)?.execute([id, last, batch.hour])?;
            }
            all_held.push(if follows { batch.last } else { held });
        }
        transaction.commit()?;
        Ok(all_held)
    }

    pub(super) fn held(&self, writer: WriterId) -> Result<u64> {
        held(&self.connection, writer)
    }

    /// A batch for a file that has the writer's batches up to `after`, if this one has more.
    pub(super) fn batch_after(&mut self, writer: WriterId, after: u64) -> Result<Option<Encoded>> {
        let transaction = self.connection.transaction()?;
        let folded = match journal_after(&transaction, writer, after)? {
            Some(batch) if batch.after <= after => return Ok(Some(batch)),
            Some(batch) => batch.after,
            None => held(&transaction, writer)?,
        };
        (after < folded).then(|| rebuild(&transaction, writer, after, folded)).transpose()
    }
}

fn held(connection: &Connection, writer: WriterId) -> Result<u64> {
    let mut asking = connection.prepare_cached("SELECT held FROM writers WHERE id = ?1")?;
    Ok(asking.query_row([writer.0], |row| row.get::<_, i64>(0)).optional()?.unwrap_or(0) as u64)
}

/// The first in the journal that goes beyond `after`.
pub(super) fn journal_after(
    connection: &Connection,
    writer: WriterId,
    after: u64,
) -> Result<Option<Encoded>> {
    let sql = "SELECT batch FROM journal WHERE writer = ?1 AND last > ?2 ORDER BY last LIMIT 1";
    let mut asking = connection.prepare_cached(sql)?;
    let bytes = asking.query_row([writer.0, after as i64], |row| row.get(0)).optional()?;
    bytes.map(|bytes| Encoded::check(bytes).ok_or(FileError::Damaged)).transpose()
}

/// One batch in place of many that have been folded. A row that has changed again since then is
/// left to a later batch.
fn rebuild(connection: &Connection, writer: WriterId, after: u64, folded: u64) -> Result<Encoded> {
    let sql = "SELECT hour, min(last, ?3) FROM writer_hours WHERE writer = ?1 AND last > ?2
               ORDER BY hour LIMIT 1";
    let bounds = [writer.0, after as i64, folded as i64];
    let next =
        connection.prepare_cached(sql)?.query_row(bounds, |row| row.try_into()).optional()?;
    // With none, what is left is past its time and has been deleted.
    let (hour, mut last): (i64, i64) = next.unwrap_or((0, folded as i64));

    let mut asking = connection.prepare_cached(&format!(
        "SELECT number, consumer, plan, route, {COUNTS} FROM hours
         WHERE start = ?1 AND writer = ?2 AND number > ?3 AND number <= ?4 ORDER BY number"
    ))?;
    let mut found = asking.query([hour, writer.0, after as i64, last])?;
    let (mut kept, mut bytes, mut previous) = (Vec::new(), 0, 0);
    while let Some(row) = found.next()? {
        let number = row.get(0)?;
        if bytes >= FULL_BATCH && number > previous {
            last = previous;
            break;
        }
        let [consumer, plan, route] = [text(row, 1)?, text(row, 2)?, text(row, 3)?];
        (bytes, previous) = (bytes + row_bytes(Account { consumer, plan, route }), number);
        kept.push(([consumer, plan, route].map(String::from), number as u64, counts(row, 4)?));
    }
    let rows = kept.iter().map(|([consumer, plan, route], number, counts)| BatchRow {
        account: Account { consumer, plan, route },
        number: *number,
        counts: *counts,
    });
    Ok(Batch { writer, after, last: last as u64, hour, rows: rows.collect() }.encode())
}
