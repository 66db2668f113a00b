//! The credentials that a service has admitted, and the calls to it that are under way.
//!
//! Both are under one lock, so a request finds the answer or the call that brings it, and a drop
//! reaches either. Nothing is kept of a refusal, so made-up keys take no room.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::{Mutex, MutexGuard};
use siphasher::sip128::SipHasher13;
use tokio::sync::watch;

use super::answer::Answer;
use crate::gateway::store::revocations::{Revoked, Tag};
use crate::limit::{DAY, Nanos, SECOND};
use crate::policy::Approval;

const SHARD_SIZE: usize = 1 << 20;
const MAX_SHARDS: usize = 64;
/// An entry, its place in a table that has just grown, and an approval without its texts.
const ENTRY_BYTES: usize = 384;
const HEADER_BYTES: usize = 96;
/// The least recently used of so many entries gives way.
const SAMPLES: usize = 8;
/// While a service fails, a key with a stale answer is asked about again after this time.
const RETRY_AFTER: Nanos = SECOND;

/// In a row. Some services answer 403 to a key that has been revoked.
const MAX_REFUSALS: u16 = 1000;

/// A keyed hash of credentials, or of a whole lookup.
pub(super) type Id = u128;

pub(crate) struct Cache {
    hasher: SipHasher13,
    shards: Box<[Mutex<Shard>]>,
    shard_size: usize,
}

#[derive(Default)]
struct Shard {
    named: IndexMap<Id, Entry>,
    /// Admitted with no consumer, as any key may be by a service that lets the public in.
    nameless: IndexMap<Id, Entry>,
    bytes: usize,
    calls: HashMap<Id, Call>,
}

pub(super) struct Entry {
    approval: Arc<Approval>,
    key: Option<Tag>,
    consumer: Option<Tag>,
    /// Without this it admits nobody, and only tells that the credentials are not made up.
    is_answer: bool,
    /// Since the last approval.
    refusals: u16,
    answered_at: Nanos,
    used_at: Nanos,
    /// Since the answer, if the service has.
    failed_at: Option<Nanos>,
}

/// A call that other requests may wait for.
#[derive(Clone)]
pub(super) struct Call {
    pub(super) id: Id,
    pub(super) key: Tag,
    pub(super) answer: watch::Sender<Option<Answer>>,
}

/// For how long an answer holds, and for how long while the service fails.
#[derive(Clone, Copy)]
pub(super) struct Ages {
    pub(super) fresh: Nanos,
    pub(super) stale: Nanos,
}

pub(super) enum Found {
    Fresh(Arc<Approval>),
    Stale(Arc<Approval>),
    Call(watch::Receiver<Option<Answer>>),
}

impl Entry {
    pub(super) fn new(approval: Arc<Approval>, key: Option<Tag>, now: Nanos) -> Self {
        let consumer = approval.consumer.as_deref().map(Tag::of_name);
        let (answered_at, used_at) = (now, now);
        Self {
            approval,
            key,
            consumer,
            is_answer: true,
            refusals: 0,
            answered_at,
            used_at,
            failed_at: None,
        }
    }

    fn bytes(&self) -> usize {
        let Approval { consumer, plan, headers, .. } = &*self.approval;
        let names = consumer.iter().chain(plan).map(|name| name.len());
        ENTRY_BYTES + names.chain(headers.iter().map(|it| HEADER_BYTES + it.1.len())).sum::<usize>()
    }

    fn is_younger(&self, age: Nanos, now: Nanos) -> bool {
        self.is_answer && now.saturating_sub(self.answered_at) < age
    }
}

impl Cache {
    pub(super) fn new(size: usize) -> Self {
        let (random, count) = (RandomState::new(), (size / SHARD_SIZE).clamp(1, MAX_SHARDS));
        Self {
            hasher: SipHasher13::new_with_keys(random.hash_one(0), random.hash_one(1)),
            shards: (0..count).map(|_| Mutex::default()).collect(),
            shard_size: size / count,
        }
    }

    pub(super) fn id_of_key(&self, key: &[u8]) -> Id {
        self.hasher.hash(key).as_u128()
    }

    /// Never that of a key, whatever a client sends as one.
    pub(super) fn id_of(&self, value: impl std::hash::Hash) -> Id {
        use siphasher::sip128::Hasher128;
        let (one, other) = self.hasher.keys();
        let mut hasher = SipHasher13::new_with_keys(other, one);
        value.hash(&mut hasher);
        hasher.finish128().as_u128()
    }

