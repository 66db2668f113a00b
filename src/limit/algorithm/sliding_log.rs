//! A record of every charge within the last period.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::Algorithm;
use crate::limit::{Nanos, Quota};

/// Charges carry running totals, so that any question is one binary search.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::limit) struct SlidingLog {
    charges: VecDeque<Charge>,
    /// The running total before the first charge.
    forgotten: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Charge {
    expires_at: Nanos,
    total: u64,
}

impl SlidingLog {
    fn total(&self) -> u64 {
        self.charges.back().map_or(self.forgotten, |charge| charge.total)
    }

    fn expired_total(&self, now: Nanos) -> u64 {
        if self.charges.front().is_none_or(|oldest| oldest.expires_at > now) {
            return self.forgotten;
        }
        let expired = self.charges.partition_point(|charge| charge.expires_at <= now);
        self.charges.get(expired.wrapping_sub(1)).map_or(self.forgotten, |charge| charge.total)
    }

    fn forget_up_to(&mut self, total: u64) {
        if total <= self.forgotten {
            return;
        }
        self.charges.drain(..self.charges.partition_point(|charge| charge.total <= total));
        self.forgotten = total;
        if self.charges.is_empty() {
            self.forgotten = 0;
        }
        if self.charges.capacity() > 16.max(4 * self.charges.len()) {
            self.charges.shrink_to(2 * self.charges.len());
        }
    }
}

impl Algorithm for SlidingLog {
    fn used(&self, _: &Quota, now: Nanos) -> u64 {
        self.total().saturating_sub(self.expired_total(now))
    }

    fn ready_at(&self, quota: &Quota, now: Nanos, units: u64) -> Nanos {
        // Kept full, the log repeats itself every period.
        let periods = units.saturating_sub(1) / quota.capacity.max(1);
        let units = units - periods * quota.capacity;
        let must_expire = self.total().saturating_add(units).saturating_sub(quota.capacity);
        let first_round = if must_expire <= self.forgotten {
            now
        } else {
            let last = self.charges.partition_point(|charge| charge.total < must_expire);
            self.charges.get(last).map_or(now, |charge| charge.expires_at.max(now))
        };
        first_round.saturating_add(quota.rate.period.length().saturating_mul(periods))
    }

    fn spend(&mut self, quota: &Quota, now: Nanos, units: u64) {
        if units == 0 {
            return;
        }
        let expires_at = now.saturating_add(quota.rate.period.length());
        let total = self.total().saturating_add(units);
        match self.charges.back_mut() {
            Some(last) if last.expires_at >= expires_at => last.total = total,
            _ => self.charges.push_back(Charge { expires_at, total }),
        }
    }

    fn spend_refused(&mut self, quota: &Quota, now: Nanos, units: u64) {
        let keep = self.used(quota, now).max(quota.capacity);
        self.spend(quota, now, units);
        self.forget_up_to(self.total().saturating_sub(keep));
    }

    fn rests_at(&self) -> Nanos {
        self.charges.back().map_or(0, |charge| charge.expires_at)
    }

    fn advance(&mut self, _: &Quota, now: Nanos) {
        self.forget_up_to(self.expired_total(now));
    }
}
