//! The numbers of a limit or a plan as written, and the rule that they come to on a route.

use super::forms::{Either, Number, PerPeriod, Size, Time};
use super::reader::{Read, Table};
use super::setting::section;
use crate::limit::{
    DAY, Kind, LONGEST_REFILL, MINUTE, Nanos, Period, Queue, Quota, Rate, Rule, SECOND, Unit,
};
use crate::policy::Rules;

section!(AMOUNT {
    rate: PerPeriod => "How many in what time, such as `100/min`, or `5MiB/s` for bytes. Every algorithm but `concurrency` requires it.";
    max: Number<u32>(1, u32::MAX) => "The most requests in progress at once. `concurrency` requires it.";
});
section!(BURST_QUEUE {
    burst: Either(&BURST, &BURST_SIZE), by_default("the rate's count; 1 for `leaky_bucket`") => "For buckets: the most at once. [Bytes](units.md#bytes) take a size, and have another default.";
    queue: Number<u32>(0, MAX_QUEUE), by_default("0; the rate's count for `leaky_bucket`") => "How many requests may wait, for each key.";
    max_wait: Time, by_default("the time that a full queue takes; `30s` for `concurrency`; `1min` for tokens and messages") => "The longest wait in the [queue](limits.md#queues).";
});

const MAX_QUEUE: u32 = 10_000_000;
const BURST: Number<u64> = Number(1, u32::MAX as u64);
const BURST_SIZE: Size = Size(1);
/// So little that even a short download keeps to the rate, and enough to make up for late timers.
const BYTE_BURSTS_A_SECOND: u64 = 20;

#[derive(Clone, Copy)]
pub(super) struct Allowance {
    pub(super) kind: Kind,
    pub(super) unit: Unit,
    /// For `concurrency`, the count is `max`.
    pub(super) rate: Rate,
    pub(super) burst_queue: BurstAndQueue,
    pub(super) max_keys: usize,
    pub(super) dry_run: bool,
}

/// What a route may choose for itself.
#[derive(Clone, Copy, Default)]
pub(super) struct BurstAndQueue {
    pub(super) burst: Option<u64>,
    pub(super) queue: Option<u32>,
    pub(super) max_wait: Option<Nanos>,
}

impl BurstAndQueue {
    pub(super) fn read(table: &Table, kind: Kind, unit: Unit) -> Self {
        let burst = table.get(&BURST_QUEUE.burst).and_then(|burst| {
            if !kind.is_bucket() {
                let cause = format!("`burst` is for buckets, not for `{}`", kind.name());
                return burst.reject(cause, "leave it out, or use `token_bucket`");
            }
            if unit == Unit::Bytes { BURST_SIZE.read(burst) } else { BURST.read(burst) }
        });
        if let Some(queue) = table.get(&BURST_QUEUE.queue).filter(|_| unit.is_paced_by(kind)) {
            queue.mistake(format!("{} wait without a `queue`", unit.name()), "leave it out");
        }
        let (queue, max_wait) = (table.read(&BURST_QUEUE.queue), table.read(&BURST_QUEUE.max_wait));
        Self { burst, queue, max_wait }
    }

    pub(super) fn or(self, other: Self) -> Self {
        let max_wait = self.max_wait.or(other.max_wait);
        Self { burst: self.burst.or(other.burst), queue: self.queue.or(other.queue), max_wait }
    }
}

