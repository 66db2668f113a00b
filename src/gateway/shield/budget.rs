//! `max_buffered`: how much memory each client holds, and who gives way when it runs out.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use slab::Slab;

use super::presence::{Activity, Presence, STALLED_AFTER};
use crate::limit::{Key, NEVER, Nanos};

const SHARDS: usize = 16;
/// A client with less is no heavier than an ordinary visitor, and loses nothing that is at work.
const LIGHT: usize = 128 * 1024;
/// A search looks at every entry. After one that frees too little, the next waits so long for each.
const PAUSE_PER_ENTRY: Nanos = 2000;
/// Of the entries that have only begun to wait for their clients, the latest are ordinary uploads
/// and handshakes, up to this part of the budget. Any more are taken for a flood.
const ORDINARY_WAITING_PART: usize = 4;
/// And up to this part, closing them would hurt many and free little.
const SPARED_WAITING_PART: usize = 64;

pub(crate) struct Budget {
    size: AtomicUsize,
    used: AtomicUsize,
    evictions: AtomicU64,
    shards: [Mutex<Shard>; SHARDS],
    /// Locked for the length of a search.
    pause: Mutex<Pause>,
}

/// It ends at this time, or when so much is used.
#[derive(Default)]
struct Pause {
    until: Nanos,
    until_used: usize,
}

#[derive(Default)]
struct Shard {
    entries: Slab<Entry>,
    totals: HashMap<Key, usize>,
}

/// One connection's bytes, or one request's if it came through a trusted proxy.
struct Entry {
    /// A trusted proxy is no client, and has no share.
    client: Option<Key>,
    bytes: usize,
    presence: Arc<Presence>,
    /// When it was made, if that was with no request: for a handshake, or the start of a head.
    begun_idle_at: Nanos,
}

/// An entry as a search found it.
struct Candidate {
    client: Option<Key>,
    bytes: usize,
    slot: usize,
    presence: Arc<Presence>,
    activity: Activity,
    /// From when the bytes have waited for the client, if they do.
    since: Nanos,
}

/// The order in which entries give way. `held` is what the client still has when the turn comes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Heavy { held: Reverse<usize> },
    Stalled { weight: Reverse<usize>, since: Nanos },
    // A flood can fill the budget before it counts as stalled.
    Flood { since: Nanos },
    AtWork { held: Reverse<usize> },
    Light { since: Nanos },
}

impl Budget {
    pub(super) fn new(size: usize) -> Self {
        let (used, evictions, shards, pause) = Default::default();
        Self { size: size.into(), used, evictions, shards, pause }
    }

    pub(crate) fn resize(&self, size: usize) {
        self.size.store(size, Relaxed);
    }

