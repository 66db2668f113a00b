//! Token and leaky buckets. They differ only in their defaults, and governor decides for both.

use std::cell::Cell;
use std::num::NonZeroU32;
use std::time::Duration;

use governor::RateLimiter;
use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::state::{NotKeyed, StateStore};
use serde::{Deserialize, Serialize};

use super::Algorithm;
use crate::limit::{NEVER, Nanos, Quota};

type GovernorNanos = governor::nanos::Nanos;

/// Debt is cut off here, a century and a half, so that governor's unchecked sums cannot overflow.
const MAX_DEBT: Nanos = NEVER / 4;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::limit) struct Bucket {
    full_at: Nanos,
    /// The interval that `full_at` was reckoned in, so that a new rate keeps the tokens used.
    interval: Nanos,
}

impl Bucket {
    fn debt(&self, now: Nanos) -> Nanos {
        self.full_at.saturating_sub(now).min(MAX_DEBT)
    }

    fn set_debt(&mut self, quota: &Quota, now: Nanos, debt: Nanos) {
        *self = Self { full_at: now.saturating_add(debt.min(MAX_DEBT)), interval: quota.interval };
    }

    fn debt_after(&self, quota: &Quota, now: Nanos, units: u64) -> Nanos {
        self.debt(now).saturating_add(quota.time_of(units))
    }
}

impl Algorithm for Bucket {
    const CATCHES_UP: bool = true;

    fn used(&self, quota: &Quota, now: Nanos) -> u64 {
        let reckoned = Quota { interval: self.interval, ..*quota };
        // Rounded up, but not for the last nanosecond, which a charge may have been rounded to.
        self.debt(now).checked_sub(1).map_or(0, |debt| reckoned.units_in(debt).saturating_add(1))
    }

    fn ready_at(&self, quota: &Quota, now: Nanos, units: u64) -> Nanos {
        let wait = governor_wait(quota, self.debt(now), units).unwrap_or_else(|| {
            self.debt_after(quota, now, units).saturating_sub(quota.refill_time())
        });
        now.saturating_add(wait)
    }

    fn spend(&mut self, quota: &Quota, now: Nanos, units: u64) {
        self.set_debt(quota, now, self.debt_after(quota, now, units));
    }

    fn spend_refused(&mut self, quota: &Quota, now: Nanos, units: u64) {
        let empty = quota.refill_time().max(self.debt(now));
        self.set_debt(quota, now, self.debt_after(quota, now, units).min(empty));
    }

    fn rests_at(&self) -> Nanos {
        self.full_at
    }

    fn advance(&mut self, quota: &Quota, now: Nanos) {
        if self.interval != quota.interval && self.full_at > now {
            let debt = (u128::from(self.debt(now)) * u128::from(quota.interval))
                .div_ceil(u128::from(self.interval.max(1)));
            self.set_debt(quota, now, debt.try_into().unwrap_or(MAX_DEBT));
        }
    }
}

/// How long governor makes `units` wait, or `None` for more than the bucket ever holds, and for
/// units that its whole nanoseconds cannot time.
///
/// Its own keyed limiters can neither peek nor cap their keys, so it is used as a pure function:
/// a limiter on the stack whose clock stands at zero and whose state is this key's debt.
fn governor_wait(quota: &Quota, debt: Nanos, units: u64) -> Option<Nanos> {
    let burst = NonZeroU32::new(quota.capacity.try_into().ok()?).filter(|_| quota.shift == 0)?;
    let units = NonZeroU32::new(units.try_into().ok()?).filter(|units| *units <= burst)?;
    let rate = governor::Quota::with_period(Duration::from_nanos(quota.interval))?;
    let limiter: RateLimiter<NotKeyed, Debt, Zero, NoOpMiddleware<GovernorNanos>> =
        RateLimiter::new(rate.allow_burst(burst), Debt(Cell::new(debt.into())), Zero);
    Some(match limiter.check_n(units).ok()? {
        Ok(()) => 0,
        Err(not_until) => not_until.earliest_possible().as_u64(),
    })
}

struct Zero;

impl Clock for Zero {
    type Instant = GovernorNanos;

    fn now(&self) -> GovernorNanos {
        GovernorNanos::new(0)
    }
}

struct Debt(Cell<GovernorNanos>);

impl StateStore for Debt {
    type Key = NotKeyed;

    fn measure_and_replace<T, F, E>(&self, _: &NotKeyed, decide: F) -> Result<T, E>
    where
        F: Fn(Option<GovernorNanos>) -> Result<(T, GovernorNanos), E>,
    {
        let (outcome, debt) = decide(Some(self.0.get()))?;
        self.0.set(debt);
        Ok(outcome)
    }
}
