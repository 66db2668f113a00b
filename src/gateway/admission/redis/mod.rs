//! A request's way through the limits that are kept in Redis.

mod attempt;
mod decision_cache;
mod lease;
mod queue;

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::Declined;
use crate::gateway::clock;
use crate::gateway::store::redis::{Hold, Link, Op, Pending, Status, Unanswered, Verb};
use crate::limit::{Claim, Claims, Denial, Goal, Kind, Nanos, OnFailure, Unit, whole_seconds};
use lease::Receipt;

pub(crate) use decision_cache::DecisionCache;
pub(crate) use lease::Leases;

/// A claim that stands in the way.
#[derive(Clone, Copy)]
struct Obstacle {
    claim: usize,
    retry_at: Nanos,
    /// Full, busy or banned.
    status: Status,
}

impl Obstacle {
    fn is_ban(&self) -> bool {
        self.status == Status::Banned
    }
}

type Obstacles = SmallVec<[Obstacle; 2]>;

pub(super) struct RedisPermit<'p> {
    link: &'p Rc<Link>,
    cache: &'p DecisionCache,
    pub(super) claims: Claims<'p>,
    /// These six refer to claims by position.
    settling: Vec<(usize, Nanos, Pending)>,
    holds: Vec<(usize, Hold)>,
    drawn: SmallVec<[(usize, Receipt); 1]>,
    failed: Vec<usize>,
    /// To be charged later if the request goes on.
    unanswered: Vec<(usize, Rc<Unanswered>)>,
    /// The slots in Redis that this gateway's share counts too.
    mirrored: Vec<usize>,
    /// None until Redis is asked.
    goal: Option<Goal>,
    is_decided: bool,
    pub(super) waited: Nanos,
}

impl<'p> RedisPermit<'p> {
    pub(super) fn new(
        mut claims: Claims<'p>,
        link: &'p Rc<Link>,
        cache: &'p DecisionCache,
    ) -> Self {
        claims.sort_by_key(|claim| claim.is_aggregate);
        let (settling, holds, drawn, failed, unanswered, mirrored) = Default::default();
        let (goal, is_decided, waited) = (None, false, 0);
        Self {
            link,
            cache,
            claims,
            settling,
            holds,
            drawn,
            failed,
            unanswered,
            mirrored,
            goal,
            is_decided,
            waited,
        }
    }

    pub(super) fn is_new(&self) -> bool {
        self.goal.is_none()
    }

