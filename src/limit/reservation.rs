//! One request's way through all its limits: all or nothing.

use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use super::claim::State;
use super::shard::{Ask, Moment, Outcome};
use super::{Claim, Claims, Kind, Nanos, Unit, whole_seconds};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Admitted,
    /// Poll again at this time, or when the waker is called.
    Wait(Nanos),
    Denied(Denial),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Denial {
    /// The id of the claim with the longest wait.
    pub(crate) id: usize,
    /// The fewest whole seconds, at least one, after which no limit would refuse the request.
    pub(crate) retry_after: u64,
}

/// Holds the cost in each limit in turn, and spends it in all once it has passed the last.
/// A reservation that is neither denied nor settled must be abandoned, or its holds stay for good.
#[derive(Default)]
pub(crate) struct Reservation<'a> {
    claims: Claims<'a>,
    /// The claim to take next.
    next: usize,
    due: Nanos,
    progress: Progress,
    pub(crate) goal: Goal,
}

/// How far a poll takes a request whose limits all have room.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Goal {
    #[default]
    Spend,
    /// Redis or the upstream's queue comes next, so nothing is spent until the caller says so.
    Hold,
    /// More limits will be added. A pause is waited out with those.
    HoldEarly,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Progress {
    #[default]
    Arrived,
    Waiting,
    Admitted,
    Closed,
}

impl<'a> Reservation<'a> {
    pub(crate) fn new(mut claims: Claims<'a>, now: Nanos) -> Self {
        put_in_order(&mut claims);
        Self { claims, due: now, ..Self::default() }
    }

    /// Takes on further limits, `elapsed` after its last poll. What it holds stays held.
    pub(crate) fn add(&mut self, mut claims: Claims<'a>, elapsed: Nanos) {
        put_in_order(&mut claims);
        match self.claims.is_empty() {
            true => self.claims = claims,
            false => self.claims.append(&mut claims),
        }
        (self.due, self.progress) = (self.due + elapsed, Progress::Arrived);
    }

    pub(crate) fn claims(&self) -> &[Claim<'a>] {
        &self.claims
    }

    /// Goes as far as it can. The request is not admitted before `paused_until`.
    pub(crate) fn poll(&mut self, now: Nanos, paused_until: Nanos, waker: &Waker) -> Step {
        if self.progress == Progress::Arrived {
            self.progress = Progress::Waiting;
            if let Some(banned) = self.claims.iter().position(|c| c.banned_until(now).is_some()) {
                self.claims.iter_mut().for_each(Claim::withdraw);
                return self.deny(banned, now);
            }
        }
        while self.next < self.claims.len() {
            let last = self.next + 1 == self.claims.len()
                && paused_until <= now
                && self.goal == Goal::Spend;
            let claim = &mut self.claims[self.next];
            let place = match claim.state {
                State::InLine(place) => Some(place),
                _ if claim.cost == 0 => {
                    self.next += 1;
                    continue;
                }
                _ => None,
            };
            if let Some(place) = place {
                claim.waited = now.saturating_sub(place.joined).max(1);
            }
            let moment = Moment { now, due: self.due.max(paused_until.min(now)) };
            let spend = last && claim.is_spent_on_admission();
            match claim.limit.memory.counts.take(claim.ask(), moment, spend, place, waker) {
                Outcome::Held { due } => (claim.state, self.due) = (State::Held, due),
                Outcome::Spent { due, standing } => {
                    (claim.state, claim.standing, self.due) = (State::Closed, Some(standing), due);
                }
                Outcome::Waiting { place, until } => {
                    claim.state = State::InLine(place);
                    let wake_at = place.wake_at(&claim.rule.queue, until, paused_until, now);
                    return wake_at.map_or_else(|| self.refuse(now), Step::Wait);
                }
                Outcome::Refused if claim.limit.charging.dry_run => {
                    (claim.state, claim.would_refuse) = (State::Closed, true);
                    if claim.limit.charging.refused_too {
                        claim.limit.memory.counts.spend_refused(claim.ask(), now);
                    }
                }
                Outcome::Refused => return self.refuse(now),
            }
            self.next += 1;
        }
        if paused_until > now && self.goal != Goal::HoldEarly {
            return Step::Wait(paused_until);
        }
        self.due = self.due.max(paused_until.min(now));
        if self.goal == Goal::Spend {
            self.spend(now);
        }
        Step::Admitted
    }

    /// Spends what was held only to pass the other limits.
    pub(crate) fn spend(&mut self, now: Nanos) {
        self.spend_ahead(now, |_| true);
        let held = self.claims.iter_mut().filter(|claim| claim.state == State::Held);
        held.for_each(|claim| claim.begin_slot(now));
        self.progress = Progress::Admitted;
    }

    /// Spends some of that before the request is admitted.
    pub(crate) fn spend_ahead(&mut self, now: Nanos, is_due: impl Fn(&Claim) -> bool) {
        let moment = Moment { now, due: self.due };
        for claim in &mut self.claims {
            if claim.state == State::Held && claim.is_spent_on_admission() && is_due(claim) {
                claim.settle(moment, claim.cost.into());
            }
        }
    }

