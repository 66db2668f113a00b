//! Chooses a server, and rations retries.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::pool::Pool;
use super::resolve::Group;
use super::server::Socket;
use super::{Outbound, Upstream};
use crate::config::Balance;

/// One upstream's servers at one time, and one worker's place in their rotation.
pub(super) struct Rotation {
    pub(super) members: Vec<Member>,
    pub(super) version: u64,
    balance: Balance,
}

pub(super) struct Member {
    pub(super) pool: Rc<Pool>,
    pub(super) group: Arc<Group>,
    weight: i64,
    pub(super) is_backup: bool,
    credit: Cell<i64>,
}

impl Member {
    fn passes_checks(&self) -> bool {
        !self.pool.server.fails_checks.load(Relaxed)
    }

    /// The lowest are picked first.
    fn rank(&self) -> u8 {
        let server = &self.pool.server;
        let is_promising =
            server.has_address() && !server.is_ejected() && !self.group.is_spare(server);
        match (is_promising, self.is_backup) {
            (true, false) => 0,
            // A name that is being looked up has not failed.
            (false, false) if server.socket == Socket::Pending => 1,
            (true, true) => 2,
            (false, _) => 3,
        }
    }
}

impl Rotation {
    /// Takes over the connections and turns that `old` has for the same servers.
    pub(super) fn new(upstream: &Upstream, old: Option<&Self>) -> Self {
        let (version, mut members) = (upstream.version(), Vec::new());
        for (group, settings) in upstream.groups.iter().zip(&upstream.settings.servers) {
            for server in group.servers.borrow().iter() {
                let mut earlier = old.iter().flat_map(|old| &old.members);
                let (pool, credit) = match earlier.find(|it| Arc::ptr_eq(&it.pool.server, server)) {
                    Some(same) => (same.pool.clone(), same.credit.clone()),
                    None => (Rc::new(Pool::new(server.clone())), Cell::new(0)),
                };
                members.push(Member {
                    pool,
                    group: group.clone(),
                    weight: settings.weight.into(),
                    is_backup: settings.is_backup,
                    credit,
                });
            }
        }
        Self { members, version, balance: upstream.settings.balance }
    }

    /// A client stays with the server at which it has signed in a connection.
    pub(super) fn first_for(&self, request: &Outbound) -> Option<usize> {
        let bound = request.owner.filter(|owner| owner.has_bindings()).and_then(|owner| {
            let is_bound = |member: &Member| owner.pool(&member.pool).is_some();
            self.members.iter().position(|member| member.passes_checks() && is_bound(member))
        });
        bound.or_else(|| self.pick(|_| true))
    }

    /// A server that passes its checks and is allowed, and a backup only for want of a promising
    /// one. Ejection is only a guess, so ejected servers are still used when there is no other.
    pub(super) fn pick(&self, is_allowed: impl Fn(usize) -> bool) -> Option<usize> {
        let is_open = |at: usize| is_allowed(at) && self.members[at].passes_checks();
        if self.members.len() == 1 {
            return is_open(0).then_some(0);
        }
        let rank = |at: usize| self.members[at].rank();
        self.pick_among(|at| is_open(at) && rank(at) == 0).or_else(|| {
            let best = (0..self.members.len()).filter(|at| is_open(*at)).map(rank).min()?;
            self.pick_among(|at| is_open(at) && rank(at) == best)
        })
    }

    /// Smooth weighted round robin: all gain their weight, and the richest pays for the round.
    fn pick_among(&self, is_open: impl Fn(usize) -> bool) -> Option<usize> {
        let (weight, credit) =
            (|at: usize| self.members[at].weight, |at: usize| &self.members[at].credit);
        let load = |at: usize| match self.balance {
            Balance::RoundRobin => 0,
            Balance::LeastInFlight => {
                self.members[at].pool.server.in_flight.load(Relaxed) as i64 * 1_000_000 / weight(at)
            }
        };
        let open = (0..self.members.len()).filter(|at| is_open(*at)).map(|at| (at, load(at)));
        let open: smallvec::SmallVec<[_; 8]> = open.collect();
        let least = open.iter().map(|(_, load)| *load).min()?;
        let tied = || open.iter().filter(|(_, load)| *load == least).map(|(at, _)| *at);
        tied().for_each(|at| credit(at).update(|credit| credit + weight(at)));
        let chosen = tied().rev().max_by_key(|at| credit(*at).get())?;
        credit(chosen).update(|credit| credit - tied().map(weight).sum::<i64>());
        Some(chosen)
    }
}

/// Keeps retries to a fifth of requests, so that they cannot double the load on failing servers.
#[derive(Default)]
pub(super) struct RetryBudget {
    owed: Cell<u32>,
}

impl RetryBudget {
    const REQUESTS_PER_RETRY: u32 = 5;
    /// Enough for the requests that are under way when a server dies.
    const RESERVE: u32 = 100;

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
        let budget = RetryBudget::default();
        let mut fail = || {
            budget.note_request();
            budget.allow_retry()
        };
        assert!((0..100).all(|_| fail()));
        (0..100).for_each(|_| _ = fail());
        assert_eq!(std::iter::repeat_with(&mut fail).take(1000).filter(|ok| *ok).count(), 200);
    }
}
