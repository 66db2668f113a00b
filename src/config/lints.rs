//! Warnings about a file that works, but likely not as its author meant.

use std::collections::{BTreeMap, BTreeSet};

use super::limits::LimitEntry;
use super::reader::Table;
use super::report::{Located, Place, Report};
use super::routes::RouteEntry;
use super::{Listener, Upstream};
use crate::limit::{Kind, Quota, Unit};
use crate::policy::{
    ANONYMOUS_PLAN, Action, Attribute, AuthService, DEFAULT_PLAN, HostPattern, LimitPolicy,
    LimitUse, Policy, Route,
};

/// Routes with no host are tried under this many of the other routes' hosts.
const MAX_HOSTS_TRIED: usize = 64;

/// Whether the listeners ask for the client certificates that the rest of the file relies on.
pub(super) fn check_client_auth(listeners: &[Listener], routes: &[RouteEntry], root: &Table) {
    let report = root.report();
    // With mistakes, a listener may be missing.
    if report.has_mistakes() {
        return;
    }
    let asking: Vec<_> = listeners.iter().filter_map(|it| it.client_auth.as_ref()).collect();
    // Routes can share a fault, from `[route_defaults]`.
    let mut checked = BTreeSet::new();
    for auth in routes.iter().map(|entry| &entry.client_auth) {
        if checked.insert(auth.places()) {
            auth.check(&asking, report);
        }
    }
    for used in root.mentions().attributes.borrow().iter() {
        if asking.is_empty() && matches!(used.value, Attribute::ClientCert(_)) {
            let cause = format!("no listener asks for a certificate, so none has `{}`", used.value);
            report.warn(used.place, cause, "add `client_ca` to a listener");
        }
    }
    let requires = |it: &&Listener| it.client_auth.as_ref().is_some_and(|it| it.is_required);
    let Some(open) = listeners.iter().find(|it| !requires(it)) else { return };
    let is_unaware = |RouteEntry { route, client_auth, .. }: &&RouteEntry| {
        let tells = |it: &Attribute| {
            matches!(it, Attribute::Port | Attribute::Scheme | Attribute::ClientCert(_))
        };
        matches!(route.action, Action::Forward(_))
            && !client_auth.is_given()
            && !route.filter.tests().any(|test| tells(&test.attribute))
    };
    if let Some(entry) = routes.iter().find(is_unaware)
        && listeners.iter().any(|it| requires(&it))
    {
        let cause =
            format!("{} serves this route without a client certificate", open.address.value);
        let help = "set `client_auth` to `required` or `optional`, here or in `[route_defaults]`";
        report.warn(entry.place, cause, help);
    }
}

/// An import's stand-ins are easy to miss in a long file.
pub(super) fn warn_of_unfinished(routes: &[RouteEntry], report: &Report) {
    for RouteEntry { route, unfinished, .. } in routes {
        let Some(Located { place, .. }) = unfinished else { continue };
        let is_closed = allows_no_address(route);
        let cause = match route.action {
            Action::Respond { status, .. } if status != 403 && !is_closed => {
                format!(
                    "answers everyone with {}, in place of what it should serve",
                    status.as_u16()
                )
            }
            Action::Respond { .. } => "refuses everyone, since it is unfinished".into(),
            _ if is_closed => "refuses everyone, since it is unfinished".into(),
            _ => "is marked as unfinished".into(),
        };
        let help = "finish the route and remove this line, or use `import nginx --keep`";
        report.warn(*place, format!("the route `{}` {cause}", route.name), help);
    }
}

/// What the warnings need to know of the file, beside the policy.
pub(super) struct Linter {
    limits: Vec<(Place, Option<Place>)>,
    routes: Vec<(Place, bool)>,
    /// Whether each route says that it needs no auth service.
    is_open: Vec<bool>,
    services: Vec<Place>,
}

impl Linter {
    pub(super) fn new(
        limits: &[LimitEntry],
        routes: &[RouteEntry],
        services: &[Located<AuthService>],
    ) -> Self {
        Self {
            is_open: routes.iter().map(|entry| entry.is_open).collect(),
            services: services.iter().map(|service| service.place).collect(),
            limits: limits.iter().map(|entry| (entry.place, entry.idle_max_wait)).collect(),
            routes: routes.iter().map(|entry| (entry.place, entry.opts_out)).collect(),
        }
    }

