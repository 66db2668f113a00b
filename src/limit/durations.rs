//! When a slot of a `concurrency` limit is likely to come free: from how long the limit's requests
//! lately took, and how long the key's own have been running. Each gateway learns by itself.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{Expiring, Key, MILLISECOND, Nanos, SECOND, TtlMap, whole_seconds};

/// In seconds. Some SDKs take a longer `Retry-After` for none, and others give up on it.
const LONGEST_WAIT: u64 = 60;
/// The chance that no slot has come free at the time told. Two retries square it.
const RISK: f32 = 0.2;
/// A request that is no further past all known durations is taken to be about to end.
const SLACK: Nanos = 500 * MILLISECOND;
/// Of a key's requests, so many of the oldest and of the youngest are looked at.
const OLDEST: usize = 12;
const YOUNGEST: usize = 4;
const SAMPLES: usize = 32;
const SHARDS: usize = 16;
const MAX_REFUSED_KEYS: usize = 16_384;

#[derive(Default)]
pub(super) struct Durations {
    /// How many requests of a key began at each time. A key with none in progress takes no memory.
    in_progress: [Mutex<BTreeMap<(u64, Nanos), u32>>; SHARDS],
    latest: Samples,
    /// Those of a second or more. They fill the slots even where short ones far outnumber them.
    latest_long: Samples,
    /// For keys whose requests are in other gateways, where their ages cannot be seen.
    refusals: OnceLock<TtlMap<Refusals>>,
}

/// A ring of durations in milliseconds. Zero is an unused place.
#[derive(Default)]
struct Samples {
    millis: [AtomicU32; SAMPLES],
    next: AtomicUsize,
}

/// An unbroken run of a key's refusals.
#[derive(Default)]
struct Refusals {
    since: Nanos,
    until: Nanos,
}

impl Expiring for Refusals {
    fn expires_at(&self) -> Nanos {
        self.until
    }
}

impl Samples {
    fn add(&self, duration: Nanos) {
        let millis = duration.div_ceil(MILLISECOND).clamp(1, u32::MAX.into()) as u32;
        self.millis[self.next.fetch_add(1, Relaxed) % SAMPLES].store(millis, Relaxed);
    }

    fn sorted(&self) -> [Nanos; SAMPLES] {
        let mut all = self.millis.each_ref().map(|it| Nanos::from(it.load(Relaxed)) * MILLISECOND);
        all.sort_unstable();
        all
    }
}

impl Durations {
    /// `local_key` is the key as clients cannot work it out.
    pub(super) fn begin(&self, key: Key, local_key: impl FnOnce() -> Key, now: Nanos) {
        *self.shard(key).lock().entry((key.0, now)).or_default() += 1;
        if let Some(refusals) = self.refusals.get() {
            refusals.with(local_key(), now, std::mem::take);
        }
    }

    pub(super) fn end(&self, key: Key, began: Nanos, now: Nanos) {
        let duration = now.saturating_sub(began);
        self.latest.add(duration);
        if duration >= SECOND {
            self.latest_long.add(duration);
        }
        let mut shard = self.shard(key).lock();
        if let Some(others @ 1..) = shard.remove(&(key.0, began)).map(|count| count - 1) {
            shard.insert((key.0, began), others);
        }
    }

    /// The seconds that a refused request is to wait.
    pub(super) fn refuse(&self, key: Key, local_key: impl FnOnce() -> Key, now: Nanos) -> u64 {
        let ages = self.ages(key, now);
        if !ages.is_empty() {
            return self.wait(&ages);
        }
        // Requests that cannot be seen are taken to be as old as the run of refusals that they cause.
        let refusals = self.refusals.get_or_init(|| TtlMap::new(MAX_REFUSED_KEYS));
        refusals.write(local_key(), now, |run| {
            run.since = if run.until > now { run.since } else { now };
            let seconds = self.wait(&[now.saturating_sub(run.since)]);
            run.until = run.until.max(now + (seconds + 1) * SECOND);
            seconds
        })
    }

    fn shard(&self, key: Key) -> &Mutex<BTreeMap<(u64, Nanos), u32>> {
        &self.in_progress[key.0 as usize % SHARDS]
    }

    /// The oldest first.
    fn ages(&self, key: Key, now: Nanos) -> Vec<Nanos> {
        let shard = self.shard(key).lock();
        let starts = shard.range((key.0, 0)..=(key.0, Nanos::MAX));
        let mut all = starts.flat_map(|((_, began), count)| {
            std::iter::repeat_n(now.saturating_sub(*began), *count as usize)
        });
        let mut ages = Vec::with_capacity(OLDEST + YOUNGEST);
        ages.extend(all.by_ref().take(OLDEST));
        ages.extend(all.rev().take(YOUNGEST));
        ages
    }

    /// The whole seconds after which one of the requests with these ages has probably ended.
    fn wait(&self, ages: &[Nanos]) -> u64 {
        let (latest, long) = (self.latest.sorted(), self.latest_long.sorted());
        let samples = |age| if age < SECOND { &latest } else { &long };
        let lasts = |age, more| {
            let longer = |than| (SAMPLES - samples(age).partition_point(|it| *it <= than)) as f32;
            if longer(age) > 0.0 { longer(age + more) / longer(age) } else { 1.0 }
        };
        let all_last = |seconds| ages.iter().map(|age| lasts(*age, seconds * SECOND)).product();
        let oldest = ages.first().copied().unwrap_or(0);
        let most = oldest.checked_sub(samples(oldest)[SAMPLES - 1]).map_or(LONGEST_WAIT, back_off);
        (1..most).find(|seconds| RISK >= all_last(*seconds)).unwrap_or(most)
    }
}

/// For a request that has outlasted all that are known. The geometric mean of its excess and the
/// longest wait grows fast enough for two retries to get far, and then levels off.
fn back_off(excess: Nanos) -> u64 {
    let mean = ((excess / MILLISECOND).saturating_mul(LONGEST_WAIT * 1000)).isqrt() * MILLISECOND;
    if excess < SLACK { 1 } else { whole_seconds(mean).min(LONGEST_WAIT) }
}
