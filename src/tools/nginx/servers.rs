//! The routes of one `server`, in the order that nginx tries them.

use super::conditions::Condition;
use super::directive::{Directive, Scope};
use super::handlers::{self, Visit};
use super::harm::Harm;
use super::import::Import;
use super::locations::{self, Location};
use super::paths::Path;
use super::route::{Reach, Route};
use super::{client_auth, script, slashes};

pub(super) fn routes(server: &Directive, scope: &Scope, import: &mut Import) -> Vec<Route> {
    let everything = Reach::everything();
    if let Err(comment) = client_auth::read(scope) {
        server.take_whole();
        let route = Route::refusing(&everything, vec![comment]);
        return vec![handlers::finish(route, scope)];
    }
    let (locations, reach) = (&locations::in_order(scope), &everything);
    let visit = Visit { block: server, scope, matched: &reach.pattern, reach, locations };
    let mut routes = Vec::new();
    if !script::run(visit, &mut routes, import) {
        let located: Vec<_> =
            locations.iter().flat_map(|it| of_location(it, visit, import)).collect();
        routes.extend(slashes::routes(locations, &located));
        routes.extend(located);
        // Without it a request would fall through to another server.
        if !locations.iter().any(|location| location.reach.pattern.takes_all()) {
            for mut rest in handlers::serve(visit, &Path::Sent, import) {
                rest.comments.insert(0, "No location matches.".into());
                routes.push(rest);
            }
        }
    }
    for route in routes.iter_mut().filter(|route| route.max_body.is_none() && !route.forwards()) {
        route.max_body = handlers::finish(route.clone(), scope).max_body;
    }
    routes
}

fn of_location(location: &Location, server: Visit, import: &mut Import) -> Vec<Route> {
    let Location { directive, scope, reach, .. } = location;
    let mut routes = Vec::new();
    let visit = Visit { reach, ..server.at(location) };
    directive.take();
    if let Some(doubt) = location.doubt {
        directive.take_whole();
        let why = format!("{doubt}, so a route refuses every path that it might match");
        routes.push(Route::refusing(reach, vec![directive.blocks(Harm::Refuses, &why)]));
    } else if let Some(internal) = scope.one("internal") {
        directive.take_whole();
        let is_asked = |it: &Directive| {
            it.name == "auth_request" && directive.args.last().is_some_and(|path| it.has(path))
        };
        let comment = match scope.http().iter().any(|it| it.holds(&is_asked)) {
            true => "It is for `auth_request`, and no client reaches it.".into(),
            false => {
                internal.left_out("its route answers 404, and upstreams cannot redirect to it")
            }
        };
        routes.push(Route::answering(reach, 404, comment));
    } else {
        let rule = scope.own("limit_except").pop();
        routes.extend(rule.map(|rule| other_methods(rule, visit, import)).unwrap_or_default());
        script::run(visit, &mut routes, import);
    }
    routes.iter_mut().for_each(|route| route.comments.insert(0, directive.caption()));
    routes
}

fn other_methods(rule: &Directive, visit: Visit, import: &mut Import) -> Vec<Route> {
    let methods = rule.args.iter().filter_map(|name| {
        let method = name.to_uppercase().parse::<http::Method>().ok();
        rule.require(method, name, "a method").map(|method| method.to_string())
    });
    let mut reach = visit.reach.clone();
    reach.filter.unless.push(Condition { methods: methods.collect(), ..Condition::default() });
    let scope = visit.scope.inside(rule);
    let visit = Visit { scope: &scope, reach: &reach, ..visit };
    let mut routes = handlers::serve(visit, &Path::Sent, import);
    routes.iter_mut().for_each(|route| route.comments.insert(0, rule.caption()));
    routes
}
