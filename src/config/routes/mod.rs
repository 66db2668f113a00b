//! `[[routes]]` and `[route_defaults]`.

mod settings;
mod uses;

use std::collections::{HashMap, HashSet};

use super::client_auth::{ROUTE_AUTH, RouteAuth};
use super::forms::Text;
use super::keys::Identities;
use super::limits::LimitEntry;
use super::reader::{Table, Value};
use super::report::{Located, Place};
use super::setting::section;
use super::upstreams::Upstreams;
use super::{edits, limit_scope};
use crate::limit::Key;
use crate::policy::{Action, AuthService, Filter, LimitUse, PathPattern, Rewrite, Route};
use settings::Settings;
use uses::COST;

pub(super) use settings::ROUTE;

section!(NAMED_ROUTE + ROUTE + COST + ROUTE_AUTH {
    name: Text, by_default("made from methods, host and path") => "For logs and metrics. It is also the value of the `route` key, so a new name starts new counts.";
    unfinished: Text => "Why this route does not yet serve what it should. [An import](nginx.md#the-verdict) writes it, and `check` warns until you remove it.";
});

pub(super) struct RouteEntry {
    pub(super) route: Route,
    pub(super) place: Place,
    /// The file says that this route is meant to escape other routes' limits.
    pub(super) opts_out: bool,
    pub(super) client_auth: RouteAuth,
    /// The file says that it is meant to have no auth service.
    pub(super) is_open: bool,
    pub(super) unfinished: Option<Located<String>>,
}

pub(super) fn read(
    list: Option<Value>,
    defaults: &Table,
    limits: &[LimitEntry],
    identities: &Identities,
    services: &[Located<AuthService>],
    upstreams: &mut Upstreams,
    only_decides: bool,
) -> Vec<RouteEntry> {
    let known = &uses::Known::new(limits);
    let mut defaults = Settings::read(defaults, known, identities, services, upstreams);
    defaults.action = defaults.action.or(only_decides.then_some(Some(Action::Admit)));
    let Some(list) = list else { return Vec::new() };

    let mut names = HashSet::new();
    let mut entries = list.some_items(|item| {
        let table = item.table(NAMED_ROUTE.section)?;
        let name = table.get(&NAMED_ROUTE.name).and_then(|name| match name.text()? {
            text if names.insert(text.clone()) => Some(text),
            text => name.reject(format!("two routes are named `{text}`"), "rename this one"),
        });
        let own = Settings::read(&table, known, identities, services, upstreams);
        let opts_out = own.inherit_limits == Some(false);
        let client_auth = own.client_auth.clone().or(&defaults.client_auth);
        let is_open = own.auth.or(defaults.auth) == Some(None);
        let unfinished = table.located(&NAMED_ROUTE.unfinished);
        let route = combine(&table, name.unwrap_or_default(), own, &defaults, limits)?;
        Some(RouteEntry { route, place: table.place, opts_out, is_open, client_auth, unfinished })
    });

    for route in entries.iter_mut().map(|entry| &mut entry.route).filter(|r| r.name.is_empty()) {
        let summary = matching(route);
        let numbered = (2..).map(|number| format!("{summary} #{number}"));
        let mut candidates = std::iter::once(summary.clone()).chain(numbered);
        route.name = candidates.find(|name| names.insert(name.clone())).unwrap_or_default();
    }
    let scopes = limits.iter().map(|limit| (&limit.policy, &limit.scope));
    limit_scope::apply(
        scopes,
        entries.iter_mut().map(|it| &mut it.route),
        upstreams,
        list.report(),
    );
    // Asking about one's usage must not reveal limits that nothing is charged to.
    let charged = entries.iter().filter(|entry| !matches!(entry.route.action, Action::Usage));
    let in_use: HashSet<_> = charged.flat_map(|e| &e.route.limits).map(|usage| usage.id).collect();
    for entry in entries.iter_mut().filter(|entry| matches!(entry.route.action, Action::Usage)) {
        entry.route.limits.retain(|usage| in_use.contains(&usage.id));
    }
    entries
}

