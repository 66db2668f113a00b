//! What applies to a request: its route, client, identity, keys, plan and limits. No I/O.

mod addresses;
mod approval;
mod attribute;
mod auth;
mod claims;
mod client;
mod client_cert;
mod condition;
mod consumers;
mod cors;
mod decision;
mod dialect;
mod fields;
mod fingerprint;
mod geo;
mod header_guard;
mod header_order;
mod host;
mod identity;
mod jwt;
mod key;
mod key_label;
mod key_lookup;
mod key_values;
mod known_clients;
mod limits;
pub(crate) mod llm;
mod memo;
mod metered;
mod method_override;
mod normalize;
mod path;
mod pattern;
mod rejection;
mod request;
mod rewrite;
mod route;
mod router;
mod source;
mod target;
mod template;
#[cfg(test)]
mod tests;
mod traits;
mod view;

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use http::Method;
use http::request::Parts;

use crate::limit::{Claim, Unit};
use identity::Credentials;

pub(crate) use addresses::{AddressSet, PublishedList, parse_network};
pub(crate) use approval::Approval;
pub(crate) use attribute::{Attribute, Scope};
pub(crate) use auth::AuthService;
pub(crate) use claims::BodyNeed;
pub(crate) use client::{ConnectionInfo, Scheme, Stated, TlsInfo, Trust};
pub(crate) use client_cert::{CertField, CertRule, ClientCert};
pub(crate) use condition::{Condition, Filter, Matcher, Test};
pub(crate) use consumers::{
    ANONYMOUS_PLAN, Consumer, Consumers, DEFAULT_PLAN, key_digest, written_key_digest,
};
pub(crate) use cors::Cors;
pub(crate) use decision::{Checks, Verdict};
pub(crate) use dialect::{BadQuestion, Dialect};
pub(crate) use fingerprint::Fingerprint;
pub(crate) use geo::{Geo, GeoDatabase, GeoFile};
pub(crate) use header_guard::{HeaderGuard, is_forwarding_header, is_same_name};
pub(crate) use host::HostPattern;
pub(crate) use identity::Identity;
pub(crate) use jwt::{Jwt, VerifyingKey};
pub(crate) use key::{KeyRule, OnMissing};
pub(crate) use key_label::start_of_secret;
pub(crate) use key_lookup::{KeyForm, Subject};
pub(crate) use limits::{
    Basis, Direction, KnownClients, LimitPolicy, LimitUse, Metering, OwnTerms, Rules,
};
pub(crate) use metered::RuleChoice;
pub(crate) use normalize::Normalize;
pub(crate) use pattern::{PathPattern, PathRegex};
pub(crate) use rejection::Rejection;
pub(crate) use request::Request;
pub(crate) use route::{Action, HeaderEdits, Rewrite, Route};
pub(crate) use router::Router;
pub(crate) use source::{Source, cookie_value};
pub(crate) use target::{Alias, Target};
pub(crate) use template::{Content, Escape, Template};
pub(crate) use traits::{IPV4_NETWORK, IPV6_NETWORK};

pub(crate) struct Policy {
    pub(crate) trust: Trust,
    pub(crate) geo: Geo,
    /// Whether some setting does. Only then is it worth its room in the access log.
    pub(crate) uses_header_order: bool,
    pub(crate) consumers: Option<Consumers>,
    pub(crate) jwt: Option<Jwt>,
    pub(crate) auth: Vec<AuthService>,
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
    /// Some limit counts more than requests.
    has_units: bool,
    /// For each limit, whether it needs a body read or a token verified.
    is_late: Vec<bool>,
    /// Both routers pick the same route for a path that has only one reading.
    routers_agree: bool,
}

