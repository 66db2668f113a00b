//! A service that is asked who a request is.

use std::time::Duration;

use http::HeaderName;
use http::header::{AUTHORIZATION, COOKIE};

use super::{Attribute, HeaderEdits, Source};
use crate::limit::{Nanos, Rate};

pub(crate) struct AuthService {
    pub(crate) name: String,
    /// Its position among the upstreams. Only a command that serves nothing may lack it.
    pub(crate) upstream: Option<usize>,
    /// The path and query that it is asked for.
    pub(crate) target: String,
    /// All that decides what a cached answer means. The cache lasts while this stays the same.
    pub(crate) identity: String,
    pub(crate) request_headers: HeaderEdits,
    pub(crate) consumer_header: HeaderName,
    pub(crate) plan_header: HeaderName,
    /// Each header's name for the upstream, and its name in the answer.
    pub(crate) copy_headers: Vec<(HeaderName, HeaderName)>,
    pub(crate) timeout: Duration,
    pub(crate) cache: Option<Nanos>,
    pub(crate) stale: Nanos,
    pub(crate) cache_size: usize,
    pub(crate) max_in_flight: usize,
    pub(crate) max_refusals: Rate,
    pub(crate) max_refusals_per_ip: Rate,
}

impl AuthService {
    /// Whether it is told of a client's certificate, which is then a part of its credentials.
    pub(crate) fn sees_certificate(&self) -> bool {
        let mut told = self.request_headers.added.iter().flat_map(|(_, value)| value.attributes());
        told.any(|attribute| matches!(attribute, Attribute::ClientCert(_)))
    }

    /// The headers that only the service may set. Those that carry credentials are a client's too.
    pub(crate) fn reserved_headers(&self, from: &[Source]) -> impl Iterator<Item = &HeaderName> {
        let copied = self.copy_headers.iter().map(|(name, _)| name);
        copied.chain([&self.consumer_header, &self.plan_header]).filter(move |name| {
            ![AUTHORIZATION, COOKIE].contains(name)
                && from.iter().all(|source| source.header() != Some(name))
        })
    }
}
