//! Waiting in line for limits in Redis.

use std::pin::pin;

use tokio::time::sleep_until;

use super::lines::Place;
use super::{Obstacle, Obstacles, RedisPermit};
use crate::gateway::admission::{Declined, WaitOptions};
use crate::gateway::clock;
use crate::limit::{CATCH_UP, Claim, MILLISECOND, Nanos};

/// Redis does not say when a request in progress ends, so the first in line asks this often.
const ASK_AGAIN_AFTER: Nanos = 25 * MILLISECOND;
/// And at least this often, so that a reset reaches a line too.
const LONGEST_SLEEP: Nanos = 500 * MILLISECOND;

impl RedisPermit<'_> {
    /// The first claim from `from` on for which others are waiting already.
    pub(super) fn next_line(&self, from: usize) -> Option<usize> {
        let has_line = |claim: &Claim| {
            claim.rule.queue.places > 0 && claim.cost > 0 && self.redis.lines.has_line(claim)
        };
        (from..self.claims.len()).find(|index| has_line(&self.claims[*index]))
    }

    pub(super) fn can_wait_for(&self, obstacles: &[Obstacle]) -> bool {
        let has_queue = |claim: &Claim| claim.rule.queue.places > 0;
        obstacles.iter().all(|obstacle| !obstacle.is_ban && has_queue(&self.claims[obstacle.claim]))
    }

    /// Waits until the request has taken from every limit, or returns what refuses it.
    ///
    /// Lines are joined in the order of the claims, a client's own before shared ones. A request
    /// that must wait for an earlier one leaves the later ones, so it holds up nobody there.
    pub(super) async fn queue(
        &mut self,
        mut obstacles: Obstacles,
        options: &WaitOptions<'_>,
        departure: impl Future<Output = ()>,
    ) -> Result<Obstacles, Declined> {
        let (lines, began, mut departure) = (&self.redis.lines, clock::now(), pin!(departure));
        let mut seat = None;
        let mut places: Vec<Option<Place>> = self.claims.iter().map(|_| None).collect();
        loop {
            let first = obstacles.drain(..).min_by_key(|obstacle| obstacle.claim);
            let passed = places.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
            let Some(index) = first.map(|first| first.claim).or_else(|| self.next_line(passed))
            else {
                obstacles = self.attempt(CATCH_UP.min(clock::now() - began)).await;
                if obstacles.is_empty() || !self.can_wait_for(&obstacles) {
                    return Ok(obstacles);
                }
                continue;
            };

            places[index + 1..].fill_with(|| None);
            let (claim, ready_at) = (&self.claims[index], first.map(|first| first.retry_at));
            let refused = |retry_at| {
                Obstacles::from_elem(Obstacle { claim: index, retry_at, is_ban: false }, 1)
            };
            let join = || lines.join(claim, ready_at, clock::now());
            let place = match places[index].take().map_or_else(join, Ok) {
                Ok(place) => places[index].insert(place),
                Err(retry_at) => return Ok(refused(retry_at)),
            };
            if seat.is_none() {
                seat = Some(options.room.enter(options.seats).ok_or(Declined::TooManyWaiting)?);
            }
            let since = clock::now();
            let has_turn = tokio::select! {
                biased;
                () = departure.as_mut() => return Err(Declined::ClientLeft),
                () = until(|| claim.rule.queue.deadline(began, options.paused_until())) => false,
                () = turn(place, claim, ready_at, options) => true,
            };
            let waited = (clock::now() - since).max(1);
            self.claims[index].waited += waited;
            self.waited += waited;
            if !has_turn {
                return Ok(refused(began));
            }
        }
    }
}

/// Ends when it is this request's turn to ask Redis.
async fn turn(
    place: &mut Place<'_>,
    claim: &Claim<'_>,
    ready_at: Option<Nanos>,
    options: &WaitOptions<'_>,
) {
    let now = clock::now();
    place.reach_front().await;
    if let Some(ready_at) = ready_at {
        place.note_ready_at(ready_at);
        let is_known = ready_at > now || claim.is_spent_on_admission();
        let wake_at = if is_known { ready_at } else { now + ASK_AGAIN_AFTER };
        until(|| wake_at.min(now + LONGEST_SLEEP)).await;
    }
    until(|| options.paused_until()).await;
}

/// Waits for a time that may move later meanwhile.
async fn until(time: impl Fn() -> Nanos) {
    while time() > clock::now() {
        sleep_until(clock::instant_of(time())).await;
    }
}
