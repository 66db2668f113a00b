//! `/api/v1/status`: all that a dashboard needs in one poll. Totals count from the start.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};

use super::answer::{self, Outcome};
use super::state::{GatewayState, View};
use super::times::times;
use super::{bans, certificates, upstreams, usage};
use crate::gateway::clock;
use crate::gateway::proxy::Snapshot;
use crate::gateway::shield::Action;
use crate::gateway::store::redis::{Fleet, gateway_id};
use crate::gateway::telemetry;
use crate::limit::{MILLISECOND, SECOND};

/// For people to tell gateways apart by, several on one host too.
static NAME: LazyLock<String> = LazyLock::new(|| {
    let host =
        std::fs::read_to_string("/proc/sys/kernel/hostname").or_else(|_| std::env::var("HOSTNAME"));
    format!("{}/{}", host.as_deref().unwrap_or("gateway").trim(), std::process::id())
});

pub(super) fn answer(gateway: &GatewayState, view: &View) -> Outcome {
    answer::ok(&describe(gateway, view))
}

pub(super) fn describe(gateway: &GatewayState, view: &View) -> Value {
    let (snapshot, now, reloads) = (&*view.snapshot, clock::now(), *gateway.reloads.lock());
    let shield =
        Action::ALL.map(|action| (action.name().into(), gateway.shield.count(action).into()));
    let of_limits =
        snapshot.policy.limits.iter().map(|limit| bans::count_of_limit(snapshot, limit));
    json!({
        "gateway": { "id": gateway_id().to_string(), "name": *NAME },
        "version": env!("CARGO_PKG_VERSION"),
        "status": gateway.phase().name(),
        "time_ms": now / MILLISECOND,
        "started": gateway.started_at / SECOND,
        "uptime_seconds": now.saturating_sub(gateway.started_at) / SECOND,
        "requests": requests(snapshot),
        "refusals": snapshot.meters.refusals.total(),
        "waiting": snapshot.waiting_room.occupied(),
        "connections": gateway.shield.connections(),
        "upstreams": (0..snapshot.upstreams.len()).map(|at| upstreams::describe(snapshot, at)).collect::<Value>(),
        "redis": snapshot.fleet.as_deref().map(redis),
        "usage": snapshot.meters.ledger.as_deref().map(usage::status),
        "certificates": certificates::status(&snapshot.managed),
        "shield": Map::from_iter(shield),
        "bans": { "operator": snapshot.bans.networks.count_live(now), "limits": of_limits.sum::<u64>() },
        "reloads": { "taken": reloads.taken, "failed": reloads.failed, "last_failed": reloads.has_last_failed },
    })
}

fn requests(snapshot: &Snapshot) -> Value {
    let totals = snapshot.meters.requests();
    let outcomes = totals.outcomes.map(|(outcome, count)| (outcome.name().into(), count.into()));
    json!({
        "total": totals.sum(|_| true),
        "allowed": totals.sum(|outcome| outcome == telemetry::Outcome::Allowed),
        "refused": totals.sum(telemetry::Outcome::is_refusal),
        "queued": totals.queued,
        "outcomes": Map::from_iter(outcomes),
    })
}

fn redis(fleet: &Fleet) -> Value {
    let servers = fleet.servers().into_iter().map(|server| {
        json!({ "address": server.name, "up": server.is_up, "memory_bytes": server.memory })
    });
    let calls = fleet.calls();
    json!({
        "up": fleet.is_up(),
        "servers": servers.collect::<Value>(),
        "gateways": fleet.gateways(),
        "uncharged_keys": fleet.debts.len(),
        "failures": calls.failures,
        "latency": times(&calls.latency),
    })
}
