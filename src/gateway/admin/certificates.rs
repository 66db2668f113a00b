//! The certificates of `tls = "acme"`, for the status.

use serde_json::{Value, json};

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
