//! Divides a route's requests by the values that `map`, `geo` and `if` give its variables.

use super::conditions::{Condition, Filter};
use super::directive::Scope;
use super::lookup::Variables;
use super::route::Reach;
use super::variables::{self, Piece};

/// Each becomes a route.
const MAX_CASES: usize = 200;

#[derive(Clone)]
struct Case {
    condition: Condition,
    filter: Filter,
    known: Vec<(String, Vec<Piece>)>,
}

/// The cases in the order in which to try them. In each, the variables of `texts` have one value,
/// except those that the gateway cannot tell apart. The earlier texts have the first claim.
pub(super) fn split<'c>(
    texts: &[&str],
    scope: &Scope<'c>,
    reach: &Reach,
) -> Vec<(Scope<'c>, Reach)> {
    let (filter, known) = (reach.filter.clone(), scope.known.clone());
    let mut cases = vec![Case { condition: Condition::default(), filter, known }];
    for piece in texts.iter().flat_map(|text| variables::split(text)) {
        let Piece::Variable(name) = piece else { continue };
        if cases[0].known.iter().all(|(known, _)| *known != name) {
            cases = divided(&cases, &name, scope, reach).unwrap_or(cases);
        }
    }
    let parts = |Case { filter, known, .. }| {
        let mut scope = scope.clone();
        scope.known = known;
        (scope, Reach { filter, ..reach.clone() })
    };
    cases.into_iter().map(parts).collect()
}

fn divided(cases: &[Case], name: &str, scope: &Scope, reach: &Reach) -> Option<Vec<Case>> {
    let values = Variables::in_scope(scope).cases(&[Piece::Variable(name.into())]).ok()?;
    if values.iter().all(|(_, value)| *value == values[0].1) {
        return None;
    }
    let mut all: Vec<Case> = Vec::new();
    for case in cases {
        for (inner, value) in &values {
            let Some(condition) = case.condition.and(inner) else { continue };
            if all.iter().any(|earlier| condition.implies(&earlier.condition)) {
                continue;
            }
            let own = Filter::when(condition.clone());
            let Some(filter) = reach.filter.narrowed(&own).ok()? else { continue };
            let is_taken = |when: &Condition| all.iter().any(|it| when.implies(&it.condition));
            if !filter.when.is_empty() && filter.when.iter().all(is_taken) {
                continue;
            }
            let is_certain = filter == case.filter || case.filter.implies(inner);
            let known = [&case.known[..], &[(name.into(), value.clone())]].concat();
            all.push(Case { condition, filter, known });
            if all.len() > variables::MAX_CASES {
                return None;
            }
            if is_certain {
                break;
            }
        }
    }
    // A case is not needed if its requests would fare the same in those after it.
    let mut needed: Vec<Case> = Vec::new();
    for case in all.into_iter().rev() {
        let differs =
            |it: &Case| it.known != case.known && it.condition.and(&case.condition).is_some();
        let is_covered = needed.iter().any(|later| case.condition.implies(&later.condition));
        if !is_covered || needed.iter().any(differs) {
            needed.push(case);
        }
    }
    needed.reverse();
    Some(needed).filter(|needed| (1..=MAX_CASES).contains(&needed.len()))
}
