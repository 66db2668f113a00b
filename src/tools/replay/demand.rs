//! The count that each key would have needed to be neither refused nor delayed.
//!
//! A limit answers whether one count was enough. Trying counts in turn would take many passes,
//! and a pipe gives one, so each key's need is followed here. It errs only upwards.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasherDefault, Hasher};

use jiff::{Timestamp, tz::TimeZone};

use crate::limit::{Key, Kind, Nanos, Period, Rate};

/// Beyond this many keys, a sample of them is followed.
const MAX_KEYS: usize = 100_000;
/// Charges to a sliding log that fall in the same one of so many parts of a period expire together.
const PARTS: u64 = 60;

const BATCH: usize = 64;

pub(super) struct Demand<'p> {
    pub(super) plan: Option<&'p str>,
    pub(super) rate: Rate,
    kind: Kind,
    keys: HashMap<Key, Need, BuildHasherDefault<AsItIs>>,
    pending: Vec<Charge>,
    /// Keys are hashes, so those whose bits start with this many zeros are a fair sample.
    zeros: u32,
}

struct Charge {
    key: Key,
    at: Nanos,
    cost: u64,
    units: u64,
}

/// A key is a hash already.
#[derive(Default)]
struct AsItIs(u64);

impl Hasher for AsItIs {
    fn write(&mut self, bytes: &[u8]) {
        let bits = bytes.first_chunk().map_or(0, |bytes| u64::from_ne_bytes(*bytes));
        // The table uses the bits at both ends, and a sample's keys all start with zeros.
        self.0 = bits.rotate_right(8);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

struct Need {
    count: u64,
    load: Load,
}

enum Load {
    /// The units in use, times the period's length so that they drain in whole numbers.
    Bucket {
        level: u128,
        at: Nanos,
    },
    Windows {
        number: u64,
        current: u64,
        previous: u64,
    },
    Log {
        used: u64,
        charges: VecDeque<(Nanos, u64)>,
    },
}

/// The counts that would leave half of the keys, 99.9% of them and all of them untouched.
pub(super) struct Needs {
    pub(super) keys: u64,
    pub(super) is_sampled: bool,
    pub(super) median: u64,
    pub(super) nearly_all: u64,
    pub(super) all: u64,
}

impl<'p> Demand<'p> {
    pub(super) fn new(plan: Option<&'p str>, kind: Kind, rate: Rate) -> Self {
        Self { plan, rate, kind, keys: HashMap::default(), pending: Vec::new(), zeros: 0 }
    }

    /// The request needs room for `cost`, and is then charged `charge`.
    pub(super) fn note(&mut self, key: Key, now: Nanos, cost: u64, charge: u64) {
        self.pending.push(Charge { key, at: now, cost, units: charge });
        if self.pending.len() == BATCH {
            self.catch_up();
        }
    }

    fn catch_up(&mut self) {
        // Most of the time goes in cache misses, and in a loop this short they overlap.
        for charge in &self.pending {
            std::hint::black_box(self.keys.get(&charge.key).map(|need| need.count));
        }
        let mut pending = std::mem::take(&mut self.pending);
        pending.drain(..).for_each(|charge| self.apply(charge));
        self.pending = pending;
    }

    fn apply(&mut self, Charge { key, at: now, cost, units }: Charge) {
        if key.to_bits().leading_zeros() < self.zeros {
            return;
        }
        let need =
            self.keys.entry(key).or_insert_with(|| Need { count: 0, load: Load::new(self.kind) });
        need.count = need.count.max(need.used(self.kind, self.rate.period, now) + cost);
        need.load.spend(self.rate.period.length(), now, units);
        if self.keys.len() > MAX_KEYS {
            self.zeros += 1;
            self.keys.retain(|key, _| key.to_bits().leading_zeros() >= self.zeros);
        }
    }

    pub(super) fn needs(&mut self) -> Option<Needs> {
        self.catch_up();
        let mut counts: Vec<_> = self.keys.values().map(|need| need.count).collect();
        counts.sort_unstable_by(|a, b| b.cmp(a));
        Some(Needs {
            all: *counts.first()?,
            nearly_all: counts[counts.len() / 1000],
            median: counts[counts.len() / 2],
            keys: (counts.len() as u64).saturating_mul(1 << self.zeros.min(63)),
            is_sampled: self.zeros > 0,
        })
    }
}

impl Need {
    /// Moves on to `now`, and gives the units in use, rounded up.
    fn used(&mut self, kind: Kind, period: Period, now: Nanos) -> u64 {
        let length = period.length();
        match &mut self.load {
            // It drains at the count needed so far. At the final count it would be no fuller.
            Load::Bucket { level, at } => {
                let elapsed = now.saturating_sub(std::mem::replace(at, now));
                *level = level.saturating_sub(u128::from(elapsed) * u128::from(self.count));
                level.div_ceil(length.into()) as u64
            }
            Load::Windows { number, current, previous } => {
                let present = window_number(period, now);
                if present != *number {
                    let slides = kind == Kind::SlidingCounter && present == *number + 1;
                    (*number, *previous, *current) = (present, u64::from(slides) * *current, 0);
                }
                let weighted = u128::from(*previous) * u128::from(length - now % length);
                *current + weighted.div_ceil(length.into()) as u64
            }
            Load::Log { used, charges } => {
                while let Some((_, units)) = charges.pop_front_if(|(expiry, _)| *expiry <= now) {
                    *used -= units;
                }
                *used
            }
        }
    }
}

impl Load {
    fn new(kind: Kind) -> Self {
        match kind {
            Kind::TokenBucket | Kind::LeakyBucket => Self::Bucket { level: 0, at: 0 },
            Kind::SlidingLog => Self::Log { used: 0, charges: VecDeque::new() },
            Kind::FixedWindow | Kind::SlidingCounter | Kind::Concurrency => {
                Self::Windows { number: 0, current: 0, previous: 0 }
            }
        }
    }

    fn spend(&mut self, length: Nanos, now: Nanos, units: u64) {
        match self {
            _ if units == 0 => {}
            Self::Bucket { level, .. } => *level += u128::from(units) * u128::from(length),
            Self::Windows { current, .. } => *current += units,
            Self::Log { used, charges } => {
                let (expiry, part) = (now + length, length / PARTS);
                *used += units;
                match charges.back_mut() {
                    Some(last) if last.0 / part == expiry / part => {
                        *last = (expiry, last.1 + units)
                    }
                    _ => charges.push_back((expiry, units)),
                }
            }
        }
    }
}

fn window_number(period: Period, now: Nanos) -> u64 {
    if period != Period::Month {
        return now / period.length();
    }
    let today =
        TimeZone::UTC.to_datetime(Timestamp::from_nanosecond(now.into()).unwrap_or_default());
    today.year() as u64 * 12 + today.month() as u64
}
