//! What a listener that only decides asks of the rest of the file.

use std::collections::BTreeSet;

use super::Listener;
use super::limits::LimitEntry;
use super::report::Report;
use super::routes::RouteEntry;
use crate::limit::{Key, Kind, Unit};
use crate::policy::{Action, Attribute, Filter, LimitPolicy, PathPattern, Route, Trust};

const OTHER_REQUESTS: &str = "all other requests";

pub(super) fn is_all(listeners: &[Listener]) -> bool {
    !listeners.is_empty() && listeners.iter().all(|listener| listener.decide.is_some())
}

/// Names what cannot be done without a request's body or its response.
pub(super) fn check(
    listeners: &[Listener],
    trust: &Trust,
    routes: &[RouteEntry],
    limits: &[LimitEntry],
    report: &Report,
) {
    let deciding = || listeners.iter().filter(|listener| listener.decide.is_some());
    for decide in deciding().flat_map(|it| &it.decide).filter(|_| trust.proxies.is_empty()) {
        let cause = "a listener that decides answers only trusted proxies, and there are none";
        report.mistake(
            decide.place,
            cause,
            "list your proxy in `trusted_proxies` under `[server]`",
        );
    }
    let only_decides = is_all(listeners);
    let mut named = BTreeSet::new();
    for port in deciding().map(|listener| listener.address.value.port()) {
        let help = match only_decides {
            true => "leave it to your proxy, or put the gateway in the request's path".into(),
            false => format!("keep it off that listener with `unless = {{ port = {port} }}`"),
        };
        let reached =
            routes.iter().enumerate().filter(|(_, it)| it.route.filter.may_apply_on_port(port));
        for (position, RouteEntry { route, place, .. }) in reached {
            for usage in route.limits.iter().filter(|_| !matches!(route.action, Action::Usage)) {
                let LimitEntry { policy, place, .. } = &limits[usage.id];
                if let Some(need) = need_of(policy)
                    && policy.filter.may_apply_on_port(port)
                    && named.insert(("limit", usage.id))
                {
                    let name = &policy.limit.name;
                    let cause =
                        format!("`{name}` needs {need}, which a listener that decides never sees");
                    report.mistake(*place, cause, &*help);
                }
            }
            if !named.insert(("route", position)) {
                continue;
            }
            if route.max_body.is_some() {
                report.mistake(
                    *place,
                    "a listener that decides sees no body for `max_body`",
                    &*help,
                );
            }
            if let Some(cause) = ignored_in(route, only_decides) {
                report.warn(*place, cause, &*help);
            }
        }
    }
}

fn need_of(policy: &LimitPolicy) -> Option<&'static str> {
    let limit = &policy.limit;
    if policy.key.parts.iter().any(Attribute::is_in_body) || !limit.counts(Unit::Requests) {
        Some("the body")
    } else if limit.kind == Kind::Concurrency {
        Some("the request's end")
    } else if !limit.charging.statuses.is_empty()
        || policy.cost_header.is_some()
        || policy.known_clients.is_some()
    {
        Some("the response")
    } else {
        None
    }
}

fn ignored_in(route: &Route, only_decides: bool) -> Option<&'static str> {
    if route.action.is_success() && !route.action.passes_on() {
        Some("a proxy that asks for a decision takes this route's answer for a yes, and goes on")
    } else if only_decides && matches!(route.action, Action::Forward(_)) {
        Some("every listener only decides, so nothing goes to this route's `upstream`")
    } else if only_decides && route.compress {
        Some("every listener only decides, so there is no response to `compress`")
    } else {
        None
    }
}

/// The proxy serves more than the file names. A route for the rest, unlike a yes for want of any
/// route, keeps the other spellings of a named path under that path's limits.
pub(super) fn route_for_the_rest(routes: &[Route]) -> Option<Route> {
    let takes_all = |route: &Route| {
        matches!(&route.path, PathPattern::Prefix(path) if path == "/")
            && route.hosts.is_empty()
            && route.methods.is_empty()
            && route.filter.is_empty()
    };
    (!routes.iter().any(takes_all)).then(|| Route {
        name: OTHER_REQUESTS.into(),
        key: Key::of_name(OTHER_REQUESTS),
        hosts: Vec::new(),
        path: PathPattern::Prefix("/".into()),
        methods: Vec::new(),
        filter: Filter::default(),
        priority: i64::MIN,
        allow_ips: None,
        deny_ips: Vec::new(),
        client_cert: None,
        auth: None,
        limits: Vec::new(),
        max_body: None,
        action: Action::Admit,
        rewrite: None,
        compress: false,
        cors: None,
        request_headers: Default::default(),
        response_headers: Default::default(),
        success_headers: Default::default(),
    })
}
