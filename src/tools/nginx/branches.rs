//! The requests for which an `if` holds, and what to do if that cannot be told.

use super::conditions::{Condition, Filter, Subject};
use super::directive::{Directive, Scope};
use super::harm::Harm;
use super::ifs::{is_about_url, words};
use super::lookup::Variables;
use super::route::{Reach, Route};
use super::{expressions, returns, variables};

/// Together they have the requests of `reach` for which the condition holds. The path cannot be
/// tested once it `is_rewritten`.
pub(super) fn reaches(
    branch: &Directive,
    scope: &Scope,
    reach: &Reach,
    is_rewritten: bool,
) -> Result<Vec<Reach>, String> {
    // After an expression, `$1` is one of its groups and no longer the location's.
    let steps = branch.children().iter().take_while(|child| child.name != "rewrite");
    let has_group = |text: &String| variables::split(text) != variables::with_foreign_groups(text);
    if steps.filter(|it| it.name != "set").flat_map(|it| &it.args).any(has_group) {
        return Err("its answer uses a group".into());
    }
    let cases = Variables::in_scope(scope).holds(branch)?;
    let answers: Vec<_> = cases.iter().map(|(case, value)| (case, !value.is_empty())).collect();
    let filters = match Filter::of_cases(&answers) {
        None => Vec::new(),
        Some((filter, true)) => vec![filter],
        Some((_, false)) => one_for_each(&answers),
    };
    let mut reaches = Vec::new();
    for filter in filters {
        if filter.parts_head_from_get() {
            branch.warn("HEAD requests are treated like GET");
        }
        if is_rewritten && filter.subjects().any(|on| *on == Subject::Path) {
            return Err("it tests a path that has been rewritten".into());
        }
        let narrowed = reach.filter.narrowed(&filter)?;
        reaches.extend(narrowed.map(|filter| Reach { filter, ..reach.clone() }));
    }
    Ok(reaches)
}

/// Each case that says yes, without the earlier ones that say no.
fn one_for_each(answers: &[(&Condition, bool)]) -> Vec<Filter> {
    let of_case = |(position, (case, _)): (usize, &(&Condition, bool))| {
        let earlier = answers[..position].iter().filter(|(it, yes)| !yes && it.and(case).is_some());
        Filter {
            when: vec![(*case).clone()],
            unless: earlier.map(|(it, _)| (*it).clone()).collect(),
        }
    };
    answers.iter().enumerate().filter(|(_, (_, is_yes))| *is_yes).map(of_case).collect()
}

/// The name in `if ($host = NAME)`, as certbot writes it, if it is one of the server's.
pub(super) fn named_host<'c>(branch: &'c Directive, scope: &Scope) -> Option<&'c str> {
    let ["$host", "=", name] = words(branch)[..] else { return None };
    let is_name =
        crate::policy::HostPattern::parse(name).is_some() && !name.starts_with(['*', '.']);
    let is_own = scope.server().iter().any(|found| found.name == "server_name" && found.has(name));
    (is_name && is_own).then_some(name)
}

/// The routes that stand in for an `if` that is not carried over. They refuse whatever it might.
pub(super) fn left_out(branch: &Directive, why: &str, reach: &Reach) -> Vec<Route> {
    branch.take_whole();
    let gates = Vec::from_iter(branch.children().iter().filter(|it| is_a_gate(it, branch)));
    if gates.is_empty() {
        match branch.children().iter().any(|it| it.name.ends_with("_pass")) {
            true => branch.blocks(Harm::Features, &format!("{why}, so its upstream is not used")),
            false => branch.left_out(why),
        };
        return Vec::new();
    }
    let why = format!("{why}; as it may turn some requests away, its route refuses all");
    let refusing = |gate: &Directive| {
        let matched = (gate.name == "rewrite" && !expressions::matches_every_path(gate.arg(0)))
            .then(|| reach.narrowed(expressions::widen(gate.arg(0), false)));
        let comment = branch.blocks(Harm::Refuses, &why);
        Route::refusing(&matched.flatten().unwrap_or(reach.clone()), vec![comment])
    };
    gates.into_iter().map(refusing).collect()
}

/// Whether it may keep someone out. A redirect to a login page does; one that tidies a URL, or
/// leads to the same one with TLS, does not.
fn is_a_gate(step: &Directive, branch: &Directive) -> bool {
    let tidies = is_about_url(&branch.args.join(" "));
    let adds_tls = step.args.iter().any(|to| {
        let ends = ["$host", "$http_host", "$server_name"].map(|it| format!("://{it}$request_uri"));
        returns::is_url(to) && ends.iter().any(|end| to.trim_end_matches('?').ends_with(end))
    });
    match &*step.name {
        "return" if step.arg(0).starts_with(['4', '5']) => true,
        "return" | "rewrite" => !tidies && !adds_tls,
        _ => false,
    }
}
