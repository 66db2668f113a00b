//! What becomes of the spans.

use std::sync::atomic::Ordering::Relaxed;

use super::text::Page;
use crate::gateway::telemetry::Tracer;

pub(super) fn write(page: &mut Page, tracer: &Tracer) {
    let queue = &tracer.exporter.queue;
    page.counter("sluicegate_spans_exported_total", "Spans that the collector has taken.")
        .only(queue.exported.load(Relaxed));
    page.counter(
        "sluicegate_spans_dropped_total",
        "Spans that it rejected, or that found no room.",
    )
    .only(queue.dropped.load(Relaxed));
}
