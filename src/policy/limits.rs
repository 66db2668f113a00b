//! A limit as configured, and a route's use of it.

use std::net::IpAddr;

use http::{HeaderName, StatusCode};

use super::{Content, Filter, KeyPart, KeyRule, Policy};
use crate::limit::{BanScope, Claim, Key, Limit, Rule};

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
}

/// The same counts as everywhere else, at this route's cost and depth.
#[derive(Clone)]
pub(crate) struct LimitUse {
    pub(crate) id: usize,
    pub(crate) cost: u32,
    pub(crate) rules: Rules,
}

impl LimitPolicy {
    pub(super) fn bans_addresses(&self) -> bool {
        self.limit.ban.is_some_and(|ban| ban.scope == BanScope::Address)
    }

    /// What a ban of this address falls on.
    pub(super) fn address_key(&self, address: IpAddr) -> Key {
        let mut hasher = self.limit.hasher();
        self.key.hash_address(&mut hasher, address);
        hasher.finish()
    }

    /// Clients on different plans can share an address, but not one count. A key that names its
    /// owner has one plan at a time, and keeps its count when that changes.
    pub(crate) fn counts_plans_apart(&self) -> bool {
        !self.key.parts.iter().any(|part| matches!(part, KeyPart::Consumer | KeyPart::Jwt(_)))
    }
}

impl Policy {
    /// One [`Self::address_claim`] for each limit that bans addresses.
    pub(crate) fn address_claims(&self, address: IpAddr) -> impl Iterator<Item = Claim<'_>> {
        self.address_bans.iter().map(move |id| self.address_claim(*id, address))
    }

    /// A claim that costs nothing, and meets only the limit's ban of this address.
    pub(super) fn address_claim(&self, id: usize, address: IpAddr) -> Claim<'_> {
        let limit = &self.limits[id];
        let mut claim =
            Claim::new(&limit.limit, id, &limit.rules.own, limit.address_key(address), 0);
        claim.ban_key = Some(claim.key);
        claim
    }
}
