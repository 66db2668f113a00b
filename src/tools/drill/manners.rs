//! How much the polite clients can send without ever meeting a limit.

use std::time::Duration;

use super::client::{Client, POLITE_CLIENTS};
use super::routes::Way;
use crate::limit::{Claim, Claims, Kind};
use crate::policy::Policy;

const SHORTEST_PAUSE: Duration = Duration::from_millis(200);

/// A client pauses after each answer, so a slow machine cannot bunch its requests.
#[derive(Clone, Copy)]
pub(super) struct Manners {
    pub(super) clients: u32,
    /// The most that each sends. Where there are several, the first is sent before the flood.
    pub(super) requests: u32,
    pub(super) pause: Duration,
}

impl Manners {
    /// The busiest that fit the limits, with at least one client.
    pub(super) fn fit(
        policy: &Policy,
        way: &Way,
        most_clients: usize,
        span: Duration,
    ) -> Option<Self> {
        let all = (0..POLITE_CLIENTS).map(|number| way.claims(policy, &Client::polite(number, 0)));
        let all: Vec<Claims> = all.collect::<Option<_>>()?;
        let most_clients = most_clients.clamp(1, all.len());
        let most_requests = 1 + span.div_duration_f64(SHORTEST_PAUSE) as u32;
        let fitting = |clients: usize, requests| {
            let manners = Self { clients: clients as u32, requests, pause: span / requests };
            let claims = || all[..clients].iter().flatten();
            let sharers =
                |of: &Claim| claims().filter(|c| (c.id, c.key) == (of.id, of.key)).count();
            claims().all(|claim| manners.keep_to(claim, sharers(claim) as u64)).then_some(manners)
        };
        let crowds = || (1..=most_clients).rev();
        crowds()
            .find_map(|clients| (2..=most_requests).rev().find_map(|n| fitting(clients, n)))
            .or_else(|| crowds().find_map(|clients| fitting(clients, 1)))
    }

    fn keep_to(self, claim: &Claim, sharers: u64) -> bool {
        let (quota, cost) = (claim.rule.quota, u64::from(claim.cost));
        // Of a limit that all clients share, they take half.
        let share = if claim.is_aggregate { 2 } else { 1 };
        let (room, round) = ((quota.capacity / share).max(cost), sharers * cost);
        let (pauses, pause) = (u64::from(self.requests - 1), self.pause.as_nanos() as u64);
        let later_rounds = match claim.limit.kind {
            _ if claim.charge(200, |_| None) == 0 => 0,
            Kind::Concurrency => 0,
            Kind::TokenBucket | Kind::LeakyBucket => {
                let refilled = pauses * pause / quota.interval.saturating_mul(share);
                (pauses * round).saturating_sub(refilled)
            }
            // A sliding counter looks back over two periods.
            _ => pauses.min(quota.rate.period.length().saturating_mul(2) / pause.max(1)) * round,
        };
        round + later_rounds <= room
    }
}