impl Policy {
    pub(crate) fn new(
        trust: Trust,
        consumers: Option<Consumers>,
        jwt: Option<Jwt>,
        auth: Vec<AuthService>,
        limits: Vec<LimitPolicy>,
        routes: Vec<Route>,
    ) -> Self {
        let filters = limits.iter().map(|it| &it.filter).chain(routes.iter().map(|it| &it.filter));
        let tests = || filters.clone().flat_map(Filter::tests);
        let parts = || limits.iter().flat_map(|limit| &limit.key.parts);

        let mut methods: HashSet<_> = routes.iter().flat_map(|it| &it.methods).cloned().collect();
        let listed_plans = limits.iter().flat_map(|it| &it.rules.plans).map(|(plan, _)| plan);
        let mut named_plans: HashSet<_> = listed_plans.cloned().collect();
        for test in tests() {
            match (&test.attribute, &test.matcher) {
                (_, Matcher::Methods(listed)) => methods.extend(listed.iter().cloned()),
                (Attribute::Plan, Matcher::OneOf(listed)) => {
                    named_plans.extend(listed.iter().cloned())
                }
                _ => {}
            }
        }
        if !methods.is_empty() || parts().any(|part| *part == Attribute::Method) {
            methods.extend(method_override::STANDARD);
        }

        let key_sources = consumers.as_ref().map_or(&[][..], |known| &known.from);
        let reserved = auth.iter().flat_map(|service| service.reserved_headers(key_sources));
        let credentials = key_sources.iter().chain(jwt.iter().map(|it| &it.from));
        let attributes = parts().chain(tests().map(|test| &test.attribute));
        let headers_read = (attributes.filter_map(Attribute::header))
            .chain(credentials.filter_map(Source::header))
            .chain(method_override::HEADERS.iter().filter(|_| !methods.is_empty()));

        let is_late = |it: &LimitPolicy| it.needs_body() || (jwt.is_some() && it.needs_identity());
        let header_guard = HeaderGuard::new(&trust.headers, headers_read.cloned());
        Self {
            header_guard: Arc::new(header_guard.reserving(reserved.cloned())),
            named_plans,
            geo: Geo::default(),
            uses_header_order: false,
            is_late: limits.iter().map(is_late).collect(),
            methods: methods.into_iter().collect(),
            address_bans: (0..limits.len()).filter(|id| limits[*id].bans_addresses()).collect(),
            routers_agree: routes.iter().all(Route::has_one_reading),
            has_units: limits.iter().any(|it| !it.limit.counts(Unit::Requests)),
            has_cors: routes.iter().any(|route| route.cors.is_some()),
            plain_router: Router::new(&routes, path::Reading::Plain),
            lenient_router: Router::new(&routes, path::Reading::Lenient),
            trust,
            consumers,
            jwt,
            auth,
            limits,
            routes,
        }
    }

    pub(crate) fn read<'a>(&'a self, head: &'a Parts, peer: &'a ConnectionInfo) -> Request<'a> {
        let Self { consumers, jwt, named_plans, .. } = self;
        let credentials =
            Credentials { consumers: consumers.as_ref(), jwt: jwt.as_ref(), named_plans };
        Request::read(head, peer, &self.trust, &self.geo, credentials, &self.methods)
    }

    /// Where a listed consumer stands in the list.
    fn position_of(&self, consumer: &Consumer) -> Option<usize> {
        self.consumers.as_ref()?.list.element_offset(consumer)
    }

    /// All sets but those that only admit or spare a client: `allow_ips`, and a limit's `unless`.
    pub(crate) fn essential_addresses(&self) -> impl Iterator<Item = &AddressSet> {
        let of_limits = self.limits.iter().flat_map(|limit| &limit.filter.when).flatten();
        let tests = of_limits.chain(self.routes.iter().flat_map(|route| route.filter.tests()));
        let denied = self.routes.iter().flat_map(|route| &route.deny_ips).map(Arc::as_ref);
        tests.filter_map(Test::networks).chain(denied).chain([&self.trust.proxies])
    }

    /// `trusted_proxies`, `allow_ips`, and the sets in a limit's `unless`.
    pub(crate) fn granting_addresses(&self) -> impl Iterator<Item = &AddressSet> {
        let tests = self.limits.iter().flat_map(|limit| &limit.filter.unless).flatten();
        let allowed = self.routes.iter().flat_map(|route| route.allow_ips.as_deref());
        tests.filter_map(Test::networks).chain(allowed).chain([&self.trust.proxies])
    }

    /// One [`Self::address_claim`] for each limit that bans addresses.
    pub(crate) fn address_claims(&self, address: IpAddr) -> impl Iterator<Item = Claim<'_>> {
        self.address_bans.iter().map(move |id| self.address_claim(*id, address))
    }

    /// A claim that costs nothing, and meets only the limit's ban of this address.
    fn address_claim(&self, id: usize, address: IpAddr) -> Claim<'_> {
        let limit = &self.limits[id];
        let mut claim =
            Claim::new(&limit.limit, id, &limit.rules.own, limit.address_key(address), 0);
        claim.ban_key = Some(claim.key);
        claim
    }

    /// Takes over the counts, queues and bans of the limits that have not changed their nature.
    pub(crate) fn inherit(&mut self, old: &Self) {
        let tables = old.limits.iter().flat_map(LimitPolicy::tables);
        let earlier: HashMap<_, _> = tables.map(|(identity, limit, _)| (identity, limit)).collect();
        for (identity, limit, _) in self.limits.iter_mut().flat_map(LimitPolicy::tables_mut) {
            if let Some(same) = earlier.get(identity) {
                limit.memory = same.memory.clone();
            }
        }
        if let (Some(jwt), Some(old)) = (&self.jwt, &old.jwt) {
            jwt.inherit(old);
        }
    }
}
