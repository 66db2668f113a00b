//! One request's way through all its limits: all or nothing.

use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use super::claim::Stage;
use super::shard::{Moment, Outcome};
use super::{Claim, Claims, ConcurrencyGuard, Kind, Nanos, whole_seconds};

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
pub(crate) struct Reservation<'a> {
    claims: Claims<'a>,
    /// The claim to take next.
    next: usize,
    due: Nanos,
    progress: Progress,
    /// Other limits come after these, so nothing is spent until the caller says so.
    only_holds: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Arrived,
    Waiting,
    Admitted,
    Closed,
}

impl<'a> Reservation<'a> {
    pub(crate) fn new(mut claims: Claims<'a>, now: Nanos) -> Self {
        // A flood that held a shared limit while it waited on its own would starve polite clients.
        claims.sort_by_key(|claim| (claim.is_aggregate, claim.rule.queue.places > 0));
        Self { claims, next: 0, due: now, progress: Progress::Arrived, only_holds: false }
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
            let last =
                self.next + 1 == self.claims.len() && paused_until <= now && !self.only_holds;
            let claim = &mut self.claims[self.next];
            let (place, joined) = match claim.stage {
                Stage::InLine { place, joined } => (Some(place), joined),
                _ if claim.cost == 0 => {
                    self.next += 1;
                    continue;
                }
                _ => (None, now),
            };
            if place.is_some() {
                claim.waited = now.saturating_sub(joined).max(1);
            }
            let moment = Moment { now, due: self.due.max(paused_until.min(now)) };
            let spend = last && claim.is_spent_on_admission();
            match claim.limit.memory.counts.take(claim.ask(), moment, spend, place, waker) {
                Outcome::Held { due } => (claim.stage, self.due) = (Stage::Held, due),
                Outcome::Spent { due, standing } => {
                    (claim.stage, claim.standing, self.due) = (Stage::Closed, Some(standing), due);
                }
                Outcome::Waiting { place, until } => {
                    claim.stage = Stage::InLine { place, joined };
                    let deadline = claim.rule.queue.deadline(joined, paused_until);
                    if now >= deadline {
                        return self.refuse(now);
                    }
                    return Step::Wait(until.min(deadline));
                }
                Outcome::Refused if claim.limit.charging.dry_run => {
                    (claim.stage, claim.would_refuse) = (Stage::Closed, true);
                    if claim.limit.charging.refused_too {
                        claim.limit.memory.counts.spend_refused(claim.ask(), now);
                    }
                }
                Outcome::Refused => return self.refuse(now),
            }
            self.next += 1;
        }
        if paused_until > now {
            return Step::Wait(paused_until);
        }
        self.due = self.due.max(paused_until);
        if !self.only_holds {
            self.spend(now);
        }
        Step::Admitted
    }

    pub(crate) fn only_hold(&mut self) {
        self.only_holds = true;
    }

    /// Spends what was held only to pass the other limits.
    pub(crate) fn spend(&mut self, now: Nanos) {
        self.spend_ahead(now, |_| true);
        self.progress = Progress::Admitted;
    }

    /// Spends some of that before the request is admitted.
    pub(crate) fn spend_ahead(&mut self, now: Nanos, is_due: impl Fn(&Claim) -> bool) {
        let moment = Moment { now, due: self.due };
        for claim in &mut self.claims {
            if claim.stage == Stage::Held && claim.is_spent_on_admission() && is_due(claim) {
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
            let (standing, retry_at) = claim.survey(now);
            claim.standing = Some(standing);
            longest = longest.max((retry_at, index == refuser, claim.id));
        }
        let (retry_at, _, id) = longest;
        Step::Denied(Denial { id, retry_after: whole_seconds(retry_at - now).max(1) })
    }

    /// Charges the limits that waited for the response, and hands over the concurrency slots.
    /// `reported` gives the cost that the response states for a claim, if it states one.
    pub(crate) fn settle(
        &mut self,
        now: Nanos,
        status: u16,
        reported: impl Fn(&Claim<'_>) -> Option<u64>,
    ) -> ConcurrencyGuard {
        self.progress = Progress::Closed;
        let mut guard = ConcurrencyGuard::default();
        for claim in self.claims.iter_mut().filter(|claim| claim.stage == Stage::Held) {
            if claim.limit.kind == Kind::Concurrency {
                (claim.standing, claim.stage) = (Some(claim.survey(now).0), Stage::Closed);
                guard.keep(&claim.limit.memory, claim.key, claim.cost);
            } else {
                claim.settle(Moment::at(now), claim.charge(status, &reported));
            }
        }
        guard
    }

    pub(crate) fn holds_anything(&self) -> bool {
        self.claims.iter().any(|claim| claim.stage == Stage::Held)
    }

    /// Whether abandoning it would change anything.
    pub(crate) fn is_open(&self) -> bool {
        match self.progress {
            Progress::Arrived | Progress::Waiting => true,
            Progress::Admitted => self.holds_anything(),
            Progress::Closed => false,
        }
    }

    /// Ends a request that got no response. Before admission it is charged nothing. After it, it
    /// is charged whatever the status would have been, or leaving early would make guesses free.
    pub(crate) fn abandon(&mut self, now: Nanos) {
        let progress = std::mem::replace(&mut self.progress, Progress::Closed);
        for claim in &mut self.claims {
            if progress == Progress::Admitted && claim.stage == Stage::Held {
                claim.settle(Moment::at(now), claim.cost.into());
                continue;
            }
            let uncharged = progress == Progress::Waiting && claim.stage != Stage::Closed;
            if uncharged && claim.limit.charging.refused_too && claim.cost > 0 {
                claim.limit.memory.counts.spend_refused(claim.ask(), now);
            }
            claim.withdraw();
        }
    }
}
