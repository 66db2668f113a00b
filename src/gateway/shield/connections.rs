//! The open connections by address, and which of them gives way to a new one.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::sync::Arc;

use slab::Slab;

use super::presence::{Activity, Presence, UNREAD};
use crate::limit::{Key, MILLISECOND, Nanos, SECOND};

/// Without this, the connections of one burst would push each other out before any was served.
const GRACE_AMONG_EQUALS: Nanos = 100 * MILLISECOND;
const GRACE_FROM_HEAVIER: Nanos = SECOND;
/// A ranking looks at every connection, so it is kept for at least this long for each.
const RANKING_KEPT_PER_CONNECTION: Nanos = 1000;
/// And so many times as long while it still has a connection to offer.
const KEPT_WHILE_USEFUL: Nanos = 16;
/// The workers are behind when so many connections have come since the oldest unread one.
const BEHIND_FROM: usize = 16;
/// A worker that takes longer to read a new connection is stuck, and not worth waiting for.
const READ_WITHIN: Nanos = SECOND;

#[derive(Default)]
pub(super) struct Connections {
    members: Slab<Member>,
    open: HashMap<Key, usize>,
    leaving: usize,
    ranking: BinaryHeap<Rank>,
    ranked_at: Option<Nanos>,
    /// The latest connections and when they came, from the oldest that is unread.
    arrivals: VecDeque<(Nanos, Arc<Presence>)>,
}

/// The greatest gives way first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    weight: usize,
    evictable_from: Reverse<Nanos>,
    slot: usize,
}

struct Member {
    source: Option<Key>,
    presence: Arc<Presence>,
    is_leaving: bool,
}

impl Connections {
    pub(super) fn open(&self, source: Key) -> usize {
        self.open.get(&source).copied().unwrap_or(0)
    }

    pub(super) fn staying(&self) -> usize {
        self.members.len() - self.leaving
    }

    pub(super) fn leaving(&self) -> usize {
        self.leaving
    }

    pub(super) fn enter(&mut self, source: Option<Key>, now: Nanos) -> (usize, Arc<Presence>) {
        let presence = Arc::new(Presence::new(Activity::Unread));
        self.forget_read_arrivals(now);
        self.arrivals.push_back((now, presence.clone()));
        let slot = self.members.insert(Member {
            source: None,
            presence: presence.clone(),
            is_leaving: false,
        });
        source.into_iter().for_each(|source| self.assign(slot, source, now));
        (slot, presence)
    }

    pub(super) fn assign(&mut self, slot: usize, source: Key, now: Nanos) {
        if let Some(member) = self.members.get_mut(slot).filter(|member| !member.is_leaving) {
            member.source = Some(source);
            *self.open.entry(source).or_default() += 1;
        }
        // Or a flood could fill the gateway with connections that are too new to be ranked.
        if self.is_ranking_fresh(1, now) {
            self.ranking.extend(self.rank_of(slot, now));
        }
    }

    pub(super) fn leave(&mut self, slot: usize) {
        let Some(member) = self.members.try_remove(slot) else { return };
        self.leaving -= usize::from(member.is_leaving);
        self.discount(member.source);
    }

    fn discount(&mut self, source: Option<Key>) {
        match source.map(|source| self.open.entry(source)) {
            Some(Entry::Occupied(open)) if *open.get() == 1 => drop(open.remove()),
            Some(Entry::Occupied(mut open)) => *open.get_mut() -= 1,
            _ => {}
        }
    }

    /// A trusted proxy weighs nothing, and so less than an address with no connection yet.
    fn weight(&self, source: Option<Key>) -> usize {
        source.map_or(0, |source| 1 + self.open(source))
    }

    /// Picks the connection that has been idle or stalled longest, of the heaviest address with one.
    /// An address with fewer than `spared_below` connections loses none.
    pub(super) fn make_room(
        &mut self,
        newcomer: Option<Key>,
        spared_below: usize,
        now: Nanos,
    ) -> Option<&Presence> {
        let slot = self.find(newcomer, spared_below, now)?;
        self.leaving += 1;
        self.members[slot].is_leaving = true;
        let source = self.members[slot].source.take();
        self.discount(source);
        Some(&self.members[slot].presence)
    }

    /// Whether there is no room for a new address only until the workers have caught up.
    pub(super) fn is_behind(&mut self, new_address: Key, now: Nanos) -> bool {
        self.forget_read_arrivals(now);
        self.arrivals.len() >= BEHIND_FROM && self.find(Some(new_address), 0, now).is_none()
    }

