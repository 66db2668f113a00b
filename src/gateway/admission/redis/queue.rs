//! Taking from limits in Redis, with a wait in line for those that have a queue.

use super::{Obstacle, Obstacles, RedisPermit};
use crate::gateway::admission::Declined;
use crate::gateway::admission::wait::Waiter;
use crate::gateway::clock;
use crate::gateway::store::redis::Status;
use crate::limit::{CATCH_UP, Claim, Goal, MILLISECOND, NEVER, Nanos, RedisPlace};

/// Redis does not say when a request in progress ends, so the first in line asks this often.
const ASK_AGAIN_AFTER: Nanos = 25 * MILLISECOND;
/// And at least this often, so that a reset reaches a line too.
const LONGEST_SLEEP: Nanos = 500 * MILLISECOND;

impl RedisPermit<'_> {
    /// Takes from every limit whose server answers.
    pub(in crate::gateway::admission) async fn take<F: Future<Output = ()>>(
        &mut self,
        goal: Goal,
        waiter: &Waiter<'_, impl Fn() -> F>,
    ) -> Result<(), Declined> {
        self.goal = Some(goal);
        let has_line = self.next_line(0).is_some();
        let mut obstacles = if has_line { Obstacles::new() } else { self.attempt(0).await };
        if (has_line || !obstacles.is_empty()) && self.can_wait_for(&obstacles) {
            obstacles = Box::pin(self.queue(obstacles, waiter)).await?;
        }
        if !obstacles.is_empty() {
            return Err(self.deny(&obstacles).await);
        }
        // The rest of the request may take longer to come than a hold lasts.
        if goal == Goal::HoldEarly {
            self.holds.iter_mut().for_each(|(_, hold)| hold.keep_alive());
        }
        Ok(())
    }

    /// The first claim from `from` on for which others are waiting already.
    fn next_line(&self, from: usize) -> Option<usize> {
        let has_line = |claim: &Claim| {
            claim.rule.queue.places > 0 && claim.cost > 0 && claim.has_line_for_redis()
        };
        (from..self.claims.len()).find(|index| has_line(&self.claims[*index]))
    }

    fn can_wait_for(&self, obstacles: &[Obstacle]) -> bool {
        let has_queue = |claim: &Claim| claim.rule.queue.places > 0;
        obstacles
            .iter()
            .all(|obstacle| !obstacle.is_ban() && has_queue(&self.claims[obstacle.claim]))
    }

    /// Waits until the request has taken from every limit, or returns what refuses it.
    ///
    /// Lines are joined in the order of the claims, a client's own before aggregate ones. A request
    /// that must wait for an earlier one leaves the later ones, so it holds up nobody there.
    async fn queue<F: Future<Output = ()>>(
        &mut self,
        mut obstacles: Obstacles,
        waiter: &Waiter<'_, impl Fn() -> F>,
    ) -> Result<Obstacles, Declined> {
        let (began, mut wait) = (clock::now(), None);
        let mut places: Vec<Option<RedisPlace>> = self.claims.iter().map(|_| None).collect();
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
                Obstacles::from_elem(Obstacle { claim: index, retry_at, status: Status::Full }, 1)
            };
            let join = || claim.join_line_for_redis(ready_at, clock::now());
            let place = match places[index].take().map_or_else(join, Ok) {
                Ok(place) => places[index].insert(place),
                Err(retry_at) => return Ok(refused(retry_at)),
            };
            let wait = match &mut wait {
                Some(wait) => wait,
                none => none.insert(waiter.begin()?),
            };
            let (since, mut has_turn) = (clock::now(), false);
            let ask_at = ready_at.map_or(since, |ready_at| next_ask(claim, ready_at, since));
            let heeds_pause = self.goal != Some(Goal::HoldEarly);
            wait.run(|now, waker| {
                let paused_until = waiter.paused_until(now)?;
                let ask_at = match place.is_first(ready_at, waker) {
                    true if heeds_pause => ask_at.max(paused_until),
                    true => ask_at,
                    false => NEVER,
                };
                let wake_at = place.wake_at(ask_at, paused_until, now);
                has_turn = wake_at.is_some();
                Ok(wake_at.filter(|time| *time > now))
            })
            .await?;
            let waited = (clock::now() - since).max(1);
            self.claims[index].waited += waited;
            self.waited += waited;
            if !has_turn {
                return Ok(refused(began));
            }
        }
    }
}

/// When to ask again, now that Redis has said that the claim would fit at `ready_at`.
fn next_ask(claim: &Claim, ready_at: Nanos, now: Nanos) -> Nanos {
    let is_known = ready_at > now || claim.is_spent_on_admission();
    if is_known { ready_at.min(now + LONGEST_SLEEP) } else { now + ASK_AGAIN_AFTER }
}
