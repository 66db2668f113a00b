//! One try at all of a request's limits in Redis: from memory where it can be, else in one script.

use std::rc::Rc;

use smallvec::SmallVec;

use super::lease::{Draw, Receipt};
use super::{Obstacle, Obstacles, RedisPermit};
use crate::gateway::clock;
use crate::gateway::store::redis::{Answer, Answers, Hold, Op, Outcome, Status, Unanswered, Verb};
use crate::limit::{Claim, Goal, Key, Nanos};

/// One operation of an attempt.
struct Question {
    claim: usize,
    key: Key,
    hold: Option<Hold>,
    asks_for_lease: bool,
}

impl<'p> RedisPermit<'p> {
    /// Takes from every limit, or returns what stands in the way and takes nothing. A claim whose
    /// server fails is put in `failed`. `lag` is how long the request has waited in line.
    pub(super) async fn attempt(&mut self, lag: Nanos) -> Obstacles {
        let mut obstacles = self.cached_refusals(clock::now());
        while obstacles.is_empty() {
            let asked_at = clock::now();
            self.failed.clear();
            self.unanswered.clear();
            let asking =
                (0..self.claims.len()).filter(|index| !self.draw_on_lease(*index, asked_at));
            let asking: SmallVec<[usize; 2]> = asking.collect();
            if asking.is_empty() {
                return obstacles;
            }
            let (questions, ops) = self.questions(&asking, lag, asked_at);
            let (answers, unanswered) = if questions.iter().any(|it| it.asks_for_lease) {
                self.ask_and_refill(&questions, ops, asked_at).await
            } else {
                self.link.ask_across_slots(ops).await
            };
            obstacles = self.read_answers(questions, &answers, &unanswered, asked_at);
            if obstacles.is_empty() {
                return obstacles;
            }
            // Another request's lease may have brought units while this one asked.
            self.holds.clear();
            obstacles.retain(|obstacle| !self.draw_on_lease(obstacle.claim, clock::now()));
        }
        self.put_back();
        obstacles
    }

    /// The refusals that are known without asking. While Redis is away they last their whole time.
    fn cached_refusals(&mut self, now: Nanos) -> Obstacles {
        let mut obstacles = Obstacles::new();
        for index in 0..self.claims.len() {
            let claim = &self.claims[index];
            let Some(known) =
                self.cache.refusal(claim, now).filter(|_| !claim.limit.charging.dry_run)
            else {
                continue;
            };
            // A refusal that counts towards a ban must reach Redis, which may know of one by now.
            let must_ask = !known.is_ban && claim.ban_key.is_some();
            let is_trusted = (known.is_fresh(now) && !must_ask)
                || !self.link.fleet.is_up_for(&Op::new(Verb::Peek, claim));
            if is_trusted && !self.draw_on_lease(index, now) {
                self.claims[index].standing = Some(known.standing);
                let status = if known.is_ban { Status::Banned } else { Status::Full };
                obstacles.push(Obstacle { claim: index, retry_at: known.retry_at, status });
            }
        }
        obstacles
    }

    fn draw_on_lease(&mut self, index: usize, now: Nanos) -> bool {
        let claim = &mut self.claims[index];
        if self.drawn.iter().any(|(drawn, _)| *drawn == index) {
            return true;
        }
        let drawn = (lease_size(claim) > 0).then(|| self.cache.leases.take(Draw::of(claim), now));
        let Some((standing, receipt)) = drawn.flatten() else { return false };
        claim.standing = Some(standing);
        self.drawn.push((index, receipt));
        true
    }

    /// Returns all that was taken and can still be returned.
    pub(super) fn put_back(&mut self) {
        self.holds.clear();
        for (index, receipt) in self.drawn.drain(..) {
            self.cache.leases.give_back(Draw::of(&self.claims[index]), receipt, clock::now());
        }
    }

    fn questions(
        &self,
        asking: &[usize],
        lag: Nanos,
        now: Nanos,
    ) -> (SmallVec<[Question; 2]>, Vec<Op>) {
        let (mut questions, mut ops) =
            (SmallVec::<[Question; 2]>::new(), Vec::with_capacity(asking.len()));
        for (index, claim) in asking.iter().map(|index| (*index, &self.claims[*index])) {
            let ban = Op::on_ban(Verb::Peek, claim).filter(|ban| ban.key != claim.key);
            for op in ban.into_iter().chain([Op::new(Verb::Spend, claim)]) {
                let key = op.key;
                questions.push(Question { claim: index, key, hold: None, asks_for_lease: false });
                ops.push(op);
            }
        }
        // Keys in different slots cannot be spent in one script, so they are held first.
        let is_split =
            self.goal == Some(Goal::HoldEarly) || (self.link.fleet.is_cluster() && ops.len() > 1);
        let timeout = self.link.fleet.settings.timeout.as_nanos() as Nanos;
        for (question, op) in questions.iter_mut().zip(&mut ops).filter(|(_, op)| op.cost > 0) {
            let claim = &self.claims[question.claim];
            op.lag = lag;
            let most = lease_size(claim);
            if most > 0 {
                // Should another limit refuse, these units go into the lease and are not lost.
                op.extra = self.cache.leases.begin_refill(Draw::of(claim), most, now, timeout);
                question.asks_for_lease = op.extra > 0;
            }
            if !question.asks_for_lease && (is_split || !claim.is_spent_on_admission()) {
                question.hold = Some(self.link.hold(op));
            }
        }
        (questions, ops)
    }

