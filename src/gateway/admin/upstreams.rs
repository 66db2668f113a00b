//! The upstreams in `/api/v1/status`, and their health.

use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};

use super::times::times;
use crate::config::MaxInFlight;
use crate::gateway::clock;
use crate::gateway::proxy::Snapshot;
use crate::gateway::telemetry::Reading;
use crate::gateway::upstream::ServerState;

pub(super) fn follow_health(snapshot: &Snapshot) {
    for (position, upstream) in snapshot.upstreams.iter().enumerate() {
        let (totals, servers) = (snapshot.meters.upstream(position), upstream.health());
        let shed = upstream.limiter.as_ref().map_or(0, |limiter| limiter.shed.load(Relaxed));
        let in_trouble = servers.iter().filter(|server| server.state != ServerState::Up);
        snapshot.meters.health_watch(position).follow(Reading {
            at: clock::now(),
            responses: totals.latency.count(),
            seconds: totals.latency.seconds - totals.upload_seconds,
            bad_responses: totals.responses[4] + totals.cut,
            errors: totals.errors,
            abandoned: totals.abandoned,
            shed: shed + upstream.shares.refused.load(Relaxed),
            in_flight: totals.in_flight - totals.uploading,
            servers: servers.len() as u64,
            servers_in_trouble: in_trouble.count() as u64,
        });
    }
}

pub(super) fn describe(snapshot: &Snapshot, position: usize) -> Value {
    let (upstream, totals) = (&snapshot.upstreams[position], snapshot.meters.upstream(position));
    let servers = upstream.health().into_iter().map(|server| {
        let mut entry =
            json!({ "url": server.url, "state": server.state.name(), "failures": server.failures });
        server.address.into_iter().for_each(|address| entry["address"] = json!(address));
        entry
    });
    let limiter = upstream.limiter.as_deref();
    let health = snapshot.meters.health_watch(position).health.clone();
    json!({
        "name": upstream.settings.name,
        "health": health.state.name(),
        "trouble": health.detail,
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
