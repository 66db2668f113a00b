//! Chooses a server, and rations retries.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use super::Upstream;
use crate::config::Balance;

/// One worker's place in the rotation of one upstream's servers.
pub(super) struct Rotation {
    credits: Vec<Cell<i64>>,
}

impl Rotation {
    pub(super) fn new(servers: usize) -> Self {
        Self { credits: vec![Cell::new(0); servers] }
    }

    /// A server that passes its checks and is not in `tried`. Ejection is only a guess, so ejected
    /// servers are still used when there is no other.
    pub(super) fn pick(&self, upstream: &Upstream, tried: &[usize]) -> Option<usize> {
        let servers = &upstream.servers;
        let is_open = |at: usize| !tried.contains(&at) && !servers[at].fails_checks.load(Relaxed);
        if servers.len() == 1 {
            return is_open(0).then_some(0);
        }
        self.pick_among(upstream, |at| is_open(at) && !servers[at].is_ejected())
            .or_else(|| self.pick_among(upstream, is_open))
    }

    /// Smooth weighted round robin: all gain their weight, and the richest pays for the round.
    fn pick_among(&self, upstream: &Upstream, is_open: impl Fn(usize) -> bool) -> Option<usize> {
        let weight = |at: usize| i64::from(upstream.settings.servers[at].1);
        let load = |at: usize| match upstream.settings.balance {
            Balance::RoundRobin => 0,
            Balance::LeastInFlight => {
                upstream.servers[at].in_flight.load(Relaxed) as i64 * 1_000_000 / weight(at)
            }
        };
        let open = (0..self.credits.len()).filter(|at| is_open(*at)).map(|at| (at, load(at)));
        let open: smallvec::SmallVec<[_; 8]> = open.collect();
        let least = open.iter().map(|(_, load)| *load).min()?;
        let tied = || open.iter().filter(|(_, load)| *load == least).map(|(at, _)| *at);
        tied().for_each(|at| self.credits[at].update(|credit| credit + weight(at)));
        let chosen = tied().rev().max_by_key(|at| self.credits[*at].get())?;
        self.credits[chosen].update(|credit| credit - tied().map(weight).sum::<i64>());
        Some(chosen)
    }
}

/// Keeps retries to a fifth of requests, so that they cannot double the load on failing servers.
pub(super) struct RetryBudget {
    owed: Cell<u32>,
}

impl RetryBudget {
    const REQUESTS_PER_RETRY: u32 = 5;
    /// Enough for the requests that are under way when a server dies.
    const RESERVE: u32 = 100;

    pub(super) fn new() -> Self {
        Self { owed: Cell::new(0) }
    }

    pub(super) fn note_request(&self) {
        self.owed.update(|owed| owed.saturating_sub(1));
    }

    pub(super) fn allow_retry(&self) -> bool {
        let owed = self.owed.get() + Self::REQUESTS_PER_RETRY;
        let is_allowed = owed <= Self::RESERVE * Self::REQUESTS_PER_RETRY;
        if is_allowed {
            self.owed.set(owed);
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lasting_failure_is_retried_for_a_fifth_of_requests() {
        let budget = RetryBudget::new();
        let mut fail = || {
            budget.note_request();
            budget.allow_retry()
        };
        assert!((0..100).all(|_| fail()));
        (0..100).for_each(|_| _ = fail());
        assert_eq!(std::iter::repeat_with(&mut fail).take(1000).filter(|ok| *ok).count(), 200);
    }
}
