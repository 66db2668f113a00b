//! `/api/v1/networks`.

use serde_json::{Value, json};

use super::answer::{self, Outcome};
use super::input::Fields;
use crate::gateway::clock;
use crate::gateway::proxy::Snapshot;

pub(super) fn list(query: &Fields, snapshot: &Snapshot) -> Outcome {
    answer::ok(&json!({ "networks": describe(snapshot, query.top()?) }))
}

pub(super) fn describe(snapshot: &Snapshot, top: usize) -> Value {
    let heaviest = snapshot.meters.networks.heaviest(clock::now());
    let networks = heaviest.into_iter().take(top).map(|heavy| {
        let network = &heavy.label.text;
        json!({
            "network": network,
            "requests": heavy.requests,
            "refused": heavy.refused,
            "banned": network.parse().is_ok_and(|all| snapshot.bans.covers_all_of(all)),
        })
    });
    networks.collect()
}
