//! `/api/v1/status`: all that a dashboard needs in one poll. Totals count from the start.

use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Map, Value, json};

use super::answer::{self, Outcome};
use super::state::{GatewayState, View};
use super::{bans, certificates, usage};
use crate::config::MaxInFlight;
use crate::gateway::clock;
use crate::gateway::counters::Histogram;
use crate::gateway::proxy::Snapshot;
use crate::gateway::shield::Action;
use crate::gateway::store::redis::Fleet;
use crate::gateway::telemetry;
use crate::limit::{MILLISECOND, SECOND};

pub(super) fn answer(gateway: &GatewayState, view: &View) -> Outcome {
    let (snapshot, now, reloads) = (&*view.snapshot, clock::now(), *gateway.reloads.lock());
    let shield =
        Action::ALL.map(|action| (action.name().into(), gateway.shield.count(action).into()));
    let of_limits =
        snapshot.policy.limits.iter().map(|limit| bans::count_of_limit(snapshot, limit));
    answer::ok(&json!({
        "version": env!("CARGO_PKG_VERSION"),
        "status": gateway.phase().name(),
        "time_ms": now / MILLISECOND,
        "started": gateway.started_at / SECOND,
        "uptime_seconds": now.saturating_sub(gateway.started_at) / SECOND,
        "requests": requests(snapshot),
        "waiting": snapshot.waiting_room.occupied(),
        "connections": gateway.shield.connections(),
        "upstreams": (0..snapshot.upstreams.len()).map(|at| upstream(snapshot, at)).collect::<Value>(),
        "redis": snapshot.fleet.as_deref().map(redis),
        "usage": snapshot.meters.ledger.as_deref().map(usage::status),
        "certificates": certificates::status(&snapshot.managed),
        "shield": Map::from_iter(shield),
        "bans": { "operator": snapshot.bans.networks.count_live(now), "limits": of_limits.sum::<u64>() },
        "reloads": { "taken": reloads.taken, "failed": reloads.failed, "last_failed": reloads.has_last_failed },
    }))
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

fn upstream(snapshot: &Snapshot, position: usize) -> Value {
    let (upstream, totals) = (&snapshot.upstreams[position], snapshot.meters.upstream(position));
    let servers = upstream.health().into_iter().map(|server| {
        let mut entry =
            json!({ "url": server.url, "state": server.state.name(), "failures": server.failures });
        server.address.into_iter().for_each(|address| entry["address"] = json!(address));
        entry
    });
    let limiter = upstream.limiter.as_deref();
    json!({
        "name": upstream.settings.name,
        "servers": servers.collect::<Value>(),
        "in_flight": totals.in_flight,
        "max_in_flight": limiter.and_then(|limiter| limiter.cap()),
        "auto": upstream.settings.max_in_flight == MaxInFlight::Auto,
        "slots_in_use": limiter.map(|limiter| limiter.with(|it| it.queue.in_flight())),
        "waiting": limiter.map_or(0, |limiter| limiter.with(|it| it.queue.waiting())),
        "shed": limiter.map_or(0, |limiter| limiter.shed.load(Relaxed)),
        "errors": totals.errors,
        "responses_5xx": totals.responses[4],
        "latency": times(&totals.latency),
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

/// Two polls of it give the mean and the percentiles of the time between them.
pub(super) fn times(histogram: &Histogram) -> Value {
    json!({
        "count": histogram.count(),
        "sum_ms": histogram.seconds * 1e3,
        "bounds_ms": Histogram::BOUNDS.map(|bound| bound as f64 / MILLISECOND as f64),
        "counts": histogram.counts,
    })
}
