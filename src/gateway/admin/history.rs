//! `/api/v1/history`: the last half hour of request totals, for whoever arrives after the trouble.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use super::answer::{self, Outcome};
use super::upstreams;
use crate::gateway::clock;
use crate::gateway::proxy::Snapshot;
use crate::gateway::telemetry;
use crate::limit::MILLISECOND;

const STEP: Duration = Duration::from_secs(2);
/// The oldest makes way.
const MAX_SAMPLES: usize = 901;

#[derive(Default)]
pub(super) struct History(VecDeque<Sample>);

#[derive(Default, Serialize)]
struct Sample {
    time_ms: u64,
    allowed: u64,
    queued: u64,
    refused: u64,
    refusals: u64,
}

impl Sample {
    fn of(snapshot: &Snapshot) -> Self {
        let totals = snapshot.meters.requests();
        Self {
            time_ms: clock::now() / MILLISECOND,
            allowed: totals.sum(|outcome| outcome == telemetry::Outcome::Allowed),
            queued: totals.queued,
            refused: totals.sum(telemetry::Outcome::is_refusal),
            refusals: snapshot.meters.refusals.total(),
        }
    }
}

impl History {
    fn push(&mut self, sample: Sample) {
        if self.0.len() == MAX_SAMPLES {
            self.0.pop_front();
        }
        self.0.push_back(sample);
    }

    /// The oldest first.
    pub(super) fn latest(&self, most: usize) -> Vec<Value> {
        self.0.iter().skip(self.0.len().saturating_sub(most)).map(|sample| json!(sample)).collect()
    }

    pub(super) fn answer(&self) -> Outcome {
        answer::ok(&json!({ "samples": self.0 }))
    }
}

/// Never returns. It keeps the upstreams' health up to date too.
pub(super) async fn record(history: &RefCell<History>, snapshot: impl Fn() -> Arc<Snapshot>) {
    loop {
        history.borrow_mut().push(Sample::of(&snapshot()));
        upstreams::follow_health(&snapshot());
        tokio::time::sleep(STEP).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_half_hour_is_kept() {
        let mut history = History::default();
        for step in 0..2000 {
            history.push(Sample { time_ms: step * STEP.as_millis() as u64, ..Sample::default() });
        }
        let times = [history.0.front(), history.0.back()].map(|end| end.map(|it| it.time_ms));
        assert_eq!(times, [Some(3_998_000 - 30 * 60_000), Some(3_998_000)]);
    }
}
