//! The usage ledger's health.

use super::text::Page;
use crate::gateway::store::usage::Ledger;

pub(super) fn write(page: &mut Page, ledger: &Ledger) {
    let health = ledger.health();
    page.gauge("sluicegate_usage_write_delay_seconds", "Since the ledger's file had all counts.")
        .only(health.written_at.elapsed().as_secs_f32());
    page.counter("sluicegate_usage_write_failures_total", "Writes to the ledger that failed.")
        .only(health.write_failures);
    page.gauge("sluicegate_usage_unwritten_requests", "Requests that wait for a failed write.")
        .only(health.unwritten_requests);
    page.counter(
        "sluicegate_usage_overflow_total",
        "Requests counted under no name, for lack of room.",
    )
    .only(health.overflowed_requests);
    if let Some(sent_at) = health.sent_at {
        page.gauge(
            "sluicegate_usage_send_delay_seconds",
            "Since Redis was sent all written counts.",
        )
        .only(sent_at.elapsed().as_secs_f32());
        page.gauge(
            "sluicegate_usage_missing_gateways",
            "Gateways whose counts the ledger may lack.",
        )
        .only(health.missing_gateways);
    }
}
