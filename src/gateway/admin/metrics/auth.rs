//! The auth services.

use super::text::Page;
use crate::gateway::proxy::auth::{CallResult, LookupResult, Service};

pub(super) fn write(page: &mut Page, all: &[Service]) {
    let mut lookups =
        page.counter("sluicegate_auth_lookups_total", "Lookups, by where their answer came from.");
    for service in all {
        for (result, name) in LookupResult::ALL {
            lookups.sample(&[("auth", service.name()), ("result", name)], service.lookups(result));
        }
    }
    let mut calls = page.counter("sluicegate_auth_calls_total", "Calls, by how they ended.");
    for service in all {
        for (result, name) in CallResult::ALL {
            calls.sample(&[("auth", service.name()), ("result", name)], service.calls(result));
        }
    }
    let mut latency = page.histogram("sluicegate_auth_latency_seconds", "How long calls took.");
    for service in all {
        latency.buckets(&[("auth", service.name())], &service.latency());
    }
    let sizes: Vec<_> = all.iter().map(|service| (service.name(), service.cache.size())).collect();
    page.gauge("sluicegate_auth_cache_keys", "Admitted credentials that are known.")
        .by("auth", sizes.iter().map(|(name, (keys, _))| (*name, keys)));
    page.gauge("sluicegate_auth_cache_bytes", "What they take of cache_size.")
        .by("auth", sizes.iter().map(|(name, (_, bytes))| (*name, bytes)));
}
