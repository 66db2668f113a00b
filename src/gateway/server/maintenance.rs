//! What is done every so often.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::Instant;
use tracing::{error, info, warn};

use super::generation::Generation;
use super::workers::Workers;
use crate::gateway::clock;
use crate::gateway::proxy::Snapshot;
use crate::gateway::shield::Action;
use crate::gateway::store::StateFile;
use crate::gateway::telemetry::access;
use crate::gateway::tls::{Acceptor, Certificates};
use crate::limit::Unit;

pub(super) const TICK: Duration = Duration::from_millis(250);
const SUM_UP_EVERY: Duration = Duration::from_secs(10);
/// With the time that a save takes, a crash then loses at most ten seconds.
const SAVE_EVERY: Duration = Duration::from_secs(8);
const RENEW_EVERY: Duration = Duration::from_secs(2);

pub(super) struct Schedule {
    saving: Option<JoinHandle<()>>,
    saved_at: Option<Instant>,
    logged_counts_at: Instant,
}

impl Schedule {
    pub(super) fn new() -> Self {
        Self { saving: None, saved_at: None, logged_counts_at: Instant::now() }
    }

    pub(super) fn tick(
        &mut self,
        Generation { snapshot, admin, .. }: &Generation,
        state_file: Option<&Arc<StateFile>>,
        workers: &Workers,
    ) {
        clock::follow_system();
        access::tell_of_losses();
        for service in &snapshot.auth {
            service.follow(&snapshot.revocations);
        }
        for (position, upstream) in snapshot.upstreams.iter().enumerate() {
            if let Some(limiter) = &upstream.limiter {
                limiter.with(|control| control.advance(clock::now()));
            }
            snapshot.meters.overload_log(position).follow(
                upstream,
                &snapshot.policy,
                admin.is_some(),
                clock::now(),
            );
        }
        if self.logged_counts_at.elapsed() >= SUM_UP_EVERY {
            self.logged_counts_at = Instant::now();
            sum_up(snapshot, workers);
        }
        if let Some(file) = state_file.cloned()
            && self.saved_at.is_none_or(|saved_at| saved_at.elapsed() >= SAVE_EVERY)
            && self.saving.as_ref().is_none_or(JoinHandle::is_finished)
        {
            let snapshot = snapshot.clone();
            self.saved_at = Some(Instant::now());
            self.saving = Some(spawn_blocking(move || {
                if let Err(error) = file.save(&snapshot.policy, &snapshot.upstreams, clock::now()) {
                    error!("cannot save {}: {error}", file.path().display());
                }
            }));
        }
    }
}

/// One line for each limit that has acted since the last time, however large the flood.
pub(super) fn sum_up(snapshot: &Snapshot, workers: &Workers) {
    snapshot.meters.refusals.sum_up();
    let take = |count: &AtomicU64| Some(count.swap(0, Relaxed)).filter(|count| *count > 0);
    for (id, limit) in snapshot.policy.limits.iter().map(|policy| &policy.limit).enumerate() {
        let (name, tally) = (&limit.name, &limit.memory.tally);
        let (refused, would_refuse) = snapshot.meters.take_new_refusals(id);
        if refused > 0 {
            let bans = take(&tally.bans).map(|bans| format!("; bans begun: {bans}"));
            info!("limit {name} refused {refused} requests{}", bans.unwrap_or_default());
        }
        let missing = snapshot.meters.take_new_missing_costs(id);
        if let Some(header) =
            snapshot.policy.limits[id].cost_header.as_ref().filter(|_| missing > 0)
        {
            warn!(
                "limit {name}: {missing} responses had no number in the header `{header}`, so each \
                 was charged its route's cost; have the upstream send it, or correct `cost_header`"
            );
        }
        if missing > 0 && limit.counts(Unit::LlmTokens) {
            warn!(
                "limit {name}: {missing} responses stated no usage, so each was charged by estimate"
            );
        }
        if would_refuse > 0 {
            info!("limit {name} is a dry run, and would have refused {would_refuse} requests");
        }
    }
    if let Some(count) = take(&snapshot.waiting_room.turned_away) {
        warn!("{count} requests got 503 because `max_waiting` was reached");
    }
    for (position, upstream) in snapshot.upstreams.iter().enumerate() {
        snapshot.meters.overload_log(position).sum_up(upstream);
        if let count @ 1.. = upstream.shares.take_new_refusals() {
            warn!(
                "upstream {}: {count} requests got 503 because it has its whole share in progress; \
                 unless it hangs, raise `max_buffered`, `max_connections` or `ulimit -Hn`",
                upstream.settings.name
            );
        }
    }
    for action in Action::ALL {
        let total = workers.shield.count(action);
        match (total - workers.logged_counts[action as usize].replace(total), action) {
            (0, _) => {}
            (
                count,
                Action::MaxConnections
                | Action::Evicted
                | Action::BufferShare
                | Action::BufferEvicted,
            ) => warn!("{count} {}", told(action)),
            (count, _) => info!("{count} {}", told(action)),
        }
    }
}

fn told(action: Action) -> &'static str {
    match action {
        Action::PacedRefusal => "refusals were paced because their address floods",
        Action::Rested => "times a flooding connection was left unread for a second",
        Action::Evicted => "idle or stalled connections made room for new ones",
        Action::Banned => "connections were closed because their address is banned",
        Action::ConnectionsPerIp => "connections were closed because of `connections_per_ip`",
        Action::ConnectionRate => "connections were closed because of `connection_rate`",
        Action::HandshakePaced => {
            "connections were closed because their address abandons handshakes"
        }
        Action::MaxConnections => "connections were closed because `max_connections` was reached",
        Action::BufferShare => {
            "requests or connections were refused because their client had its share of `max_buffered`"
        }
        Action::BufferEvicted => "connections or streams were closed to stay within `max_buffered`",
    }
}

pub(super) async fn renew_certificates(all: Vec<Arc<Certificates>>, asking: Vec<Acceptor>) {
    loop {
        tokio::time::sleep(RENEW_EVERY).await;
        let (all, asking) = (all.clone(), asking.clone());
        let renewing = spawn_blocking(move || {
            all.iter().for_each(|certificates| certificates.renew());
            asking.iter().for_each(Acceptor::renew);
        });
        renewing.await.ok();
    }
}
