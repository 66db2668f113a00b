//! What is kept of a refused request, so that the client's counts can be found again.

use crate::gateway::telemetry::heaviest::Label;
use crate::limit::{Claim, Key};
use crate::policy::Target;

const MAX_COUNTS: usize = 8;

#[derive(Default)]
pub(crate) struct Details {
    pub(crate) route: Option<String>,
    pub(crate) consumer: Option<String>,
    /// The one that the client was told of.
    pub(crate) limit: Option<String>,
    /// The one that refused it comes first.
    pub(crate) counts: Vec<Count>,
}

/// One that the request fell under.
pub(crate) struct Count {
    pub(crate) limit: String,
    pub(crate) key: Key,
    pub(crate) label: Label,
    pub(crate) cost: u32,
    pub(crate) is_aggregate: bool,
}

impl Details {
    /// `body` is what the claims' keys were read from.
    pub(in crate::gateway::telemetry) fn of<'c, 'l: 'c>(
        target: &Target,
        limit: Option<usize>,
        claims: impl Iterator<Item = &'c Claim<'l>>,
        body: &[u8],
    ) -> Self {
        // With no token to verify, it is cheap to tell whose it was.
        if target.policy.jwt.is_none() {
            target.request.identity().ok();
        }
        let mut counts: Vec<Count> = Vec::new();
        for claim in claims {
            if counts.len() < MAX_COUNTS && counts.iter().all(|count| count.key != claim.key) {
                let (limit, label) = (claim.limit.name.clone(), Label::of(target, claim, body));
                let Claim { key, cost, is_aggregate, .. } = *claim;
                counts.push(Count { limit, key, label, cost, is_aggregate });
            }
        }
        Self {
            route: Some(target.route.name.clone()),
            consumer: Label::consumer_of(target),
            limit: limit.map(|id| target.policy.limits[id].limit.name.clone()),
            counts,
        }
    }

    pub(in crate::gateway::telemetry) fn of_body(limit: &str, key: Key, label: &Label) -> Self {
        let count =
            Count { limit: limit.into(), key, label: label.clone(), cost: 1, is_aggregate: false };
        let (consumer, limit) = (label.consumer.clone(), Some(limit.into()));
        Self { route: None, consumer, limit, counts: vec![count] }
    }
}
