//! Reads and changes one key's count and ban, in memory or in Redis.

use std::collections::HashSet;
use std::rc::Rc;

use http::StatusCode;

use super::answer::Problem;
use crate::gateway::clock;
use crate::gateway::proxy::Snapshot;
use crate::gateway::store::bans::Bans;
use crate::gateway::store::redis::{Answer, Link, Op, Status, Verb};
use crate::limit::{Claim, Key, Nanos, Standing};
use crate::policy::{LimitPolicy, Subject};

pub(super) struct Counts<'g> {
    pub(super) snapshot: &'g Snapshot,
    pub(super) link: Option<Rc<Link>>,
}

impl<'g> Counts<'g> {
    pub(super) fn limit_named(&self, name: &str) -> Option<&'g LimitPolicy> {
        self.snapshot.policy.limits.iter().find(|limit| limit.limit.name == name)
    }

    /// Bans aside.
    pub(super) async fn standing(
        &self,
        limit: &LimitPolicy,
        subject: &Subject<'_>,
    ) -> Result<Standing, Problem> {
        let (claim, now) = (count_claim(limit, subject), clock::now());
        let in_redis = self.ask(Op::new(Verb::Look, &claim), limit).await?;
        Ok(in_redis.map_or_else(|| claim.look(now), |answer| answer.standing(now)))
    }

    pub(super) async fn banned_until(
        &self,
        limit: &LimitPolicy,
        ban_key: Key,
    ) -> Result<Option<Nanos>, Problem> {
        let (claim, now) = (ban_claim(limit, ban_key), clock::now());
        Ok(match self.ask(Op::new(Verb::Look, &claim), limit).await? {
            Some(answer) => answer.ban_lasts().map(|length| now + length),
            None => claim.banned_until(now),
        })
    }

    /// While Redis is away: this gateway's share and its size, if the limit falls back on one.
    pub(super) fn local_standing(
        &self,
        limit: &LimitPolicy,
        subject: &Subject,
    ) -> Option<(Standing, u64)> {
        let (claim, now) = (count_claim(limit, subject), clock::now());
        let gateways = self.snapshot.fleet.as_ref().filter(|_| claim.falls_back())?.gateways();
        let share = Claim::new(claim.limit, 0, &claim.rule, claim.key, 1).fall_back(gateways, now);
        Some((share.look(now), share.rule.quota.capacity))
    }

    /// While Redis is away: the end of a ban that this gateway has begun alone.
    pub(super) fn locally_banned_until(&self, limit: &LimitPolicy, ban_key: Key) -> Option<Nanos> {
        ban_claim(limit, ban_key).local_share(1).banned_until(clock::now())
    }

    /// What the subject's bans fall on: its own key or address, and any address it got banned.
    pub(super) fn ban_keys(&self, limit: &LimitPolicy, subject: &Subject) -> Vec<Key> {
        let live = self.snapshot.bans.offenders(&limit.limit).live(clock::now());
        let earned = live.iter().filter(|(_, ban)| ban.offender == Some(subject.key.to_bits()));
        let earned = earned.filter_map(|(id, _)| Key::from_hex(id.rsplit_once('~')?.1));
        let others = earned.filter(|key| Some(*key) != subject.ban_key);
        subject.ban_key.into_iter().chain(others).collect()
    }

    pub(super) async fn set_used(
        &self,
        limit: &LimitPolicy,
        subject: &Subject<'_>,
        units: u64,
    ) -> Result<(), Problem> {
        let claim = count_claim(limit, subject);
        match limit.limit.redis {
            None => claim.set_used(clock::now(), units),
            // What memory counted while Redis was away would apply again the next time.
            Some(_) => claim.forget_local_share(clock::now()),
        }
        let mut op = Op::new(Verb::Set, &claim);
        self.snapshot.fleet.iter().for_each(|fleet| fleet.debts.forget(&op));
        op.cost = units;
        let asked_at = clock::now();
        let outcome = self.ask(op, limit).await;
        if let Ok(Some(answer)) = &outcome {
            claim.remember(answer.standing(asked_at), asked_at);
        }
        self.forget_cached(limit, claim);
        outcome.map(drop)
    }

    pub(super) async fn pardon(&self, limit: &LimitPolicy, ban_key: Key) -> Result<(), Problem> {
        let claim = ban_claim(limit, ban_key);
        claim.pardon();
        claim.local_share(1).pardon();
        let outcome = self.ask(Op::new(Verb::Pardon, &claim), limit).await;
        self.forget_cached(limit, claim);
        outcome?;
        let id = Bans::offender_id(&limit.limit, ban_key);
        self.snapshot.bans.offenders(&limit.limit).lift(&id, clock::now());
        Ok(())
    }

    /// A refusal is remembered for each cost and depth that a route asks with.
    fn forget_cached(&self, limit: &LimitPolicy, like: Claim) {
        let policy = &self.snapshot.policy;
        let uses = policy.routes.iter().flat_map(|route| &route.limits);
        let mut seen = HashSet::new();
        self.snapshot.decision_cache.forget(&like, clock::now());
        for usage in uses.filter(|usage| std::ptr::eq(&policy.limits[usage.id], limit)) {
            for rule in usage.rules.all() {
                if seen.insert((usage.cost, rule.quota.capacity)) {
                    let mut claim = Claim::new(&limit.limit, 0, &rule, like.key, usage.cost);
                    claim.ban_key = like.ban_key;
                    self.snapshot.decision_cache.forget(&claim, clock::now());
                }
            }
        }
    }

    /// `None` for a limit in memory.
    async fn ask(&self, op: Op, limit: &LimitPolicy) -> Result<Option<Answer>, Problem> {
        let Some(link) = self.link.as_ref().filter(|_| limit.limit.redis.is_some()) else {
            return Ok(None);
        };
        let detail = match op.verb {
            Verb::Look => "Redis, which has this limit's counts, does not answer",
            _ => {
                "Redis does not answer, so only this gateway has forgotten the key; what Redis \
                 has applies again when it is back"
            }
        };
        let answer = link.ask(vec![op]).answers().await.first().copied().unwrap_or_default();
        match answer.status {
            Status::Failed => Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)),
            _ => Ok(Some(answer)),
        }
    }
}

fn count_claim<'p>(limit: &'p LimitPolicy, subject: &Subject) -> Claim<'p> {
    let rule = subject.rule.unwrap_or(limit.rules.own);
    let mut claim = Claim::new(&limit.limit, 0, &rule, subject.key, 0);
    claim.ban_key = None;
    claim
}

fn ban_claim(limit: &LimitPolicy, key: Key) -> Claim<'_> {
    let mut claim = Claim::new(&limit.limit, 0, &limit.rules.own, key, 0);
    claim.ban_key = Some(key);
    claim
}
