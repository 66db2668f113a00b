//! A limit as configured, and a route's use of it.

use std::net::IpAddr;

use http::{HeaderName, StatusCode};

use super::{Content, Filter, KeyRule, Policy};
use crate::limit::{Claim, Limit, Rule};

pub(crate) struct LimitPolicy {
    pub(crate) limit: Limit,
    /// Name, algorithm, key and window length. Counts carry over while this stays the same.
    pub(crate) identity: String,
    pub(crate) key: KeyRule,
    pub(crate) filter: Filter,
    pub(crate) rules: Rules,
    pub(crate) cost_header: Option<HeaderName>,
    pub(crate) in_headers: bool,
    pub(crate) status: StatusCode,
    pub(crate) body: Option<Content>,
}

#[derive(Clone)]
pub(crate) struct Rules {
    pub(crate) own: Rule,
    /// A plan with no rule is unlimited.
    pub(crate) plans: Vec<(String, Option<Rule>)>,
    /// One gateway's share of each, where several share the limit.
    pub(crate) alone: Option<Box<Rules>>,
}

/// The same counts as everywhere else, at this route's cost and depth.
#[derive(Clone)]
pub(crate) struct LimitUse {
    pub(crate) id: usize,
    pub(crate) cost: u32,
    pub(crate) rules: Rules,
}

impl Policy {
    /// For each limit that bans addresses, a claim that costs nothing and meets only such a ban.
    pub(crate) fn address_claims(&self, address: IpAddr) -> impl Iterator<Item = Claim<'_>> {
        self.address_bans.iter().map(move |id| {
            let LimitPolicy { limit, key, rules, .. } = &self.limits[*id];
            let mut hasher = limit.hasher();
            key.hash_address(&mut hasher, address);
            let mut claim = Claim::new(limit, *id, &rules.own, hasher.finish(), 0);
            claim.ban_key = Some(claim.key);
            claim
        })
    }
}