    pub(super) fn size(&self) -> usize {
        self.size.load(Relaxed)
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// How many entries have had to give way.
    pub(super) fn evictions(&self) -> u64 {
        self.evictions.load(Relaxed)
    }

    fn shard(&self, client: Option<Key>) -> &Mutex<Shard> {
        &self.shards[client.map_or(0, Key::to_bits) as usize % SHARDS]
    }

    /// Whether room must soon be made.
    pub(crate) fn is_tight(&self) -> bool {
        self.used() > self.size() - self.size() / 4
    }

    /// A client with so much is the first to give way.
    fn heavy(&self) -> usize {
        LIGHT.max(self.size() / 64)
    }

    /// A client's share is half of what is free: a third of all if it is alone, and less in a crowd.
    /// When the budget is tight, a heavy client gets no more, as it would only lose that again.
    pub(super) fn is_over_share(&self, client: Option<Key>) -> bool {
        let (size, used) = (self.size(), self.used());
        let most = if self.is_tight() { self.heavy() } else { size };
        let share = most.min(size.saturating_sub(used) / 2);
        used > share && self.shard(client).lock().total_of(client) >= share
    }

    /// Whether half of the budget is free, and the client has under half of its share.
    pub(super) fn can_spare(&self, client: Key) -> bool {
        let (client, free) = (Some(client), self.size().saturating_sub(self.used()));
        free > self.size() / 2 && self.shard(client).lock().total_of(client) < free / 4
    }

    /// Whether it is over its share by its own doing, and not because others have filled the budget.
    pub(super) fn has_taken_share(&self, client: Key) -> bool {
        let client = Some(client);
        self.is_over_share(client) && self.shard(client).lock().total_of(client) >= LIGHT
    }

    /// Sets the bytes of the entry in `slot`, which is there only while it has any.
    pub(super) fn set(
        &self,
        slot: &mut Option<usize>,
        (client, presence): (Option<Key>, &Arc<Presence>),
        bytes: usize,
        now: impl Fn() -> Nanos,
    ) {
        let (size, mut shard) = (self.size(), self.shard(client).lock());
        let at = *slot.get_or_insert_with(|| {
            let begun_idle_at = if let Activity::Idle(_) = presence.activity() { now() } else { 0 };
            let presence = presence.clone();
            shard.entries.insert(Entry { client, bytes: 0, presence, begun_idle_at })
        });
        // What an evicted entry holds is as good as freed.
        let bytes = if presence.is_evicted() { 0 } else { bytes };
        if bytes <= shard.set(at, bytes, &self.used) {
            slot.take_if(|_| bytes == 0).map(|at| shard.entries.try_remove(at));
            return;
        }
        // What has been let in can still grow, by windows that were granted and by responses.
        if shard.total_of(client) > size / 2 {
            return shard.evict(at, self);
        }
        drop(shard);
        if self.used() > size - size / 8 {
            self.make_room(now());
        }
    }

    fn make_room(&self, now: Nanos) {
        let size = self.size();
        // The system may have put a search on hold, and this worker must not fill the rest meanwhile.
        let is_nearly_full = self.used() > size - size / 16;
        let pause = if is_nearly_full { Some(self.pause.lock()) } else { self.pause.try_lock() };
        let target = size - size / 5;
        let is_due = |pause: &Pause| now >= pause.until || self.used() >= pause.until_used;
        let Some(mut pause) = pause.filter(|pause| self.used() > target && is_due(pause)) else {
            return;
        };
        // No shard is locked while sorting, since the other workers need them.
        let mut candidates = Vec::new();
        self.shards.iter().for_each(|shard| candidates.extend(shard.lock().candidates()));
        candidates.sort_unstable_by_key(|it| (it.client.map(Key::to_bits), Reverse(it.since)));
        let latest = self.latest_waits(&candidates, now);
        let of_each_client = candidates.chunk_by(|a, b| a.client == b.client);
        let mut ranking: Vec<_> =
            of_each_client.flat_map(|of_one| self.rank(of_one, latest, now)).collect();
        ranking.sort_unstable_by_key(|(rank, _)| *rank);
        for (rank, candidate) in ranking.into_iter().take_while(|_| self.used() > target) {
            let mut shard = self.shard(candidate.client).lock();
            // Meanwhile it may have left its slot to another, or gone back to work.
            let is_there = |entry: &Entry| Arc::ptr_eq(&entry.presence, &candidate.presence);
            let is_for_waiting = !matches!(rank, Rank::Heavy { .. } | Rank::AtWork { .. });
            if shard.entries.get(candidate.slot).is_some_and(is_there)
                && (!is_for_waiting || candidate.presence.activity() == candidate.activity)
            {
                shard.evict(candidate.slot, self);
            }
        }
        let used = self.used();
        if used > target {
            let until_used = used + (size.saturating_sub(used) / 2).max(size / 128);
            *pause = Pause { until: now + candidates.len() as Nanos * PAUSE_PER_ENTRY, until_used };
        }
    }

    /// The waits that began after the first time are ordinary, and after the second are spared.
    fn latest_waits(&self, candidates: &[Candidate], now: Nanos) -> [Nanos; 2] {
        let waiting = candidates.iter().filter(|it| it.since != NEVER && !it.is_stalled(now));
        let mut waits = Vec::from_iter(waiting.map(|it| (it.since, it.bytes)));
        waits.sort_unstable_by_key(|wait| Reverse(*wait));
        [ORDINARY_WAITING_PART, SPARED_WAITING_PART].map(|part| {
            let mut total = 0;
            let first_beyond = waits.iter().find(|(_, bytes)| {
                total += bytes;
                total > self.size() / part
            });
            first_beyond.map_or(0, |(since, _)| *since)
        })
    }

    /// Takes one client's entries from the last to give way, which is the one that has waited least.
    fn rank<'a>(
        &self,
        of_one_client: &'a [Candidate],
        [ordinary_after, spared_after]: [Nanos; 2],
        now: Nanos,
    ) -> impl Iterator<Item = (Rank, &'a Candidate)> {
        let (heavy, mut held) = (self.heavy(), 0);
        of_one_client.iter().filter_map(move |candidate| {
            held += candidate.client.map_or(0, |_| candidate.bytes);
            let rank = match candidate.since {
                _ if held >= heavy => Rank::Heavy { held: Reverse(held) },
                since if candidate.is_stalled(now) => {
                    Rank::Stalled { weight: Reverse(held / LIGHT), since }
                }
                since if since <= ordinary_after => Rank::Flood { since },
                _ if held >= LIGHT => Rank::AtWork { held: Reverse(held) },
                since if since <= spared_after => Rank::Light { since },
                _ => return None,
            };
            Some((rank, candidate))
        })
    }
}

