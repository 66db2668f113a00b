//! The numbers that a limit applies to one request.

use jiff::{Timestamp, ToSpan, tz::TimeZone};
use serde::{Deserialize, Serialize};

use super::{DAY, MILLISECOND, MINUTE, NEVER, Nanos, SECOND};

/// governor's sums of nanoseconds are unchecked.
pub(crate) const LONGEST_REFILL: Nanos = 100 * 365 * DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Period {
    Seconds(u32),
    /// The calendar month in UTC.
    Month,
}

impl Period {
    /// The length, with a month taken at its longest.
    pub(crate) fn length(self) -> Nanos {
        match self {
            Self::Seconds(seconds) => u64::from(seconds) * SECOND,
            Self::Month => 31 * DAY,
        }
    }

    /// The length of the window that holds `now`.
    pub(crate) fn length_at(self, now: Nanos) -> Nanos {
        self.boundary(now, 1).saturating_sub(self.boundary(now, 0))
    }

    /// The start of the window that comes `windows` after the one holding `now`.
    pub(crate) fn boundary(self, now: Nanos, windows: u64) -> Nanos {
        match self {
            Self::Seconds(_) => {
                (now / self.length()).saturating_add(windows).saturating_mul(self.length())
            }
            Self::Month => month_boundary(now, windows).unwrap_or(NEVER),
        }
    }
}

fn month_boundary(now: Nanos, months: u64) -> Option<Nanos> {
    let today = TimeZone::UTC.to_datetime(Timestamp::from_nanosecond(now.into()).ok()?).date();
    let first = today.first_of_month().checked_add(i16::try_from(months).ok()?.months()).ok()?;
    TimeZone::UTC.to_timestamp(first.into()).ok()?.as_nanosecond().try_into().ok()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rate {
    pub(crate) count: u64,
    pub(crate) period: Period,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Quota {
    pub(crate) rate: Rate,
    /// The most that fits at once: a bucket's burst, a window's count, a concurrency's max.
    pub(crate) capacity: u64,
    /// The time that `1 << shift` units take to come back, rounded down.
    pub(crate) interval: Nanos,
    pub(super) shift: u32,
}

impl Quota {
    pub(crate) fn new(rate: Rate, capacity: u64) -> Self {
        Self::shifted(rate, capacity, 0)
    }

    /// A byte can take a nanosecond or less, so the time for just one would be far from exact.
    pub(crate) fn of_bytes(rate: Rate, capacity: u64) -> Self {
        Self::shifted(rate, capacity, 16)
    }

    fn shifted(rate: Rate, capacity: u64, shift: u32) -> Self {
        let interval = (u128::from(rate.period.length()) << shift) / u128::from(rate.count.max(1));
        Self { rate, capacity, interval: saturated(interval).max(1), shift }
    }

    /// The time that so many units take to come back.
    pub(crate) fn time_of(&self, units: u64) -> Nanos {
        match self.shift {
            0 => self.interval.saturating_mul(units),
            shift => {
                saturated((u128::from(self.interval) * u128::from(units)).div_ceil(1 << shift))
            }
        }
    }

    /// The whole units that come back in this time.
    pub(crate) fn units_in(&self, time: Nanos) -> u64 {
        match self.shift {
            0 => time / self.interval.max(1),
            shift => saturated((u128::from(time) << shift) / u128::from(self.interval.max(1))),
        }
    }

    /// The time that an empty bucket takes to fill.
    pub(crate) fn refill_time(&self) -> Nanos {
        self.time_of(self.capacity)
    }

    pub(crate) fn nanos_per_unit(&self) -> f64 {
        self.interval as f64 / f64::from(1 << self.shift)
    }

    /// A quota of room alone, which time does not refill.
    pub(crate) fn slots(max: u64) -> Self {
        Self::new(Rate { count: max, period: Period::Seconds(1) }, max)
    }
}

fn saturated(number: u128) -> u64 {
    number.try_into().unwrap_or(u64::MAX)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Queue {
    pub(crate) places: u32,
    /// A request that is not expected to leave within this time is refused on arrival.
    pub(crate) max_wait: Nanos,
    /// How long past `max_wait` a waiter stays when others have held it up.
    pub(super) grace: Nanos,
}

impl Queue {
    /// A queue for a rate, with the wait that the user chose. The grace covers late timers.
    pub(crate) fn within(places: u32, max_wait: Nanos) -> Self {
        Self { places, max_wait, grace: 250 * MILLISECOND }
    }

    /// A queue bounded by its places; `drain` is how long it takes to empty when full.
    pub(crate) fn draining_in(places: u32, drain: Nanos) -> Self {
        Self { places, max_wait: drain, grace: MINUTE }
    }

    /// A queue for slots, where nothing tells in advance how long the wait will be.
    pub(crate) fn for_slots(places: u32, max_wait: Nanos) -> Self {
        Self { places, max_wait, grace: 0 }
    }

    /// When a request that joined at `joined` stops waiting.
    pub(super) fn deadline(&self, joined: Nanos, paused_until: Nanos) -> Nanos {
        // The user set no time, so an upstream's pause does not run the clock.
        let start = if self.grace == MINUTE { joined.max(paused_until) } else { joined };
        start.saturating_add(self.max_wait).saturating_add(self.grace)
    }
}

/// Plans, routes and reloads vary these while the counts stay, so each request brings its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rule {
    pub(crate) quota: Quota,
    pub(crate) queue: Queue,
    pub(crate) max_keys: usize,
}

impl Rule {
    /// One of `nodes` gateways' share of the rule. It is rounded down, but fits one request.
    pub(super) fn share(self, cost: u32, nodes: u32) -> Self {
        let (whole, nodes) = (self.quota, u64::from(nodes));
        let part = |number: u64| (number / nodes).max(cost.max(1).into());
        let rate = Rate { count: part(whole.rate.count), ..whole.rate };
        let capacity = part(whole.capacity);
        let longest = (LONGEST_REFILL / capacity).saturating_mul(1 << whole.shift);
        let interval = whole.interval.saturating_mul(nodes).min(longest);
        Self { quota: Quota { rate, capacity, interval, ..whole }, ..self }
    }
}
