//! A request's way through the limits that are kept in Redis.

mod attempt;
mod lines;
mod notes;

use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use tokio::time::sleep_until;

use super::{Declined, Door, Seat};
use crate::clock;
use crate::limit::{
    CATCH_UP, Claim, Claims, Denial, Kind, Lease, MILLISECOND, Nanos, OnFailure, whole_seconds,
};
use crate::store::redis::{Hold, Link, Op, Status, Verb};
use attempt::{Obstacle, Obstacles};
use lines::{Lines, Place};
use notes::{Notes, Receipt};

/// Redis does not say when a request in progress ends, so the first in line asks this often.
const ASK_AGAIN_AFTER: Nanos = 25 * MILLISECOND;
/// And at least this often, so that a reset or a raised limit reaches a line too.
const LONGEST_SLEEP: Nanos = 500 * MILLISECOND;

/// What all workers keep beside Redis. It outlives a reload.
#[derive(Default)]
pub(crate) struct Common {
    notes: Notes,
    lines: Lines,
}

pub(super) struct SharedPass<'p> {
    link: &'p Rc<Link>,
    common: &'p Common,
    pub(super) claims: Claims<'p>,
    /// These three refer to claims by position.
    holds: Vec<(usize, Hold)>,
    drawn: SmallVec<[(usize, Receipt); 1]>,
    failed: Vec<usize>,
    is_admitted: bool,
}

impl<'p> SharedPass<'p> {
    pub(super) fn new(mut claims: Claims<'p>, link: &'p Rc<Link>, common: &'p Common) -> Self {
        claims.sort_by_key(|claim| claim.shared);
        let (holds, drawn, failed) = (Vec::new(), SmallVec::new(), Vec::new());
        Self { link, common, claims, holds, drawn, failed, is_admitted: false }
    }

    /// Takes from every limit whose server answers, waiting in line where the limit has a queue.
    pub(super) async fn take(
        &mut self,
        door: &Door<'_>,
        departure: impl Future<Output = ()>,
    ) -> Result<(), Declined> {
        let lines = &self.common.lines;
        let has_queue = |claim: &Claim| claim.rule.queue.places > 0 && claim.cost > 0;
        if !self.claims.iter().any(|claim| has_queue(claim) && lines.has_line(claim)) {
            let obstacles = self.attempt(0).await;
            if obstacles.is_empty() {
                return Ok(());
            } else if !self.can_wait_for(&obstacles) {
                return Err(self.deny(&obstacles).await);
            }
            return Box::pin(self.queue(obstacles, door, pin!(departure))).await;
        }
        Box::pin(self.queue(Obstacles::new(), door, pin!(departure))).await
    }

    fn can_wait_for(&self, obstacles: &[Obstacle]) -> bool {
        obstacles
            .iter()
            .all(|obstacle| !obstacle.is_ban && self.claims[obstacle.claim].rule.queue.places > 0)
    }

