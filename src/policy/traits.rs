//! What a request looks like, to tell a surge from the usual visitors.

use std::borrow::Cow;
use std::net::IpAddr;

use http::header::{ACCEPT_LANGUAGE, HeaderName, USER_AGENT};
use ipnet::IpNet;

use super::path::Reading;
use super::{Attribute, Target};
use crate::limit::{LONGEST_TRAIT, Trait, Traits};

/// The smallest networks that are routed on their own, and so have one owner.
pub(crate) const IPV4_NETWORK: u8 = 24;
pub(crate) const IPV6_NETWORK: u8 = 48;

impl Target<'_, '_> {
    pub(crate) fn traits(&self) -> Traits<'_> {
        let request = &self.request;
        let header = |name: HeaderName| Some(request.head.headers.get(name)?.as_bytes().into());
        Traits::new(|kind| match kind {
            Trait::Fingerprint => request.fingerprint(),
            Trait::HeaderOrder => request.header_order(),
            Trait::Asn => request.asn(),
            Trait::Country => request.country(),
            Trait::UserAgent => header(USER_AGENT),
            Trait::UserAgentFamily => {
                let agent =
                    request.head.headers.get(USER_AGENT)?.as_bytes().iter().take(LONGEST_TRAIT);
                Some(
                    agent
                        .copied()
                        .filter(|sign| !matches!(sign, b'0'..=b'9' | b'.' | b'_'))
                        .collect(),
                )
            }
            Trait::Language => header(ACCEPT_LANGUAGE),
            Trait::Method => Attribute::Method.value(self.scope()),
            Trait::Route => Attribute::Route.value(self.scope()),
            Trait::PathStart => Some(start_of(request.path.as_read(Reading::Plain)).into()),
            Trait::Network => network(request.client, IPV4_NETWORK, IPV6_NETWORK),
            Trait::WideNetwork => network(request.client, 16, 32),
        })
    }
}

fn start_of(path: &str) -> &[u8] {
    let end = path.bytes().skip(1).position(|byte| byte == b'/');
    &path.as_bytes()[..end.map_or(path.len(), |at| at + 1)]
}

fn network(address: IpAddr, ipv4_prefix: u8, ipv6_prefix: u8) -> Option<Cow<'static, [u8]>> {
    let address = address.to_canonical();
    let prefix = if address.is_ipv4() { ipv4_prefix } else { ipv6_prefix };
    Some(IpNet::new(address, prefix).ok()?.trunc().to_string().into_bytes().into())
}
