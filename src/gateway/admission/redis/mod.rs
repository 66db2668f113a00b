//! A request's way through the limits that are kept in Redis.

mod attempt;
mod decision_cache;
mod lines;
mod queue;

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::{Declined, WaitOptions};
use crate::gateway::clock;
use crate::gateway::store::redis::{Hold, Link, Op, Pending, Status, Unanswered, Verb};
use crate::limit::{
    Claim, Claims, ConcurrencyGuard, Denial, Kind, Nanos, OnFailure, whole_seconds,
};
use attempt::{Obstacle, Obstacles};
use decision_cache::{DecisionCache, Receipt};
use lines::Lines;

/// What all workers keep beside Redis. It outlives a reload.
#[derive(Default)]
pub(crate) struct RedisState {
    cache: DecisionCache,
    lines: Lines,
}

impl RedisState {
    /// Drops the lease and the refusals that would decide a claim like this without Redis.
    pub(crate) fn forget(&self, claim: &Claim, now: Nanos) {
        self.cache.forget(claim, now);
    }
}

pub(super) struct RedisPermit<'p> {
    link: &'p Rc<Link>,
    redis: &'p RedisState,
    pub(super) claims: Claims<'p>,
    /// These five refer to claims by position.
    settling: Vec<(usize, Nanos, Pending)>,
    holds: Vec<(usize, Hold)>,
    drawn: SmallVec<[(usize, Receipt); 1]>,
    failed: Vec<usize>,
    /// To be charged later if the request goes on.
    unanswered: Vec<(usize, Rc<Unanswered>)>,
    /// This gateway's own record of the slots that it has in Redis.
    slots: Option<ConcurrencyGuard>,
    /// Further limits follow, so nothing is spent until the commit.
    pub(super) only_holds: bool,
    is_decided: bool,
    pub(super) waited: Nanos,
}

impl<'p> RedisPermit<'p> {
    pub(super) fn new(mut claims: Claims<'p>, link: &'p Rc<Link>, redis: &'p RedisState) -> Self {
        claims.sort_by_key(|claim| claim.is_aggregate);
        let (holds, drawn, failed) = (Vec::new(), SmallVec::new(), Vec::new());
        let (settling, is_decided) = (Vec::new(), false);
        let (unanswered, slots) = (Vec::new(), None);
        Self {
            link,
            redis,
            claims,
            settling,
            holds,
            drawn,
            failed,
            unanswered,
            slots,
            only_holds: false,
            is_decided,
            waited: 0,
        }
    }

    /// Takes from every limit whose server answers, waiting in line where the limit has a queue.
    pub(super) async fn take(
        &mut self,
        options: &WaitOptions<'_>,
        departure: impl Future<Output = ()>,
    ) -> Result<(), Declined> {
        let mut obstacles = Obstacles::new();
        if self.next_line(0).is_none() {
            obstacles = self.attempt(0).await;
            if obstacles.is_empty() {
                return Ok(());
            }
        }
        if self.can_wait_for(&obstacles) {
            match Box::pin(self.queue(obstacles, options, departure)).await? {
                left if left.is_empty() => return Ok(()),
                left => obstacles = left,
            }
        }
        Err(self.deny(&obstacles).await)
    }

    /// Charges the refusal where it counts, and names the limit with the longest wait.
    async fn deny(&mut self, obstacles: &[Obstacle]) -> Declined {
        let refuser = obstacles.iter().min_by_key(|obstacle| (!obstacle.is_ban, obstacle.claim));
        let Some(refuser) = refuser else { return Declined::StoreUnavailable };
        self.is_decided = true;
        self.put_back();

        let charges = self.charges_for_refusal();
        let strike = Op::on_ban(Verb::Strike, &self.claims[refuser.claim]);
        let all = charges.chain(strike.map(|strike| (refuser.claim, strike)));
        let (indexes, ops): (Vec<_>, Vec<_>) = all.filter(|_| !refuser.is_ban).unzip();
        let mut longest = obstacles.iter().map(|o| (o.retry_at, o.claim)).max().unwrap_or_default();
        if !ops.is_empty() {
            let (keys, asked_at): (Vec<_>, _) =
                (ops.iter().map(|op| op.key).collect(), clock::now());
            let (answers, _) = self.ask(ops).await;
            for ((index, key), answer) in indexes.into_iter().zip(keys).zip(answers) {
                let (claim, now) = (&mut self.claims[index], clock::now());
                if answer.status == Status::NewlyBanned {
                    claim.limit.memory.tally.bans.fetch_add(1, Relaxed);
                    claim.bans_until = asked_at + answer.ban_lasts().unwrap_or(0);
                    self.redis.cache.hear(claim, key, &answer, asked_at, now);
                }
                let delays = claim.rule.queue.places > 0 && answer.status != Status::NewlyBanned;
                if answer.retry_in > 0 && !delays && !claim.limit.charging.dry_run {
                    claim.set_standing(answer.standing(asked_at));
                    longest = longest.max((now + answer.retry_in, index));
                }
            }
        }
        let retry_after = whole_seconds(longest.0.saturating_sub(clock::now())).max(1);
        Declined::OverLimit(Denial { id: self.claims[longest.1].id, retry_after })
    }

