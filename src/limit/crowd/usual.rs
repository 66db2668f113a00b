//! How common each value of each trait is in calm.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::traits::{Digest, PerTrait, Trait};
use crate::limit::{HOUR, Nanos, SECOND};

/// For each trait. A full table keeps its more common half.
const MAX_VALUES: usize = 1024;
/// After so much calm, what was learned counts half.
const HALF_LIFE: Nanos = 2 * HOUR;
/// A quiet site forgets nothing until it has seen so many requests.
const ENOUGH: f64 = 2000.0;
/// The share from which a value is judged by itself alone.
const COMMON: f64 = 0.04;

/// It is stored as it is in the state file.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Usual {
    tables: PerTrait<Table>,
    samples: f64,
    /// They count beside the samples, for some traits only. The tables tell their number again.
    #[serde(skip)]
    page_parts: f64,
    /// All requests, whether sampled or not, and the time that they took to come.
    requests: f64,
    time: Nanos,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Table {
    counts: BTreeMap<Digest, f64>,
    /// The shares of requests that came with a rare value, and with a new one.
    pools: [f64; 2],
}

/// Values that are too seldom seen to be judged alone, and so count together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pool {
    Rare,
    New,
}

pub(super) struct Sample {
    /// The request's values that count, each with the pool that it was in when the request came.
    pub(super) values: PerTrait<Option<(Digest, Option<Pool>)>>,
    pub(super) is_page_part: bool,
}

impl Usual {
    /// Works out what the state file leaves out.
    pub(super) fn restored(self) -> Self {
        let totals = self.tables.iter().map(|table| table.counts.values().sum::<f64>());
        Self { page_parts: totals.fold(self.samples, f64::max) - self.samples, ..self }
    }

    /// How many requests a trait's table has counted.
    fn total(&self, kind: usize) -> f64 {
        self.samples + if Trait::ALL[kind].is_of_request() { self.page_parts } else { 0.0 }
    }

    pub(super) fn samples(&self) -> f64 {
        self.samples
    }

    /// In requests a second.
    pub(super) fn rate(&self) -> Option<f64> {
        (self.time >= SECOND).then(|| self.requests * SECOND as f64 / self.time as f64)
    }

    pub(super) fn share_of(&self, kind: usize, value: Digest) -> (f64, Option<Pool>) {
        match self.tables[kind].counts.get(&value).map(|count| count / self.total(kind)) {
            None => (0.0, Some(Pool::New)),
            Some(share) => (share, (share < COMMON).then_some(Pool::Rare)),
        }
    }

    pub(super) fn share_of_pool(&self, kind: usize, pool: Pool) -> f64 {
        self.tables[kind].pools[pool as usize]
    }

    /// How much of a time with this rate to learn from. While little is known, a flood that grows
    /// slowly would soon be most of it.
    pub(super) fn trust_in(&self, rate: f64) -> f64 {
        let is_raised =
            self.samples >= ENOUGH / 4.0 && self.rate().is_some_and(|it| rate > 1.3 * it);
        if is_raised { (self.time as f64 / HOUR as f64).max(0.05) } else { 1.0 }
    }

    pub(super) fn learn(&mut self, samples: &[Sample], requests: u64, time: Nanos) {
        if self.requests == 0.0 && requests == 0 {
            return;
        }
        samples.iter().for_each(|sample| self.add(sample));
        self.requests += requests as f64;
        self.time = self.time.saturating_add(time);
        if self.time >= 2 * HALF_LIFE && self.samples >= 2.0 * ENOUGH {
            let counts = self.tables.iter_mut().flat_map(|table| table.counts.values_mut());
            let totals = [&mut self.samples, &mut self.page_parts, &mut self.requests];
            counts.chain(totals).for_each(|count| *count /= 2.0);
            self.time /= 2;
        }
    }

    fn add(&mut self, sample: &Sample) {
        if sample.is_page_part {
            self.page_parts += 1.0;
        } else {
            self.samples += 1.0;
        }
        for (kind, counted) in sample.values.iter().enumerate() {
            let Some((value, pool)) = counted else { continue };
            let (total, table) = (self.total(kind), &mut self.tables[kind]);
            // New values get fewer as more are known, so only the latest samples tell their share.
            let span = total.min(200.0).max(total / 8.0);
            for (share, each) in table.pools.iter_mut().zip([Pool::Rare, Pool::New]) {
                *share += (f64::from(*pool == Some(each)) - *share) / span;
            }
            *table.counts.entry(*value).or_default() += 1.0;
            if table.counts.len() > MAX_VALUES {
                keep_highest(&mut table.counts, MAX_VALUES / 2, |count| *count);
            }
        }
    }
}

pub(super) fn keep_highest<T>(table: &mut BTreeMap<Digest, T>, most: usize, count: fn(&T) -> f64) {
    let mut entries = Vec::from_iter(std::mem::take(table));
    entries.sort_by(|a, b| count(&b.1).total_cmp(&count(&a.1)));
    *table = entries.into_iter().take(most).collect();
}

#[cfg(test)]
impl Usual {
    pub(super) fn largest_table(&self) -> usize {
        self.tables.iter().map(|table| table.counts.len()).max().unwrap_or(0)
    }
}
