//! `/api/v1/fleet`: the other gateways on this Redis, by their own reports.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::answer::{self, Outcome};
use super::input::Fields;
use super::report::Report;
use super::state::{ThreadState, View};
use crate::gateway::store::redis::Posted;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const REPORT_EVERY: Duration = Duration::from_secs(2);
/// Each report has the samples since then, so the long history is written seldom.
const HISTORY_EVERY: Duration = Duration::from_secs(20);
const SAMPLES_IN_A_REPORT: usize = 15;
/// A gateway whose report is older has stopped, hangs, or cannot reach Redis.
const SILENT_FROM_MS: u64 = 8000;
/// For a Redis that hangs. The page has its own gateway to show meanwhile.
const LONGEST_READ: Duration = Duration::from_secs(2);

#[derive(Serialize)]
pub(super) struct Peer {
    id: String,
    pub(super) age_ms: Option<u64>,
    /// It has no report, or an old one.
    silent: bool,
    pub(super) report: Option<Report>,
    samples: Vec<Value>,
}

/// The gateways other than this one.
#[derive(Default, Serialize)]
pub(super) struct Peers {
    pub(super) gateways: Vec<Peer>,
    /// How many more there are.
    more: usize,
    /// Why they cannot be read.
    pub(super) error: Option<String>,
}

/// What a gateway writes every time.
#[derive(Serialize, Deserialize)]
struct Message {
    #[serde(flatten)]
    report: Report,
    samples: Vec<Value>,
}

impl Peer {
    fn of(Posted { id, age_ms, report, history }: Posted) -> Self {
        let message = report.and_then(|bytes| serde_json::from_slice::<Message>(&bytes).ok());
        let (report, latest) = message.map(|it| (it.report, it.samples)).unzip();
        let history = history.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let (mut samples, latest): (Vec<Value>, _) =
            (history.unwrap_or_default(), latest.unwrap_or_default());
        let time = |sample: &Value| sample["time_ms"].as_u64();
        samples.retain(|sample| latest.first().is_none_or(|first| time(sample) < time(first)));
        samples.extend(latest);
        let silent = report.is_none() || age_ms.is_none_or(|age| age >= SILENT_FROM_MS);
        Self { id: id.to_string(), age_ms, silent, report, samples }
    }
}

impl Peers {
    pub(super) async fn read(state: &ThreadState, view: &View, with_history: bool) -> Self {
        let Some(fleet) = view.snapshot.fleet.as_deref() else { return Self::default() };
        let reading = state.reports.read((fleet, view.fleet_key), with_history);
        let read = tokio::time::timeout(LONGEST_READ, reading).await;
        match read.unwrap_or_else(|_| Err("it did not answer in time".into())) {
            Ok((posted, more)) => {
                Self { gateways: posted.into_iter().map(Peer::of).collect(), more, error: None }
            }
            Err(cause) => {
                let error = format!("the other gateways cannot be read from Redis: {cause}");
                Self { error: Some(error), ..Self::default() }
            }
        }
    }
}

pub(super) async fn list(query: &Fields, state: &ThreadState, view: &View) -> Outcome {
    query.allow(&["history"])?;
    let with_history = query.flag("history")?;
    answer::ok(&json!(Peers::read(state, view, with_history).await))
}

/// Never returns. A gateway that is alone has nobody to tell.
pub(super) async fn keep_reporting(state: &ThreadState) {
    let (mut history_due, mut has_complained) = (Instant::now(), false);
    loop {
        let view = state.gateway.view.load_full();
        let Some(fleet) = view.snapshot.fleet.as_deref().filter(|it| it.gateways() > 1) else {
            drop(view);
            history_due = Instant::now();
            sleep(LOOK_EVERY).await;
            continue;
        };
        let bytes = |value| serde_json::to_vec(&value).unwrap_or_default();
        let samples = |most| state.history.borrow().latest(most);
        let report = Report::new(&state.gateway, &view);
        let message = json!(Message { report, samples: samples(SAMPLES_IN_A_REPORT) });
        let history = (Instant::now() >= history_due).then(|| bytes(samples(usize::MAX).into()));
        let has_history = history.is_some();
        let written = state.reports.write((fleet, view.fleet_key), bytes(message), history).await;
        match &written {
            Ok(()) if has_history => history_due = Instant::now() + HISTORY_EVERY,
            Ok(()) => {}
            Err(cause) => {
                history_due = Instant::now();
                // An outage has a line of its own.
                if fleet.is_up() && !has_complained {
                    warn!("the other gateways' dashboards cannot show this one for now: {cause}");
                }
            }
        }
        has_complained = written.is_err();
        drop(view);
        sleep(REPORT_EVERY).await;
    }
}
