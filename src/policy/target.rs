//! A request's route, and the other routes that its upstream may take it for.

use http::request::Parts;
use http::{Method, StatusCode};

use super::path::Reading;
use super::router::Match;
use super::view::View;
use super::{Action, ConnectionInfo, Policy, Rejection, Request, Route, Scope, cors};

/// A request and the routes that it falls under.
pub(crate) struct Target<'p, 'h> {
    pub(crate) policy: &'p Policy,
    pub(crate) request: Request<'h>,
    /// The route that serves it.
    pub(crate) route: &'p Route,
    /// Their limits and address rules apply too. Most requests have none.
    pub(crate) aliases: Vec<Alias<'p>>,
    /// It is a browser's question about a later request, and the route answers it itself.
    pub(crate) is_preflight: bool,
}

/// A route that another reading of the request picks.
pub(crate) struct Alias<'p> {
    pub(crate) route: &'p Route,
    pub(crate) method: Method,
    pub(crate) path: String,
    pub(super) reading: Reading,
    /// The route is closed, and is meant for this request more than the serving one is.
    pub(super) takes_over: bool,
}

impl Policy {
    pub(crate) fn resolve<'p: 'h, 'h>(
        &'p self,
        head: &'h Parts,
        peer: &'h ConnectionInfo,
    ) -> Result<Target<'p, 'h>, Rejection> {
        self.route(self.read(head, peer))
    }

    pub(crate) fn route<'h>(&self, request: Request<'h>) -> Result<Target<'_, 'h>, Rejection> {
        let head = request.fault.map_or(Ok(request.head), Err)?;
        // Another proxy sends a preflight on to the application, so there it costs as any request.
        let answers_preflights = self.has_cors && request.peer.dialect.is_none();
        let announced = answers_preflights.then(|| cors::announced_method(head)).flatten();
        let preflight = announced
            .and_then(|method| self.find(&request, View::plain(&request, &method)))
            .filter(|found| found.route.cors.is_some());
        let found = preflight.or_else(|| self.find(&request, View::as_sent(&request)));
        let found = found.ok_or(Rejection::NoRoute)?;

        let mut aliases = Vec::new();
        if !(self.routers_agree && request.path.has_one_reading()) {
            self.add_spellings(&request, &head.method, found, &mut aliases);
        }
        for method in request.overrides.iter().filter(|_| preflight.is_none()) {
            self.add_method(&request, method, &mut aliases)?;
        }
        let closed = aliases.iter().find(|alias| alias.takes_over && preflight.is_none());
        let route = closed.map_or(found.route, |alias| alias.route);
        aliases.retain(|alias| !std::ptr::eq(alias.route, route));
        Ok(Target { policy: self, route, aliases, is_preflight: preflight.is_some(), request })
    }

    fn find(&self, request: &Request, view: View) -> Option<Match<'_>> {
        let router = match view.reading {
            Reading::Plain => &self.plain_router,
            Reading::Lenient => &self.lenient_router,
        };
        router.find(&self.routes, request, view)
    }

    /// Adds the routes that the request would have with this method in place of its own.
    pub(super) fn add_method<'p>(
        &'p self,
        request: &Request,
        method: &Method,
        aliases: &mut Vec<Alias<'p>>,
    ) -> Result<(), Rejection> {
        let view = View::plain(request, method);
        let found = self.find(request, view).ok_or(Rejection::NoRoute)?;
        add(aliases, found.route, view, found.route.is_closed());
        self.add_spellings(request, method, found, aliases);
        Ok(())
    }

    fn add_spellings<'p>(
        &'p self,
        request: &Request,
        method: &Method,
        plain: Match<'p>,
        aliases: &mut Vec<Alias<'p>>,
    ) {
        for view in View::all(request, method).skip(1) {
            let other = self.find(request, view).filter(|it| !std::ptr::eq(it.route, plain.route));
            let Some(other) = other else { continue };
            // A route for `/robots.txt` is not for `/robots`, nor subject to that one's route.
            let narrows =
                || self.lenient_router.has(&self.routes, plain.route, &request.host, view.path);
            if !view.is_loose || narrows() {
                // A catch-all takes nothing from the routes that are exceptions to it.
                let takes_over = other.route.is_closed()
                    && other.rank < plain.rank
                    && !other.route.path.is_respelling_of(&plain.route.path);
                add(aliases, other.route, view, takes_over);
            }
        }
    }
}

fn add<'p>(aliases: &mut Vec<Alias<'p>>, route: &'p Route, view: View, takes_over: bool) {
    match aliases.iter_mut().find(|alias| std::ptr::eq(alias.route, route)) {
        Some(alias) => alias.takes_over |= takes_over,
        None => aliases.push(Alias {
            route,
            method: view.method.clone(),
            path: view.path.into(),
            reading: view.reading,
            takes_over,
        }),
    }
}

impl<'p, 'h> Target<'p, 'h> {
    pub(crate) fn scope(&self) -> Scope<'_, 'h> {
        Scope { request: &self.request, route: Some((&self.route.name, &self.route.path)) }
    }

    /// What is done with the request once it is admitted.
    pub(crate) fn action(&self) -> &'p Action {
        match &self.route.action {
            action if self.request.peer.dialect.is_some() && action.is_success() => &Action::Admit,
            action => action,
        }
    }

    /// The serving route, then its aliases.
    pub(crate) fn routes(&self) -> impl Iterator<Item = &'p Route> {
        std::iter::once(self.route).chain(self.aliases.iter().map(|alias| alias.route))
    }

    pub(crate) fn has_auth(&self) -> bool {
        self.routes().any(|route| route.auth.is_some())
    }

    /// The auth services of those routes, each once. All must admit the request.
    pub(crate) fn auth_services(&self) -> impl Iterator<Item = usize> {
        let all = || self.routes().filter_map(|route| route.auth);
        let is_first = move |(at, id): &(usize, usize)| !all().take(*at).any(|other| other == *id);
        all().enumerate().filter(is_first).map(|(_, id)| id)
    }

    /// The first route that names the limit `id`.
    pub(super) fn route_with(&self, id: usize) -> &'p Route {
        self.routes().find(|route| route.limits.iter().any(|it| it.id == id)).unwrap_or(self.route)
    }

    /// The status with which the limit `id` refuses this request.
    pub(crate) fn status_of(&self, id: usize) -> StatusCode {
        let usage = self.route_with(id).limits.iter().find(|usage| usage.id == id);
        usage.and_then(|usage| usage.status).unwrap_or(self.policy.limits[id].status)
    }

    pub(super) fn check_address(&self) -> Result<(), Rejection> {
        let allowed = self.routes().all(|route| route.admits_address(self.request.client));
        if allowed { Ok(()) } else { Err(Rejection::Forbidden) }
    }
}