    pub(super) fn warn(&self, policy: &Policy, upstreams: &[Upstream], report: &Report) {
        // With mistakes, routes and limits may be missing, and warnings would be about their absence.
        let is_whole = !report.has_mistakes();
        self.check_max_waits(policy, report);
        if is_whole {
            self.check_auth(policy, report);
            self.warn_of_unused(policy, upstreams, report);
            self.warn_of_chosen_keys(policy, report);
            self.warn_of_forgotten_plans(policy, report);
            self.warn_of_overlaps(policy, report);
        }
    }

    fn check_max_waits(&self, policy: &Policy, report: &Report) {
        for (id, (_, idle_max_wait)) in self.limits.iter().enumerate() {
            let mut uses = policy.routes.iter().flat_map(|route| &route.limits);
            if idle_max_wait.is_some() && policy.limits[id].limit.paces() {
                report.mistake(*idle_max_wait, "bytes wait as long as it takes", "leave it out");
            } else if idle_max_wait.is_some()
                && !uses.any(|u| u.id == id && u.rules.own.queue.places > 0)
            {
                let help = "add `queue = 100`, or leave it out";
                report.mistake(*idle_max_wait, "nothing waits without a `queue`", help);
            }
        }
    }

    fn check_auth(&self, policy: &Policy, report: &Report) {
        for (id, (service, place)) in policy.auth.iter().zip(&self.services).enumerate() {
            if policy.routes.iter().all(|route| route.auth != Some(id)) {
                let cause = format!("no route uses the auth service `{}`", service.name);
                report.warn(*place, cause, "name it in a route's `auth`");
            }
        }
        // Whoever reads such a header takes it for the service's word.
        let check_read = |place: Place, attribute: &Attribute| {
            if let Some(name) = attribute.header().filter(|it| policy.header_guard.is_reserved(it))
            {
                let cause = format!("this reads the client's own `{name}`, not the auth service's");
                report.mistake(place, cause, "use `consumer` or `plan`, or `copy_headers`");
            }
        };
        for (limit, (place, _)) in policy.limits.iter().zip(&self.limits) {
            let tested = limit.filter.tests().map(|test| &test.attribute);
            limit.key.parts.iter().chain(tested).for_each(|it| check_read(*place, it));
        }
        for (route, (place, _)) in policy.routes.iter().zip(&self.routes) {
            let sent = route.request_headers.added.iter().flat_map(|(_, text)| text.attributes());
            let tested = route.filter.tests().map(|test| &test.attribute);
            sent.chain(tested).for_each(|it| check_read(*place, it));
            if !policy.auth.is_empty() && route.filter.reads(&Attribute::Plan) {
                let cause = "a route is picked before an auth service can name the plan";
                report.warn(
                    *place,
                    cause,
                    "put the condition on a limit, or let the service refuse",
                );
            }
        }
    }

    fn warn_of_unused(&self, policy: &Policy, upstreams: &[Upstream], report: &Report) {
        let used: BTreeSet<_> =
            policy.routes.iter().flat_map(|r| &r.limits).map(|u| u.id).collect();
        for id in (0..policy.limits.len()).filter(|id| !used.contains(id)) {
            let cause = format!("no route uses the limit `{}`", policy.limits[id].limit.name);
            report.warn(self.limits[id].0, cause, "add it to a route's `limits`");
        }
        for (position, upstream) in upstreams.iter().enumerate() {
            let is_used =
                |route: &Route| matches!(route.action, Action::Forward(to) if to == position);
            let is_asked = policy.auth.iter().any(|service| service.upstream == Some(position));
            if !is_asked && !policy.routes.iter().any(is_used) {
                let cause = format!("no route uses the upstream `{}`", upstream.name);
                report.warn(upstream.place, cause, "name it in a route's `upstream`");
            }
        }
    }

