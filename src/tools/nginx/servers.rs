//! The routes of one `server`, in the order that nginx tries them.

use super::conditions::Condition;
use super::directive::{Directive, Scope};
use super::handlers::{self, Visit};
use super::import::Import;
use super::locations::{self, Location};
use super::paths::Path;
use super::route::{Action, Reach, Route};
use super::{branches, expressions, returns, rewrites, slashes};

pub(super) fn routes(server: &Directive, scope: &Scope, import: &mut Import) -> Vec<Route> {
    let (notes, everything) = (import.notes, Reach::everything());
    if let Some(verify) = scope.one("ssl_verify_client").filter(|verify| verify.arg(0) != "off") {
        let why =
            "the gateway asks for no client certificate, so this server refuses every request";
        server.take_whole();
        let route = Route::refusing(&everything, vec![notes.left_out(verify, why)]);
        return vec![handlers::finish(route, scope, notes)];
    }
    let locations = locations::in_order(scope, notes);
    let visit = Visit { block: server, scope, matched: &everything.pattern };
    let mut routes = Vec::new();
    if !run_script(visit, &everything, &locations, &mut routes, import) {
        let mut located = Vec::new();
        for location in &locations {
            located.extend(of_location(location, &locations, import));
        }
        routes.extend(slashes::routes(&locations, &located, import));
        routes.extend(located);
        // Without it a request would fall through to another server.
        if !locations.iter().any(|location| location.reach.pattern.takes_all()) {
            let mut rest = handlers::serve(visit, &everything, Path::Sent, import);
            rest.comments.insert(0, "No location matches.".into());
            routes.push(rest);
        }
    }
    for route in routes.iter_mut().filter(|route| route.max_body.is_none() && !route.forwards()) {
        route.max_body = handlers::finish(route.clone(), scope, notes).max_body;
    }
    routes
}

/// Adds the routes of a block's `rewrite`, `if` and `return`. True if they leave no request over.
fn run_script(
    visit: Visit,
    reach: &Reach,
    locations: &[Location],
    routes: &mut Vec<Route>,
    import: &mut Import,
) -> bool {
    let script = visit.block.children();
    for (position, step) in script.iter().enumerate() {
        let route = match &*step.name {
            "return" => Some(returns::route(step, visit.scope, reach, import.notes)),
            "if" => branches::route(step, visit.scope, reach, import.notes),
            "rewrite" => Some(rewrites::route(
                step,
                &script[position + 1..],
                visit,
                reach,
                locations,
                import,
            )),
            "break" => {
                step.take();
                return false;
            }
            _ => None,
        };
        let Some(mut route) = route else { continue };
        if step.name == "return" && visit.block.name == "server" {
            route.comments.insert(0, format!("return {} ({})", step.arg(0), step.at.short()));
        }
        let is_last = match &*step.name {
            "rewrite" => expressions::matches_every_path(step.arg(0)),
            _ => route.hosts.is_empty() && route.reach.filter == reach.filter,
        };
        routes.push(route);
        if is_last {
            return true;
        }
    }
    false
}

fn of_location(location: &Location, all: &[Location], import: &mut Import) -> Vec<Route> {
    let Location { directive, scope, reach, .. } = location;
    let (notes, mut routes) = (import.notes, Vec::new());
    let visit = Visit { block: directive.take(), scope, matched: &reach.pattern };
    if let Some(doubt) = location.doubt {
        directive.take_whole();
        let why = format!("{doubt}, so a route refuses every path that it might match");
        routes.push(Route::refusing(reach, vec![notes.left_out(directive, &why)]));
    } else if let Some(internal) = scope.one("internal") {
        directive.take_whole();
        let comment =
            notes.left_out(internal, "its route answers 404, and upstreams cannot redirect to it");
        routes.push(Route { comments: vec![comment], ..Route::new(reach, Action::status(404)) });
    } else {
        routes.extend(
            scope.own("limit_except").pop().map(|rule| other_methods(rule, visit, reach, import)),
        );
        if !run_script(visit, reach, all, &mut routes, import) {
            routes.push(handlers::serve(visit, reach, Path::Sent, import));
        }
    }
    routes.iter_mut().for_each(|route| route.comments.insert(0, directive.caption()));
    routes
}

fn other_methods(rule: &Directive, visit: Visit, reach: &Reach, import: &mut Import) -> Route {
    let methods = rule.args.iter().filter_map(|name| {
        let method = name.to_uppercase().parse::<http::Method>().ok();
        import.notes.require(method, rule, name, "a method").map(|method| method.to_string())
    });
    let mut reach = reach.clone();
    reach.filter.unless.push(Condition { methods: methods.collect(), ..Condition::default() });
    let scope = visit.scope.inside(rule);
    let mut route = handlers::serve(Visit { scope: &scope, ..visit }, &reach, Path::Sent, import);
    route.comments.insert(0, rule.caption());
    route
}
