//! What the workers share of one auth service.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tracing::{info, warn};

use super::cache::Cache;
use super::throttle::Throttle;
use crate::gateway::clock;
use crate::gateway::counters::{Counter, Histogram, PerThread};
use crate::gateway::store::revocations::{Revocations, Revoked};
use crate::limit::{Nanos, SECOND};
use crate::policy::{ANONYMOUS_PLAN, AuthService, DEFAULT_PLAN, Policy};

const WARN_EVERY: Nanos = 10 * SECOND;
const MAX_PLANS_LOGGED: usize = 32;

pub(crate) struct Service {
    name: String,
    pub(crate) cache: Arc<Cache>,
    pub(super) throttle: Arc<Throttle>,
    /// The revision of the revocations that the cache is up to date with.
    revoked_up_to: Arc<Mutex<u64>>,
    totals: Arc<Totals>,
    /// Those that it has named and no setting does.
    other_plans: Mutex<HashSet<Box<str>>>,
}

#[derive(Default)]
struct Totals {
    lookups: PerThread<[Counter; LookupResult::ALL.len()]>,
    calls: [Counter; CallResult::ALL.len()],
    latency: Mutex<Histogram>,
    has_named_consumer: AtomicBool,
    failure_logged_at: AtomicU64,
    throttling_logged_at: AtomicU64,
}

/// Where a request's answer came from.
#[derive(Clone, Copy)]
pub(crate) enum LookupResult {
    Cached,
    Stale,
    Shared,
    Asked,
    Throttled,
}

#[derive(Clone, Copy)]
pub(crate) enum CallResult {
    Admitted,
    Refused,
    Failed,
}

impl LookupResult {
    pub(crate) const ALL: [(Self, &str); 5] = [
        (Self::Cached, "cached"),
        (Self::Stale, "stale"),
        (Self::Shared, "shared"),
        (Self::Asked, "asked"),
        (Self::Throttled, "throttled"),
    ];
}

impl CallResult {
    pub(crate) const ALL: [(Self, &str); 3] =
        [(Self::Admitted, "admitted"), (Self::Refused, "refused"), (Self::Failed, "failed")];
}

impl Service {
    /// One for each of the policy's. Each takes over what still holds of its namesake in `old`.
    pub(crate) fn all(policy: &Policy, old: Option<(&Policy, &[Self])>) -> Vec<Self> {
        let earlier = || old.into_iter().flat_map(|(policy, all)| policy.auth.iter().zip(all));
        let with_namesake = |settings: &AuthService| {
            Self::new(settings, earlier().find(|(old, _)| old.name == settings.name))
        };
        policy.auth.iter().map(with_namesake).collect()
    }

    fn new(settings: &AuthService, old: Option<(&AuthService, &Self)>) -> Self {
        let (cache, revoked_up_to) = match old.filter(|(old, _)| old.identity == settings.identity)
        {
            Some((_, old)) => (old.cache.clone(), old.revoked_up_to.clone()),
            None => (Arc::new(Cache::new(settings.cache_size)), Arc::default()),
        };
        let throttle = match old.filter(|(old, _)| old.max_in_flight == settings.max_in_flight) {
            Some((_, old)) => old.throttle.clone(),
            None => Arc::new(Throttle::new(settings.max_in_flight)),
        };
        let totals = old.map(|(_, old)| old.totals.clone()).unwrap_or_default();
        let (name, other_plans) = (settings.name.clone(), Mutex::default());
        Self { name, cache, throttle, revoked_up_to, totals, other_plans }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Drops answers now, and says how many. Other gateways can learn of it `until` that time.
    pub(crate) fn revoke(
        &self,
        revocations: &Revocations,
        revoked: Revoked,
        until: Nanos,
    ) -> usize {
        let mut revision = self.revoked_up_to.lock();
        revocations.add(&self.name, revoked, until, clock::now());
        self.drop_since(&mut revision, revocations)
    }

    /// Drops the answers that other gateways have revoked.
    pub(crate) fn follow(&self, revocations: &Revocations) {
        self.drop_since(&mut self.revoked_up_to.lock(), revocations);
    }

    fn drop_since(&self, revision: &mut u64, revocations: &Revocations) -> usize {
        let revoked = revocations.since(revision, &self.name, clock::now());
        if revoked.is_empty() { 0 } else { self.cache.drop_answers(&revoked) }
    }

    pub(super) fn count(&self, result: LookupResult) {
        self.totals.lookups.mine()[result as usize].add(1);
        if matches!(result, LookupResult::Throttled) && is_due(&self.totals.throttling_logged_at) {
            warn!(
                "auth {}: unknown keys are turned away unasked, as too many have been refused or \
                 have failed; unless that is a flood or an outage, raise `max_refusals` or \
                 `max_refusals_per_ip`",
                self.name
            );
        }
    }

    pub(super) fn count_call(&self, result: CallResult, took: Nanos) {
        self.totals.calls[result as usize].add(1);
        self.totals.latency.lock().record(took);
    }

    pub(super) fn log_failure(&self, cause: &str) {
        if is_due(&self.totals.failure_logged_at) {
            warn!("auth {}: a lookup failed: {cause}", self.name);
        }
    }

    /// Whether it has ever named a consumer, this time included.
    pub(super) fn names_consumers(&self, does_now: bool) -> bool {
        self.totals.has_named_consumer.fetch_or(does_now, Relaxed) || does_now
    }

    /// A misspelt plan would otherwise get each limit's own numbers unseen.
    pub(super) fn note_plan(&self, plan: &str, policy: &Policy) {
        if policy.named_plans.contains(plan) || [ANONYMOUS_PLAN, DEFAULT_PLAN].contains(&plan) {
            return;
        }
        let mut logged = self.other_plans.lock();
        if logged.len() < MAX_PLANS_LOGGED && logged.insert(plan.into()) {
            info!(
                "auth {}: no setting names the plan {plan:?}, so it gets each limit's own numbers",
                self.name
            );
        }
    }

    pub(crate) fn lookups(&self, result: LookupResult) -> u64 {
        self.totals.lookups.all().map(|counts| counts[result as usize].get()).sum()
    }

    pub(crate) fn calls(&self, result: CallResult) -> u64 {
        self.totals.calls[result as usize].get()
    }

    pub(crate) fn latency(&self) -> Histogram {
        self.totals.latency.lock().clone()
    }
}

fn is_due(logged_at: &AtomicU64) -> bool {
    let (then, now) = (logged_at.load(Relaxed), clock::now());
    now >= then + WARN_EVERY && logged_at.compare_exchange(then, now, Relaxed, Relaxed).is_ok()
}
