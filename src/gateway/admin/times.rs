//! A histogram as the API gives it.

use serde_json::{Value, json};

use crate::gateway::counters::Histogram;
use crate::limit::MILLISECOND;

/// Two polls of it give the mean and the percentiles of the time between them.
pub(super) fn times(histogram: &Histogram) -> Value {
    json!({
        "count": histogram.count(),
        "sum_ms": histogram.seconds * 1e3,
        "bounds_ms": Histogram::BOUNDS.map(|bound| bound as f64 / MILLISECOND as f64),
        "counts": histogram.counts,
    })
}
