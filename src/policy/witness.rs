//! What can be told of a request, for the logs and the bans, without deciding anything about it.

use std::borrow::Cow;
use std::net::IpAddr;

use http::request::Parts;

use super::{ConnectionInfo, Policy, Request, Scheme, host};

/// These hold for a request that has no route, or is malformed, too.
impl Policy {
    pub(crate) fn client_of(&self, head: &Parts, peer: &ConnectionInfo) -> IpAddr {
        match self.trust.proxies.contains(peer.address) {
            true => self.trust.client_behind(peer.address, &head.headers),
            false => peer.address,
        }
    }

    /// The host is empty if there is no valid one.
    pub(crate) fn scheme_and_host_of<'h>(
        &self,
        head: &'h Parts,
        peer: &ConnectionInfo,
    ) -> (Scheme, Cow<'h, str>) {
        let is_trusted = self.trust.proxies.contains(peer.address);
        let scheme = self.trust.scheme_behind(&head.headers).filter(|_| is_trusted);
        let name = host::authority(head).ok().and_then(host::name_in);
        (scheme.unwrap_or(peer.scheme), name.unwrap_or_default())
    }
}

impl Request<'_, '_> {
    pub(crate) fn host(&self) -> &str {
        &self.host
    }

    /// The consumer and its plan. No token's signature is checked just to tell.
    pub(crate) fn known_consumer(&self) -> Option<(&str, &str)> {
        if self.is_identified() {
            return Some((self.consumer()?, self.plan()));
        }
        let known = self.policy.consumers.as_ref()?;
        let owner = known.from.values(self.head).ok()?.iter().find_map(|key| known.owner(key))?;
        Some((&owner.name, &owner.plan))
    }
}
