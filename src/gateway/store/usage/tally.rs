//! This process's counts, from the workers up to the batches.

use std::sync::Arc;

use parking_lot::Mutex;

use super::batch::{Batch, BatchRow, Encoded, FULL_BATCH, row_bytes};
use super::counts::{Account, Counts};
use super::table::Table;
use super::writers::WriterId;
use crate::gateway::counters::PerThread;

/// A worker's table is emptied every second, unless the disk hangs.
const MAX_LANE_BYTES: usize = 64 << 20;
/// About two million rows.
pub(super) const MAX_TALLY_BYTES: usize = 256 << 20;

/// What each worker has counted since it was last collected. Its lock is held only for a swap.
#[derive(Default)]
pub(super) struct Lanes(PerThread<Mutex<Table>>);

impl Lanes {
    pub(super) fn add(&self, hour: i64, account: Account, counts: &Counts) {
        let mut table = self.0.mine().lock();
        let place = table.place(hour, account, MAX_LANE_BYTES);
        table.rows[place].counts.add(counts);
    }
}

/// The totals of the latest hour, and of earlier ones that are not written yet.
pub(super) struct Tally {
    lanes: Arc<Lanes>,
    max_bytes: usize,
    totals: Table,
    spare: Table,
    /// The places of the rows that no batch has.
    changed: Vec<usize>,
    /// The latest that has been written.
    hour: i64,
    /// What the totals took then. The next hour has its own room beyond that.
    written_bytes: usize,
    pub(super) unwritten_requests: u64,
    pub(super) overflowed_requests: u64,
}

impl Tally {
    pub(super) fn new(lanes: Arc<Lanes>, max_bytes: usize) -> Self {
        let (totals, spare, changed, hour, unwritten_requests, overflowed_requests) =
            Default::default();
        Self {
            lanes,
            max_bytes,
            totals,
            spare,
            changed,
            hour,
            written_bytes: 0,
            unwritten_requests,
            overflowed_requests,
        }
    }

    pub(super) fn collect(&mut self) {
        for lane in self.lanes.0.all() {
            std::mem::swap(&mut *lane.lock(), &mut self.spare);
            for new in &self.spare.rows {
                // A worker may have read the clock just before the hour that is written already.
                let (hour, known) = (new.hour.max(self.hour), self.totals.rows.len());
                let room = self.max_bytes + if hour > self.hour { self.written_bytes } else { 0 };
                let place = self.totals.place(hour, self.spare.account(new), room);
                if self.totals.account(&self.totals.rows[place]) == Account::OVERFLOW {
                    self.overflowed_requests += new.counts.requests();
                }
                let row = &mut self.totals.rows[place];
                row.counts.add(&new.counts);
                if std::mem::take(&mut row.number) > 0 || place >= known {
                    self.changed.push(place);
                }
                self.unwritten_requests += new.counts.requests();
            }
            self.spare.clear();
        }
    }

    pub(super) fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    /// The changed rows, in batches that follow `after` and are numbered from `first`.
    pub(super) fn batches(&mut self, writer: WriterId, after: u64, first: u64) -> Vec<Encoded> {
        let rows = &self.totals.rows;
        self.changed.sort_by_key(|place| rows[*place].hour);
        let (mut batches, mut bytes) = (Vec::new(), 0);
        let mut batch = Batch { writer, after, last: first, hour: 0, rows: Vec::new() };
        for row in self.changed.iter().map(|place| &rows[*place]) {
            if bytes >= FULL_BATCH || (bytes > 0 && row.hour != batch.hour) {
                batches.push(batch.encode());
                batch.rows.clear();
                (batch.after, batch.last, bytes) = (batch.last, batch.last + 1, 0);
            }
            let account = self.totals.account(row);
            batch.hour = row.hour;
            batch.rows.push(BatchRow { account, number: batch.last, counts: row.counts });
            bytes += row_bytes(account);
        }
        batches.extend((bytes > 0).then(|| batch.encode()));
        batches
    }

    /// The batches, of which this is the last, are in the file.
    pub(super) fn note_written(&mut self, last: &Encoded) {
        self.changed.drain(..).for_each(|place| self.totals.rows[place].number = last.last);
        self.unwritten_requests = 0;
        if std::mem::replace(&mut self.hour, last.hour) < last.hour {
            let old = std::mem::take(&mut self.totals);
            for row in old.rows.iter().filter(|row| row.hour == last.hour) {
                let place = self.totals.place(row.hour, old.account(row), usize::MAX);
                let kept = &mut self.totals.rows[place];
                (kept.number, kept.counts) = (row.number, row.counts);
            }
        }
        self.written_bytes = self.totals.bytes().min(self.max_bytes);
    }
}