    fn warn_of_chosen_keys(&self, policy: &Policy, report: &Report) {
        let chosen_part = |usage: &LimitUse| {
            let LimitPolicy { key, limit, .. } = &policy.limits[usage.id];
            // A speed for each of a client's files is meant to give each its own.
            let is_per_file = limit.counts(Unit::Bytes)
                && limit.kind.is_bucket()
                && key.parts == [Attribute::Ip, Attribute::Path];
            key.parts.iter().find(|part| part.is_client_chosen() && !is_per_file)
        };
        let is_per_address = |route: &Route, usage: &LimitUse| {
            let limit = &policy.limits[usage.id];
            limit.key.parts.contains(&Attribute::Ip)
                && !limit.key.parts.iter().any(Attribute::is_client_chosen)
                && (limit.limit.counts(Unit::Requests)
                    || route.limits.iter().all(|it| {
                        chosen_part(it).is_none()
                            || policy.limits[it.id].limit.counts(limit.limit.charging.unit)
                    }))
                && !limit.limit.charging.dry_run
        };
        for (route, (place, _)) in policy.routes.iter().zip(&self.routes) {
            if matches!(route.action, Action::Usage)
                || route.limits.iter().any(|it| is_per_address(route, it))
            {
                continue;
            }
            for usage in &route.limits {
                let Some(part) = chosen_part(usage) else { continue };
                let name = &policy.limits[usage.id].limit.name;
                let cause = format!(
                    "`{name}` counts by `{part}`, which a client can make up anew for each request"
                );
                report.warn(
                    *place,
                    cause,
                    "add a per-address limit (`key = \"ip\"`) to this route",
                );
            }
        }
    }

    fn warn_of_forgotten_plans(&self, policy: &Policy, report: &Report) {
        let listed = policy.limits.iter().flat_map(|limit| {
            limit.rules.plans.iter().map(move |(plan, _)| (plan.as_str(), limit))
        });
        // A limit's own numbers are what these two are expected to get.
        let listed: BTreeMap<_, _> = listed
            .rev()
            .filter(|(plan, _)| ![ANONYMOUS_PLAN, DEFAULT_PLAN].contains(plan))
            .collect();
        let is_per_customer = |limit: &LimitPolicy, like: &LimitPolicy| {
            let parts = &limit.key.parts;
            !limit.rules.plans.is_empty()
                || !limit.counts_plans_apart()
                || (*parts == like.key.parts && parts.iter().any(Attribute::is_client_chosen))
        };
        for (limit, (place, _)) in policy.limits.iter().zip(&self.limits) {
            let minds_plans = limit.filter.reads(&Attribute::Plan);
            for (plan, other) in listed.iter().filter(|_| !minds_plans) {
                if is_per_customer(limit, other) && limit.rules.plans.iter().all(|it| it.0 != *plan)
                {
                    let (name, other) = (&limit.limit.name, &other.limit.name);
                    let cause = format!(
                        "`{other}` has numbers for the plan `{plan}`, and `{name}` has none"
                    );
                    let help =
                        format!("add them, or confirm this limit's own with `plans.{plan} = {{}}`");
                    report.warn(*place, cause, help);
                }
            }
        }
    }

