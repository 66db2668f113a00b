//! `if`. One that only answers becomes a route; any other is reported, unless it sets a speed.

use super::conditions::Filter;
use super::directive::{Directive, Scope};
use super::ifs::{cases, only_sets_speed, words};
use super::returns;
use super::route::{Reach, Route};
use super::variables::{self, Piece};

pub(super) fn route(branch: &Directive, scope: &Scope, reach: &Reach) -> Option<Route> {
    if only_sets_speed(branch) {
        return None;
    }
    let children = branch.children();
    let answer = children.iter().find(|child| child.name == "return");
    let is_simple =
        children.iter().all(|child| !["rewrite", "set", "break"].contains(&&*child.name));
    let carried = match answer.filter(|_| is_simple) {
        Some(answer) => carry(branch, answer, scope, reach),
        None => Err("only an `if` that just answers with `return` can be".into()),
    };
    let why = match carried {
        Ok(route) => return route,
        Err(why) => why,
    };
    branch.take_whole();
    if is_a_gate(branch) {
        let why = format!("{why}; as it may turn some requests away, its route refuses all");
        return Some(Route::refusing(reach, vec![branch.left_out(&why)]));
    }
    branch.left_out(&why);
    None
}

/// Whether it may keep someone out. A redirect to a login page does; one that tidies a URL does not.
fn is_a_gate(branch: &Directive) -> bool {
    const URL_PARTS: [&str; 9] = [
        "host",
        "http_host",
        "scheme",
        "https",
        "server_port",
        "uri",
        "request_uri",
        "request_filename",
        "document_root",
    ];
    let condition = variables::split(&branch.args.join(" "));
    let is_about_url = condition.iter().all(|piece| match piece {
        Piece::Variable(name) => URL_PARTS.contains(&name.as_str()),
        Piece::Text(_) => true,
    });
    branch.children().iter().any(|child| match &*child.name {
        "return" => !is_about_url || child.arg(0).starts_with(['4', '5']),
        "rewrite" => !is_about_url,
        _ => false,
    })
}

/// `None` if the condition never holds.
fn carry(
    branch: &Directive,
    answer: &Directive,
    scope: &Scope,
    reach: &Reach,
) -> Result<Option<Route>, String> {
    let (mut hosts, mut reach) = (Vec::new(), reach.clone());
    match words(branch)[..] {
        ["$host", "=", name] if names_host(scope, name) => hosts.push(name.to_owned()),
        _ => {
            let Some(filter) = read_condition(branch, scope)? else {
                branch.take_whole();
                return Ok(None);
            };
            if filter.parts_head_from_get() {
                branch.warn("HEAD requests are treated like GET");
            }
            reach.filter =
                reach.filter.and(&filter).ok_or("it adds a second condition on the path")?;
        }
    }
    // After an expression, `$1` is one of its groups and no longer the location's.
    let uses_group = |text: &str| (1..=9).any(|number| text.contains(&format!("${number}")));
    if answer.args.iter().any(|arg| uses_group(arg)) {
        return Err("its answer uses a group".into());
    }
    let mut route = returns::route(answer, &scope.inside(branch.take()), &reach);
    route.comments.insert(0, branch.caption());
    Ok(Some(Route { hosts, ..route }))
}

fn names_host(scope: &Scope, name: &str) -> bool {
    let is_name =
        crate::policy::HostPattern::parse(name).is_some() && !name.starts_with(['*', '.']);
    is_name && scope.server().iter().any(|found| found.name == "server_name" && found.has(name))
}

fn read_condition(branch: &Directive, scope: &Scope) -> Result<Option<Filter>, String> {
    let cases = cases(branch, scope)?;
    let answers: Vec<_> = cases.iter().map(|(case, value)| (case, !value.is_empty())).collect();
    match Filter::of_cases(&answers) {
        Some((_, false)) => Err("`when` and `unless` cannot say its condition".into()),
        found => Ok(found.map(|(filter, _)| filter)),
    }
}
