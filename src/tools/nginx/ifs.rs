//! What an `if` tests, and whether all that it does is to set a speed.

use super::directive::Directive;
use super::harm::Harm;
use super::maps::{Choice, Expand, Test};
use super::variables::{self, Outcome, Piece, always};

/// The condition, without its brackets.
pub(super) fn words(branch: &Directive) -> Vec<&str> {
    let last = branch.args.len().saturating_sub(1);
    let words = branch.args.iter().enumerate().filter_map(|(position, whole)| {
        let word = whole.strip_prefix('(').filter(|_| position == 0).unwrap_or(whole);
        let word = word.strip_suffix(')').filter(|_| position == last).unwrap_or(word);
        (!word.is_empty() || whole.is_empty()).then_some(word)
    });
    words.collect()
}

/// A case has a value where the condition holds.
pub(super) fn cases(branch: &Directive, expand: Expand) -> Outcome {
    let answer = |holds: bool| variables::plain(if holds { "1" } else { "" });
    let equals = |text: &str| Test::Equals { text: text.into(), any_case: false };
    let (source, tests, holds_on_match) = match words(branch)[..] {
        [source] => (source, vec![equals(""), equals("0")], false),
        [source, sign @ ("=" | "!="), text] if !text.contains('$') => {
            (source, vec![equals(text)], sign == "=")
        }
        [source, sign @ ("~" | "~*" | "!~" | "!~*"), pcre] => {
            (source, vec![Test::matching(pcre, sign.ends_with('*'))?], sign.starts_with('~'))
        }
        [test @ ("-f" | "-d" | "-e" | "-x" | "!-f" | "!-d" | "!-e" | "!-x"), file]
            if is_about_url(file) =>
        {
            let text = "the gateway has no files, so it takes the one in this `if` to be absent";
            // One fixed file is a switch, as for maintenance, that is usually off.
            match variables::split(file).iter().any(is_path) {
                true => drop(branch.blocker(Harm::Files, text)),
                false => branch.warn(text),
            }
            return Ok(always(answer(test.starts_with('!'))));
        }
        _ => return Err("the gateway has no such condition".into()),
    };
    let entries = tests.into_iter().map(|test| (test, answer(holds_on_match))).collect();
    let choice = Choice { directive: branch, entries, default: answer(!holds_on_match) };
    choice.on(source, expand)
}

fn is_path(piece: &Piece) -> bool {
    matches!(piece, Piece::Variable(name) if ["request_filename", "uri", "request_uri"].contains(&&**name))
}

/// Whether a text says nothing of who is asking.
pub(super) fn is_about_url(text: &str) -> bool {
    const URL_PARTS: &str = "host http_host server_name scheme https server_port uri request_uri \
        request_filename document_root";
    variables::split(text).iter().all(|piece| match piece {
        Piece::Variable(name) => URL_PARTS.split(' ').any(|part| part == name),
        Piece::Text(_) => true,
    })
}

pub(super) fn sets_speed(directive: &Directive) -> bool {
    directive.name == "limit_rate" || (directive.name == "set" && directive.arg(0) == "$limit_rate")
}

/// Such an `if` becomes the condition of a limit, and no route.
pub(super) fn only_sets_speed(branch: &Directive) -> bool {
    let children = branch.children();
    branch.name == "if"
        && children.iter().any(sets_speed)
        && children.iter().all(|child| sets_speed(child) || child.name == "break")
}