    fn shard(&self, id: Id) -> MutexGuard<'_, Shard> {
        self.shards[id as usize % self.shards.len()].lock()
    }

    /// An answer that needs no call.
    pub(super) fn recall(&self, id: Id, ages: Ages, now: Nanos) -> Option<Found> {
        self.shard(id).recall(id, ages, now)
    }

    /// An answer, or an equal call. If there is neither, others can now find this one.
    pub(super) fn find_or_begin(&self, call: &Call, ages: Ages, now: Nanos) -> Option<Found> {
        let mut shard = self.shard(call.id);
        let found = shard.recall(call.id, ages, now);
        let found =
            found.or_else(|| Some(Found::Call(shard.calls.get(&call.id)?.answer.subscribe())));
        if found.is_none() {
            shard.calls.insert(call.id, call.clone());
        }
        found
    }

    /// Keeps the answer, unless its key may have been dropped while the call was under way.
    pub(super) fn end(&self, call: &Call, answer: Option<Entry>) {
        let mut shard = self.shard(call.id);
        if shard.calls.get(&call.id).is_some_and(|it| it.answer.same_channel(&call.answer)) {
            shard.calls.remove(&call.id);
            answer.into_iter().for_each(|entry| shard.insert(call.id, entry, self.shard_size));
        }
    }

    pub(super) fn is_known(&self, id: Id) -> bool {
        self.shard(id).entry(id).is_some()
    }

    /// Notes that these credentials were admitted, and whose they are.
    pub(super) fn mark(&self, id: Id, approval: &Approval, now: Nanos) {
        let (consumer, plan) = (approval.consumer.clone(), approval.plan.clone());
        let names = Arc::new(Approval { consumer, plan, ..Approval::default() });
        let entry = Entry { is_answer: false, ..Entry::new(names, None, now) };
        self.shard(id).insert(id, entry, self.shard_size);
    }

    pub(super) fn forget(&self, id: Id) {
        self.shard(id).remove(id);
    }

    /// Ends the answer. The credentials stay known, unless they are never admitted any more.
    pub(super) fn note_refusal(&self, id: Id) {
        let mut shard = self.shard(id);
        let Some(entry) = shard.entry(id) else { return };
        (entry.is_answer, entry.refusals) = (false, entry.refusals + 1);
        if entry.refusals == MAX_REFUSALS {
            shard.remove(id);
        }
    }

    pub(super) fn note_failure(&self, id: Id, now: Nanos) {
        self.shard(id).entry(id).into_iter().for_each(|entry| entry.failed_at = Some(now));
    }

    /// The answer to fall back on.
    pub(super) fn stale(&self, id: Id, ages: Ages, now: Nanos) -> Option<Arc<Approval>> {
        let mut shard = self.shard(id);
        let entry = shard.entry(id).filter(|it| it.is_younger(ages.stale.max(ages.fresh), now))?;
        Some(entry.approval.clone())
    }

    /// Says how many answers it drops. Their keys stay known, as only a plan may have changed.
    pub(super) fn drop_answers(&self, revoked: &HashSet<Revoked>) -> usize {
        let has_key = |key| revoked.contains(&Revoked::Key(key));
        let has_consumer = |name| revoked.contains(&Revoked::Consumer(name));
        // Nobody knows yet whose a call is.
        let drops_all_calls = revoked.iter().any(|it| matches!(it, Revoked::Consumer(_)));
        let mut dropped = 0;
        for shard in &self.shards {
            let Shard { named, nameless, calls, .. } = &mut *shard.lock();
            calls.retain(|_, call| !drops_all_calls && !has_key(call.key));
            for entry in named.values_mut().chain(nameless.values_mut()) {
                if entry.key.is_some_and(has_key) || entry.consumer.is_some_and(has_consumer) {
                    dropped += usize::from(std::mem::take(&mut entry.is_answer));
                }
            }
        }
        dropped
    }

    /// The plan that the service last gave this consumer.
    pub(crate) fn plan_of(&self, consumer: &str) -> Option<String> {
        let tag = Some(Tag::of_name(consumer));
        let latest = self.shards.iter().filter_map(|shard| {
            let shard = shard.lock();
            let own = shard.named.values().filter(|entry| {
                entry.consumer == tag && entry.approval.consumer.as_deref() == Some(consumer)
            });
            own.map(|entry| (entry.answered_at, entry.approval.plan.clone())).max()
        });
        latest.max()?.1.map(String::from)
    }

    /// How many credentials it knows, and their bytes.
    pub(crate) fn size(&self) -> (usize, usize) {
        self.shards.iter().fold((0, 0), |(keys, bytes), shard| {
            let shard = shard.lock();
            (keys + shard.named.len() + shard.nameless.len(), bytes + shard.bytes)
        })
    }
}

impl Shard {
    fn entry(&mut self, id: Id) -> Option<&mut Entry> {
        self.named.get_mut(&id).or_else(|| self.nameless.get_mut(&id))
    }

    fn recall(&mut self, id: Id, ages: Ages, now: Nanos) -> Option<Found> {
        let entry = self.named.get_mut(&id).or_else(|| self.nameless.get_mut(&id))?;
        entry.used_at = now;
        if entry.is_younger(ages.fresh, now) {
            return Some(Found::Fresh(entry.approval.clone()));
        }
        // Only one request at a time waits for a service that has been failing.
        let is_spared = now < entry.failed_at? + RETRY_AFTER || self.calls.contains_key(&id);
        (is_spared && entry.is_younger(ages.stale, now))
            .then(|| Found::Stale(entry.approval.clone()))
    }