    /// Charges the refusal where it counts, and names the limit with the longest wait.
    async fn deny(&mut self, obstacles: &[Obstacle]) -> Declined {
        let refuser = obstacles.iter().min_by_key(|obstacle| (!obstacle.is_ban(), obstacle.claim));
        let Some(refuser) = refuser else { return Declined::StoreUnavailable };
        self.is_decided = true;
        self.put_back();

        let charges = self.charges_for_refusal();
        let strike = Op::on_ban(Verb::Strike, &self.claims[refuser.claim]);
        let all = charges.chain(strike.map(|strike| (refuser.claim, strike)));
        let (indexes, ops): (Vec<_>, Vec<_>) = all.filter(|_| !refuser.is_ban()).unzip();
        let retry_at = |it: &Obstacle| {
            let (claim, now) = (&self.claims[it.claim], clock::now());
            match it.status {
                Status::Banned => it.retry_at,
                Status::Busy if claim.is_metered => claim.tokens_expected_at(it.retry_at, now),
                _ => it.retry_at.max(claim.slot_expected_at(now)),
            }
        };
        let mut longest =
            obstacles.iter().map(|o| (retry_at(o), o.claim)).max().unwrap_or_default();
        if !ops.is_empty() {
            let (keys, asked_at): (Vec<_>, _) =
                (ops.iter().map(|op| op.key).collect(), clock::now());
            let (answers, _) = self.link.ask_across_slots(ops).await;
            for ((index, key), answer) in indexes.into_iter().zip(keys).zip(answers) {
                let (claim, now) = (&mut self.claims[index], clock::now());
                if answer.status == Status::NewlyBanned {
                    claim.limit.memory.tally.bans.fetch_add(1, Relaxed);
                    claim.bans_until = asked_at + answer.ban_lasts().unwrap_or(0);
                    self.cache.record(claim, key, &answer, asked_at, now);
                }
                let delays = claim.rule.queue.places > 0 && answer.status != Status::NewlyBanned;
                if answer.retry_in > 0 && !delays && !claim.limit.charging.dry_run {
                    claim.standing = Some(answer.standing(asked_at));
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
            match claim.limit.redis.as_ref().map(|redis| redis.on_failure) {
                Some(OnFailure::Reject)
                    if (claim.cost > 0 || claim.is_metered) && !claim.limit.charging.dry_run =>
                {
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
        for local in decided {
            let is_same =
                |claim: &&mut Claim| claim.id == local.id && claim.local_key() == local.key;
            if let Some(claim) = self.claims.iter_mut().find(is_same) {
                (claim.would_refuse, claim.bans_until) = (local.would_refuse, local.bans_until);
                claim.waited += local.waited;
            }
        }
    }

    /// All limits have room: what was held only to pass the other limits is spent.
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
                claim.mirror_slot(clock::now());
                self.mirrored.push(index);
            }
            if !self.failed.contains(&index) {
                self.claims[index].begin_slot(clock::now());
            }
            hold.keep_alive();
            self.holds.push((index, hold));
        }
    }

    pub(super) fn abandon(&mut self) {
        self.put_back();
        self.release_mirrored_slots();
        self.claims.iter_mut().for_each(|claim| claim.end_slot(clock::now));
        if !std::mem::replace(&mut self.is_decided, true) {
            self.charges_for_refusal().for_each(|(_, op)| self.link.post(op));
        }
    }

    fn release_mirrored_slots(&mut self) {
        for index in self.mirrored.drain(..) {
            self.claims[index].end_slot(clock::now);
            self.claims[index].release_mirrored_slot();
        }
    }

    pub(super) fn holds_anything(&self) -> bool {
        !(self.holds.is_empty() && self.settling.is_empty())
    }

    /// Charges what waited for the response. Slots stay held, unless it `is_whole` already.
    pub(super) fn settle(
        &mut self,
        status: u16,
        reported: impl Fn(&Claim) -> Option<u64>,
        is_whole: bool,
    ) {
        if is_whole {
            self.release_mirrored_slots();
        }
        let ends = |claim: &Claim| {
            !claim.outlasts_head(&reported) || (is_whole && claim.limit.kind == Kind::Concurrency)
        };
        for (index, hold) in self.holds.extract_if(.., |(index, _)| ends(&self.claims[*index])) {
            let units = self.claims[index].charge(status, &reported);
            self.settling.push((index, clock::now(), hold.settle(units)));
        }
    }

    pub(super) fn hold_tokens(&mut self, tokens: u64) {
        for (index, hold) in &mut self.holds {
            let claim = &mut self.claims[*index];
            if claim.limit.counts(Unit::LlmTokens) && claim.fitting(tokens) > claim.cost {
                claim.cost = claim.fitting(tokens);
                hold.resize(claim.cost.into());
            }
        }
    }

    pub(super) fn charge_tokens(&mut self, tokens: u64) {
        let are_tokens = |index: usize| self.claims[index].limit.counts(Unit::LlmTokens);
        for (_, mut hold) in self.holds.extract_if(.., |(index, _)| are_tokens(*index)) {
            hold.units_on_drop = tokens;
            drop(hold);
        }
    }

    /// So that the charges are in Redis before the client can send its next request.
    pub(super) async fn await_settlement(&mut self) {
        for (index, asked_at, pending) in std::mem::take(&mut self.settling) {
            let (claim, answers) = (&mut self.claims[index], pending.answers().await);
            let answer = answers.iter().find(|answer| answer.status != Status::Failed);
            if let Some(answer) = answer.filter(|_| claim.limit.kind != Kind::Concurrency) {
                if answer.status != Status::Banned {
                    claim.remember(answer.standing(asked_at), asked_at);
                }
                // Where memory has decided, the client is told of that count local.
                if !self.failed.contains(&index) {
                    claim.standing = Some(answer.standing(asked_at));
                }
            }
        }
    }

    /// Fills in each claim's standing, and takes nothing. Says whether any is partial.
    pub(super) async fn survey(&mut self) -> bool {
        // Looking is no refusal, even if the client leaves meanwhile.
        self.is_decided = true;
        let asked_at = clock::now();
        let ops: Vec<_> = self.claims.iter().map(|claim| Op::new(Verb::Peek, claim)).collect();
        let has_debts = ops.iter().any(|op| self.link.fleet.debts.has(op));
        let (answers, _) = self.link.ask_across_slots(ops).await;
        for (index, answer) in answers.iter().enumerate() {
            match answer.status {
                Status::Failed => self.failed.push(index),
                Status::Banned => self.claims[index].standing = Some(answer.standing(asked_at)),
                _ => {
                    self.claims[index].standing = Some(answer.standing(asked_at));
                    self.claims[index].remember(answer.standing(asked_at), asked_at);
                }
            }
        }
        has_debts || !self.failed.is_empty()
    }
}