    fn charges_for_refusal(&self) -> impl Iterator<Item = (usize, Op)> {
        let counts = |claim: &Claim| claim.limit.charging.refused_too && claim.cost > 0;
        let counting = self.claims.iter().enumerate().filter(move |(_, claim)| counts(claim));
        counting.map(|(index, claim)| (index, Op::new(Verb::Refuse, claim)))
    }

    /// The claims that Redis failed on and that memory is to decide instead.
    pub(super) fn fall_back(&mut self) -> Result<Claims<'p>, Declined> {
        let mut local = Claims::new();
        for claim in self.failed.iter().map(|index| &self.claims[*index]) {
            match claim.limit.sharing.as_ref().map(|sharing| sharing.on_failure) {
                Some(OnFailure::Reject) if claim.cost > 0 && !claim.limit.charging.dry_run => {
                    return Err(Declined::StoreUnavailable);
                }
                Some(OnFailure::Local) => {
                    local.push(claim.fall_back(self.link.fleet.gateways(), clock::now()))
                }
                _ => {}
            }
        }
        Ok(local)
    }

    /// Copies what became of the claims that memory decided.
    pub(super) fn take_note_of(&mut self, decided: &[Claim]) {
        for alone in decided {
            let is_same =
                |claim: &&mut Claim| claim.id == alone.id && claim.local_key() == alone.key;
            if let Some(claim) = self.claims.iter_mut().find(is_same) {
                (claim.would_refuse, claim.bans_until) = (alone.would_refuse, alone.bans_until);
                claim.waited += alone.waited;
            }
        }
    }

    /// The request goes on: what was held only to pass the other limits is spent.
    pub(super) fn commit(&mut self) {
        self.is_decided = true;
        self.drawn.clear();
        for (index, unanswered) in self.unanswered.drain(..) {
            unanswered.is_due.set(!self.claims[index].would_refuse);
        }
        for (index, mut hold) in std::mem::take(&mut self.holds) {
            let claim = &self.claims[index];
            if claim.would_refuse && self.failed.contains(&index) {
                continue;
            }
            if claim.is_spent_on_admission() {
                self.settling.push((index, clock::now(), hold.settle(claim.cost.into())));
                continue;
            }
            if claim.limit.kind != Kind::Concurrency {
                hold.units_on_drop = claim.cost.into();
            } else if !self.failed.contains(&index) {
                claim.mirror_slot(self.slots.get_or_insert_default(), clock::now());
            }
            if !self.only_holds {
                hold.keep_alive();
            }
            self.holds.push((index, hold));
        }
    }

    /// The rest of the request may take longer to come than a hold lasts.
    pub(super) fn keep_holds_alive(&mut self) {
        self.holds.iter_mut().filter(|_| self.only_holds).for_each(|(_, hold)| hold.keep_alive());
    }

    pub(super) fn abandon(&mut self) {
        if !std::mem::replace(&mut self.is_decided, true) {
            self.put_back();
            self.charges_for_refusal().for_each(|(_, op)| self.link.post(op));
        }
    }

    pub(super) fn holds_anything(&self) -> bool {
        self.is_decided && !(self.holds.is_empty() && self.settling.is_empty())
    }

    /// Charges what waited for the response, before the client can send its next request.
    /// Slots go into `lease`, or are freed here too if the response is whole already.
    pub(super) async fn settle(
        &mut self,
        charge: impl Fn(&Claim) -> u64,
        mut lease: Option<&mut ConcurrencyGuard>,
    ) {
        if let Some((slots, lease)) = self.slots.take().zip(lease.as_mut()) {
            lease.attach(slots);
        }
        for (index, hold) in self.holds.drain(..) {
            let claim = &self.claims[index];
            match (claim.limit.kind, &mut lease) {
                (Kind::Concurrency, Some(lease)) => lease.attach(hold),
                _ => self.settling.push((index, clock::now(), hold.settle(charge(claim)))),
            }
        }
        for (index, asked_at, pending) in std::mem::take(&mut self.settling) {
            let (claim, answers) = (&mut self.claims[index], pending.answers().await);
            let answer = answers.iter().find(|answer| answer.status != Status::Failed);
            if let Some(answer) = answer.filter(|_| claim.limit.kind != Kind::Concurrency) {
                if answer.status != Status::Banned {
                    claim.remember(answer.standing(asked_at), asked_at);
                }
                // Where memory has decided, the client is told of that count alone.
                if !self.failed.contains(&index) {
                    claim.set_standing(answer.standing(asked_at));
                }
            }
        }
    }

    /// Fills in each claim's standing, and takes nothing. Says whether any is partial.
    pub(super) async fn survey(&mut self) -> bool {
        let asked_at = clock::now();
        let ops: Vec<_> = self.claims.iter().map(|claim| Op::new(Verb::Peek, claim)).collect();
        let has_debts = ops.iter().any(|op| self.link.fleet.debts.has(op));
        let (answers, _) = self.ask(ops).await;
        for (index, answer) in answers.iter().enumerate() {
            match answer.status {
                Status::Failed => self.failed.push(index),
                Status::Banned => self.claims[index].set_standing(answer.standing(asked_at)),
                _ => {
                    self.claims[index].set_standing(answer.standing(asked_at));
                    self.claims[index].remember(answer.standing(asked_at), asked_at);
                }
            }
        }
        // Looking is no refusal.
        self.is_decided = true;
        has_debts || !self.failed.is_empty()
    }
}

impl Drop for RedisPermit<'_> {
    fn drop(&mut self) {
        self.abandon();
    }
}
