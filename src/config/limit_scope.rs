//! A limit's `upstreams` and `routes`, by which it is added to a file with no change to a route.

use std::collections::HashMap;

use super::forms::{List, Text};
use super::reader::{Table, Value};
use super::report::{Located, Report, suggest};
use super::setting::section;
use super::upstreams::Upstreams;
use crate::policy::{Action, Attribute, LimitPolicy, LimitUse, Route};

section!(SCOPE {
    upstreams: List(&Text) => "The limit also applies on every route to these upstreams, whatever the route's own settings. Each request there costs 1.";
    routes: List(&Text) => "The same for the routes with these names.";
});

pub(super) struct LimitScope {
    upstreams: Vec<Located<String>>,
    routes: Vec<Located<String>>,
}

pub(super) fn read(table: &Table) -> LimitScope {
    let name = |value: Value| Some(value.located(value.text()?));
    LimitScope {
        upstreams: table.list(&SCOPE.upstreams, name),
        routes: table.list(&SCOPE.routes, name),
    }
}

/// Adds each limit to the routes in its scope. A route that names it already keeps its own terms.
pub(super) fn apply<'a>(
    limits: impl Iterator<Item = (&'a LimitPolicy, &'a LimitScope)>,
    routes: impl Iterator<Item = &'a mut Route>,
    upstreams: &Upstreams,
    report: &Report,
) {
    let mut routes: Vec<_> = routes.collect();
    let mut by_name = HashMap::<String, Vec<usize>>::new();
    let mut by_upstream: HashMap<_, _> =
        upstreams.keys().map(|name| (name.clone(), Vec::new())).collect();
    for (position, route) in routes.iter().enumerate() {
        by_name.insert(route.name.clone(), vec![position]);
        if let Action::Forward(to) = route.action {
            by_upstream.entry(upstreams[to].name.clone()).or_default().push(position);
        }
    }
    for (id, (limit, scope)) in limits.enumerate() {
        let of_upstreams = scope.upstreams.iter().map(|name| (name, "upstream", &by_upstream));
        let of_routes = scope.routes.iter().map(|name| (name, "route", &by_name));
        for (Located { value: name, place }, noun, known) in of_upstreams.chain(of_routes) {
            let Some(positions) = known.get(name) else {
                let mut names: Vec<_> = known.keys().map(String::as_str).collect();
                names.sort_unstable();
                report.mistake(
                    *place,
                    format!("no {noun} is named `{name}`"),
                    suggest(name, names),
                );
                continue;
            };
            for position in positions {
                let route = &mut *routes[*position];
                if let Some(cause) = lacking_parameter(limit, route) {
                    report.mistake(*place, cause, "name a part of the path, as in `/users/{id}`");
                }
                if route.limits.iter().all(|usage| usage.id != id) {
                    let rules = limit.rules.clone();
                    route.limits.push(LimitUse {
                        id,
                        cost: 1,
                        status: None,
                        is_from_scope: true,
                        rules,
                    });
                }
            }
        }
    }
}

fn lacking_parameter(limit: &LimitPolicy, Route { path, .. }: &Route) -> Option<String> {
    let is_lacking =
        |part: &&Attribute| matches!(part, Attribute::Param(it) if !path.has_param(it));
    let part = limit.key.parts.iter().find(is_lacking)?;
    Some(format!("`{}` counts by `{part}`, which `{}` lacks", limit.limit.name, path.text()))
}
