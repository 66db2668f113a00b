//! How a client stands in each of its counts, under every rule that a route may ask with.

use std::collections::HashMap;

use futures_util::{StreamExt, stream};
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::search::{Client, Count};
use crate::gateway::admin::counts::Counts;
use crate::gateway::admin::keys;
use crate::limit::{Key, Kind, Nanos, OnFailure, Rule, SECOND, Unit, whole_seconds};
use crate::policy::{Action, Basis, DEFAULT_PLAN, LimitPolicy, LimitUse, Policy, Route, Subject};

/// A refusal as recent as this tells of the present.
const JUST_NOW: Nanos = 10 * SECOND;
const ASKED_AT_ONCE: usize = 64;
const MAX_ROUTES_NAMED: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum State {
    HasRoom,
    /// It has a little room, which it uses up as that comes back.
    AtLimit,
    Queueing,
    UsedUp,
    Unlimited,
    /// Redis has the count, and is away.
    Unknown,
}

/// One count under one rule.
pub(super) struct Standing<'c, 'p> {
    pub(super) count: &'c Count<'p>,
    pub(super) subject: Subject<'p>,
    /// Those that ask with this rule, unless all do.
    routes: Vec<&'p str>,
    /// Those whose cost does not fit, unless none fits.
    pub(super) refused_routes: Vec<&'p str>,
    pub(super) state: State,
    /// With the capacity, which is this gateway's share while Redis is away.
    pub(super) left: Option<(u64, u64)>,
    pub(super) next_at: Nanos,
    reset_at: Nanos,
    /// What decides while Redis is away, if it is.
    pub(super) without_redis: Option<OnFailure>,
}

pub(super) struct LimitBan<'p> {
    pub(super) limit: &'p LimitPolicy,
    pub(super) key: Key,
    pub(super) until: Nanos,
}

/// One rule, with the routes that ask with it and their costs.
struct Terms<'p> {
    subject: Subject<'p>,
    routes: Vec<(&'p str, u32)>,
    has_all_routes: bool,
}

/// Counts that are unused, and may not be the client's at all, are left out.
pub(super) async fn standings<'c, 'p>(
    client: &'c Client<'p>,
    counts: &Counts<'p>,
    now: Nanos,
) -> Vec<Standing<'c, 'p>> {
    let policy = &counts.snapshot.policy;
    let mut uses: HashMap<usize, Vec<_>> = HashMap::new();
    for route in policy.routes.iter().filter(|route| !matches!(route.action, Action::Usage)) {
        let charged = route.limits.iter().filter(|usage| usage.cost > 0);
        charged.for_each(|usage| uses.entry(usage.id).or_default().push((route, usage)));
    }
    let questions = client.counts.iter().flat_map(|((position, _), count)| {
        let uses = uses.get(position).map_or(&[][..], Vec::as_slice);
        terms_of(count, uses, policy).into_iter().map(move |terms| (count, terms))
    });
    let looking = questions.map(|(count, terms)| look(client, count, terms, counts, now));
    let mut all: Vec<_> = stream::iter(looking).buffered(ASKED_AT_ONCE).collect().await;
    all.retain(|it| match it.count {
        Count { is_certain: true, .. } => true,
        count if count.is_doubtful() => !matches!(it.state, State::HasRoom | State::Unlimited),
        _ => it.left.is_some_and(|(left, whole)| left < whole),
    });
    all
}

fn terms_of<'p>(
    count: &Count<'p>,
    uses: &[(&'p Route, &'p LimitUse)],
    policy: &Policy,
) -> Vec<Terms<'p>> {
    let Count { limit, subject, .. } = count;
    let mut plans = vec![&*subject.plan];
    if !count.is_plan_known {
        plans = limit.rules.plans.iter().map(|(plan, _)| &**plan).collect();
        plans.extend((!plans.contains(&DEFAULT_PLAN)).then_some(DEFAULT_PLAN));
    }
    let mut all = Vec::new();
    for plan in plans {
        let on = |rules| {
            let (basis, rule) = policy.rule_of_client(rules, subject.consumer, plan);
            Subject { basis, rule, plan: plan.into(), ..subject.clone() }
        };
        let mut by_depth = IndexMap::new();
        for (route, usage) in uses {
            let subject = on(&usage.rules);
            let depth = subject.rule.map(|rule| (rule.quota.capacity, rule.queue.places));
            let (_, routes) = by_depth.entry(depth).or_insert((subject, Vec::new()));
            routes.push((&*route.name, usage.cost));
        }
        if uses.is_empty() {
            by_depth.insert(None, (on(&limit.rules), Vec::new()));
        }
        let has_all_routes = by_depth.len() == 1;
        let terms = |(subject, routes)| Terms { subject, routes, has_all_routes };
        all.extend(by_depth.into_values().map(terms));
    }
    all
}