    fn forget_read_arrivals(&mut self, now: Nanos) {
        let is_over = |(came, presence): &mut (Nanos, Arc<Presence>)| {
            presence.activity() != Activity::Unread || now >= *came + READ_WITHIN
        };
        while self.arrivals.pop_front_if(is_over).is_some() {}
    }

    fn is_ranking_fresh(&self, factor: Nanos, now: Nanos) -> bool {
        let kept = factor * self.members.len() as Nanos * RANKING_KEPT_PER_CONNECTION;
        self.ranked_at.is_some_and(|ranked_at| now < ranked_at + kept)
    }

    fn find(&mut self, newcomer: Option<Key>, spared_below: usize, now: Nanos) -> Option<usize> {
        if !self.is_ranking_fresh(KEPT_WHILE_USEFUL, now) {
            self.ranking.clear();
        }
        let chosen = self.choose(newcomer, spared_below, now);
        if chosen.is_some() || self.is_ranking_fresh(1, now) {
            return chosen;
        }
        self.ranking =
            self.members.iter().filter_map(|(slot, _)| self.rank_of(slot, now)).collect();
        self.ranked_at = Some(now);
        self.choose(newcomer, spared_below, now)
    }

    /// The first of the ranking, if it must give way.
    fn choose(&mut self, newcomer: Option<Key>, spared_below: usize, now: Nanos) -> Option<usize> {
        let Rank { weight, evictable_from: Reverse(since), slot } = self.first(now)?;
        let grace = match self.weight(newcomer) {
            _ if weight < spared_below => return None,
            1.. if weight == 0 => return None,
            // The only connection of an address is read before even a trusted proxy may have its place.
            own if weight > own.max(usize::from(since == UNREAD)) + 1 => 0,
            own if weight >= own => GRACE_AMONG_EQUALS,
            _ => GRACE_FROM_HEAVIER,
        };
        (now.saturating_sub(since) >= grace).then_some(slot)
    }

    /// Since the ranking, a connection may have been at work or have left its slot to another, and
    /// its address may have paid enough. It is then ranked anew.
    fn first(&mut self, now: Nanos) -> Option<Rank> {
        loop {
            let ranked = *self.ranking.peek()?;
            let rank = self.rank_of(ranked.slot, now);
            // With exact weights, each eviction would move all the connections of its address.
            if let Some(rank) = rank
                && rank.evictable_from == ranked.evictable_from
                && 4 * rank.weight >= 3 * ranked.weight
            {
                return Some(rank);
            }
            self.ranking.pop();
            self.ranking.extend(rank);
        }
    }

