//! A server's locations as one list, in which the first that matches is the one nginx picks.
//!
//! At each level nginx takes an exact match, or else finds the longest prefix and searches inside
//! it. If that gives no exact or regular match, it tries the level's own expressions, unless the
//! prefix has `^~`. Only then does the prefix win.

use std::cmp::Reverse;

use super::conditions::{Condition, Filter};
use super::directive::{Directive, Scope};
use super::expressions;
use super::route::{Pattern, Reach};

#[derive(Clone)]
pub(super) struct Location<'c> {
    pub(super) directive: &'c Directive,
    pub(super) scope: Scope<'c>,
    pub(super) reach: Reach,
    /// Why `reach` is wider than the location, which must then refuse.
    pub(super) doubt: Option<&'static str>,
    stops_expressions: bool,
}

#[derive(Default)]
struct Level<'c> {
    /// Exact and regular matches, which end the search.
    decisive: Vec<Location<'c>>,
    /// These yield to the expressions of outer levels.
    prefixes: Vec<Location<'c>>,
}

pub(super) fn in_order<'c>(server: &Scope<'c>) -> Vec<Location<'c>> {
    let Level { mut decisive, prefixes } = level(server, true);
    decisive.extend(prefixes);
    decisive
}

pub(super) fn has_catch_all(server: &Scope) -> bool {
    directly_in(server).any(|location| location.reach.pattern == Pattern::Prefix("/".into()))
}

fn directly_in<'c>(scope: &Scope<'c>) -> impl Iterator<Item = Location<'c>> {
    let own = scope.innermost().iter().filter(|directive| directive.name == "location");
    own.filter_map(|directive| read(directive, scope))
}

fn level<'c>(scope: &Scope<'c>, is_top: bool) -> Level<'c> {
    let (mut found, mut prefixes, mut regular) = (Level::default(), Vec::new(), Vec::new());
    for location in directly_in(scope) {
        match location.reach.pattern.clone() {
            Pattern::Exact(_) => found.decisive.push(location),
            Pattern::Prefix(path) => prefixes.push((path, location)),
            Pattern::Regex(_) => regular.push(location),
        }
    }
    prefixes.sort_by_key(|(path, _)| Reverse(path.len()));
    let below = |path: &str| -> Vec<_> {
        prefixes
            .iter()
            .filter(|(other, _)| other.len() > path.len() && other.starts_with(path))
            .collect()
    };
    let outside = |paths: Vec<&String>| Filter {
        when: Vec::new(),
        unless: paths.iter().map(|path| Condition::path(expressions::starting(path))).collect(),
    };

    let mut barriers = Vec::new();
    for (path, location) in &prefixes {
        let mut inner = level(&location.scope, false);
        if !inner.decisive.is_empty() || !inner.prefixes.is_empty() {
            let longer: Vec<_> = below(path).into_iter().map(|(path, _)| path).collect();
            let is_reached = |nested: &Location| match &nested.reach.pattern {
                Pattern::Exact(own) | Pattern::Prefix(own) => {
                    !longer.iter().any(|p| own.starts_with(*p))
                }
                Pattern::Regex(_) => true,
            };
            inner.prefixes.retain(is_reached);
            inner.decisive.retain(is_reached);
            let parent = Reach { pattern: Pattern::Prefix(path.clone()), filter: outside(longer) };
            found.decisive.extend(inner.decisive.into_iter().map(|nested| nested.within(&parent)));
        }
        inner.prefixes.push(location.clone());
        let stops = location.stops_expressions;
        if is_top && stops && below(path).iter().all(|(_, longer)| longer.stops_expressions) {
            found.decisive.extend(inner.prefixes);
        } else {
            barriers.extend(stops.then_some(path));
            found.prefixes.extend(inner.prefixes);
        }
    }

    // Expressions apply outside the `^~` prefixes, and again in any plain prefix below one.
    let mut grounds = vec![Reach { filter: outside(barriers.clone()), ..Reach::everything() }];
    for (path, _) in prefixes.iter().filter(|(_, location)| !location.stops_expressions) {
        if barriers.iter().any(|barrier| path.starts_with(*barrier)) {
            let deeper = barriers.iter().copied().filter(|barrier| barrier.starts_with(path));
            let pattern = Pattern::Prefix(path.clone());
            grounds.push(Reach { pattern, filter: outside(deeper.collect()) });
        }
    }
    for location in regular {
        let inner = level(&location.scope, false).decisive.into_iter();
        let inner = inner.filter(|nested| matches!(nested.reach.pattern, Pattern::Regex(_)));
        let family: Vec<_> = inner.map(|nested| nested.within(&location.reach)).collect();
        for member in family.into_iter().chain([location]) {
            found.decisive.extend(grounds.iter().map(|ground| member.clone().within(ground)));
        }
    }
    found
}

