//! What applies to a request: its route, client, identity, keys, plan and limits. No I/O.

mod addresses;
mod claims;
mod client;
mod condition;
mod consumers;
mod cors;
mod fields;
mod header_guard;
mod host;
mod jwt;
mod key;
mod key_label;
mod key_lookup;
mod limits;
mod method_override;
mod normalize;
mod path;
mod pattern;
mod public_path;
mod request;
mod route;
mod router;
mod source;
mod target;
mod template;
#[cfg(test)]
mod tests;
mod view;
mod witness;

use std::collections::HashSet;
use std::sync::Arc;

use http::Method;

pub(crate) use addresses::{AddressSet, parse_network};
pub(crate) use claims::BodyNeed;
pub(crate) use client::{ConnectionInfo, Scheme, Trust};
pub(crate) use condition::{Condition, Filter};
pub(crate) use consumers::{ANONYMOUS_PLAN, Consumer, Consumers, DEFAULT_PLAN, key_digest};
pub(crate) use cors::Cors;
pub(crate) use header_guard::{HeaderGuard, is_forwarding_header, is_same_name};
pub(crate) use host::HostPattern;
pub(crate) use jwt::{Jwt, VerifyingKey};
pub(crate) use key::{KeyPart, KeyRule, OnMissing};
pub(crate) use key_label::start_of_secret;
pub(crate) use key_lookup::{KeyForm, Subject};
pub(crate) use limits::{LimitPolicy, LimitUse, Rules};
pub(crate) use normalize::Normalize;
pub(crate) use pattern::{PathPattern, PathRegex};
pub(crate) use request::Request;
pub(crate) use route::{Action, Content, HeaderEdits, Rewrite, Route};
pub(crate) use router::Router;
pub(crate) use source::Source;
pub(crate) use target::{Alias, Target};
pub(crate) use template::{Escape, Template};

/// Why a request is turned away before any limit counts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rejection {
    Malformed(&'static str),
    /// A limit needs a field of the body, which is in a form that is not read.
    Unsupported(&'static str),
    NoRoute,
    Forbidden,
    /// The limit with this id requires a key that the request lacks.
    MissingKey(usize),
}

pub(crate) struct Policy {
    pub(crate) trust: Trust,
    pub(crate) consumers: Option<Consumers>,
    pub(crate) jwt: Option<Jwt>,
    pub(crate) limits: Vec<LimitPolicy>,
    pub(crate) routes: Vec<Route>,
    pub(crate) header_guard: Arc<HeaderGuard>,
    /// The plans that some setting treats differently.
    pub(crate) named_plans: HashSet<String>,
    /// What a method override can name. It is empty if nothing depends on the method.
    methods: Vec<Method>,
    pub(crate) plain_router: Router,
    lenient_router: Router,
    /// The limits whose bans hold on every route.
    address_bans: Vec<usize>,
    has_cors: bool,
    has_body_keys: bool,
    /// Both routers pick the same route for a path that has only one reading.
    routers_agree: bool,
}

impl Policy {
    pub(crate) fn new(
        trust: Trust,
        consumers: Option<Consumers>,
        jwt: Option<Jwt>,
        limits: Vec<LimitPolicy>,
        routes: Vec<Route>,
    ) -> Self {
        let filters = limits.iter().map(|it| &it.filter).chain(routes.iter().map(|it| &it.filter));
        let conditions = || filters.clone().flat_map(Filter::conditions);
        let parts = || limits.iter().flat_map(|limit| &limit.key.parts);

        let of_routes = routes.iter().flat_map(|route| &route.methods);
        let mut methods: HashSet<_> =
            of_routes.chain(conditions().flat_map(|it| &it.methods)).cloned().collect();
        if !methods.is_empty() || parts().any(|part| *part == KeyPart::Method) {
            methods.extend(method_override::STANDARD);
        }

        let in_keys =
            parts().filter_map(|it| if let KeyPart::Sent(it) = it { Some(it) } else { None });
        let credentials = consumers.iter().map(|it| &it.from).chain(jwt.iter().map(|it| &it.from));
        let headers_read = (in_keys.chain(credentials).filter_map(Source::header))
            .chain(conditions().flat_map(|it| &it.headers).map(|(name, _)| name))
            .chain(method_override::HEADERS.iter().filter(|_| !methods.is_empty()));

        let in_limits = limits.iter().flat_map(|it| &it.rules.plans).map(|(plan, _)| plan);
        Self {
            header_guard: Arc::new(HeaderGuard::new(&trust.headers, headers_read.cloned())),
            named_plans: in_limits.chain(conditions().flat_map(|it| &it.plans)).cloned().collect(),
            methods: methods.into_iter().collect(),
            address_bans: (0..limits.len()).filter(|id| limits[*id].bans_addresses()).collect(),
            has_body_keys: parts().any(KeyPart::is_in_body),
            routers_agree: routes.iter().all(Route::has_one_reading),
            has_cors: routes.iter().any(|route| route.cors.is_some()),
            plain_router: Router::new(&routes, path::Reading::Plain),
            lenient_router: Router::new(&routes, path::Reading::Lenient),
            trust,
            consumers,
            jwt,
            limits,
            routes,
        }
    }

    /// Takes over the counts, queues and bans of the limits that have not changed their nature.
    pub(crate) fn inherit(&mut self, old: &Self) {
        for limit in &mut self.limits {
            if let Some(same) = old.limits.iter().find(|old| old.identity == limit.identity) {
                limit.limit.memory = same.limit.memory.clone();
            }
        }
        if let (Some(jwt), Some(old)) = (&self.jwt, &old.jwt) {
            jwt.inherit(old);
        }
    }
}
