//! `/api/v1/history`: the last half hour of request totals, for whoever arrives after the trouble.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use serde_json::{Value, json};

use super::answer::{self, Outcome};
use crate::gateway::clock;
use crate::gateway::telemetry::{self, RequestTotals};
use crate::limit::{MILLISECOND, Nanos};

const STEP: Duration = Duration::from_secs(2);
/// The oldest makes way.
const MAX_SAMPLES: usize = 901;

#[derive(Default)]
pub(super) struct History(VecDeque<Sample>);

#[derive(Default)]
struct Sample {
    time: Nanos,
    allowed: u64,
    queued: u64,
    refused: u64,
}

impl Sample {
    fn of(totals: &RequestTotals) -> Self {
        Self {
            time: clock::now(),
            allowed: totals.sum(|outcome| outcome == telemetry::Outcome::Allowed),
            queued: totals.queued,
            refused: totals.sum(telemetry::Outcome::is_refusal),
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

    pub(super) fn answer(&self) -> Outcome {
        let samples = self.0.iter().map(|Sample { time, allowed, queued, refused }| {
            let time = time / MILLISECOND;
            json!({ "time_ms": time, "allowed": allowed, "queued": queued, "refused": refused })
        });
        answer::ok(&json!({ "samples": samples.collect::<Value>() }))
    }
}

/// Never returns.
pub(super) async fn record(history: &RefCell<History>, totals: impl Fn() -> RequestTotals) {
    loop {
        history.borrow_mut().push(Sample::of(&totals()));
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
            history.push(Sample { time: step * STEP.as_secs(), ..Sample::default() });
        }
        let times = [history.0.front(), history.0.back()].map(|end| end.map(|sample| sample.time));
        assert_eq!(times, [Some(3998 - 30 * 60), Some(3998)]);
    }
}