    /// Sends sample requests of each route through the router, and sees who else wants them.
    fn warn_of_overlaps(&self, policy: &Policy, report: &Report) {
        let routes = &policy.routes;
        let all_hosts: BTreeSet<_> = routes.iter().flat_map(|route| &route.hosts).collect();
        let other_hosts: Vec<_> = all_hosts.into_iter().take(MAX_HOSTS_TRIED).map(sample).collect();
        let mut by_regex = BTreeMap::<_, Vec<usize>>::new();
        for (index, route) in routes.iter().enumerate().take(self.routes.len()) {
            let mut hosts: Vec<_> = route.hosts.iter().map(sample).collect();
            if hosts.is_empty() {
                hosts.extend(other_hosts.iter().cloned().chain([String::new()]));
            }
            let paths = route.path.samples();
            let is_regex = paths.is_empty();
            let mut hidden_by = BTreeSet::new();
            for (host, path) in hosts.iter().flat_map(|h| paths.iter().map(move |p| (h, p))) {
                let contenders = policy.plain_router.contenders(routes, host, path);
                let own = contenders.iter().position(|other| *other == index).unwrap_or(0);
                let (ahead, behind) =
                    (&contenders[..own], contenders.get(own + 1..).unwrap_or(&[]));
                let hiding = ahead.iter().copied().find(|other| covers(&routes[*other], route));
                hidden_by.insert(hiding);
                let overlaps = |other: &&usize| shares_a_method(&routes[**other], route);
                if let Some(winner) = ahead.iter().find(overlaps) {
                    self.warn_if_looser(policy, *winner, index, report);
                } else if let Some(loser) = behind.iter().find(overlaps) {
                    self.warn_if_looser(policy, index, *loser, report);
                }
            }
            if is_regex {
                let twins = by_regex.entry((route.path.text(), &route.hosts)).or_default();
                let hides = |twin: &Route| twin.priority >= route.priority && covers(twin, route);
                hidden_by.insert(twins.iter().copied().find(|twin| hides(&routes[*twin])));
                twins.push(index);
            }
            // `None` sorts first, and is a sample that the route does get.
            if let Some(Some(winner)) = hidden_by.first() {
                let cause = format!("the route `{}` can never match", route.name);
                let help =
                    format!("`{}` takes all its requests; narrow that one", routes[*winner].name);
                report.warn(self.routes[index].0, cause, help);
            }
        }
    }

    fn warn_if_looser(&self, policy: &Policy, winner: usize, loser: usize, report: &Report) {
        let ((place, opts_out), taker) = (self.routes[winner], &policy.routes[winner]);
        let is_forwarded = |route: &Route| route.action.passes_on() && !allows_no_address(route);
        let other = &policy.routes[loser];
        if is_forwarded(taker)
            && taker.auth.is_none()
            && other.auth.is_some()
            && !self.is_open[winner]
        {
            let (name, other) = (&taker.name, &other.name);
            let cause =
                format!("the route `{name}` has no `auth`, and takes requests from `{other}`");
            report.warn(place, cause, "add that route's `auth`, or confirm with `auth = false`");
        }
        if opts_out || !is_forwarded(taker) || !is_forwarded(&policy.routes[loser]) {
            return;
        }
        let counted = |usage: &LimitUse| {
            let limit = &policy.limits[usage.id].limit;
            (limit.kind == Kind::Concurrency, limit.charging.unit)
        };
        // A limit that names its own routes is meant for just those, and replaces no other.
        let is_matched = |lost: &LimitUse| {
            taker.limits.iter().any(|kept| {
                kept.id == lost.id
                    || (!kept.is_from_scope
                        && counted(kept) == counted(lost)
                        && is_no_faster(&kept.rules.own.quota, &lost.rules.own.quota))
            })
        };
        let is_lost = |usage: &LimitUse| !usage.is_from_scope && !is_matched(usage);
        if let Some(lost) = policy.routes[loser].limits.iter().find(|it| is_lost(it)) {
            let (limit, other) = (&policy.limits[lost.id].limit.name, &policy.routes[loser].name);
            let cause = format!(
                "the route `{}` takes requests from `{other}`, which has the stricter limit `{limit}`",
                taker.name
            );
            report.warn(
                place,
                cause,
                "add that limit here, or confirm with `inherit_limits = false`",
            );
        }
    }
}

fn allows_no_address(route: &Route) -> bool {
    route.allow_ips.as_ref().is_some_and(|allowed| allowed.is_empty())
}

fn sample(host: &HostPattern) -> String {
    host.to_string().replace('*', "\u{1}")
}

fn covers(route: &Route, other: &Route) -> bool {
    let takes_all =
        !other.methods.is_empty() && other.methods.iter().all(|m| route.takes_method(m));
    route.filter.is_empty() && (route.methods.is_empty() || takes_all)
}

fn shares_a_method(one: &Route, other: &Route) -> bool {
    one.methods.is_empty() || one.methods.iter().any(|method| other.takes_method(method))
}

fn is_no_faster(one: &Quota, other: &Quota) -> bool {
    one.interval >= other.interval
}