    /// Lines are joined in the order of the claims, a client's own before shared ones. A request
    /// that must wait for an earlier one leaves the later ones, so it holds up nobody there.
    async fn queue(
        &mut self,
        mut obstacles: Obstacles,
        door: &Door<'_>,
        mut departure: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<(), Declined> {
        let (lines, began) = (&self.common.lines, clock::now());
        let mut seat: Option<Seat> = None;
        let mut places: Vec<Option<Place>> = self.claims.iter().map(|_| None).collect();
        loop {
            let first = obstacles.iter().min_by_key(|obstacle| obstacle.claim).copied();
            let passed = places.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
            let mut ahead = (passed..places.len()).filter(|index| {
                let claim = &self.claims[*index];
                claim.rule.queue.places > 0 && claim.cost > 0 && lines.has_line(claim)
            });
            let Some(index) = first.map(|obstacle| obstacle.claim).or_else(|| ahead.next()) else {
                obstacles = self.attempt(CATCH_UP.min(clock::now() - began)).await;
                if obstacles.is_empty() {
                    return Ok(());
                } else if !self.can_wait_for(&obstacles) {
                    return Err(self.deny(&obstacles).await);
                }
                continue;
            };

            places[index + 1..].fill_with(|| None);
            let (claim, now) = (&self.claims[index], clock::now());
            let ready_at = first.map(|obstacle| obstacle.retry_at);
            let joined = places[index].take().map_or_else(|| lines.join(claim, ready_at, now), Ok);
            let place = match joined {
                Ok(place) => places[index].insert(place),
                Err(retry_at) => {
                    return Err(self
                        .deny(&[Obstacle { claim: index, retry_at, is_ban: false }])
                        .await);
                }
            };
            if seat.is_none() {
                seat = Some(door.room.enter(door.seats).ok_or(Declined::TooManyWaiting)?);
            }
            let deadline = claim.rule.queue.deadline(place.joined.min(began), door.paused_until());
            let turn = async {
                place.reach_front().await;
                if let Some(ready_at) = ready_at {
                    place.note_ready_at(ready_at);
                    let is_known = ready_at > now
                        || claim.limit.kind.is_bucket() && claim.is_spent_on_admission();
                    let wake_at = if is_known { ready_at } else { now + ASK_AGAIN_AFTER };
                    sleep_until(clock::instant_of(wake_at.min(now + LONGEST_SLEEP))).await;
                }
                while door.paused_until() > clock::now() {
                    sleep_until(clock::instant_of(door.paused_until())).await;
                }
            };
            tokio::select! {
                biased;
                () = departure.as_mut() => return Err(Declined::ClientLeft),
                () = sleep_until(clock::instant_of(deadline)) => {
                    if claim.rule.queue.deadline(began, door.paused_until()) <= deadline {
                        let retry_at = ready_at.unwrap_or(now);
                        return Err(self.deny(&[Obstacle { claim: index, retry_at, is_ban: false }]).await);
                    }
                    obstacles = [Obstacle { claim: index, retry_at: now, is_ban: false }][..].into();
                }
                () = turn => obstacles.clear(),
            }
        }
    }

    /// Counts the refusal towards a ban, and names the limit with the longest wait.
    async fn deny(&mut self, obstacles: &[Obstacle]) -> Declined {
        let Some(refuser) = obstacles
            .iter()
            .max_by_key(|obstacle| (obstacle.is_ban, std::cmp::Reverse(obstacle.claim)))
        else {
            return Declined::StoreUnavailable;
        };
        let claim = &self.claims[refuser.claim];
        claim.limit.memory.tally.refused.fetch_add(1, Relaxed);
        let mut longest = obstacles
            .iter()
            .map(|o| (o.retry_at, self.claims[o.claim].id))
            .max()
            .unwrap_or_default();
        if refuser.is_ban {
            // Nothing is charged during a ban.
            self.is_admitted = true;
        } else if let Some(strike) = Op::on_ban(Verb::Strike, claim) {
            let (key, asked_at) = (strike.key, clock::now());
            for answer in self.link.ask(vec![strike]).answers().await {
                if matches!(answer.status, Status::Banned | Status::NewlyBanned) {
                    let bans = u64::from(answer.status == Status::NewlyBanned);
                    claim.limit.memory.tally.bans.fetch_add(bans, Relaxed);
                    self.common.notes.hear(claim, key, &answer, asked_at, clock::now());
                    longest = longest.max((clock::now() + answer.retry_in, claim.id));
                }
            }
        }
        let mut retry_at = longest.0;
        // This refusal's own charge moves the time at which there is room again.
        for claim in
            self.claims.iter().filter(|claim| claim.limit.charging.refused_too && !refuser.is_ban)
        {
            if claim.limit.kind.is_bucket()
                && obstacles.iter().any(|o| self.claims[o.claim].id == claim.id)
            {
                retry_at = retry_at.max(
                    clock::now() + claim.rule.quota.interval.saturating_mul(claim.cost.into()),
                );
            }
        }
        let retry_after = whole_seconds(retry_at.saturating_sub(clock::now())).max(1);
        Declined::OverLimit(Denial { id: longest.1, retry_after })
    }

    /// The claims that Redis failed on and that memory is to decide instead.
    pub(super) fn fall_back(&mut self) -> Result<Claims<'p>, Declined> {
        let mut local = Claims::new();
        for claim in self.failed.iter().map(|index| &self.claims[*index]) {
            match claim.limit.sharing.as_ref().map(|sharing| sharing.on_failure) {
                Some(OnFailure::Reject) if claim.cost > 0 && !claim.limit.charging.dry_run => {
                    return Err(Declined::StoreUnavailable);
                }
                Some(OnFailure::Local) => local.push(claim.alone()),
                _ => {}
            }
        }
        Ok(local)
    }

    /// The request goes on: what was held only to pass the other limits is spent.
    pub(super) fn commit(&mut self) {
        self.is_admitted = true;
        self.drawn.clear();
        self.holds.retain_mut(|(index, hold)| {
            let claim = &self.claims[*index];
            if claim.limit.kind != Kind::Concurrency {
                hold.units_on_drop = claim.cost.into();
            }
            if !claim.is_spent_on_admission() {
                hold.keep_alive();
            }
            !claim.is_spent_on_admission()
        });
    }

    pub(super) fn holds_anything(&self) -> bool {
        self.is_admitted && !self.holds.is_empty()
    }

    /// Charges what waited for the response, before the client can send its next request.
    /// Slots go into `lease`, or are freed here too if the response is whole already.
    pub(super) async fn settle(
        &mut self,
        charge: impl Fn(&Claim) -> u64,
        mut lease: Option<&mut Lease>,
    ) {
        let (asked_at, mut pending) = (clock::now(), Vec::new());
        for (index, hold) in self.holds.drain(..) {
            match (self.claims[index].limit.kind, &mut lease) {
                (Kind::Concurrency, Some(lease)) => lease.attach(hold),
                (Kind::Concurrency, None) => pending.push((None, hold.settle(0))),
                _ => pending.push((Some(index), hold.settle(charge(&self.claims[index])))),
            }
        }
        for (index, pending) in pending {
            let answer = pending.answers().await.into_iter().find(|a| a.status != Status::Failed);
            if let Some((index, answer)) = index.zip(answer) {
                self.claims[index].set_standing(answer.standing(asked_at));
            }
        }
    }

    /// Fills in each claim's standing, and takes nothing.
    pub(super) async fn survey(&mut self) {
        let asked_at = clock::now();
        let answers =
            self.ask(self.claims.iter().map(|claim| Op::new(Verb::Peek, claim)).collect()).await;
        for (index, answer) in answers.iter().enumerate() {
            match answer.status {
                Status::Failed => self.failed.push(index),
                _ => self.claims[index].set_standing(answer.standing(asked_at)),
            }
        }
        // Looking is no refusal.
        self.is_admitted = true;
    }
}

impl Drop for SharedPass<'_> {
    fn drop(&mut self) {
        if self.is_admitted {
            return;
        }
        self.put_back();
        for claim in
            self.claims.iter().filter(|claim| claim.limit.charging.refused_too && claim.cost > 0)
        {
            self.link.owe(Op::new(Verb::Refuse, claim));
        }
    }
}
