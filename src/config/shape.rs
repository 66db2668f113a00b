//! The numbers of a limit or a plan as written, and the rule that they come to on a route.

use super::reader::{Table, Value};
use crate::limit::{Kind, LONGEST_REFILL, Nanos, Period, Queue, Quota, Rate, Rule, SECOND};

pub(super) const LONGEST_QUEUE: u32 = 10_000_000;

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) kind: Kind,
    /// For `concurrency`, the count is `max`.
    pub(super) rate: Rate,
    pub(super) depth: Depth,
    pub(super) max_keys: usize,
    pub(super) dry_run: bool,
}

/// What a route may choose for itself.
#[derive(Clone, Copy, Default)]
pub(super) struct Depth {
    pub(super) burst: Option<u32>,
    pub(super) queue: Option<u32>,
    pub(super) max_wait: Option<Nanos>,
}

impl Depth {
    pub(super) fn read(table: &Table, kind: Kind) -> Self {
        let burst = table.get("burst").and_then(|burst| {
            if !kind.is_bucket() {
                let cause = format!("`burst` is for buckets, not for `{}`", kind.name());
                return burst.reject(cause, "leave it out, or use `token_bucket`");
            }
            burst.number(1..=u32::MAX)
        });
        let queue = table.get("queue").and_then(|queue| queue.number(0..=LONGEST_QUEUE));
        Self { burst, queue, max_wait: table.get("max_wait").and_then(Value::nanos) }
    }

    pub(super) fn or(self, other: Self) -> Self {
        let max_wait = self.max_wait.or(other.max_wait);
        Self { burst: self.burst.or(other.burst), queue: self.queue.or(other.queue), max_wait }
    }
}

/// `rate`, or for `concurrency` its `max`, if it is there and right.
pub(super) fn read_rate(table: &Table, kind: Kind) -> Option<Rate> {
    if kind == Kind::Concurrency {
        if let Some(rate) = table.get("rate") {
            rate.mistake("`concurrency` has no rate", "use `max`, the most in progress at once");
        }
        return Some(Quota::slots(table.get("max")?.number(1..=u32::MAX)?.into()).rate);
    }
    if let Some(max) = table.get("max") {
        let cause = format!("`max` is for `concurrency`, not for `{}`", kind.name());
        max.mistake(cause, "use `rate`, or set `algorithm = \"concurrency\"`");
    }
    let value = table.get("rate")?;
    let rate = value.rate()?;
    if rate.period == Period::Month && kind != Kind::FixedWindow {
        let help = "set `algorithm = \"fixed_window\"`, or write `30days`";
        return value.reject("only `fixed_window` counts by the calendar month", help);
    }
    let most = match kind {
        Kind::TokenBucket | Kind::LeakyBucket => rate.period.length().min(u32::MAX.into()),
        Kind::SlidingCounter => u32::MAX.into(),
        _ => u64::MAX,
    };
    if rate.count > most {
        let cause = format!("`{}` counts at most {most} in this period", kind.name());
        return value.reject(cause, "lower the count, or use `fixed_window`");
    }
    Some(rate)
}

impl Shape {
    pub(super) fn capacity(&self) -> u64 {
        let default = if self.kind == Kind::LeakyBucket { 1 } else { self.rate.count };
        self.depth.burst.map_or(default, u64::from)
    }

    pub(super) fn places(&self) -> u32 {
        let default = if self.kind == Kind::LeakyBucket { self.rate.count } else { 0 };
        self.depth.queue.unwrap_or(default.min(LONGEST_QUEUE.into()) as u32)
    }

    pub(super) fn is_too_deep(&self) -> bool {
        let quota = self.rule(1).quota;
        self.kind.is_bucket() && quota.interval.saturating_mul(quota.capacity) > LONGEST_REFILL
    }

    pub(super) fn rule(&self, cost: u32) -> Rule {
        let (mut quota, places) = (Quota::new(self.rate, self.capacity()), self.places());
        let queue = match (self.kind, self.depth.max_wait) {
            _ if self.dry_run || places == 0 => Queue::default(),
            (Kind::Concurrency, wait) => Queue::for_slots(places, wait.unwrap_or(30 * SECOND)),
            (_, Some(wait)) => Queue::within(places, wait),
            (kind, None) => Queue::draining_in(places, kind.drain_time(&quota, places, cost)),
        };
        // A dry run never delays, so what would have waited passes as if there were more room.
        if self.dry_run && (self.kind.is_bucket() || self.kind == Kind::Concurrency) {
            let in_time = self.depth.max_wait.filter(|_| self.kind.is_bucket());
            let waiting = (u64::from(places) * u64::from(cost))
                .min(in_time.map_or(u64::MAX, |wait| wait / quota.interval));
            quota.capacity = (quota.capacity + waiting).min(u32::MAX.into());
        }
        Rule { quota, queue, max_keys: self.max_keys }
    }
}
