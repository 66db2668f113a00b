//! The file as this process has it: its own counts, and what it knows of the other writers.

use std::collections::{HashMap, HashSet};
use std::fs::OpenOptions;
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;
use tracing::{info, warn};

use super::batch::Encoded;
use super::file::{File, FileError, Result};
use super::health::{Alarm, Health};
use super::locks::{self, Holder};
use super::reserve::Reserve;
use super::tally::Tally;
use super::time;
use super::writers::{Record, Writer, WriterId};

/// Over 1,000 restarts a day, for as long as counts are kept.
pub(super) const MAX_WRITERS: usize = 500_000;
/// A write that has failed may be in the file after all. The reserve's numbers are beyond its.
const RESERVE_STEP: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Gateway,
    /// It counts nothing, and only brings the file up to date for a report.
    Reader,
}

pub(super) struct Book {
    pub(super) path: PathBuf,
    pub(super) id: WriterId,
    pub(super) role: Role,
    file: Option<File>,
    lock: Option<std::fs::File>,
    tally: Tally,
    /// This one too, unless it is a reader.
    pub(super) writers: HashMap<WriterId, Writer>,
    /// Those whose records the file lacks.
    unsaved: HashSet<WriterId>,
    /// It has learnt something of other writers that Redis may not know.
    pub(super) has_news: bool,
    /// The last of its own batches that Redis has taken.
    pub(super) sent: u64,
    /// What has been added to the journal since the last fold began.
    pub(super) journal_bytes: usize,
    pub(super) health: Arc<Mutex<Health>>,
    alarm: Alarm,
    overflow_told_in: i64,
    is_closed: bool,
}

impl Book {
    /// A full disk is no reason not to serve, so the file is then opened later.
    pub(super) fn open(path: PathBuf, role: Role, tally: Tally) -> Result<Self> {
        let mut book = Self {
            path,
            id: WriterId::random(),
            role,
            file: None,
            lock: None,
            tally,
            writers: HashMap::new(),
            unsaved: HashSet::new(),
            has_news: false,
            sent: 0,
            journal_bytes: 0,
            health: Arc::new(Mutex::new(Health::new())),
            alarm: Alarm::default(),
            overflow_told_in: 0,
            is_closed: false,
        };
        if role == Role::Gateway {
            let now = time::now_ms();
            book.learn(book.id, Record { started: now, through: now, ..Record::default() });
        }
        match book.file().err() {
            Some(error) if role == Role::Reader || !error.may_pass() => Err(error),
            _ => Ok(book),
        }
    }

    pub(super) fn file(&mut self) -> Result<&mut File> {
        let file = self.file.take().map_or_else(|| self.open_file(), Ok)?;
        Ok(self.file.insert(file))
    }

