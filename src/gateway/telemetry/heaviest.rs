//! The keys that have sent the most of late, in a table of fixed size.
//!
//! A key has a place in one small set. A newcomer takes the lightest place in a full set only after
//! as many misses as that place weighs, and starts from that weight. So a heavy key soon gets in
//! and stays, while a flood of distinct keys gets in ever more rarely, and makes few labels.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use crate::limit::{Claim, Key, Nanos, SECOND};
use crate::policy::Target;

const SETS: usize = 32;
const PLACES: usize = 4;
const LONGEST_CONSUMER: usize = 256;
/// Counts are of this period and the last.
const PERIOD: Nanos = 30 * SECOND;

#[derive(Default)]
pub(super) struct Sketch {
    sets: [Set; SETS],
    period_ends: Nanos,
}

#[derive(Default)]
struct Set {
    keys: [Key; PLACES],
    misses: u64,
    places: [Place; PLACES],
}

#[derive(Default)]
struct Place {
    weight: u64,
    /// Since the key got in: this period's, and the last's.
    requests: [u64; 2],
    refused: [u64; 2],
    /// Tokens, bytes or messages.
    units: [u64; 2],
    label: Option<Arc<Label>>,
}

#[derive(Clone, Default)]
pub(crate) struct Label {
    pub(crate) text: String,
    /// Where the limit has plans.
    pub(crate) plan: Option<String>,
    pub(crate) has_own_terms: bool,
    /// Whose it is, where the text is cut short and so does not tell.
    pub(crate) consumer: Option<String>,
    /// One that the key has come from.
    pub(crate) address: Option<IpAddr>,
}

impl Label {
    /// `body` is what the claim's key was read from.
    pub(crate) fn of(target: &Target, claim: &Claim, body: &[u8]) -> Self {
        let text = target.key_label(claim, body);
        Self {
            consumer: text.contains('…').then(|| Self::consumer_of(target)).flatten(),
            address: Some(target.request.client),
            text,
            plan: target.plan_in(claim.id).map(String::from),
            has_own_terms: target.has_own_terms(claim.id),
        }
    }

    /// No token is verified and no service asked just to tell.
    pub(super) fn consumer_of(Target { request, .. }: &Target) -> Option<String> {
        let is_known = request.approved_consumer().is_some() || request.identity_in_use().is_some();
        let name = is_known.then(|| request.billed_name());
        name.filter(|name| (1..=LONGEST_CONSUMER).contains(&name.len())).map(String::from)
    }
}

pub(crate) struct Heavy {
    pub(crate) key: Key,
    pub(crate) label: Arc<Label>,
    /// The key sent at least these.
    pub(crate) requests: u64,
    pub(crate) refused: u64,
    pub(crate) units: u64,
}

impl Sketch {
    pub(super) fn count(
        &mut self,
        key: Key,
        is_refused: bool,
        now: Nanos,
        label: impl FnOnce() -> Label,
    ) {
        if let Some(place) = self.place(key, now, || Arc::new(label())) {
            place.weight += 1;
            place.requests[0] += 1;
            place.refused[0] += u64::from(is_refused);
        }
    }

    /// A body may go on for longer than its request is remembered.
    pub(super) fn count_units(&mut self, key: Key, units: u64, now: Nanos, label: &Arc<Label>) {
        if let Some(place) = self.place(key, now, || label.clone()) {
            place.weight += 1;
            place.units[0] = place.units[0].saturating_add(units);
        }
    }

    #[inline]
    fn place(
        &mut self,
        key: Key,
        now: Nanos,
        label: impl FnOnce() -> Arc<Label>,
    ) -> Option<&mut Place> {
        self.age(now);
        let set = &mut self.sets[(key.to_bits() >> 32) as usize % SETS];
        let known = set.keys.iter().position(|known| *known == key);
        known.or_else(|| set.admit(key, label)).map(|at| &mut set.places[at])
    }

    #[inline]
    fn age(&mut self, now: Nanos) {
        if now >= self.period_ends {
            self.begin_period(now);
        }
    }