    /// Fills in each claim's standing, in place of any poll.
    pub(crate) fn survey(&mut self, now: Nanos) {
        self.progress = Progress::Closed;
        self.claims.iter_mut().for_each(|claim| claim.standing = Some(claim.survey(now).0));
    }

    fn refuse(&mut self, now: Nanos) -> Step {
        self.abandon(now);
        let Claim { limit, rule, ban_key, .. } = self.claims[self.next];
        if let (Some(ban), Some(key)) = (&limit.ban, ban_key)
            && limit.memory.bans.strike(key, ban, rule.max_keys, now)
        {
            limit.memory.tally.bans.fetch_add(1, Relaxed);
            self.claims[self.next].bans_until =
                limit.memory.bans.banned_until(key, now).unwrap_or(now);
        }
        self.deny(self.next, now)
    }

    /// Asks every limit, since one that was never reached may need a longer wait than `refuser`.
    fn deny(&mut self, refuser: usize, now: Nanos) -> Step {
        self.progress = Progress::Closed;
        let mut longest = (now, true, self.claims[refuser].id);
        for (index, claim) in self.claims.iter_mut().enumerate() {
            let named = index == refuser || claim.banned_until(now).is_some();
            if claim.limit.charging.dry_run || (claim.cost == 0 && !named) {
                continue;
            }
            let (standing, mut retry_at) = claim.survey(now);
            let refuses = index == refuser || claim.rule.queue.places == 0;
            if refuses && standing.remaining < claim.cost.into() && retry_at == now {
                retry_at = claim.slot_expected_at(now);
            }
            claim.standing = Some(standing);
            if claim.limit.counts(Unit::LlmTokens)
                && retry_at > now
                && claim.fits_but_for_holds(now)
            {
                retry_at = claim.tokens_expected_at(retry_at, now);
            }
            longest = longest.max((retry_at, index == refuser, claim.id));
        }
        let (retry_at, _, id) = longest;
        Step::Denied(Denial { id, retry_after: whole_seconds(retry_at - now).max(1) })
    }

    /// Charges the limits that waited for the response. Concurrency slots stay held.
    /// `reported` gives the cost that the response states for a claim, if it states one.
    pub(crate) fn charge_response(
        &mut self,
        now: Nanos,
        status: u16,
        reported: impl Fn(&Claim<'_>) -> Option<u64>,
    ) {
        for claim in self.claims.iter_mut().filter(|claim| claim.state == State::Held) {
            match claim.outlasts_head(&reported) {
                true => claim.standing = Some(claim.survey(now).0),
                false => claim.settle(Moment::at(now), claim.charge(status, &reported)),
            }
        }
    }

    fn holding_tokens(&mut self) -> impl Iterator<Item = &mut Claim<'a>> {
        let holds = |it: &&mut Claim| it.state == State::Held && it.limit.counts(Unit::LlmTokens);
        self.claims.iter_mut().filter(holds)
    }

    /// Raises the holds of tokens to so many, whether or not they fit.
    pub(crate) fn hold_tokens(&mut self, now: Nanos, tokens: u64) {
        for claim in self.holding_tokens() {
            let more = claim.fitting(tokens).saturating_sub(claim.cost);
            claim.limit.memory.counts.hold(Ask { cost: more, ..claim.ask() }, now);
            claim.cost += more;
        }
    }

    /// Turns the holds of tokens into a charge of so many.
    pub(crate) fn charge_tokens(&mut self, now: Nanos, tokens: u64) {
        self.holding_tokens().for_each(|claim| claim.settle(Moment::at(now), tokens));
    }

    /// The same for a response that has ended, so its slots are freed too.
    pub(crate) fn settle(&mut self, now: Nanos, status: u16, cost: impl Fn(&Claim) -> Option<u64>) {
        self.charge_response(now, status, cost);
        self.abandon(now);
    }

    pub(crate) fn holds_anything(&self) -> bool {
        self.claims.iter().any(|claim| claim.state == State::Held)
    }

    /// Whether abandoning it would change anything.
    pub(crate) fn is_open(&self) -> bool {
        match self.progress {
            Progress::Arrived | Progress::Waiting => !self.claims.is_empty(),
            Progress::Admitted => self.holds_anything(),
            Progress::Closed => false,
        }
    }

    /// Ends the request. Before admission it is charged nothing. After it, a limit that awaits the
    /// response is charged whatever the status, or leaving early would make guesses free.
    pub(crate) fn abandon(&mut self, now: Nanos) {
        let progress = std::mem::replace(&mut self.progress, Progress::Closed);
        for claim in &mut self.claims {
            let is_slot = claim.limit.kind == Kind::Concurrency;
            if progress == Progress::Admitted && claim.state == State::Held && !is_slot {
                claim.settle(Moment::at(now), claim.cost.into());
                continue;
            }
            let uncharged = progress == Progress::Waiting && claim.state != State::Closed;
            if uncharged && claim.limit.charging.refused_too && claim.cost > 0 {
                claim.limit.memory.counts.spend_refused(claim.ask(), now);
            }
            claim.end_slot(|| now);
            claim.withdraw();
        }
    }
}

/// A flood that held an aggregate limit while it waited on its own would starve polite clients.
fn put_in_order(claims: &mut Claims) {
    claims.sort_by_key(|claim| (claim.is_aggregate, claim.rule.queue.places > 0));
}
