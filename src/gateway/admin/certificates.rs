//! The certificates of `tls = "acme"`.

use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};
use tracing::info;

use super::answer::{self, Outcome};
use super::input::Fields;
use crate::gateway::tls::Managed;

pub(super) fn status(managed: &Managed) -> Value {
    let all = managed.statuses().into_iter().map(|(host, status)| {
        json!({
            "host": host,
            "state": status.state.name(),
            "expires": status.expires,
            "renews": status.renews,
            "failures": status.failures,
            "retries": status.retries,
            "error": status.error,
        })
    });
    all.collect()
}

/// The orders follow the answer.
pub(super) fn retry(given: [&Fields; 2], managed: &Managed) -> Outcome {
    given.iter().try_for_each(|fields| fields.allow(&[]))?;
    let failing = managed.statuses().into_iter().filter(|(_, status)| status.failures > 0);
    let hosts: Vec<_> = failing.map(|(host, _)| host).collect();
    if !hosts.is_empty() {
        managed.is_retry_asked.store(true, Relaxed);
        info!("as an operator asks, trying again for {}", hosts.join(", "));
    }
    answer::ok(&json!({ "hosts": hosts }))
}