    #[cold]
    fn begin_period(&mut self, now: Nanos) {
        let is_next = now < self.period_ends + PERIOD;
        self.period_ends = (now / PERIOD + 1) * PERIOD;
        for set in &mut self.sets {
            set.misses = 0;
            for (key, place) in set.keys.iter_mut().zip(&mut set.places) {
                if is_next && (place.requests[0] > 0 || place.units[0] > 0) {
                    place.weight = place.requests[0].max(1);
                    for counts in [&mut place.requests, &mut place.refused, &mut place.units] {
                        *counts = [0, counts[0]];
                    }
                } else {
                    (*key, *place) = Default::default();
                }
            }
        }
    }

    pub(super) fn add_to(&mut self, all: &mut HashMap<Key, Heavy>, now: Nanos) {
        self.age(now);
        for (&key, place) in self.sets.iter().flat_map(|set| set.keys.iter().zip(&set.places)) {
            let Some(label) = place.label.clone() else { continue };
            let heavy =
                all.entry(key).or_insert(Heavy { key, label, requests: 0, refused: 0, units: 0 });
            heavy.requests += place.requests.iter().sum::<u64>();
            heavy.units += place.units.iter().sum::<u64>();
            heavy.refused += place.refused.iter().sum::<u64>();
        }
    }
}

/// The heaviest first, of all that `gather` adds.
pub(super) fn ranked(gather: impl FnOnce(&mut HashMap<Key, Heavy>)) -> Vec<Heavy> {
    let mut all = HashMap::new();
    gather(&mut all);
    let mut all: Vec<_> = all.into_values().collect();
    all.sort_by_key(|heavy| (Reverse((heavy.units, heavy.requests)), heavy.key.to_bits()));
    all
}

impl Set {
    fn admit(&mut self, key: Key, label: impl FnOnce() -> Arc<Label>) -> Option<usize> {
        let weights = self.places.iter().map(|place| place.weight);
        let (weight, lightest) = weights.zip(0..).min()?;
        self.misses += 1;
        if self.misses <= weight {
            return None;
        }
        (self.misses, self.keys[lightest]) = (0, key);
        self.places[lightest] = Place { weight, label: Some(label()), ..Place::default() };
        Some(lightest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn label() -> Label {
        Label::default()
    }

    fn read(sketch: &mut Sketch, now: Nanos) -> HashMap<Key, Heavy> {
        let mut all = HashMap::new();
        sketch.add_to(&mut all, now);
        all
    }

    #[test]
    fn heavy_keys_stand_out_of_a_flood_that_makes_few_labels() {
        let (mut sketch, mut random, mut labels) =
            (Sketch::default(), fastrand::Rng::with_seed(1), 0);
        let heavy: Vec<_> = (0..10).map(|_| Key::from_bits(random.u64(..))).collect();
        for sent in 0..1_000_000 {
            // They begin late, and each sends one request in a hundred.
            let is_heavy = sent >= 200_000 && random.usize(..10) == 0;
            let key =
                if is_heavy { heavy[random.usize(..10)] } else { Key::from_bits(random.u64(..)) };
            sketch.count(key, false, 0, || {
                labels += 1;
                label()
            });
        }
        let all = read(&mut sketch, 0);
        assert!(heavy.iter().all(|key| (6000..8500).contains(&all[key].requests)));
        assert!(all.values().all(|one| heavy.contains(&one.key) || one.requests == 1));
        assert!(labels < 20_000, "{labels}");
    }

    #[test]
    fn a_key_is_forgotten_after_two_periods() {
        let (mut sketch, key) = (Sketch::default(), Key::from_bits(7));
        sketch.count(key, true, PERIOD - 1, label);
        sketch.count(key, false, PERIOD, label);
        let counts =
            |all: HashMap<Key, Heavy>| all.get(&key).map(|one| (one.requests, one.refused));
        assert_eq!(counts(read(&mut sketch, 2 * PERIOD - 1)), Some((2, 1)));
        assert_eq!(counts(read(&mut sketch, 2 * PERIOD)), Some((1, 0)));
        assert_eq!(counts(read(&mut sketch, 3 * PERIOD)), None);
    }
}
