//! Counts in memory, by hour and account. A row needs no allocation of its own.

use std::sync::LazyLock;

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::counts::{Account, Counts};

static SEED: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));

#[derive(Default)]
pub(super) struct Table {
    names: String,
    pub(super) rows: Vec<Row>,
    index: HashTable<u32>,
}

pub(super) struct Row {
    /// Where its three names begin and end.
    bounds: [u32; 4],
    hash: u64,
    pub(super) hour: i64,
    /// Of the batch that has these counts, or 0 if none has.
    pub(super) number: u64,
    pub(super) counts: Counts,
}

impl Table {
    pub(super) fn account(&self, row: &Row) -> Account<'_> {
        let name = |at: usize| &self.names[row.bounds[at] as usize..row.bounds[at + 1] as usize];
        Account { consumer: name(0), plan: name(1), route: name(2) }
    }

    pub(super) fn bytes(&self) -> usize {
        self.names.len() + self.rows.len() * (size_of::<Row>() + size_of::<u64>())
    }

    /// The place of this row, which is added if it is new. Past `max_bytes`, which must be far
    /// below 4 GiB, that of the overflow's row takes its place.
    pub(super) fn place(&mut self, hour: i64, account: Account, max_bytes: usize) -> usize {
        let names = [account.consumer, account.plan, account.route];
        let hash = names
            .iter()
            .fold(*SEED ^ hour as u64, |seed, name| xxh3_64_with_seed(name.as_bytes(), seed));
        let is_same = |place: &u32| {
            let row = &self.rows[*place as usize];
            row.hour == hour && self.account(row) == account
        };
        if let Some(place) = self.index.find(hash, is_same) {
            return *place as usize;
        }
        if self.bytes() >= max_bytes && account != Account::OVERFLOW {
            return self.place(hour, Account::OVERFLOW, max_bytes);
        }
        let mut bounds = [self.names.len() as u32; 4];
        for (name, end) in names.iter().zip(&mut bounds[1..]) {
            self.names.push_str(name);
            *end = self.names.len() as u32;
        }
        let place = self.rows.len();
        self.rows.push(Row { bounds, hash, hour, number: 0, counts: Counts::default() });
        self.index.insert_unique(hash, place as u32, |place| self.rows[*place as usize].hash);
        place
    }

    /// It keeps its memory, unless most of that went unused.
    pub(super) fn clear(&mut self) {
        if self.rows.capacity() > 4 * self.rows.len() + 4096 {
            *self = Self::default();
        }
        self.names.clear();
        self.rows.clear();
        self.index.clear();
    }
}
