//! `/api/v1/limits`.

use serde_json::{Value, json};

use super::answer::{self, Outcome};
use super::input::Fields;
use super::times::times;
use super::{bans, keys};
use crate::config::words;
use crate::gateway::clock;
use crate::gateway::proxy::Snapshot;
use crate::limit::{Kind, OnFailure};

pub(super) fn list(query: &Fields, snapshot: &Snapshot) -> Outcome {
    let top = query.top()?;
    let each = |id| describe(snapshot, id, top);
    answer::ok(&json!({ "limits": (0..snapshot.policy.limits.len()).map(each).collect::<Value>() }))
}

pub(super) fn describe(snapshot: &Snapshot, id: usize, top: usize) -> Value {
    let (policy, totals) = (&snapshot.policy.limits[id], snapshot.meters.limit(id));
    let (limit, rule) = (&policy.limit, &policy.rules.own);
    let rate = words::rate(
        words::amount(rule.quota.rate.count, limit.charging.unit),
        rule.quota.rate.period,
    );
    let heaviest = snapshot.meters.heaviest(id, clock::now()).into_iter().take(top).map(|heavy| {
        json!({
            "key": heavy.label.text,
            "id": keys::id(heavy.key),
            "consumer": heavy.label.consumer,
            "plan": heavy.label.plan,
            "own_terms": heavy.label.has_own_terms,
            "requests": heavy.requests,
            "refused": heavy.refused,
            "units": heavy.units,
        })
    });
    json!({
        "name": limit.name,
        "algorithm": limit.kind.name(),
        "unit": limit.charging.unit.name(),
        "rate": (limit.kind != Kind::Concurrency).then_some(rate),
        "limit": rule.quota.capacity,
        "queue": if limit.paces() { 0 } else { rule.queue.places },
        "key": policy.key.parts.iter().map(ToString::to_string).collect::<Value>(),
        "plans": policy.rules.plans.iter().map(|(plan, _)| &**plan).collect::<Value>(),
        "store": if limit.redis.is_some() { "redis" } else { "memory" },
        "on_failure": limit.redis.as_ref().map(|redis| match redis.on_failure {
            OnFailure::Local => "local",
            OnFailure::Allow => "allow",
            OnFailure::Reject => "reject",
        }),
        "dry_run": limit.charging.dry_run,
        "totals": {
            "allowed": totals.allowed,
            "refused": totals.refused,
            "would_refuse": totals.would_refuse,
            "queued": totals.waits.count(),
            "units": totals.units,
            "bans": totals.bans,
            "evictions": limit.memory.evictions(),
        },
        "keys": limit.redis.is_none().then(|| limit.memory.keys()),
        "max_keys": rule.max_keys,
        "banned": bans::count_of_limit(snapshot, policy),
        "waiting": limit.memory.waiting(),
        "wait": times(&totals.waits),
        "heaviest": heaviest.collect::<Value>(),
    })
}
