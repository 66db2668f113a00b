//! The request headers that must not reach an upstream, because it might believe them.

use http::HeaderName;
use http::header::{AUTHORIZATION, HOST};

/// What proxies say of the client and of the URL that it asked for, beside `X-Forwarded-*`.
const FORWARDING: [&str; 24] = [
    "cf-connecting-ip",
    "client-ip",
    "fastly-client-ip",
    "forwarded",
    "forwarded-for",
    "front-end-https",
    // CGI makes `HTTP_PROXY` of it, which HTTP libraries obey.
    "proxy",
    "script-name",
    "true-client-ip",
    "x-client-ip",
    "x-cluster-client-ip",
    "x-envoy-external-address",
    "x-envoy-original-path",
    "x-forwarded",
    "x-original-forwarded-for",
    "x-original-host",
    "x-original-method",
    "x-original-uri",
    "x-original-url",
    "x-real-ip",
    "x-rewrite-url",
    "x-scheme",
    "x-script-name",
    "x-url-scheme",
];
const FORWARDING_PREFIX: &str = "x-forwarded-";
/// The gateway goes by these whatever the configuration says.
const ALWAYS_READ: [&str; 4] =
    ["content-encoding", "content-length", "content-type", "transfer-encoding"];

pub(crate) struct HeaderGuard {
    trusted: Vec<HeaderName>,
    /// The headers that the policy reads.
    read: Vec<HeaderName>,
    /// The headers that only an auth service may set.
    reserved: Vec<HeaderName>,
}

impl HeaderGuard {
    pub(super) fn new(trusted: &[HeaderName], read: impl Iterator<Item = HeaderName>) -> Self {
        let mut read: Vec<_> = read.chain(ALWAYS_READ.map(HeaderName::from_static)).collect();
        read.sort_by(|one, other| one.as_str().cmp(other.as_str()));
        read.dedup();
        Self { trusted: trusted.to_vec(), read, reserved: Vec::new() }
    }

    pub(super) fn reserving(self, names: impl Iterator<Item = HeaderName>) -> Self {
        Self { reserved: names.collect(), ..self }
    }

    /// Whether the upstream may get this header.
    pub(crate) fn passes(&self, name: &HeaderName, via_trusted_proxy: bool) -> bool {
        if self.is_reserved(name) {
            return false;
        }
        if self.is_forwarding(name) {
            return via_trusted_proxy && self.trusted.contains(name);
        }
        !self.is_read(name) || self.read.contains(name)
    }

    /// Some servers merge trailers into the head, which the limits have been applied to by then.
    pub(crate) fn passes_as_trailer(&self, name: &HeaderName) -> bool {
        !(self.is_forwarding(name) || self.is_read(name) || self.is_reserved(name))
            && name != HOST
            && name != AUTHORIZATION
    }

    pub(crate) fn is_reserved(&self, name: &HeaderName) -> bool {
        self.reserved.iter().any(|known| is_same_name(name.as_str(), known.as_str()))
    }

    fn is_forwarding(&self, name: &HeaderName) -> bool {
        is_forwarding_header(name.as_str())
            || self.trusted.iter().any(|known| is_same_name(name.as_str(), known.as_str()))
    }

    fn is_read(&self, name: &HeaderName) -> bool {
        self.read.iter().any(|known| is_same_name(name.as_str(), known.as_str()))
    }
}

/// `name` is in lower case.
pub(crate) fn is_forwarding_header(name: &str) -> bool {
    let start = name.get(..FORWARDING_PREFIX.len());
    start.is_some_and(|start| is_same_name(start, FORWARDING_PREFIX))
        || FORWARDING.iter().any(|known| is_same_name(name, known))
}

/// CGI, WSGI and PHP read `X_Api_Key` and `X.Api.Key` as `X-Api-Key`.
pub(crate) fn is_same_name(one: &str, other: &str) -> bool {
    one.len() == other.len() && with_dashes(one).eq(with_dashes(other))
}

fn with_dashes(name: &str) -> impl Iterator<Item = char> {
    name.bytes().map(|byte| if byte.is_ascii_alphanumeric() { byte.into() } else { '-' })
}