    /// None unless it is unread, idle or stalled.
    fn rank_of(&self, slot: usize, now: Nanos) -> Option<Rank> {
        let member = self.members.get(slot).filter(|member| !member.is_leaving)?;
        let since = member.presence.evictable_from();
        let rank =
            || Rank { weight: self.weight(member.source), evictable_from: Reverse(since), slot };
        (since <= now || since == UNREAD).then(rank)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LATER: Nanos = 10 * SECOND;

    fn address(number: u64) -> Option<Key> {
        Some(Key::from_bits(number))
    }

    /// One connection for each source, opened a millisecond apart.
    fn connections_of(sources: &[Option<Key>]) -> (Connections, Vec<Arc<Presence>>) {
        let mut connections = Connections::default();
        let times = (0..).map(|n| n * MILLISECOND);
        let all = sources.iter().zip(times).map(|(source, at)| {
            let (_, presence) = connections.enter(*source, at);
            presence.note_read(at);
            presence
        });
        let all = all.collect();
        (connections, all)
    }

    fn victim(
        connections: &mut Connections,
        all: &[Arc<Presence>],
        by: Option<Key>,
        now: Nanos,
    ) -> isize {
        let chosen = connections.make_room(by, 0, now);
        let position = chosen.and_then(|one| all.iter().position(|p| std::ptr::eq(&**p, one)));
        position.map_or(-1, |position| position as isize)
    }

    #[test]
    fn the_heaviest_address_gives_way_first_and_a_working_connection_never() {
        let (mut connections, all) = connections_of(&[1, 2, 2, 2, 2, 3].map(address));
        all[1].set_activity(Activity::AtWork);
        let order = (0..6).map(|n| victim(&mut connections, &all, address(9), LATER + n * SECOND));
        assert_eq!(order.collect::<Vec<_>>(), [2, 3, 4, 0, 5, -1]);
        assert_eq!((connections.staying(), connections.leaving()), (1, 5));
        (0..6).for_each(|slot| connections.leave(slot));
        assert_eq!(
            (connections.staying(), connections.leaving(), connections.open.len()),
            (0, 0, 0)
        );
    }

    #[test]
    fn a_flood_of_fresh_connections_gives_way_to_others_but_not_to_itself() {
        let (mut connections, all) = connections_of(&[1, 2, 2, 2].map(address));
        assert_eq!(victim(&mut connections, &all, address(2), 5 * MILLISECOND), -1);
        assert_eq!(victim(&mut connections, &all, address(9), 5 * MILLISECOND), 1);
        assert_eq!(victim(&mut connections, &all, address(2), LATER), 2);
    }

    #[test]
    fn a_fresh_connection_in_a_ranked_slot_does_not_shelter_the_idle_ones_behind_it() {
        let (mut connections, all) = connections_of(&[1, 2, 3].map(address));
        assert_eq!(victim(&mut connections, &all, address(8), LATER), 0);
        connections.leave(1);
        assert_eq!(connections.enter(address(8), LATER).0, 1);
        assert_eq!(victim(&mut connections, &all, address(9), LATER), 2);
    }

    #[test]
    fn a_trusted_proxy_gives_way_only_to_another() {
        let (mut connections, all) = connections_of(&[None, None, address(1)]);
        assert_eq!(victim(&mut connections, &all, address(2), LATER), 2);
        assert_eq!(victim(&mut connections, &all, address(2), 2 * LATER), -1);
        assert_eq!(victim(&mut connections, &all, None, 3 * LATER), 0);
    }

    #[test]
    fn the_time_that_a_worker_takes_to_read_a_connection_is_not_idle_time() {
        let mut connections = Connections::default();
        let all = [connections.enter(address(1), 0).1];
        assert_eq!(
            [address(9), None].map(|by| victim(&mut connections, &all, by, LATER)),
            [-1, -1]
        );
        all[0].note_read(LATER);
        let times = [GRACE_AMONG_EQUALS - 1, GRACE_AMONG_EQUALS].map(|time| LATER + time);
        assert_eq!(times.map(|now| victim(&mut connections, &all, address(9), now)), [-1, 0]);
    }

    #[test]
    fn a_burst_of_newcomers_finds_every_idle_connection() {
        let (mut connections, all) = connections_of(&Vec::from_iter((1..=200).map(address)));
        assert!((0..200).all(|n| victim(&mut connections, &all, address(999), LATER) == n));
    }

    #[test]
    fn an_address_that_has_paid_shelters_nobody_with_its_last_connection() {
        let (mut connections, all) = connections_of(&[1, 2, 2].map(address));
        all[1..].iter().for_each(|presence| presence.set_activity(Activity::Idle(LATER)));
        let order = [(); 3].map(|()| victim(&mut connections, &all, address(9), LATER));
        assert_eq!(order, [2, 0, -1]);
    }

    #[test]
    fn a_flood_that_came_after_the_ranking_gives_way_though_it_is_unread() {
        let (mut connections, all) = connections_of(&[address(1)]);
        all[0].set_activity(Activity::AtWork);
        assert_eq!(victim(&mut connections, &all, address(9), LATER), -1);
        let flood = [(); 2].map(|()| connections.enter(address(2), LATER).1);
        assert_eq!(victim(&mut connections, &flood, address(9), LATER), 1);
    }

    #[test]
    fn newcomers_wait_for_workers_that_are_behind_unless_there_is_room_or_one_is_stuck() {
        let (mut connections, idle) = connections_of(&[address(99)]);
        let enter = |number| connections.enter(address(number as u64), LATER).1;
        let unread = Vec::from_iter((1..=BEHIND_FROM).map(enter));
        let is_behind = |all: &mut Connections, now| all.is_behind(Key::from_bits(999), now);
        assert!(!is_behind(&mut connections, LATER));
        idle[0].set_activity(Activity::AtWork);
        assert!(is_behind(&mut connections, LATER));
        unread[0].set_activity(Activity::AtWork);
        assert!(!is_behind(&mut connections, LATER));
        connections.enter(address(50), LATER);
        assert!(is_behind(&mut connections, LATER + READ_WITHIN - 1));
        assert!(!is_behind(&mut connections, LATER + READ_WITHIN));
    }
}
