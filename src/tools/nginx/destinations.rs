//! The locations that a rewritten path can lead to, each with the requests that get there.

use super::conditions::{Condition, Filter};
use super::expressions::{self, escape, has_sign, may_overlap, starting};
use super::locations::{self, Location};
use super::route::{Pattern, Reach};
use super::variables::{Piece, constant, joined};

const UNCERTAIN: &str = "the request decides which location it leads to";

/// A location unless none matches, its requests, and their path.
pub(super) type Destination<'l, 'c> = (Option<&'l Location<'c>>, Reach, Vec<Piece>);

/// The text that a path starts with, and whether that is all of it but the query.
pub(super) fn known_start(path: &[Piece]) -> (&str, bool) {
    let start = path.get(..1).and_then(constant).unwrap_or_default();
    start.split_once('?').map_or((start, path.len() == 1), |(path, _)| (path, true))
}

/// In the order in which to try them. `new` is what the requests of `reach` are rewritten to.
pub(super) fn of<'l, 'c>(
    new: &[Piece],
    reach: &Reach,
    locations: &'l [Location<'c>],
) -> Result<Vec<Destination<'l, 'c>>, String> {
    let (start, is_whole) = known_start(new);
    let (mut found, known) = (Vec::new(), starting(start));
    let may_match = |it: &&Location| match is_whole {
        true => it.reach.pattern.matches(start),
        false => may_overlap(&it.reach.pattern.expression(), &known),
    };
    let mut last = None;
    for location in locations.iter().filter(may_match) {
        if is_whole {
            last = Some(locations::destination(locations, start).ok_or(UNCERTAIN)?);
            break;
        }
        let Reach { pattern, filter } = &location.reach;
        let mut exceptions = filter.unless.iter().flat_map(|it| &it.expressions);
        if location.doubt.is_some()
            || !filter.when.is_empty()
            || exceptions.any(|(_, it)| may_overlap(it, &known))
        {
            return Err(UNCERTAIN.into());
        }
        let is_open_ended = !has_sign(&pattern.expression(), '$');
        if is_open_ended && pattern.matches(start) {
            last = Some(location);
            break;
        }
        // `may_overlap` disregards letter case.
        if let Pattern::Exact(own) | Pattern::Prefix(own) = pattern
            && !own.starts_with(start)
        {
            continue;
        }
        let (reach, new) = leading_to(pattern, new, reach).ok_or(UNCERTAIN)?;
        found.push((Some(location), reach, new));
    }
    found.push((last, reach.clone(), new.into()));
    match found.iter().flat_map(|(it, ..)| it).any(|it| it.directive.has_child(&["limit_except"])) {
        true => Err("the location that it leads to has `limit_except`".into()),
        false => Ok(found),
    }
}

/// The requests whose new path matches `pattern`, if that path is a text and then their own's end.
fn leading_to(pattern: &Pattern, new: &[Piece], reach: &Reach) -> Option<(Reach, Vec<Piece>)> {
    let (start, tail) = match new {
        [Piece::Text(start), Piece::Variable(tail)] => (&**start, tail),
        [Piece::Variable(tail)] => ("", tail),
        _ => return None,
    };
    let own = reach.pattern.expression();
    let head = if tail == "uri" { "^" } else { before_last_group(&own, tail)? };
    let expression = match pattern {
        Pattern::Prefix(path) if tail != "uri" => {
            let pattern =
                Pattern::Regex(format!("{head}{}(.*)", escape(path.strip_prefix(start)?)));
            let new = joined([Piece::Text(path.clone()), Piece::Variable(tail.clone())]);
            return Some((Reach { pattern, ..reach.clone() }, new));
        }
        _ => format!("{head}{}", after(&pattern.expression(), start, tail == "uri")?),
    };
    let when = Filter::when(Condition::path(expressions::translate(&expression, false)?));
    let new = match pattern {
        Pattern::Exact(path) => vec![Piece::Text(path.clone())],
        _ => new.into(),
    };
    Some((Reach { filter: reach.filter.and(&when)?, ..reach.clone() }, new))
}

/// The part before the group `number`, if that takes the rest of the path from one sure place.
fn before_last_group<'e>(expression: &'e str, number: &str) -> Option<&'e str> {
    let whole = expression.strip_suffix('$').unwrap_or(expression);
    let head = whole.strip_suffix("(.*)").or(whole.strip_suffix("(.+)"))?;
    let groups = regex::Regex::new(expression).ok()?.captures_len() - 1;
    let is_sure = head.starts_with('^') && !has_sign(head, '.') && !has_sign(head, '|');
    (is_sure && groups.to_string() == number).then_some(head)
}

/// What must follow `start` for `expression` to match. `has_slash` says that this begins with one.
fn after(expression: &str, start: &str, has_slash: bool) -> Option<String> {
    let bare = expression.trim_start_matches("(?i)");
    let group = if bare == expression { "(?:" } else { "(?i:" };
    if expressions::start(bare).starts_with(start)
        && let Some(rest) = bare.strip_prefix(&starting(start))
        && !has_sign(rest, '^')
    {
        return Some(format!("{group}{rest})"));
    }
    let anywhere = ["^/.*", "^/.+", "^.*", "^.+"].iter().find_map(|it| bare.strip_prefix(it));
    let bare = anywhere.unwrap_or(bare);
    // It must lie within one segment, so that no match reaches back into `start`.
    let (rest, begins_segment) = bare.strip_prefix('/').map_or((bare, false), |it| (it, true));
    if has_sign(rest, '^') || rest.contains('/') || !(has_slash || start.ends_with('/')) {
        return None;
    }
    let is_one_choice = !expressions::start(&format!("^x{rest}")).is_empty();
    match begins_segment {
        true => is_one_choice.then(|| format!("(?:.*/)?{group}{rest})")),
        false => Some(format!(".*{group}{rest})")),
    }
}
