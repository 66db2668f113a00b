//! What a request needs from one limit.

use super::line::Place;
use super::shard::{Ask, Moment};
use super::{BanScope, Key, Kind, Limit, Nanos, Rule, Standing, Unit};

#[derive(Clone)]
pub(crate) struct Claim<'a> {
    pub(crate) limit: &'a Limit,
    /// The caller's number for the limit.
    pub(crate) id: usize,
    pub(crate) rule: Rule,
    pub(crate) key: Key,
    /// With no cost the limit is not consulted, though a ban still applies.
    pub(crate) cost: u32,
    /// What a ban falls on, if anything: the key, or the client's address.
    pub(crate) ban_key: Option<Key>,
    /// Many clients have this key.
    pub(crate) is_aggregate: bool,
    /// The request's bodies are metered for it, whatever the cost of getting in.
    pub(crate) is_metered: bool,
    /// What became of it, for the counters: a dry run had no room; how long it stood in line;
    /// and the end of the ban that its refusal began. Zero is for neither.
    pub(crate) would_refuse: bool,
    pub(crate) waited: Nanos,
    pub(crate) bans_until: Nanos,
    pub(super) state: State,
    /// When its request was admitted, while that holds a `concurrency` slot or tokens. Otherwise zero.
    pub(super) slot_since: Nanos,
    /// The key's standing once this request was charged or refused.
    pub(crate) standing: Option<Standing>,
}

/// On the heap, since copying claims from step to step costs more than allocating them.
pub(crate) type Claims<'a> = Vec<Claim<'a>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Ahead,
    InLine(Place),
    Held,
    Closed,
}

impl<'a> Claim<'a> {
    pub(crate) fn new(limit: &'a Limit, id: usize, rule: &Rule, key: Key, cost: u32) -> Self {
        let ban_key = limit.ban.is_some_and(|ban| ban.scope == BanScope::Key).then_some(key);
        let (state, standing) = (State::Ahead, None);
        Self {
            limit,
            id,
            rule: *rule,
            key,
            cost,
            ban_key,
            is_aggregate: false,
            is_metered: false,
            would_refuse: false,
            waited: 0,
            bans_until: 0,
            state,
            slot_since: 0,
            standing,
        }
    }

    /// What a response with this status costs. `reported` is the cost that it states, if any.
    pub(crate) fn charge(&self, status: u16, reported: impl Fn(&Claim) -> Option<u64>) -> u64 {
        // A quota of bytes was only asked whether one is left. They are charged as they flow.
        if self.limit.charges_status(status) && !self.limit.counts(Unit::Bytes) {
            reported(self).unwrap_or(self.cost.into())
        } else {
            0
        }
    }

    /// Whether its hold goes on after the response's head: a slot, or tokens not yet `reported`.
    pub(crate) fn outlasts_head(&self, reported: impl Fn(&Claim) -> Option<u64>) -> bool {
        self.limit.kind == Kind::Concurrency
            || (self.limit.counts(Unit::LlmTokens) && reported(self).is_none())
    }

    /// The cost, if it were so many units. It is never more than the limit can hold.
    pub(crate) fn fitting(&self, units: u64) -> u32 {
        units.min(self.rule.quota.capacity).try_into().unwrap_or(u32::MAX)
    }

    /// Where Redis's answer for this key is cached. It holds for one cost and depth only. The hash is
    /// this process's own, as anyone can work out the fleet's and could aim many keys at one place.
    pub(crate) fn cache_key(&self, key: Key, cost: u64) -> Key {
        let mut hasher = self.limit.memory.hasher();
        let depth = if cost == 0 { 0 } else { self.rule.quota.capacity };
        hasher.part(0, [key.to_bits(), cost, depth].map(u64::to_le_bytes).as_flattened());
        hasher.finish()
    }

    pub(super) fn ask(&self) -> Ask<'_> {
        Ask { key: self.key, rule: &self.rule, cost: self.cost }
    }

    pub(crate) fn is_spent_on_admission(&self) -> bool {
        self.limit.kind != Kind::Concurrency && !self.limit.settles_on_response()
    }

    /// The key's standing, bans aside. It changes nothing.
    pub(crate) fn look(&self, now: Nanos) -> Standing {
        self.limit.memory.counts.look(self.ask(), now)
    }

    pub(crate) fn set_used(&self, now: Nanos, units: u64) {
        self.limit.memory.counts.set_used(self.ask(), now, now, units);
    }

    /// Charges the key without a hold.
    pub(crate) fn spend(&self, now: Nanos, units: u64) {
        self.limit.memory.counts.settle(Ask { cost: 0, ..self.ask() }, Moment::at(now), units);
    }

    pub(crate) fn pardon(&self) {
        self.ban_key.inspect(|key| self.limit.memory.bans.pardon(*key));
    }

    pub(crate) fn banned_until(&self, now: Nanos) -> Option<Nanos> {
        self.limit.memory.bans.banned_until(self.ban_key?, now)
    }

    /// The key's standing, and when this claim would next be granted, a ban included.
    pub(crate) fn survey(&self, now: Nanos) -> (Standing, Nanos) {
        let holds_count = self.limit.charging.statuses.is_empty();
        let (standing, retry_at) = self.limit.memory.counts.survey(self.ask(), now, holds_count);
        let retry_at = if self.cost == 0 { now } else { retry_at };
        match self.banned_until(now) {
            None => (standing, retry_at),
            Some(until) => {
                let next_at = until.max(retry_at);
                (
                    Standing { remaining: 0, next_at, reset_at: until.max(standing.reset_at) },
                    next_at,
                )
            }
        }
    }

    /// Whether it would be granted if the requests in progress gave back what they hold.
    pub(super) fn fits_but_for_holds(&self, now: Nanos) -> bool {
        self.banned_until(now).is_none()
            && self.limit.memory.counts.survey(self.ask(), now, false).1 <= now
    }

    pub(super) fn settle(&mut self, moment: Moment, units: u64) {
        self.standing = Some(self.limit.memory.counts.settle(self.ask(), moment, units));
        self.end_slot(|| moment.now);
        self.state = State::Closed;
    }

    pub(super) fn withdraw(&mut self) {
        let counts = &self.limit.memory.counts;
        match std::mem::replace(&mut self.state, State::Closed) {
            State::InLine(place) => counts.leave_line(self.key, place),
            State::Held => counts.release(self.key, self.cost),
            State::Ahead | State::Closed => {}
        }
    }
}