/// `rate`, or for `concurrency` its `max`, if it is there and right.
pub(super) fn read_rate(table: &Table, kind: Kind, unit: Unit) -> Option<Rate> {
    if kind == Kind::Concurrency {
        if let Some(rate) = table.get(&AMOUNT.rate) {
            rate.mistake("`concurrency` has no rate", "use `max`, the most in progress at once");
        }
        return Some(Quota::slots(table.read(&AMOUNT.max)?.into()).rate);
    }
    if let Some(max) = table.get(&AMOUNT.max) {
        let cause = format!("`max` is for `concurrency`, not for `{}`", kind.name());
        max.mistake(cause, "use `rate`, or set `algorithm = \"concurrency\"`");
    }
    let value = table.get(&AMOUNT.rate)?;
    let rate = value.rate(unit)?;
    if rate.period == Period::Month && kind != Kind::FixedWindow {
        let help = "set `algorithm = \"fixed_window\"`, or write `30days`";
        return value.reject("only `fixed_window` counts by the calendar month", help);
    }
    let most = match kind {
        Kind::TokenBucket | Kind::LeakyBucket if unit == Unit::Bytes => {
            rate.period.length().saturating_mul(1000)
        }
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

impl Allowance {
    pub(super) fn capacity(&self) -> u64 {
        let (Rate { count, period }, is_leaky) = (self.rate, self.kind == Kind::LeakyBucket);
        let is_even = is_leaky || (self.kind.is_bucket() && period == Period::Seconds(1));
        self.burst_queue.burst.unwrap_or(match self.unit {
            Unit::Bytes if is_even => {
                count.div_ceil(period.length() / SECOND * BYTE_BURSTS_A_SECOND)
            }
            _ if is_leaky => 1,
            _ => count,
        })
    }

    pub(super) fn queue_length(&self) -> u32 {
        let has_default = self.kind == Kind::LeakyBucket && !self.unit.is_paced_by(self.kind);
        let default = if has_default { self.rate.count } else { 0 };
        self.burst_queue.queue.unwrap_or(default.min(MAX_QUEUE.into()) as u32)
    }

    /// Whether `max_wait` has anything to act on.
    pub(super) fn can_wait(&self) -> bool {
        self.queue_length() > 0 || self.unit == Unit::Messages
    }

    pub(super) fn refills_too_slowly(&self) -> bool {
        self.kind.is_bucket() && self.rule(1).quota.refill_time() > LONGEST_REFILL
    }

    pub(super) fn rule(&self, cost: u32) -> Rule {
        let quota = if self.unit == Unit::Bytes { Quota::of_bytes } else { Quota::new };
        let (mut quota, places) = (quota(self.rate, self.capacity()), self.queue_length());
        if self.kind == Kind::Concurrency {
            // A route may have its own `max`.
            quota = Quota::slots(self.capacity());
        }
        let queue = match (self.kind, self.burst_queue.max_wait) {
            _ if self.dry_run => Queue::default(),
            // Each body has one piece in line at most, so the caps on connections bound these.
            (_, wait) if self.unit == Unit::Messages => {
                Queue::within(u32::MAX, wait.unwrap_or(MINUTE))
            }
            (kind, _) if self.unit.is_paced_by(kind) => Queue::within(u32::MAX, DAY),
            _ if places == 0 => Queue::default(),
            (Kind::Concurrency, wait) => Queue::for_slots(places, wait.unwrap_or(30 * SECOND)),
            (_, Some(wait)) => Queue::within(places, wait),
            (kind, None) if self.unit == Unit::Requests => {
                Queue::draining_in(places, kind.drain_time(&quota, places, cost))
            }
            (_, None) => Queue::within(places, MINUTE),
        };
        // A dry run never delays, so what would have waited passes as if there were more room.
        if self.dry_run && places > 0 && (self.kind.is_bucket() || self.kind == Kind::Concurrency) {
            let in_time = self.burst_queue.max_wait.filter(|_| self.kind.is_bucket());
            let waiting = (u64::from(places) * u64::from(cost))
                .min(in_time.map_or(u64::MAX, |wait| wait / quota.interval));
            quota.capacity = (quota.capacity + waiting).min(u32::MAX.into());
        }
        Rule { quota, queue, max_keys: self.max_keys }
    }
}

pub(super) struct Allowances {
    pub(super) own: Allowance,
    pub(super) plans: Vec<(String, Option<Allowance>)>,
}

impl Allowances {
    /// The limit's own allowance and each plan's, with a route's choices laid over them.
    pub(super) fn with_overrides(&self, burst_queue: BurstAndQueue) -> Self {
        let overridden = |allowance: Allowance| Allowance {
            burst_queue: burst_queue.or(allowance.burst_queue),
            ..allowance
        };
        let plans =
            self.plans.iter().map(|(plan, allowance)| (plan.clone(), allowance.map(overridden)));
        Self { own: overridden(self.own), plans: plans.collect() }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Allowance> {
        std::iter::once(&self.own)
            .chain(self.plans.iter().filter_map(|(_, allowance)| allowance.as_ref()))
    }

    pub(super) fn rules(&self, cost: u32) -> Rules {
        let rule = |allowance: Allowance| allowance.rule(cost);
        let plans = self.plans.iter().map(|(plan, allowance)| (plan.clone(), allowance.map(rule)));
        Rules { own: rule(self.own), plans: plans.collect(), terms: None }
    }

    pub(super) fn check_refill(&self, table: &Table) {
        if self.all().any(Allowance::refills_too_slowly) {
            table.mistake("this bucket would take over 100 years to refill", "lower its `burst`");
        }
    }
}
