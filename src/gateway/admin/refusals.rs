//! `/api/v1/refusals`.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::answer::{self, Outcome};
use super::input::Fields;
use super::keys;
use crate::gateway::clock;
use crate::gateway::proxy::Snapshot;
use crate::gateway::telemetry::{self, Cause, Refused};
use crate::limit::MILLISECOND;

/// One client, refused for one cause. It is part of the format of the fleet's reports.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Row {
    pub(super) cause: String,
    pub(super) why: String,
    pub(super) limit: Option<String>,
    /// Its key in that limit if the key is its own, or else its `network`.
    pub(super) client: String,
    pub(super) id: Option<String>,
    pub(super) consumer: Option<String>,
    pub(super) address: IpAddr,
    /// The address, or its /64.
    pub(super) network: String,
    pub(super) other_addresses: bool,
    pub(super) route: Option<String>,
    pub(super) refused: u64,
    pub(super) last_ms: u64,
    pub(super) counts: Vec<Count>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Count {
    pub(super) limit: String,
    pub(super) id: String,
    pub(super) key: String,
    pub(super) plan: Option<String>,
    pub(super) own_terms: bool,
    pub(super) aggregate: bool,
    pub(super) cost: u32,
}

impl Row {
    pub(super) fn of(client: &Refused) -> Self {
        let details = client.details.as_deref();
        let counts: Vec<_> = details.iter().flat_map(|it| &it.counts).map(Count::of).collect();
        let own = counts.first().filter(|first| client.cause == Cause::Limit && !first.aggregate);
        let network = match IpNet::new(client.address, 64) {
            Ok(network) => network.trunc().to_string(),
            Err(_) => client.address.to_string(),
        };
        Self {
            cause: client.cause.name().into(),
            why: client.cause.why().into(),
            limit: details.and_then(|it| it.limit.clone()),
            client: own.map_or(&network, |count| &count.key).clone(),
            id: own.map(|count| count.id.clone()),
            consumer: details.and_then(|it| it.consumer.clone()),
            address: client.address,
            other_addresses: client.has_other_addresses,
            route: details.and_then(|it| it.route.clone()),
            refused: client.recent,
            last_ms: client.last_at / MILLISECOND,
            network,
            counts,
        }
    }

    /// The count that had no room.
    pub(super) fn refuser(&self) -> Option<&Count> {
        self.counts.first().filter(|_| self.cause == Cause::Limit.name())
    }
}

impl Count {
    fn of(count: &telemetry::Count) -> Self {
        Self {
            limit: count.limit.clone(),
            id: keys::id(count.key),
            key: count.label.text.clone(),
            plan: count.label.plan.clone(),
            own_terms: count.label.has_own_terms,
            aggregate: count.is_aggregate,
            cost: count.cost,
        }
    }
}

/// It is part of the format of the fleet's reports.
#[derive(Serialize, Deserialize)]
pub(super) struct Listing {
    causes: Value,
    pub(super) clients: Vec<Row>,
    /// How many more clients have recent refusals.
    more: usize,
}

impl Listing {
    /// Those with no recent refusal come last.
    pub(super) fn new(snapshot: &Snapshot, most: usize) -> Self {
        let refusals = &snapshot.meters.refusals;
        let cause = |(cause, total): (Cause, u64)| json!({ "cause": cause.name(), "why": cause.why(), "overload": cause.is_overload(), "total": total });
        let clients = refusals.clients(clock::now());
        Self {
            causes: refusals.totals().into_iter().map(cause).collect(),
            more: clients.iter().skip(most).filter(|client| client.recent > 0).count(),
            clients: clients.iter().take(most).map(Row::of).collect(),
        }
    }
}

pub(super) fn list(query: &Fields, snapshot: &Snapshot) -> Outcome {
    answer::ok(&json!(Listing::new(snapshot, query.top()?)))
}
