//! What the drill found. Its fields are those of `--json`.

mod text;

use std::time::Duration;

use serde::Serialize;
use serde_json::json;

use super::advice::Advice;
use super::plan::Plan;
use super::tally::{Counts, Tally};
use super::{Options, Scenario, Verdict};

pub(crate) use text::Printer;
pub(super) use text::breakdown;

#[derive(Serialize)]
pub(crate) struct Outcome {
    scenario: Scenario,
    pub(crate) verdict: Verdict,
    reason: String,
    #[serde(flatten)]
    figures: Option<Figures>,
    advice: Vec<Advice>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Figures {
    route: String,
    request: String,
    seconds: f64,
    flood: Flood,
    upstream: Upstream,
    polite: Polite,
}

#[derive(Serialize)]
struct Flood {
    connections: usize,
    #[serde(flatten)]
    tally: Tally,
}

#[derive(Serialize)]
struct Upstream {
    capacity: usize,
    peak: usize,
    over_capacity: u64,
    from_one_address: u64,
    from_many_addresses: u64,
}

#[derive(Serialize)]
struct Polite {
    clients: u32,
    #[serde(flatten)]
    tally: Tally,
    median_ms: Option<f64>,
    quiet_median_ms: Option<f64>,
}

impl Outcome {
    pub(super) fn unplayed(scenario: Scenario, verdict: Verdict, reason: String) -> Self {
        Self { scenario, verdict, reason, figures: None, advice: Vec::new(), notes: Vec::new() }
    }

    pub(super) fn played(
        plan: &Plan,
        counts: Counts,
        verdict: Verdict,
        reason: String,
        advice: Vec<Advice>,
    ) -> Self {
        let figures = Figures {
            route: plan.route_name.clone(),
            request: plan.request(),
            seconds: counts.elapsed.as_millis() as f64 / 1000.0,
            flood: Flood { connections: plan.connections, tally: counts.flood().tally },
            upstream: Upstream {
                capacity: plan.capacity,
                peak: counts.peak,
                over_capacity: counts.over_capacity,
                from_one_address: counts.lone.reached,
                from_many_addresses: counts.crowd.reached,
            },
            polite: Polite {
                clients: plan.manners.clients,
                tally: counts.polite.tally,
                median_ms: median_ms(counts.waits),
                quiet_median_ms: median_ms(counts.quiet_waits),
            },
        };
        let (scenario, notes) = (plan.scenario, plan.notes.clone());
        Self { scenario, verdict, reason, figures: Some(figures), advice, notes }
    }
}

fn median_ms(mut waits: Vec<Duration>) -> Option<f64> {
    waits.sort();
    waits.get(waits.len() / 2).map(|wait| wait.as_micros() as f64 / 1000.0)
}

pub(crate) fn json(options: &Options, outcomes: &[Outcome], has_held: bool) -> String {
    let report = json!({
        "file": options.file.display().to_string(),
        "held": has_held,
        "proxy_protocol": options.proxy_protocol,
        "scenarios": outcomes,
    });
    format!("{report:#}\n")
}