    fn open_file(&mut self) -> Result<File> {
        if self.role == Role::Reader {
            return File::open(&self.path);
        }
        match OpenOptions::new().write(true).create_new(true).mode(0o600).open(&self.path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
        let opened = File::open(&self.path);
        if self.lock.is_none() && opened.as_ref().err().is_none_or(FileError::may_pass) {
            self.lock = Some(locks::take(&self.path, self.id)?);
        }
        let file = opened?;
        Reserve::open(&self.path, true)?.grow()?;
        Ok(file)
    }

    pub(super) fn own(&self) -> Option<&Writer> {
        self.writers.get(&self.id)
    }

    pub(super) fn others(&self) -> impl Iterator<Item = (WriterId, &Writer)> {
        self.writers.iter().map(|(id, writer)| (*id, writer)).filter(|(id, _)| *id != self.id)
    }

    /// Merges this into what is known of the writer, and says whether it was news.
    pub(super) fn learn(&mut self, id: WriterId, record: Record) -> bool {
        let is_new = !self.writers.contains_key(&id);
        if is_new && self.writers.len() >= MAX_WRITERS {
            return false;
        }
        let known = &mut self.writers.entry(id).or_default().record;
        let is_news = is_new || record.has_news_for(*known);
        *known = known.merged(record);
        if is_news {
            self.unsaved.insert(id);
        }
        is_news
    }

    /// Takes up what other processes have written to the file.
    fn refresh(&mut self) -> Result<()> {
        for (id, stored) in self.file()?.changed_writers()? {
            let was_saved = !self.unsaved.contains(&id);
            let is_news = self.learn(id, stored.record);
            if was_saved {
                self.unsaved.remove(&id);
            }
            self.has_news |= is_news && !stored.record.is_running();
            self.note_held(id, stored.held, stored.hour);
        }
        Ok(())
    }

    fn note_held(&mut self, id: WriterId, held: u64, hour: i64) {
        if let Some(writer) = self.writers.get_mut(&id) {
            (writer.held, writer.hour) = (writer.held.max(held), writer.hour.max(hour));
            writer.record.number = writer.record.number.max(held as i64);
        }
    }

    /// Writes the batches and all that has been learnt. Says whether the file has every batch now.
    pub(super) fn append(&mut self, batches: &[Encoded]) -> Result<bool> {
        self.unsaved.extend(batches.iter().map(|batch| batch.writer));
        let record = |id: &WriterId| Some((*id, self.writers.get(id)?.record));
        let records: Vec<_> = self.unsaved.iter().filter_map(record).collect();
        if batches.is_empty() && records.is_empty() {
            return Ok(true);
        }
        let all_held = self.file()?.write(batches, &records)?;
        self.unsaved.clear();
        for (batch, held) in batches.iter().zip(&all_held) {
            self.note_held(batch.writer, *held, if *held >= batch.last { batch.hour } else { 0 });
            self.journal_bytes += batch.bytes.len();
        }
        Ok(batches.iter().zip(all_held).all(|(batch, held)| held >= batch.last))
    }

    /// Puts all that has been counted into the file. What fails stays in memory for the next time.
    pub(super) fn write(&mut self) -> Result<()> {
        let (began, through, clock) = (Instant::now(), time::now_ms(), SystemTime::now());
        self.tally.collect();
        let written = self.write_batches();
        self.lock
            .iter()
            .for_each(|lock| locks::mark(lock, written.is_err() && self.tally.has_changed()));
        let mut health = *self.health.lock();
        match &written {
            Ok(()) => {
                health.written_at = began;
                self.learn_own(Record { through, ..Record::default() });
                self.lock.iter().for_each(|lock| _ = lock.set_modified(clock));
                self.alarm.clear("the usage ledger can be written again, and has lost nothing");
            }
            Err(error) => {
                health.write_failures += 1;
                self.alarm.raise(format_args!(
                    "cannot write the usage ledger {}: {error}; counts wait in memory, so look \
                     for a full disk",
                    self.path.display()
                ));
            }
        }
        let hour = time::Span::Hour.floor(through / 1000);
        if self.tally.overflowed_requests > health.overflowed_requests
            && std::mem::replace(&mut self.overflow_told_in, hour) != hour
        {
            warn!("the usage ledger's memory is full, so further consumers are counted as one");
        }
        health.overflowed_requests = self.tally.overflowed_requests;
        health.unwritten_requests = self.tally.unwritten_requests;
        *self.health.lock() = health;
        written
    }

    fn learn_own(&mut self, record: Record) {
        if self.role == Role::Gateway && !self.is_closed {
            self.learn(self.id, record);
        }
    }

    fn write_batches(&mut self) -> Result<()> {
        self.refresh()?;
        let mut batches = Vec::new();
        if self.tally.has_changed() {
            let id = self.id;
            let held = self.file()?.held(id)?;
            batches = self.tally.batches(id, held, held + 1);
        }
        if !self.append(&batches)? {
            return Err(FileError::Damaged);
        }
        batches.last().inspect(|last| self.tally.note_written(last));
        Ok(())
    }

    /// Takes over what the processes that died on this file have left, and marks them as stopped.
    pub(super) fn close_dead_writers(&mut self) -> Result<()> {
        let mut dead = locks::holders(&self.path);
        dead.retain(|(_, holder)| matches!(holder, Holder::Dead { .. }));
        if dead.is_empty() {
            return Ok(());
        }
        self.refresh()?;
        match Reserve::open(&self.path, false) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            reserve => reserve?.drain(|batches| self.recover(batches))?,
        }
        for (id, holder) in &dead {
            let known = self.writers.get(id).copied().unwrap_or_default();
            // The batch that it could not write is then missing from reports, until it is dismissed.
            let is_lost = matches!(holder, Holder::Dead { was_behind: true });
            let number = if is_lost { known.held as i64 + 1 } else { 0 };
            // The clock may have been set back since it last reported.
            let stopped = time::now_ms().max(known.record.through);
            self.learn(*id, Record { number, stopped, ..Record::default() });
        }
        self.has_news = true;
        self.append(&[])?;
        dead.iter().for_each(|(id, _)| locks::remove(&self.path, *id));
        Ok(())
    }

    fn recover(&mut self, batches: &[Encoded]) -> Result<()> {
        for batch in batches {
            // If the file is not the one that they follow on, reports then say what they lack.
            let (number, through) = (batch.last as i64, (batch.hour * 1000).max(1));
            self.learn(batch.writer, Record { number, through, ..Record::default() });
        }
        if self.append(batches)? {
            info!("the usage ledger has taken up the counts that were left in its reserve");
        } else {
            warn!("the usage ledger's reserve had counts for another file, which are left out");
        }
        Ok(())
    }

    /// Gives up on a writer that is gone for good. Says whether there is such a writer.
    pub(super) fn dismiss(&mut self, id: WriterId) -> bool {
        let Some((_, &Writer { record, .. })) = self.others().find(|(other, _)| *other == id)
        else {
            return false;
        };
        self.learn(id, Record { stopped: record.through, waived: record.number, ..record });
        self.has_news = true;
        self.append(&[]).ok();
        true
    }

    pub(super) fn forget_writers_before(&mut self, time: i64) {
        self.writers.retain(|id, writer| *id == self.id || !writer.record.is_before(time));
    }

    /// The last write. The error says what is lost.
    pub(super) fn close(&mut self) -> std::result::Result<(), String> {
        if self.role == Role::Reader {
            return Ok(());
        }
        if self.write().is_err() && self.tally.has_changed() {
            return self.use_reserve().map_err(|why| {
                let (requests, path) = (self.tally.unwritten_requests, self.path.display());
                format!("up to {requests} requests are missing from the usage ledger {path}: {why}")
            });
        }
        self.learn_own(Record { stopped: time::now_ms(), ..Record::default() });
        self.is_closed = true;
        // If this fails, the lock file has the next process on this file say it.
        if self.append(&[]).is_ok() {
            locks::remove(&self.path, self.id);
        }
        Ok(())
    }

    fn use_reserve(&mut self) -> Result<()> {
        let held = self.own().map_or(0, |own| own.held);
        let batches = self.tally.batches(self.id, held, held + RESERVE_STEP);
        if Reserve::open(&self.path, true)?.add(&batches)? < batches.len() {
            return Err(io::Error::other("it cannot be written, and its reserve is full").into());
        }
        self.lock.iter().for_each(|lock| locks::mark(lock, false));
        let requests = self.tally.unwritten_requests;
        warn!("{requests} requests are in the usage ledger's reserve, until the next start");
        Ok(())
    }
}