impl Candidate {
    fn is_stalled(&self, now: Nanos) -> bool {
        self.since.saturating_add(STALLED_AFTER) <= now
    }
}

impl Shard {
    fn total_of(&self, client: Option<Key>) -> usize {
        client.and_then(|client| self.totals.get(&client).copied()).unwrap_or(0)
    }

    /// Gives what the entry had before.
    fn set(&mut self, slot: usize, bytes: usize, used: &AtomicUsize) -> usize {
        let Some(entry) = self.entries.get_mut(slot) else { return 0 };
        let before = std::mem::replace(&mut entry.bytes, bytes);
        used.fetch_add(bytes.wrapping_sub(before), Relaxed);
        if let Some(client) = entry.client {
            let total = self.totals.entry(client).or_default();
            *total = *total + bytes - before;
            if *total == 0 {
                self.totals.remove(&client);
            }
        }
        before
    }

    fn evict(&mut self, slot: usize, budget: &Budget) {
        self.set(slot, 0, &budget.used);
        if let Some(entry) = self.entries.get(slot) {
            entry.presence.evict();
            budget.evictions.fetch_add(1, Relaxed);
        }
    }

    /// Leaves out those that are only slack. Closing them would free nothing.
    fn candidates(&self) -> impl Iterator<Item = Candidate> {
        let holding = self.entries.iter().filter(|(_, it)| it.bytes > 0 && it.presence.held() > 0);
        holding.map(|(slot, &Entry { client, bytes, ref presence, begun_idle_at })| {
            let activity = presence.activity();
            let since = match activity {
                Activity::Unread | Activity::AtWork => NEVER,
                Activity::Idle(since) => since.max(begun_idle_at),
                Activity::Waiting(since) => since,
            };
            Candidate { client, bytes, slot, presence: presence.clone(), activity, since }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Activity::{AtWork, Idle, Waiting};
    use super::*;
    use crate::limit::{MILLISECOND, SECOND};

    const KIB: usize = 1024;
    const SIZE: usize = 16 * 1024 * KIB;
    const NOW: Nanos = 9 * SECOND;

    struct Held(Option<usize>, Option<Key>, Arc<Presence>);

    impl Held {
        fn new(budget: &Budget, client: u64, bytes: usize, activity: Activity) -> Self {
            let presence = Arc::new(Presence::new(activity));
            let mut held = Self(None, Some(Key::from_bits(client)), presence);
            held.set(budget, bytes, NOW);
            held
        }

        fn set(&mut self, budget: &Budget, bytes: usize, now: Nanos) {
            self.2.replace_held(self.2.held(), bytes);
            budget.set(&mut self.0, (self.1, &self.2), bytes, || now);
        }
    }

    fn evicted(all: &[Held]) -> usize {
        all.iter().filter(|held| held.2.is_evicted()).count()
    }

    #[test]
    fn a_client_is_refused_at_a_third_and_cut_at_half() {
        let budget = Budget::new(SIZE);
        let mut held = Held::new(&budget, 1, SIZE / 3 - KIB, AtWork);
        assert!(!budget.is_over_share(held.1));
        held.set(&budget, SIZE / 2, 0);
        assert!(budget.is_over_share(held.1) && !held.2.is_evicted());
        assert!(!budget.is_over_share(Some(Key::from_bits(2))));
        held.set(&budget, SIZE / 2 + 1, 0);
        assert_eq!((held.2.is_evicted(), budget.used()), (true, 0));
    }

    #[test]
    fn the_heaviest_client_gives_way_first_though_it_is_at_work() {
        let budget = Budget::new(SIZE);
        let of = |client, count, activity| -> Vec<_> {
            (0..count).map(|_| Held::new(&budget, client, 64 * KIB, activity)).collect()
        };
        let stalled = Waiting(0);
        let all = [of(1, 1, stalled), of(2, 120, AtWork), of(3, 52, stalled), of(4, 52, stalled)];
        assert_eq!(all.each_ref().map(|held| evicted(held)), [0, 21, 0, 0]);
    }

    #[test]
    fn among_light_clients_the_longest_unused_gives_way_and_one_at_work_never() {
        let budget = Budget::new(SIZE);
        let at_work = Held::new(&budget, 9999, 100 * KIB, AtWork);
        let crowd: Vec<_> =
            (1..=500).map(|n| Held::new(&budget, n, 32 * KIB, Waiting(n))).collect();
        let gone = evicted(&crowd);
        assert!(gone > 0 && evicted(&crowd[..gone]) == gone && !at_work.2.is_evicted());
    }

    #[test]
    fn an_upload_between_packets_and_a_head_just_begun_outlast_a_waiting_crowd() {
        let budget = Budget::new(SIZE);
        let upload = Held::new(&budget, 9999, 200 * KIB, Waiting(NOW - MILLISECOND));
        let head = Held::new(&budget, 9998, 32 * KIB, Idle(0));
        let since = NOW - 20 * MILLISECOND;
        let crowd: Vec<_> =
            (1..=500).map(|n| Held::new(&budget, n, 32 * KIB, Waiting(since + n))).collect();
        assert!(evicted(&crowd) > 0 && evicted(&[upload, head]) == 0);
    }

    #[test]
    fn heavier_clients_at_work_give_way_before_light_uploads_and_handshakes() {
        let budget = Budget::new(SIZE);
        let activity = |n| if n % 2 == 0 { Idle(NOW) } else { Waiting(NOW - n * MILLISECOND) };
        let light = Vec::from_iter((1..=50).map(|n| Held::new(&budget, n, 32 * KIB, activity(n))));
        let heavier = Vec::from_iter((100..200).map(|n| Held::new(&budget, n, 200 * KIB, AtWork)));
        assert!(evicted(&heavier) > 0 && evicted(&light) == 0);
    }

    #[test]
    fn the_latest_handshake_is_spared_when_nothing_else_can_give_way() {
        let budget = Budget::new(SIZE);
        let _crowd: Vec<_> = (1..=450).map(|n| Held::new(&budget, n, 32 * KIB, AtWork)).collect();
        let mut handshake = Held::new(&budget, 9999, 0, Idle(NOW));
        handshake.set(&budget, 24 * KIB, NOW + 100 * MILLISECOND);
        assert!(!handshake.2.is_evicted());
    }

    #[test]
    fn a_flood_cannot_fill_the_budget_in_the_pause_between_two_searches() {
        let budget = Budget::new(SIZE);
        let _crowd: Vec<_> = (1..=450).map(|n| Held::new(&budget, n, 32 * KIB, AtWork)).collect();
        let (mut flood, polite) = (Vec::new(), Held::new(&budget, 9999, 24 * KIB, AtWork));
        for n in 1000..2000 {
            flood.push(Held::new(&budget, n, 32 * KIB, Waiting(NOW - 2000 + n)));
            assert!(!budget.is_over_share(polite.1));
        }
    }

    #[test]
    fn a_worker_waits_for_anothers_search_before_it_fills_the_budget() {
        let budget = Budget::new(SIZE);
        let search = budget.pause.lock();
        let stalled = |n| Held::new(&budget, n, 32 * KIB, Waiting(n));
        let crowd = Vec::from_iter((1..=480).map(stalled));
        std::thread::scope(|scope| {
            scope.spawn(|| stalled(481));
            while budget.used() <= 480 * 32 * KIB {
                std::thread::yield_now();
            }
            drop(search);
        });
        assert!(evicted(&crowd) > 0);
    }

    #[test]
    fn slack_alone_is_no_reason_to_give_way() {
        let budget = Budget::new(SIZE);
        let [kept, holding] = [9998, 9999].map(|n| Held::new(&budget, n, 32 * KIB, Waiting(0)));
        kept.2.replace_held(32 * KIB, 0);
        let _crowd: Vec<_> = (1..=500).map(|n| Held::new(&budget, n, 32 * KIB, AtWork)).collect();
        assert!(holding.2.is_evicted() && !kept.2.is_evicted());
    }

    #[test]
    fn a_heavy_client_gets_no_more_once_a_quarter_is_free() {
        let budget = Budget::new(SIZE);
        let heavy = Held::new(&budget, 9999, SIZE / 64, AtWork);
        let mut crowd = Vec::from_iter((1..=47).map(|n| Held::new(&budget, n, SIZE / 64, AtWork)));
        assert!(!budget.is_over_share(heavy.1));
        crowd.push(Held::new(&budget, 48, 32 * KIB, AtWork));
        assert!(budget.is_over_share(heavy.1) && !budget.is_over_share(crowd[47].1));
    }

    #[test]
    fn a_budget_full_of_light_clients_at_work_refuses_newcomers() {
        let budget = Budget::new(SIZE);
        let crowd: Vec<_> = (1..=512).map(|n| Held::new(&budget, n, 32 * KIB, AtWork)).collect();
        let newcomer = Key::from_bits(9999);
        assert!(evicted(&crowd) == 0 && budget.is_over_share(Some(newcomer)));
        assert!(!budget.has_taken_share(newcomer));
    }

    #[test]
    fn the_sum_is_exact_and_within_the_budget_whatever_stalled_clients_do() {
        let (budget, mut random) = (Budget::new(SIZE), fastrand::Rng::with_seed(15));
        let mut all: Vec<_> =
            (0..300).map(|n| (Held::new(&budget, n % 40, 0, Waiting(n)), 0)).collect();
        for now in 0..20_000 {
            let (held, bytes) = &mut all[random.usize(..300)];
            if held.2.is_evicted() {
                held.set(&budget, 0, now);
                held.2 = Arc::new(Presence::new(Waiting(now)));
            }
            *bytes = random.usize(..256 * KIB);
            held.set(&budget, *bytes, SECOND + now);
            let staying = all.iter().filter(|(held, _)| !held.2.is_evicted());
            assert_eq!(budget.used(), staying.map(|(_, bytes)| bytes).sum::<usize>());
            assert!(budget.used() <= SIZE);
        }
        all.iter_mut().for_each(|(held, _)| held.set(&budget, 0, 0));
        let is_empty = |shard: &Shard| shard.entries.is_empty() && shard.totals.is_empty();
        assert!(budget.shards.iter().all(|shard| is_empty(&shard.lock())));
    }
}
