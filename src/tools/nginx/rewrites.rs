//! What one `rewrite` matches, and what it makes of that.

use super::destinations::known_start;
use super::directive::{Directive, Scope};
use super::lookup::Variables;
use super::route::{Pattern, Reach, Route};
use super::variables::{Piece, joined, plain};
use super::{expressions, handlers, headers, returns};

pub(super) struct Found {
    pub(super) reach: Reach,
    /// No request is left for the next step.
    pub(super) takes_all: bool,
    /// From `$1` on, unless they are the groups of `reach`.
    groups: Option<Vec<Vec<Piece>>>,
}

pub(super) enum Outcome {
    Redirect(Box<Route>),
    Path(Vec<Piece>),
}

/// The requests that it matches, if any. `earlier` is their path if that has been rewritten before.
/// The error comes with all that it might match.
pub(super) fn find(
    rule: &Directive,
    earlier: Option<&[Piece]>,
    reach: &Reach,
) -> Result<Option<Found>, (String, Reach)> {
    let exact = expressions::translate(rule.arg(0), false);
    let expression = exact.clone().unwrap_or_else(|| expressions::widen(rule.arg(0), false));
    let fail = |why: &str, reach: &Reach| Err((why.into(), reach.clone()));
    if let Some(path) = earlier {
        let (start, is_whole) = known_start(path);
        let may_match = match is_whole {
            true => expressions::matches(&expression, start),
            false => expressions::may_overlap(&expression, &expressions::starting(start)),
        };
        return match exact.and_then(|exact| groups_in(path, &exact)) {
            _ if !may_match => Ok(None),
            None => fail("it may match a path that has been rewritten", reach),
            groups => Ok(Some(Found { reach: reach.clone(), takes_all: true, groups })),
        };
    }
    let takes_all = expressions::matches_every_path(rule.arg(0))
        || match &reach.pattern {
            Pattern::Exact(path) => expressions::matches(&expression, path),
            Pattern::Regex(own) => *own == expression,
            Pattern::Prefix(path) => {
                let rest = expression.strip_prefix(&expressions::starting(path));
                rest.is_some_and(|rest| ["", "(.*)", "(.*)$", "/?(.*)", "/?(.*)$"].contains(&rest))
            }
        };
    let narrowed = match reach.pattern {
        Pattern::Exact(_) | Pattern::Prefix(_) if expression == "^" => Some(reach.clone()),
        _ => reach.narrowed(expression),
    };
    match narrowed {
        Some(reach) if exact.is_some() => Ok(Some(Found { reach, takes_all, groups: None })),
        Some(wider) => fail("the gateway cannot run its expression", &wider),
        None => fail("it is nested in too many expressions", reach),
    }
}

/// What the groups hold, if the expression is sure to match this path.
fn groups_in(path: &[Piece], expression: &str) -> Option<Vec<Vec<Piece>>> {
    let (start, is_whole) = known_start(path);
    if path.iter().any(|piece| matches!(piece, Piece::Text(text) if text.contains('?'))) {
        return None;
    }
    if is_whole {
        let found = regex::Regex::new(expression).ok()?.captures(start)?;
        return Some(
            found.iter().skip(1).map(|it| plain(it.map_or("", |it| it.as_str()))).collect(),
        );
    }
    let text = expressions::start(expression);
    let rest = start.strip_prefix(&text)?;
    match expression.strip_prefix(&expressions::starting(&text))? {
        "" => Some(Vec::new()),
        "(.*)" | "(.*)$" => {
            let known = usize::from(!start.is_empty());
            Some(vec![joined([&plain(rest)[..], &path[known..]].concat())])
        }
        _ => None,
    }
}

pub(super) fn apply(
    rule: &Directive,
    found: &Found,
    earlier: Option<&[Piece]>,
    scope: &Scope,
    reach: &Reach,
) -> Result<Outcome, String> {
    let flag = rule.arg(2);
    let known = ["", "last", "break", "redirect", "permanent"].contains(&flag).then_some(());
    rule.require(known, flag, "`last`, `break`, `redirect` or `permanent`");
    let (text, keeps_query) = match rule.arg(1).strip_suffix('?') {
        Some(text) => (text, false),
        None => (rule.arg(1), true),
    };
    let filled_in = |piece: Piece| match (&piece, &found.groups, earlier) {
        (Piece::Variable(name), _, Some(path)) if name == "uri" => path.into(),
        (Piece::Variable(name), Some(groups), _)
            if let Ok(number @ 1..) = name.parse::<usize>() =>
        {
            groups.get(number - 1).cloned().unwrap_or_default()
        }
        _ => vec![piece],
    };
    let mut new = joined(Variables::in_scope(scope).fixed(text)?.into_iter().flat_map(filled_in));
    if !["redirect", "permanent"].contains(&flag) && !returns::is_url(text) {
        return Ok(Outcome::Path(new));
    }
    let has_query = keeps_query && earlier.is_none() && end_with_uri(&mut new, rule.arg(0));
    let status = if flag == "permanent" { 301 } else { 302 };
    let mut route = returns::redirect(rule, headers::template(&new, &reach.pattern), status, reach);
    if keeps_query && !has_query {
        route.comments.push(rule.remark("the redirect leaves out the client's query"));
    }
    Ok(Outcome::Redirect(Box::new(handlers::finish(route, scope))))
}

/// If `new` ends with the whole path, makes that the path and query, for which there is a placeholder.
fn end_with_uri(new: &mut Vec<Piece>, pcre: &str) -> bool {
    let group = pcre.trim_start_matches('^').trim_end_matches('$');
    let start = match (&new[..], group) {
        ([start @ .., Piece::Variable(name)], _) if name == "uri" || name == "request_uri" => {
            start.to_vec()
        }
        ([start @ .., Piece::Variable(name)], "(.*)" | "(/.*)") if name == "1" => start.to_vec(),
        ([start @ .., Piece::Text(text), Piece::Variable(name)], "/(.*)")
            if name == "1" && text.ends_with('/') =>
        {
            [start, &[Piece::Text(text[..text.len() - 1].into())]].concat()
        }
        _ => return false,
    };
    *new = joined(start.into_iter().chain([Piece::Variable("request_uri".into())]));
    true
}
