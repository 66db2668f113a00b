//! What applies to a request: its route, client, identity, keys, plan and limits. No I/O.

mod addresses;
mod body_fields;
mod claims;
mod client;
mod condition;
mod consumers;
mod cors;
mod host;
mod jwt;
mod key;
mod key_label;
mod key_lookup;
mod limits;
mod path;
mod pattern;
mod request;
mod route;
mod router;
mod template;
#[cfg(test)]
mod tests;
mod witness;

use http::request::Parts;

pub(crate) use addresses::{AddressSet, parse_network};
pub(crate) use client::{Peer, Scheme, Trust};
pub(crate) use condition::{Condition, Filter};
pub(crate) use consumers::{ANONYMOUS_PLAN, Consumer, Consumers, DEFAULT_PLAN, key_digest};
pub(crate) use cors::Cors;
pub(crate) use host::HostPattern;
pub(crate) use jwt::{Jwt, VerifyingKey};
pub(crate) use key::{KeyPart, KeyRule, OnMissing, Source};
pub(crate) use key_label::start_of_secret;
pub(crate) use key_lookup::{KeyForm, Subject};
pub(crate) use limits::{LimitPolicy, LimitUse, Rules};
pub(crate) use pattern::{PathPattern, PathRegex};
pub(crate) use request::Request;
pub(crate) use route::{Action, Content, HeaderEdits, Rewrite, Route};
pub(crate) use router::Router;
pub(crate) use template::{Escape, Template};

/// Why a request is turned away before any limit counts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rejection {
    Malformed(&'static str),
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
    pub(crate) plain_router: Router,
    lenient_router: Router,
    /// The limits whose bans hold on every route.
    address_bans: Vec<usize>,
    has_cors: bool,
    has_body_keys: bool,
    /// Both routers pick the same route for a path that has only one reading.
    routers_agree: bool,
}

/// A request and the routes that it falls under.
pub(crate) struct Target<'p, 'h> {
    pub(crate) request: Request<'p, 'h>,
    /// The route that serves it, picked by the plain reading of its path.
    pub(crate) route: &'p Route,
    /// The route that the lenient reading picks, which is most often the same.
    lenient_route: Option<&'p Route>,
    /// It is a browser's question about a later request, and the route answers it itself.
    pub(crate) is_preflight: bool,
}

impl Policy {
    pub(crate) fn new(
        trust: Trust,
        consumers: Option<Consumers>,
        jwt: Option<Jwt>,
        limits: Vec<LimitPolicy>,
        routes: Vec<Route>,
    ) -> Self {
        Self {
            address_bans: (0..limits.len()).filter(|id| limits[*id].bans_addresses()).collect(),
            has_body_keys: limits
                .iter()
                .flat_map(|limit| &limit.key.parts)
                .any(KeyPart::is_in_body),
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

    pub(crate) fn resolve<'h>(
        &self,
        head: &'h Parts,
        peer: &'h Peer,
    ) -> Result<Target<'_, 'h>, Rejection> {
        let request = Request::read(self, head, peer)?;
        let find = |router: &Router, method| router.find(&self.routes, &request, method);
        let announced = self.has_cors.then(|| cors::announced_method(head)).flatten();
        let preflight = announced
            .as_ref()
            .and_then(|method| find(&self.plain_router, method))
            .filter(|route| route.cors.is_some());
        let route = preflight.or_else(|| find(&self.plain_router, &head.method));
        let is_same = self.routers_agree && request.path.has_one_reading();
        Ok(Target {
            route: route.ok_or(Rejection::NoRoute)?,
            lenient_route: if is_same { route } else { find(&self.lenient_router, &head.method) },
            is_preflight: preflight.is_some(),
            request,
        })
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

impl<'p> Target<'p, '_> {
    /// The serving route, then the lenient reading's if that is another.
    fn routes(&self) -> impl Iterator<Item = &'p Route> {
        let other = self.lenient_route.filter(|other| !std::ptr::eq(*other, self.route));
        std::iter::once(self.route).chain(other)
    }

    /// The first of them that names the limit `id`.
    fn route_with(&self, id: usize) -> &'p Route {
        self.routes().find(|route| route.limits.iter().any(|it| it.id == id)).unwrap_or(self.route)
    }

    pub(crate) fn check_address(&self) -> Result<(), Rejection> {
        let allowed = self.routes().all(|route| route.admits_address(self.request.client));
        if allowed { Ok(()) } else { Err(Rejection::Forbidden) }
    }
}
