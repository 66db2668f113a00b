//! Routes for what nginx does about slashes by itself: it adds a final one, and decodes `%2F`.

use super::conditions::{Condition, Filter};
use super::directive::Directive;
use super::locations::Location;
use super::route::{Action, Pattern, Reach, Route};
use super::{expressions, handlers};

/// nginx sends `/api` to `/api/` when that location proxies, and no other has the bare name.
pub(super) fn routes(locations: &[Location], located: &[Route]) -> Vec<Route> {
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
        location.directive.warn("the redirect that adds the final slash leaves out the query");
        let action = Action::Redirect { to: path.clone(), status: 301 };
        let mut route = Route::new(&Reach::of(Pattern::Exact(bare.into())), action);
        route.comments.push(format!("nginx adds the slash of {}", location.directive.caption()));
        // The lenient reading of `/api%2F` ends here, and must not shed the location's rules.
        if let Some(served) = main_route(location, located) {
            route.admitted = served.admitted.clone();
            limited.extend((!served.limits.is_empty()).then(|| expressions::exactly(&path)));
        }
        routes.push(handlers::finish(route, &location.scope));
    }
    routes.extend(encoded_slash_guard(limited, locations, located));
    routes
}

/// The lenient reading brings a location's limits and address rules, but neither its refusing
/// answer nor, at `limited` paths, the limits behind a redirect. Those spellings get 400 instead.
fn encoded_slash_guard(
    limited: Vec<String>,
    locations: &[Location],
    located: &[Route],
) -> Option<Route> {
    let refuses = |location: &&Location| {
        let is_meant = |found: &Directive| found.name == "return" || found.name == "internal";
        !location.reach.pattern.takes_all()
            && location.directive.children().iter().any(is_meant)
            && main_route(location, located).is_some_and(Route::only_answers_no)
    };
    let hidden =
        locations.iter().filter(refuses).map(|location| location.reach.pattern.expression());
    let mut filter = Filter::default();
    for plain in hidden.chain(limited).filter(|plain| plain.contains('/')) {
        filter.when.push(Condition::path(expressions::with_encoded_slashes(&plain)));
        filter.unless.push(Condition::path(plain));
    }
    if filter.is_empty() || !located.iter().any(Route::forwards) {
        return None;
    }
    let reach = Reach { pattern: Pattern::Regex("%2F".into()), filter };
    let comment = "nginx reads %2F as a slash, so it must not lead round these locations.";
    Some(Route::answering(&reach, 400, comment.into()))
}

/// The route for what a location's `if`s and rewrites leave over.
fn main_route<'r>(location: &Location, located: &'r [Route]) -> Option<&'r Route> {
    let caption = location.directive.caption();
    located.iter().rfind(|route| route.comments.first() == Some(&caption))
}