/// A route's own setting wins, but limits, `deny_ips` and header edits add up.
fn combine(
    table: &Table,
    name: String,
    own: Settings,
    defaults: &Settings,
    limits: &[LimitEntry],
) -> Option<Route> {
    let report = table.report();
    let path = own.path.clone().or_else(|| defaults.path.clone());
    let path = path.unwrap_or_else(|| Some(ROUTE.path.default_by(settings::read_path)))?;
    for param in own.params.iter().chain(&defaults.params).filter(|p| !path.has_param(&p.value)) {
        let cause = format!("`{}` has no parameter `{}`", path.text(), param.value);
        report.mistake(param.place, cause, "name a part of the path, as in `/users/{id}`");
    }
    let charged = combine_limits(table, &own, defaults, limits, &path);
    let Some(action) = own.action.or_else(|| defaults.action.clone()) else {
        let help = "add `upstream`, `respond`, `redirect` or `usage`";
        table.mistake("this route does not say what to do with a request", help);
        return None;
    };
    let action = action?;
    if !matches!(action, Action::Forward(_)) {
        for setting in table.given(&[&ROUTE.replace_prefix, &ROUTE.rewrite, &ROUTE.request_headers])
        {
            let cause = format!("this route has no upstream, so `{}` has no effect", setting.name);
            setting.mistake(cause, "leave it out");
        }
    }
    let rewrite = own.rewrite.or_else(|| defaults.rewrite.clone());
    if let (Some(rewrite), PathPattern::Regex(_)) = (&rewrite, &path)
        && matches!(rewrite.value, Rewrite::ReplacePrefix(_))
    {
        let help = "use `rewrite`, with `$1` or `{param:NAME}` for a group";
        report.mistake(rewrite.place, "a `path_regex` has no prefix to replace", help);
    }
    let reports_all = matches!(action, Action::Usage) && own.limits.is_empty();
    Some(Route {
        key: Key::of_name(&name),
        name,
        hosts: own.hosts.or_else(|| defaults.hosts.clone()).unwrap_or_default(),
        path,
        methods: own.methods.or_else(|| defaults.methods.clone()).unwrap_or_default(),
        filter: Filter {
            when: own.when.or_else(|| defaults.when.clone()).unwrap_or_default(),
            unless: own.unless.or_else(|| defaults.unless.clone()).unwrap_or_default(),
        },
        priority: own.priority.or(defaults.priority).unwrap_or_else(|| ROUTE.priority.default()),
        allow_ips: own.allow_ips.or_else(|| defaults.allow_ips.clone()),
        deny_ips: own.deny_ips.into_iter().chain(defaults.deny_ips.clone()).collect(),
        client_cert: own.client_auth.or(&defaults.client_auth).rule(),
        auth: own.auth.or(defaults.auth).flatten(),
        limits: if reports_all { uses::per_client(limits) } else { charged },
        max_body: own.max_body.or(defaults.max_body),
        action,
        rewrite: rewrite.map(|rewrite| rewrite.value),
        compress: own.compress.or(defaults.compress).unwrap_or_else(|| ROUTE.compress.default()),
        cors: own.cors.or_else(|| defaults.cors.clone()),
        request_headers: edits::combine(&defaults.request_headers, own.request_headers),
        response_headers: edits::combine(&defaults.response_headers, own.response_headers),
        success_headers: edits::combine(&defaults.success_headers, own.success_headers),
    })
}

fn combine_limits(
    table: &Table,
    own: &Settings,
    defaults: &Settings,
    limits: &[LimitEntry],
    path: &PathPattern,
) -> Vec<LimitUse> {
    let inherits = own.inherit_limits.or(defaults.inherit_limits);
    let inherits = inherits.unwrap_or_else(|| ROUTE.inherit_limits.default());
    let cost = own.cost.as_ref().or(defaults.cost.as_ref());
    let named: Vec<_> = defaults.limits.iter().filter(|_| inherits).chain(&own.limits).collect();
    // A limit that is named again is charged once, on the later terms.
    let last: HashMap<_, _> = named.iter().map(|limit| limit.id).zip(0..).collect();
    let last_named = named.iter().enumerate().filter(|(at, limit)| last[&limit.id] == *at);
    last_named.map(|(_, limit)| limit.on_route(limits, path, cost, table.report())).collect()
}

/// The methods, hosts and path. It is also the name of a route that was given none.
pub(super) fn matching(route: &Route) -> String {
    let methods: Vec<_> = route.methods.iter().map(ToString::to_string).collect();
    let hosts: Vec<_> = route.hosts.iter().map(ToString::to_string).collect();
    let mark = match route.path {
        PathPattern::Exact(_) => "=",
        PathPattern::Regex(_) => "~",
        PathPattern::Prefix(_) => "",
    };
    format!("{} {}{mark}{}", methods.join(","), hosts.join(","), route.path.text()).trim().into()
}
