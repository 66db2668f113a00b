//! `/metrics`. Every label comes from the configuration, and none from a client.

mod acme;
mod address_lists;
mod auth;
mod process;
mod text;
mod traces;
mod usage;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use http::StatusCode;

use super::answer::{self, Answer};
use super::bans;
use super::readiness::Phase;
use super::state::{GatewayState, View};
use crate::gateway::clock;
use crate::gateway::proxy::Snapshot;
use crate::gateway::shield::Action;
use crate::gateway::store::redis::Fleet;
use crate::gateway::telemetry::{LimitTotals, Outcome, UpstreamTotals, access, main_log};
use crate::gateway::upstream::{ServerHealth, ServerState, Upstream};
use crate::limit::SECOND;
use crate::limit::Unit;
use crate::policy::LimitPolicy;
use text::Page;

pub(super) fn answer(gateway: &GatewayState, view: &View) -> Answer {
    let mut page = Page::default();
    requests(&mut page, &view.snapshot);
    limits(&mut page, &view.snapshot);
    upstreams(&mut page, &view.snapshot);
    surges(&mut page, &view.snapshot);
    auth::write(&mut page, &view.snapshot.auth);
    view.snapshot.fleet.iter().for_each(|fleet| redis(&mut page, fleet));
    view.snapshot.meters.ledger.iter().for_each(|ledger| usage::write(&mut page, ledger));
    view.snapshot.tracer.iter().for_each(|tracer| traces::write(&mut page, tracer));
    defences(&mut page, gateway, &view.snapshot);
    running(&mut page, gateway, view);
    address_lists::write(&mut page, &view.address_urls);
    acme::write(&mut page, &view.snapshot.managed);
    process::write(&mut page);
    answer::content(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", page.0)
}

fn requests(page: &mut Page, snapshot: &Snapshot) {
    let routes: Vec<_> = snapshot.meters.requests_by_route().collect();
    let mut family = page.counter("sluicegate_requests_total", "Requests, by how they ended.");
    for (route, totals) in &routes {
        for (outcome, count) in totals.outcomes {
            // A series that begins at zero shows its first rise; all of them would be too many.
            let is_usual = matches!(outcome, Outcome::Allowed | Outcome::Limited);
            if count > 0 || (is_usual && !route.is_empty()) {
                family.sample(&[("route", route), ("outcome", outcome.name())], count);
            }
        }
    }
    page.counter("sluicegate_refusals_total", "Requests and connections that were turned away.")
        .by("cause", snapshot.meters.refusals.totals().map(|(cause, count)| (cause.name(), count)));
    let queued = routes.iter().map(|(route, totals)| (*route, totals.queued));
    page.counter("sluicegate_requests_queued_total", "Requests that waited in a queue.")
        .by("route", queued.filter(|(_, count)| *count > 0));
    page.gauge("sluicegate_requests_waiting", "Requests in all queues now.")
        .only(snapshot.waiting_room.occupied());
}

fn limits(page: &mut Page, snapshot: &Snapshot) {
    let limits = snapshot.policy.limits.iter().enumerate();
    let all: Vec<_> = limits.map(|(id, limit)| (limit, snapshot.meters.limit(id))).collect();
    let each = |value: &dyn Fn(&LimitPolicy, &LimitTotals) -> u64| -> Vec<_> {
        all.iter().map(|(limit, totals)| (&*limit.limit.name, value(limit, totals))).collect()
    };
    page.counter(
        "sluicegate_limit_allowed_total",
        "Admitted requests that the limit had room for.",
    )
    .by("limit", each(&|_, totals| totals.allowed));
    page.counter("sluicegate_limit_refused_total", "Refusals that named the limit.")
        .by("limit", each(&|_, totals| totals.refused));
    page.counter(
        "sluicegate_limit_dry_run_refused_total",
        "Requests that a dry run would have refused.",
    )
    .by("limit", each(&|_, totals| totals.would_refuse));
    page.counter("sluicegate_limit_units_spent_total", "Units charged for admitted requests.")
        .by("limit", each(&|_, totals| totals.units));
    let used = snapshot.meters.used();
    page.counter("sluicegate_units_used_total", "Tokens, bytes and messages, whatever the plan.")
        .by("unit", Unit::METERED.map(|unit| (unit.name(), used[unit])));
    let reported =
        all.iter().filter(|(it, _)| it.cost_header.is_some() || it.limit.counts(Unit::LlmTokens));
    page.counter("sluicegate_limit_cost_missing_total", "Responses that did not state their cost.")
        .by("limit", reported.map(|(limit, totals)| (&*limit.limit.name, totals.missing_costs)));
    page.counter("sluicegate_limit_bans_total", "Bans that the limit began.")
        .by("limit", each(&|_, totals| totals.bans));
    page.counter("sluicegate_limit_evictions_total", "Keys in use that a full table dropped.")
        .by("limit", each(&|limit, _| limit.limit.memory.evictions()));
    page.gauge("sluicegate_limit_keys", "Keys in the limit's table in memory.")
        .by("limit", each(&|limit, _| limit.limit.memory.keys() as u64));
    page.gauge("sluicegate_limit_max_keys", "The most keys that the table takes.")
        .by("limit", each(&|limit, _| limit.rules.own.max_keys as u64));
    page.gauge("sluicegate_limit_banned_keys", "The limit's bans that are in force.")
        .by("limit", each(&|limit, _| bans::count_of_limit(snapshot, limit)));
    page.gauge("sluicegate_limit_queue_depth", "Requests in the limit's queues now.")
        .by("limit", each(&|limit, _| limit.limit.memory.waiting() as u64));
    let mut waits =
        page.histogram("sluicegate_limit_queue_wait_seconds", "Waits in the limit's queues.");
    for (limit, totals) in &all {
        if limit.rules.own.queue.places > 0 || totals.waits.count() > 0 {
            waits.buckets(&[("limit", &limit.limit.name)], &totals.waits);
        }
    }
}

fn upstreams(page: &mut Page, snapshot: &Snapshot) {
    let upstreams = snapshot.upstreams.iter().enumerate();
    let all: Vec<_> = upstreams.map(|(at, up)| (&**up, snapshot.meters.upstream(at))).collect();
    let each = |value: &dyn Fn(&Upstream, &UpstreamTotals) -> Option<u64>| -> Vec<_> {
        all.iter()
            .filter_map(|(up, totals)| Some((&*up.settings.name, value(up, totals)?)))
            .collect()
    };
    let mut latency = page
        .histogram("sluicegate_upstream_latency_seconds", "From admission to the response's head.");
    for (upstream, totals) in &all {
        latency.buckets(&[("upstream", &upstream.settings.name)], &totals.latency);
    }
    let mut responses = page.counter("sluicegate_upstream_responses_total", "Responses, by class.");
    for (upstream, totals) in &all {
        for (class, count) in ["1xx", "2xx", "3xx", "4xx", "5xx"].into_iter().zip(totals.responses)
        {
            responses.sample(&[("upstream", &upstream.settings.name), ("class", class)], count);
        }
    }
    page.counter("sluicegate_upstream_errors_total", "Requests that got no response from it.")
        .by("upstream", each(&|_, totals| Some(totals.errors)));
    page.gauge("sluicegate_upstream_in_flight", "Requests that wait for its response's head.")
        .by("upstream", each(&|_, totals| Some(totals.in_flight)));
    page.gauge("sluicegate_upstream_max_in_flight", "Its cap, while it has one.")
        .by("upstream", each(&|up, _| Some(up.limiter.as_ref()?.cap()? as u64)));
    page.gauge("sluicegate_upstream_queue_depth", "Requests in its fair queue now.").by(
        "upstream",
        each(&|up, _| Some(up.limiter.as_ref()?.with(|it| it.queue.waiting()) as u64)),
    );
    page.counter(
        "sluicegate_upstream_shed_total",
        "Requests that its fair queue answered with 503.",
    )
    .by("upstream", each(&|up, _| Some(up.limiter.as_ref()?.shed.load(Relaxed))));
    page.counter("sluicegate_upstream_over_share_total", "Requests that got 503 past its share.")
        .by("upstream", each(&|up, _| Some(up.shares.refused.load(Relaxed))));

    let mut health = page.gauge("sluicegate_upstream_health", "1 for the state that it is in.");
    for (position, (upstream, _)) in all.iter().enumerate() {
        let state = snapshot.meters.health_watch(position).health.state.name();
        health.sample(&[("upstream", &upstream.settings.name), ("state", state)], 1);
    }

    let servers: Vec<_> = all.iter().map(|(up, _)| (&up.settings.name, up.health())).collect();
    let each_server = |mut family: text::Family, value: fn(&ServerHealth) -> u64| {
        for (upstream, servers) in &servers {
            for server in servers {
                let mut labels = vec![("upstream", upstream.as_str()), ("server", &server.url)];
                labels.extend(server.address.as_deref().map(|address| ("address", address)));
                family.sample(&labels, value(server));
            }
        }
    };
    each_server(
        page.gauge("sluicegate_upstream_server_up", "0 while its checks or its requests fail."),
        |server| (server.state == ServerState::Up).into(),
    );
    each_server(
        page.counter("sluicegate_upstream_server_failures_total", "Attempts that failed there."),
        |server| server.failures,
    );
}

fn surges(page: &mut Page, snapshot: &Snapshot) {
    let watched = snapshot.upstreams.iter().enumerate().filter(|(_, up)| up.limiter.is_some());
    let logs = watched.map(|(at, up)| (&*up.settings.name, snapshot.meters.overload_log(at)));
    let all: Vec<_> = logs.map(|(name, log)| (name, log.is_surging, log.surges)).collect();
    page.gauge("sluicegate_upstream_surge", "1 while a surge overloads it.")
        .by("upstream", all.iter().map(|(name, is_surging, _)| (*name, u8::from(*is_surging))));
    page.counter("sluicegate_upstream_surges_total", "Surges that have begun.")
        .by("upstream", all.iter().map(|(name, _, surges)| (*name, *surges)));
}

fn redis(page: &mut Page, fleet: &Fleet) {
    let (calls, servers) = (fleet.calls(), fleet.servers());
    page.gauge("sluicegate_redis_up", "1 while every Redis server is in use.")
        .only(u8::from(fleet.is_up()));
    page.gauge("sluicegate_redis_server_up", "1 while this server is in use.")
        .by("server", servers.iter().map(|server| (&*server.name, u8::from(server.is_up))));
    page.gauge("sluicegate_redis_memory_bytes", "The server's own used_memory.")
        .by("server", servers.iter().filter_map(|server| Some((&*server.name, server.memory?))));
    page.counter("sluicegate_redis_failures_total", "Operations that Redis did not answer.")
        .only(calls.failures);
    page.histogram(
        "sluicegate_redis_latency_seconds",
        "Round trips, each for a batch of requests.",
    )
    .buckets(&[], &calls.latency);
}

fn defences(page: &mut Page, gateway: &GatewayState, snapshot: &Snapshot) {
    page.gauge("sluicegate_connections", "Open connections of clients.")
        .only(gateway.shield.connections());
    page.gauge("sluicegate_buffered_bytes", "What is held for clients, of max_buffered.")
        .only(gateway.shield.budget.used());
    page.gauge("sluicegate_max_buffered_bytes", "The setting max_buffered.")
        .only(snapshot.server.max_buffered);
    page.counter(
        "sluicegate_shield_actions_total",
        "What the shield did to refusals and connections.",
    )
    .by("action", Action::ALL.map(|action| (action.name(), gateway.shield.count(action))));
    page.gauge("sluicegate_banned_networks", "Operators' bans that are in force.")
        .only(snapshot.bans.networks.count_live(clock::now()));
}

fn running(page: &mut Page, gateway: &GatewayState, view: &View) {
    let reloads = *gateway.reloads.lock();
    page.counter("sluicegate_reloads_total", "Reloads of the configuration.")
        .by("result", [("taken", reloads.taken), ("failed", reloads.failed)]);
    page.gauge(
        "sluicegate_last_reload_successful",
        "0 while the file on disk has been turned down.",
    )
    .only(u8::from(!reloads.has_last_failed));
    // Several listeners may name one file.
    let expiries: BTreeMap<_, _> =
        view.certificates.iter().flat_map(|set| set.expiries()).collect();
    page.gauge("sluicegate_certificate_expiry_timestamp_seconds", "When the certificate ends.")
        .by("file", expiries.iter().map(|(file, time)| (&**file, time)));
    page.counter("sluicegate_access_log_dropped_lines_total", "Lines that could not be written.")
        .only(access::dropped_lines());
    page.counter("sluicegate_main_log_dropped_lines_total", "Lines that could not be written.")
        .only(main_log::dropped_lines());
    page.gauge("sluicegate_ready", "1 while /readyz answers 200.")
        .only(u8::from(gateway.phase() == Phase::Ready));
    page.gauge("sluicegate_build_info", "Always 1.")
        .by("version", [(env!("CARGO_PKG_VERSION"), 1)]);
    page.gauge("process_start_time_seconds", "When the process started.")
        .only(gateway.started_at / SECOND);
}