async fn look<'c, 'p>(
    client: &Client<'p>,
    count: &'c Count<'p>,
    Terms { subject, routes, has_all_routes }: Terms<'p>,
    counts: &Counts<'p>,
    now: Nanos,
) -> Standing<'c, 'p> {
    let limit = count.limit;
    let named = routes.iter().filter(|_| !has_all_routes).take(MAX_ROUTES_NAMED);
    let mut standing = Standing {
        count,
        routes: named.map(|(name, _)| *name).collect(),
        refused_routes: Vec::new(),
        state: State::Unlimited,
        left: None,
        next_at: now,
        reset_at: now,
        without_redis: None,
        subject,
    };
    let Some(rule) = standing.subject.rule else { return standing };
    let found = match counts.standing(limit, &standing.subject).await {
        Ok(found) => Some((found, rule.quota.capacity)),
        Err(_) => {
            standing.without_redis = limit.limit.redis.as_ref().map(|redis| redis.on_failure);
            counts.local_standing(limit, &standing.subject)
        }
    };
    let Some((found, whole)) = found else { return Standing { state: State::Unknown, ..standing } };

    let id = keys::id(standing.subject.key);
    let just_now = client.refusals.iter().filter(|refusal| refusal.ago < JUST_NOW);
    let refused = just_now.filter_map(|it| it.row.refuser()).find(|refuser| refuser.id == id);
    // Only a request tells how many tokens it needs.
    let needed = refused.filter(|_| limit.limit.counts(Unit::LlmTokens)).map_or(1, |it| it.cost);
    let is_short = |cost: u32| found.remaining < cost.max(needed).into();
    let short: Vec<_> = routes.iter().filter(|(_, cost)| is_short(*cost)).collect();
    standing.state = if is_short(1) || !short.is_empty() {
        if waits(limit, &rule, found.next_at, now) { State::Queueing } else { State::UsedUp }
    } else if refused.is_some() && 2 * found.remaining < whole {
        State::AtLimit
    } else {
        State::HasRoom
    };
    if !has_all_routes || short.len() < routes.len() {
        standing.refused_routes =
            short.iter().take(MAX_ROUTES_NAMED).map(|(name, _)| *name).collect();
    }
    let left = Some((found.remaining, whole));
    Standing { left, next_at: found.next_at, reset_at: found.reset_at, ..standing }
}

fn waits(limit: &LimitPolicy, rule: &Rule, next_at: Nanos, now: Nanos) -> bool {
    let is_in_time =
        limit.limit.kind == Kind::Concurrency || next_at <= now.saturating_add(rule.queue.max_wait);
    limit.limit.paces() || (rule.queue.places > 0 && is_in_time)
}

/// Those on the client's keys, those that its keys have earned, and those on its addresses.
pub(super) async fn bans<'p>(client: &Client<'p>, counts: &Counts<'p>) -> Vec<LimitBan<'p>> {
    let (policy, mut wanted) = (&counts.snapshot.policy, IndexMap::new());
    for ((position, _), count) in
        client.counts.iter().filter(|(_, it)| it.limit.limit.ban.is_some())
    {
        let keys = counts.ban_keys(count.limit, &count.subject);
        wanted.extend(keys.into_iter().map(|key| ((*position, key), count.limit)));
    }
    for claim in client.addresses.iter().flat_map(|address| policy.address_claims(*address)) {
        wanted.insert((claim.id, claim.key), &policy.limits[claim.id]);
    }
    let looking = wanted.into_iter().map(async |((_, key), limit)| {
        let until = counts.banned_until(limit, key).await;
        let until = until.unwrap_or_else(|_| counts.locally_banned_until(limit, key))?;
        Some(LimitBan { limit, key, until })
    });
    let found: Vec<_> = stream::iter(looking).buffered(ASKED_AT_ONCE).collect().await;
    found.into_iter().flatten().collect()
}

impl Standing<'_, '_> {
    pub(super) fn describe(&self, now: Nanos) -> Value {
        let (Count { limit: policy, text, is_named, is_plan_known, .. }, subject) =
            (self.count, &self.subject);
        let limit = &policy.limit;
        let is_timed = self.left.is_some() && limit.kind != Kind::Concurrency;
        json!({
            "name": limit.name,
            "id": keys::id(subject.key),
            "key": text,
            "named": is_named,
            "state": self.state,
            "unit": limit.charging.unit.name(),
            "limit": self.left.map(|(_, whole)| whole),
            "remaining": self.left.map(|(left, _)| left),
            "reset": is_timed.then(|| whole_seconds(self.reset_at.max(now))),
            "plan": (!policy.rules.plans.is_empty()).then_some(&subject.plan),
            "plan_known": is_plan_known,
            "own_terms": subject.basis == Basis::OwnTerms,
            "routes": self.routes,
            "missing_key": subject.is_fallback,
            "aggregate": policy.key.is_aggregate(),
            "dry_run": limit.charging.dry_run,
            "local_share": self.without_redis == Some(OnFailure::Local),
        })
    }
}