    fn remove(&mut self, id: Id) {
        let gone = self.named.swap_remove(&id).or_else(|| self.nameless.swap_remove(&id));
        self.bytes -= gone.map_or(0, |entry| entry.bytes());
    }

    /// An entry with no consumer never takes the place of one with, unless that is long unused.
    fn insert(&mut self, id: Id, entry: Entry, size: usize) {
        self.remove(id);
        let (is_named, bytes) = (entry.consumer.is_some(), entry.bytes());
        if bytes > size {
            return;
        }
        while self.bytes + bytes > size {
            let named = least_used(&self.named);
            let idle = named.filter(|(used_at, _)| used_at + DAY < entry.used_at);
            let victim = idle.or_else(|| least_used(&self.nameless)).or(named.filter(|_| is_named));
            let Some((_, victim)) = victim else { return };
            self.remove(victim);
        }
        self.bytes += bytes;
        if is_named { &mut self.named } else { &mut self.nameless }.insert(id, entry);
    }
}

fn least_used(entries: &IndexMap<Id, Entry>) -> Option<(Nanos, Id)> {
    let samples =
        (0..SAMPLES).filter_map(|_| entries.get_index(fastrand::choice(0..entries.len())?));
    samples.map(|(id, entry)| (entry.used_at, *id)).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    const AGES: Ages = Ages { fresh: 30 * SECOND, stale: 300 * SECOND };

    fn call(id: Id) -> Call {
        Call { id, key: Tag::of_name(&id.to_string()), answer: watch::Sender::new(None) }
    }

    fn entry(call: &Call, consumer: Option<&str>, now: Nanos) -> Option<Entry> {
        let approval = Approval { consumer: consumer.map(Box::from), ..Approval::default() };
        Some(Entry::new(Arc::new(approval), Some(call.key), now))
    }

    fn admit(cache: &Cache, id: Id, consumer: Option<&str>, now: Nanos) {
        let call = call(id);
        assert!(cache.find_or_begin(&call, AGES, now).is_none());
        cache.end(&call, entry(&call, consumer, now));
    }

    #[test]
    fn an_answer_holds_for_its_time_and_longer_only_while_the_service_fails() {
        let cache = Cache::new(SHARD_SIZE);
        let at = |seconds: u64| match cache.recall(1, AGES, seconds * SECOND) {
            Some(Found::Fresh(_)) => "fresh",
            Some(_) => "stale",
            None => "ask",
        };
        admit(&cache, 1, Some("acme"), 0);
        assert_eq!([at(29), at(30)], ["fresh", "ask"]);
        cache.note_failure(1, 40 * SECOND);
        assert_eq!([at(40), at(41)], ["stale", "ask"]);
        assert!(cache.find_or_begin(&call(1), AGES, 41 * SECOND).is_none());
        assert_eq!([at(45), at(299), at(300)], ["stale", "stale", "ask"]);
        assert!(cache.stale(1, AGES, 300 * SECOND).is_none());
    }

    #[test]
    fn keys_that_name_nobody_never_push_out_a_consumer() {
        let cache = Cache::new(20 * (ENTRY_BYTES + 4));
        (0..19).for_each(|id| admit(&cache, id, Some("acme"), 0));
        (100..5000).for_each(|id| admit(&cache, id, None, SECOND));
        assert!((0..19).all(|id| cache.is_known(id)));
        (5000..6000).for_each(|id| admit(&cache, id, Some("more"), 2 * SECOND));
        assert_eq!(cache.size(), (20, 20 * (ENTRY_BYTES + 4)));
        admit(&cache, 6000, None, 3 * SECOND);
        admit(&cache, 6001, None, 2 * DAY);
        assert_eq!([6000, 6001].map(|id| cache.is_known(id)), [false, true]);
    }

    #[test]
    fn a_call_that_a_drop_overtook_is_neither_joined_nor_kept() {
        for revoked in [Revoked::Key(call(1).key), Revoked::Consumer(Tag::of_name("acme"))] {
            let (cache, before, after) = (Cache::new(SHARD_SIZE), call(1), call(1));
            admit(&cache, 2, Some("other"), 0);
            assert!(cache.find_or_begin(&before, AGES, 0).is_none());
            assert_eq!(cache.drop_answers(&HashSet::from([revoked])), 0);
            assert!(cache.find_or_begin(&after, AGES, 0).is_none());
            cache.end(&before, entry(&before, Some("acme"), 0));
            assert!(matches!(cache.find_or_begin(&call(1), AGES, 0), Some(Found::Call(_))));
            cache.end(&after, entry(&after, Some("acme"), 0));
            assert_eq!(cache.drop_answers(&HashSet::from([revoked])), 1);
            assert!(cache.stale(1, AGES, 0).is_none() && cache.stale(2, AGES, 0).is_some());
        }
    }
}
