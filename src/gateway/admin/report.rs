//! What a gateway tells the others of itself: the answers of its own API, cut to size.

use std::cmp::Reverse;
use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::refusals::Listing;
use super::state::{GatewayState, View};
use super::{limits, networks, status, surges};
use crate::gateway::proxy::Snapshot;
use crate::policy::{Attribute, LimitPolicy, start_of_secret};

const MAX_LIMITS: usize = 100;
const KEYS_OF_A_LIMIT: usize = 10;
const MAX_CERTIFICATES_IN_TROUBLE: usize = 20;
const MAX_NETWORKS: usize = 20;
const MAX_REFUSED: usize = 100;

/// Its JSON is stored in Redis, under a key that has its version. Fields may only be added.
#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    pub(super) status: Value,
    pub(super) refusals: Listing,
    limits: Vec<Value>,
    networks: Value,
    surges: Value,
}

impl Report {
    pub(super) fn new(gateway: &GatewayState, view: &View) -> Self {
        let snapshot = &*view.snapshot;
        let describe = |id| limits::describe(snapshot, id, KEYS_OF_A_LIMIT);
        let mut report = Self {
            status: status::describe(gateway, view),
            refusals: Listing::new(snapshot, MAX_REFUSED),
            limits: busiest_limits(snapshot).map(describe).collect(),
            networks: networks::describe(snapshot, MAX_NETWORKS),
            surges: surges::without_secrets(snapshot),
        };
        if let Some(certificates) = report.status["certificates"].as_array_mut() {
            certificates.retain(|it| it["state"] != "valid" || !it["error"].is_null());
            certificates.truncate(MAX_CERTIFICATES_IN_TROUBLE);
        }
        if view.fleet_key.is_none() {
            report.cut_keys(snapshot);
        }
        report
    }

    /// A path or a field of a body may be a secret too. A header's value is cut already.
    fn cut_keys(&mut self, snapshot: &Snapshot) {
        let is_harmless = |limit: &&LimitPolicy| {
            use Attribute::*;
            let may_be_secret = |part: &Attribute| {
                matches!(part, Path | Uri | Param(_) | Jwt(_) | Json(_) | Form(_))
            };
            !limit.key.parts.iter().any(may_be_secret)
        };
        let harmless = snapshot.policy.limits.iter().filter(is_harmless);
        let harmless: HashSet<_> = harmless.map(|limit| &*limit.limit.name).collect();
        let cut = |key: &str| start_of_secret(key.as_bytes());

        for row in &mut self.refusals.clients {
            for count in row.counts.iter_mut().filter(|count| !harmless.contains(&*count.limit)) {
                count.key = cut(&count.key);
                if row.id.as_ref() == Some(&count.id) {
                    row.client = count.key.clone();
                }
            }
        }
        let is_kept =
            |limit: &Value| limit["name"].as_str().is_some_and(|it| harmless.contains(it));
        for limit in self.limits.iter_mut().filter(|limit| !is_kept(limit)) {
            for heavy in limit["heaviest"].as_array_mut().into_iter().flatten() {
                heavy["key"] = heavy["key"].as_str().map(cut).into();
            }
        }
    }
}

/// Of those that have been asked, first the ones that have refused the most.
fn busiest_limits(snapshot: &Snapshot) -> impl Iterator<Item = usize> {
    let rank = |id| {
        let totals = snapshot.meters.limit(id);
        (Reverse((totals.refused, totals.allowed + totals.would_refuse)), id)
    };
    let ranked = (0..snapshot.policy.limits.len()).map(rank);
    let mut ranked: Vec<_> = ranked.filter(|(Reverse(asked), _)| *asked != (0, 0)).collect();
    ranked.sort_unstable();
    ranked.into_iter().take(MAX_LIMITS).map(|(_, id)| id)
}
