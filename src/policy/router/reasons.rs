//! Why a request got the route that it got, in words.

use super::{Specificity, specificity};
use crate::policy::path::Reading;
use crate::policy::{HostPattern, PathPattern, Policy, Request, Route};

impl Policy {
    /// The other routes for this request's path, each with why it does not serve the request.
    /// There are none if the request is malformed.
    pub(crate) fn losers(
        &self,
        head: &http::request::Parts,
        peer: &crate::policy::ConnectionInfo,
        winner: Option<&Route>,
    ) -> Vec<(&Route, String)> {
        let request = self.read(head, peer);
        if request.fault.is_some() {
            return Vec::new();
        }
        let path = request.path.as_read(Reading::Plain);
        let contenders = |host: &str| self.plain_router.contenders(&self.routes, host, path);
        let mut positions = contenders(&request.host);
        // A wrong host is the likeliest reason for a surprise, so those routes are named too.
        let for_its_own_host = |position: &usize| {
            let host = self.routes[*position].hosts.first().map(ToString::to_string);
            host.is_some_and(|host| contenders(&host).contains(position))
        };
        positions.extend((0..self.routes.len()).filter(for_its_own_host));
        let mut seen = std::collections::HashSet::new();
        let routes = positions.into_iter().filter(|it| seen.insert(*it)).map(|it| &self.routes[it]);
        let others = routes.filter(|route| winner.is_none_or(|it| !std::ptr::eq(it, *route)));
        others.map(|route| (route, defeat(route, winner, &request))).collect()
    }
}

fn defeat(route: &Route, winner: Option<&Route>, request: &Request) -> String {
    let Some(its) = standing(route, &request.host) else { return "it is for other hosts".into() };
    if !route.takes_method(&request.head.method) {
        return format!("it does not take {}", request.head.method);
    }
    if let Some(objection) = route.filter.objection(request) {
        return objection;
    }
    let Some((winner, best)) = winner.and_then(|it| Some((it, standing(it, &request.host)?)))
    else {
        return "it does not match".into();
    };
    let reason = match &winner.path {
        _ if its.priority != best.priority => "its `priority` is lower",
        _ if its.host != best.host && route.hosts.is_empty() => "it names no host",
        _ if its.host != best.host => "its host is less exact",
        PathPattern::Exact(_) if its.kind != best.kind => "a `path_exact` comes first",
        _ if its.kind != best.kind => "a `path_regex` comes before a `path`",
        _ if its.length != best.length => "its path is shorter",
        _ if its.segments != best.segments => "its path is less exact",
        _ if its.is_narrowed != best.is_narrowed => "it has no methods or conditions",
        _ => "it comes later in the file",
    };
    reason.into()
}

/// Under the most exact of its hosts that matches, if any does.
fn standing(route: &Route, host: &str) -> Option<Specificity> {
    let matching = route.hosts.iter().filter(|pattern| match pattern {
        HostPattern::Exact(name) => name == host,
        HostPattern::Below(domain) => host.strip_suffix(domain).is_some_and(|it| !it.is_empty()),
    });
    let patterns = matching.map(Some).chain(route.hosts.is_empty().then_some(None));
    patterns.map(|pattern| specificity(route, pattern)).max()
}