impl Location<'_> {
    /// A nested path starts with its parent's, but an expression could match anywhere.
    fn within(mut self, parent: &Reach) -> Self {
        let Pattern::Regex(expression) = &self.reach.pattern else { return self };
        let narrowed = parent.narrowed(expression.clone());
        match narrowed.and_then(|narrowed| narrowed.filter.and(&self.reach.filter)) {
            Some(filter) => self.reach.filter = filter,
            None if self.is_inside(parent) => {
                self.reach.filter.unless.extend(parent.filter.unless.clone())
            }
            None => self.doubt = Some("it is nested in too many expressions"),
        }
        let own = self.reach.pattern.expression();
        let matters = |unless: &Condition| {
            unless.expressions.iter().all(|(_, other)| expressions::may_overlap(&own, other))
        };
        self.reach.filter.unless.retain(matters);
        self
    }

    fn is_inside(&self, parent: &Reach) -> bool {
        let Pattern::Prefix(path) = &parent.pattern else { return false };
        let mut bounds = self.reach.filter.when.iter().flat_map(|when| &when.expressions);
        bounds.any(|(_, bound)| expressions::start(bound).starts_with(path))
    }
}

fn read<'c>(directive: &'c Directive, outer: &Scope<'c>) -> Option<Location<'c>> {
    let (first, second) = (directive.arg(0), directive.args.get(1));
    let glued = ["=", "^~", "~*", "~"].into_iter().find(|modifier| first.starts_with(modifier));
    let (modifier, text) = match second {
        Some(text) => (first, &**text),
        None => first.split_at(glued.map_or(0, str::len)),
    };
    let (mut filter, mut doubt) = (Filter::default(), None);
    let pattern = match modifier {
        "~" | "~*" => {
            let any_case = modifier == "~*";
            let expression = expressions::translate(text, any_case).or_else(|| {
                let (rule, exception) = expressions::split_exception(text, any_case)?;
                filter.unless.push(Condition::path(exception));
                Some(rule)
            });
            let expression =
                expression.or_else(|| expressions::spell_out_exception(text, any_case));
            Pattern::Regex(expression.unwrap_or_else(|| {
                doubt = Some("the gateway cannot run its expression");
                expressions::widen(text, any_case)
            }))
        }
        // No request starts in a named location, or in one whose path is not a path.
        "" | "^~" | "=" if !text.starts_with('/') && !text.is_empty() => return None,
        "=" => Pattern::Exact(text.into()),
        "" | "^~" => Pattern::Prefix(if text.is_empty() { "/" } else { text }.into()),
        _ => {
            return directive.require(None, modifier, "`=`, `^~`, `~` or `~*` before its path");
        }
    };
    Some(Location {
        directive,
        scope: outer.inside(directive),
        reach: Reach { pattern, filter },
        doubt,
        stops_expressions: modifier == "^~",
    })
}

/// Where nginx sends this path, if that can be told.
pub(super) fn destination<'l, 'c>(
    locations: &'l [Location<'c>],
    path: &str,
) -> Option<&'l Location<'c>> {
    let holds =
        |it: &Condition| it.expressions.iter().all(|(_, it)| expressions::matches(it, path));
    let first = locations.iter().find(|Location { reach: Reach { pattern, filter }, .. }| {
        pattern.matches(path)
            && (filter.when.is_empty() || filter.when.iter().any(holds))
            && !filter.unless.iter().any(holds)
    });
    first.filter(|location| location.doubt.is_none())
}
