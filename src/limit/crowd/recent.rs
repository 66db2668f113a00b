//! The traits of the last few seconds' requests, and how they compare with the usual ones.

use std::collections::BTreeMap;

use super::surge::{SurgeTrait, TraitValue};
use super::traits::{Digest, PerTrait, Trait, Traits};
use super::usual::{Pool, Sample, Usual, keep_highest};

/// For each trait.
const MAX_VALUES: usize = 512;
/// A value that has grown by such a share is left out of its pool, or it would taint all the others in it.
const STANDS_ALONE: f64 = 0.02;
/// Chance moves a value's share by less than this factor.
const TELLING: f64 = 2.5;
/// A value is not named below this many requests.
const NAMED_FROM: f64 = 8.0;

#[derive(Default)]
pub(super) struct Recent {
    tables: PerTrait<Table>,
    samples: f64,
    page_parts: f64,
}

#[derive(Default)]
struct Table {
    counts: BTreeMap<Digest, Count>,
    pools: [f64; 2],
}

#[derive(Default)]
struct Count {
    requests: f64,
    name: Option<TraitValue>,
}

impl Recent {
    pub(super) fn add(&mut self, traits: &Traits, is_page_part: bool, usual: &Usual) -> Sample {
        if is_page_part {
            self.page_parts += 1.0;
        } else {
            self.samples += 1.0;
        }
        let values = Trait::ALL.map(|kind| {
            if is_page_part && !kind.is_of_request() {
                return None;
            }
            let weight = self.weight(kind as usize);
            let (table, value) = (&mut self.tables[kind as usize], traits.digests[kind as usize]);
            if table.counts.len() >= MAX_VALUES {
                keep_highest(&mut table.counts, MAX_VALUES / 2, |count| count.requests);
            }
            let (count, (share, pool)) =
                (table.counts.entry(value).or_default(), usual.share_of(kind as usize, value));
            count.requests += 1.0;
            let samples = count.requests * weight;
            if samples >= NAMED_FROM.max(STANDS_ALONE / 3.0 * self.samples) && count.name.is_none()
            {
                count.name = Some(traits.text(kind).map_or(TraitValue::Missing, TraitValue::Is));
            }
            if samples < NAMED_FROM.max((STANDS_ALONE + 3.0 * share) * self.samples) {
                pool.inspect(|pool| table.pools[*pool as usize] += 1.0);
            }
            Some((value, pool))
        });
        Sample { values, is_page_part }
    }

    /// What a request in this trait's table is worth in samples. A page's parts come together, so
    /// they move the shares, but make them no more certain.
    fn weight(&self, kind: usize) -> f64 {
        let has_parts = Trait::ALL[kind].is_of_request() && self.page_parts > 0.0;
        if has_parts { self.samples / (self.samples + self.page_parts) } else { 1.0 }
    }

    pub(super) fn fade(&mut self, factor: f64) {
        self.samples *= factor;
        self.page_parts *= factor;
        for table in &mut self.tables {
            table.pools.iter_mut().for_each(|count| *count *= factor);
            table.counts.retain(|_, count| {
                count.requests *= factor;
                count.requests > 0.1
            });
        }
    }

    /// How many times more common such a request is now than usual. Below 1, it is unlike the surge.
    ///
    /// Traits that tell nothing are left out. Those that the surge shares with everybody, such as
    /// `GET`, would otherwise hide the one in which it differs.
    pub(super) fn lift(&self, traits: &Traits, usual: &Usual) -> f64 {
        let each = traits.digests.iter().enumerate();
        each.map(|(kind, value)| self.lift_of(kind, *value, usual))
            .filter(|lift| !(1.0 / TELLING..TELLING).contains(lift))
            .product()
    }

    fn lift_of(&self, kind: usize, value: Digest, usual: &Usual) -> f64 {
        let count = self.tables[kind].counts.get(&value).map_or(0.0, |count| count.requests);
        let (share, pool) = usual.share_of(kind, value);
        let prior = pool.map_or(1.0, |pool| self.lift_of_pool(kind, pool, usual));
        self.ratio(count * self.weight(kind), share, prior, usual)
    }

    fn lift_of_pool(&self, kind: usize, pool: Pool, usual: &Usual) -> f64 {
        let count = self.tables[kind].pools[pool as usize] * self.weight(kind);
        self.ratio(count, usual.share_of_pool(kind, pool), 1.0, usual)
    }

    /// Of a count to what `share` leads one to expect. Small counts stay near the `prior`.
    fn ratio(&self, count: f64, share: f64, prior: f64, usual: &Usual) -> f64 {
        let doubt = (self.samples * (4.0 / usual.samples().max(1.0)).max(0.003)).max(4.0);
        (count + doubt * prior) / (share * self.samples + doubt)
    }

    /// The values that stand out, the largest first.
    pub(super) fn surging(&self, usual: &Usual) -> Vec<SurgeTrait> {
        let mut found = Vec::new();
        for (kind, table) in Trait::ALL.into_iter().zip(&self.tables) {
            let mut consider = |value: &TraitValue, requests: f64, usual_share: f64| {
                let count = requests * self.weight(kind as usize);
                let surge_share = count / self.samples;
                // A value that was half of all traffic cannot double, and may still be the surge.
                let has_grown = self.ratio(count, usual_share, 1.0, usual) >= 2.0 * TELLING
                    || self.samples.min(usual.samples()) >= 100.0
                        && surge_share - usual_share >= 0.25;
                if has_grown && surge_share >= STANDS_ALONE / 2.0 {
                    found.push(SurgeTrait { kind, value: value.clone(), surge_share, usual_share });
                }
            };
            for (value, count) in &table.counts {
                let (share, _) = usual.share_of(kind as usize, *value);
                count.name.iter().for_each(|name| consider(name, count.requests, share));
            }
            for (pool, name) in [(Pool::Rare, TraitValue::Rare), (Pool::New, TraitValue::New)] {
                let share = usual.share_of_pool(kind as usize, pool);
                consider(&name, table.pools[pool as usize], share);
            }
        }
        let growth = |it: &SurgeTrait| it.surge_share - it.usual_share;
        found.sort_by(|a, b| growth(b).total_cmp(&growth(a)));
        found
    }
}

#[cfg(test)]
impl Recent {
    pub(super) fn largest_table(&self) -> usize {
        self.tables.iter().map(|table| table.counts.len()).max().unwrap_or(0)
    }
}
