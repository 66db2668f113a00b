//! The limit core on a virtual clock.

mod bans;
mod durations;
mod handover;
mod memory;
mod models;
mod picture;
mod queues;
mod reservations;
mod simulation;
mod world;

use std::sync::Arc;
use std::task::Waker;

use super::*;

/// 2026-01-01T00:00:00Z, the start of every kind of window.
const START: Nanos = 1_767_225_600 * SECOND;

pub(crate) fn limit(kind: Kind) -> Limit {
    let memory = Arc::new(Memory::new(kind, 1000, [7; 16]));
    let (name, charging) = (kind.name().into(), Charging::default());
    Limit { name, kind, charging, ban: None, memory, redis: None }
}

pub(crate) fn rule(count: u64, seconds: u32, capacity: u64) -> Rule {
    let quota = Quota::new(Rate { count, period: Period::Seconds(seconds) }, capacity);
    Rule { quota, queue: Queue::default(), max_keys: 1000 }
}

pub(crate) fn queued(kind: Kind, rule: Rule, places: u32) -> Rule {
    let queue = match kind {
        Kind::Concurrency => Queue::for_slots(places, 30 * SECOND),
        _ => Queue::draining_in(places, kind.drain_time(&rule.quota, places, 1)),
    };
    Rule { queue, ..rule }
}

pub(crate) fn key(number: u64) -> Key {
    let mut hasher = KeyHasher::new(&[0; 16]);
    hasher.part(0, &number.to_le_bytes());
    hasher.finish()
}

/// A reservation for one key in each of these limits.
fn reservation<'a>(
    uses: &[(&'a Limit, &'a Rule)],
    key: Key,
    cost: u32,
    now: Nanos,
) -> Reservation<'a> {
    let claims = uses.iter().enumerate();
    Reservation::new(
        claims.map(|(id, (limit, rule))| Claim::new(limit, id, rule, key, cost)).collect(),
        now,
    )
}

/// A whole request that needs no wait and gets a 200. The error is its `retry_after`.
fn request(uses: &[(&Limit, &Rule)], key: Key, cost: u32, now: Nanos) -> Result<(), u64> {
    let mut reservation = reservation(uses, key, cost, now);
    match reservation.poll(now, 0, Waker::noop()) {
        Step::Admitted => {
            reservation.settle(now, 200, |_| None);
            Ok(())
        }
        Step::Denied(denial) => Err(denial.retry_after),
        Step::Wait(_) => panic!("it has to wait"),
    }
}

/// The same at a cost of one, in one limit.
fn send(limit: &Limit, rule: &Rule, client: u64, now: Nanos) -> Result<(), u64> {
    request(&[(limit, rule)], key(client), 1, now)
}

pub(crate) fn remaining(limit: &Limit, rule: &Rule, key: Key, now: Nanos) -> u64 {
    Claim::new(limit, 0, rule, key, 1).survey(now).0.remaining
}

const RATES: [Kind; 5] = [
    Kind::TokenBucket,
    Kind::LeakyBucket,
    Kind::FixedWindow,
    Kind::SlidingLog,
    Kind::SlidingCounter,
];
