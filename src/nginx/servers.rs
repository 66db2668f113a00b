//! The routes of one `server`, in the order that nginx tries them.

use super::conditions::{Condition, Filter};
use super::directive::{Directive, Scope};
use super::handlers::{self, Visit};
use super::locations::{self, Location};
use super::paths::Path;
use super::route::{Action, Pattern, Reach, Route};
use super::{Import, branches, expressions, returns, rewrites};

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
        routes.extend(slash_redirects(&locations, &located, import));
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
        let Some(route) = route else { continue };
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

/// nginx sends `/api` to `/api/` when that location proxies, and no other has the bare name.
fn slash_redirects(locations: &[Location], located: &[Route], import: &mut Import) -> Vec<Route> {
    let path_of = |location: &'_ Location| match &location.reach.pattern {
        Pattern::Exact(path) | Pattern::Prefix(path) => Some(path.clone()),
        Pattern::Regex(_) => None,
    };
    let mut taken: Vec<_> = locations.iter().filter_map(path_of).collect();
    let (mut routes, mut limited) = (Vec::new(), Vec::new());
    for location in locations {
        let passes =
            location.directive.children().iter().any(|found| found.name.ends_with("_pass"));
        let Some(path) = path_of(location).filter(|path| passes && !path.contains('{')) else {
            continue;
        };
        let Some(bare) = path.strip_suffix('/').filter(|bare| !bare.is_empty()) else { continue };
        if taken.iter().any(|other| other == bare) || path.contains(char::is_control) {
            continue;
        }
        taken.push(bare.into());
        let text = format!("the redirect from `{bare}` to `{path}` leaves out the client's query");
        import.notes.warn(&location.directive.at, text);
        let action = Action::Redirect { to: path.clone(), status: 301 };
        let mut route = Route::new(&Reach::of(Pattern::Exact(bare.into())), action);
        route.comments.push(format!("nginx adds the slash of {}", location.directive.caption()));
        // The lenient reading of `/api%2F` ends here, and must not shed the location's rules.
        let caption = location.directive.caption();
        if let Some(served) =
            located.iter().rfind(|served| served.comments.first() == Some(&caption))
        {
            route.admitted = served.admitted.clone();
            limited.extend((!served.limits.is_empty()).then(|| bare.to_owned()));
        }
        routes.push(handlers::finish(route, &location.scope, import.notes));
    }
    routes.extend(encoded_slash_guard(&limited));
    routes
}

/// Limits on a redirect would charge its client twice, so the spelling is refused instead.
fn encoded_slash_guard(paths: &[String]) -> Option<Route> {
    let spellings = paths.iter().map(|path| expressions::escape(path).replace('/', "(/|%2F)+"));
    let any = Some(spellings.collect::<Vec<_>>().join("|")).filter(|any| !any.is_empty())?;
    let filter = Filter::when(Condition::path(format!("^({any})(/|%2F)*$")));
    let reach = Reach { pattern: Pattern::Regex("%2F".into()), filter };
    let comment = "An encoded slash must not carry a request round the limits of those locations.";
    Some(Route { comments: vec![comment.into()], ..Route::new(&reach, Action::status(400)) })
}