    /// In a task of its own, so that a lease arrives even if the client leaves meanwhile.
    async fn ask_and_refill(
        &self,
        questions: &[Question],
        ops: Vec<Op>,
        asked_at: Nanos,
    ) -> Outcome {
        let draw = |it: &Question| it.asks_for_lease.then(|| Draw::of(&self.claims[it.claim]));
        let draws: Vec<_> = questions.iter().map(draw).collect();
        let (leases, count) = (self.cache.leases.clone(), ops.len());
        let pending = self.link.ask_across_slots(ops);
        let refill = tokio::task::spawn_local(async move {
            let outcome = pending.await;
            for (draw, answer) in draws.iter().zip(&outcome.0) {
                draw.inspect(|draw| leases.end_refill(*draw, answer, asked_at, clock::now()));
            }
            outcome
        });
        refill.await.unwrap_or_else(|_| (Answers::from_elem(Answer::default(), count), Vec::new()))
    }

    fn read_answers(
        &mut self,
        questions: SmallVec<[Question; 2]>,
        answers: &[Answer],
        unanswered: &[(usize, Rc<Unanswered>)],
        asked_at: Nanos,
    ) -> Obstacles {
        let (now, mut obstacles) = (clock::now(), Obstacles::new());
        let is_dry = |question: &Question| self.claims[question.claim].limit.charging.dry_run;
        let is_refused =
            questions.iter().zip(answers).any(|(q, answer)| answer.refuses() && !is_dry(q));
        for (position, (question, answer)) in questions.into_iter().zip(answers).enumerate() {
            let (index, cache) = (question.claim, self.cache);
            let claim = &mut self.claims[index];
            let is_count = question.key == claim.key && claim.cost > 0;
            if question.asks_for_lease && answer.granted > 0 {
                // Should the request be refused after all, its units go back to the lease.
                self.drawn.push((index, Receipt::of(answer, asked_at)));
            }
            if answer.status == Status::Failed {
                self.failed.extend((!self.failed.contains(&index)).then_some(index));
                // A hold is kept as if granted: renewing it tells Redis, and settling it charges.
                if let Some(hold) = question.hold {
                    self.holds.push((index, hold));
                } else if is_count {
                    let found = unanswered.iter().find(|(at, _)| *at == position);
                    let uncharged = || self.link.uncharged(&Op::new(Verb::Spend, claim));
                    self.unanswered
                        .push((index, found.map_or_else(uncharged, |(_, op)| op.clone())));
                }
                continue;
            }
            if is_count && answer.status != Status::Banned {
                claim.remember(answer.standing(asked_at), asked_at);
            }
            // Room that the request has not used, or may yet give back, must not refuse the next.
            if answer.refuses() || !is_refused {
                let mut answer = *answer;
                if self.goal == Some(Goal::HoldEarly) && !answer.refuses() {
                    answer.retry_in = 0;
                }
                cache.record(claim, question.key, &answer, asked_at, now);
            }
            let was_banned = obstacles.iter().any(|obstacle| obstacle.claim == index);
            if !was_banned && (answer.refuses() || is_count) {
                let mut standing = answer.standing(asked_at);
                standing.remaining +=
                    answer.granted.saturating_sub(if is_refused { 0 } else { claim.cost.into() });
                claim.standing = Some(standing);
            }
            match question.hold {
                Some(hold) if answer.granted > 0 => self.holds.push((index, hold)),
                hold => hold.into_iter().for_each(Hold::forget),
            }
            if answer.refuses() && claim.limit.charging.dry_run {
                claim.would_refuse = true;
                if claim.limit.charging.refused_too && !is_refused {
                    self.link.post(Op::new(Verb::Refuse, claim));
                }
            } else if answer.refuses() {
                let (retry_at, status) = (now + answer.retry_in, answer.status);
                obstacles.push(Obstacle { claim: index, retry_at, status });
            }
        }
        obstacles
    }
}

fn lease_size(claim: &Claim) -> u64 {
    claim.limit.redis.as_ref().map_or(0, |redis| redis.lease)
}
