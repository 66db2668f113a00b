//! When a limit struck, in slices of time that widen as the log goes on.

use std::collections::BTreeMap;

use super::hits::Hits;
use crate::limit::{Nanos, SECOND};

const MAX_SLICES: u64 = 60;
/// In seconds. Each divides the next, and beyond them the width doubles.
const WIDTHS: [u64; 12] = [5, 15, 30, 60, 300, 900, 1800, 3600, 10_800, 21_600, 43_200, 86_400];

pub(super) struct Timeline {
    pub(super) width: Nanos,
    /// By their starts.
    slices: BTreeMap<Nanos, Hits>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { width: SECOND, slices: BTreeMap::new() }
    }
}

impl Timeline {
    pub(super) fn add(&mut self, time: Nanos, hits: Hits) {
        self.slices.entry(time - time % self.width).or_default().add(hits);
        while self.slices.len() as u64 > MAX_SLICES {
            self.widen();
        }
    }

    fn widen(&mut self) {
        let wider = WIDTHS.into_iter().map(|width| width * SECOND).find(|it| *it > self.width);
        self.width = wider.unwrap_or(2 * self.width);
        for (start, hits) in std::mem::take(&mut self.slices) {
            self.slices.entry(start - start % self.width).or_default().add(hits);
        }
    }

    /// Every slice of the log's span, the empty ones too.
    pub(super) fn over(&mut self, (first, last): (Nanos, Nanos)) -> Vec<(Nanos, Hits)> {
        while last / self.width - first / self.width >= MAX_SLICES {
            self.widen();
        }
        let starts = (first / self.width..=last / self.width).map(|number| number * self.width);
        starts.map(|start| (start, self.slices.get(&start).copied().unwrap_or_default())).collect()
    }
}
