//! `/api/v1/surges`.

use std::cmp::Reverse;

use serde::Serialize;
use serde_json::{Value, json};

use super::answer::{self, Outcome};
use super::input::Fields;
use crate::config::SurgeReport;
use crate::gateway::proxy::Snapshot;
use crate::gateway::upstream::Upstream;
use crate::limit::{SECOND, Surge};

const MAX_LISTED: usize = 20;

#[derive(Serialize)]
struct Listed {
    began: u64,
    ended: Option<u64>,
    shed: u64,
    #[serde(flatten)]
    report: SurgeReport,
}

pub(super) fn list(query: &Fields, snapshot: &Snapshot) -> Outcome {
    query.allow(&[])?;
    let describe = |(upstream, surge): (&Upstream, Surge)| Listed {
        began: surge.began / SECOND,
        ended: surge.ended.map(|ended| ended / SECOND),
        shed: surge.shed,
        report: SurgeReport::new(&surge, Some(&upstream.settings.name), &snapshot.policy),
    };
    answer::ok(&json!({ "surges": latest(snapshot).map(describe).collect::<Vec<_>>() }))
}

/// In the words of the log, and without the rule, since a trait may be a path with a token in it.
pub(super) fn without_secrets(snapshot: &Snapshot) -> Value {
    let describe = |(upstream, surge): (&Upstream, Surge)| {
        let name = &upstream.settings.name;
        let (summary, has_rule) = SurgeReport::for_log(&surge, name, &snapshot.policy);
        json!({
            "upstream": name,
            "began": surge.began / SECOND,
            "ended": surge.ended.map(|ended| ended / SECOND),
            "requests": surge.requests,
            "shed": surge.shed,
            "summary": summary,
            "traits": [],
            "advice": if has_rule { "The rule is on that gateway's own dashboard." } else { "" },
            "toml": null,
        })
    };
    latest(snapshot).map(describe).collect()
}

/// Those that go on come first, and then the latest.
fn latest(snapshot: &Snapshot) -> impl Iterator<Item = (&Upstream, Surge)> {
    let mut all = Vec::new();
    for upstream in &snapshot.upstreams {
        let surges = upstream.limiter.iter().flat_map(|limiter| limiter.surges());
        all.extend(surges.map(|surge| (&**upstream, surge)));
    }
    all.sort_by_key(|(_, surge)| (surge.ended.is_some(), Reverse(surge.began)));
    all.into_iter().take(MAX_LISTED)
}
