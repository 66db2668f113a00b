//! PCRE expressions in the gateway's dialect, and what can be told of them without a request.

use regex::Regex;

const SPECIAL: &str = r"\.+*?()|[]{}^$";

/// `None` if the gateway's engine cannot run it.
pub(super) fn translate(pcre: &str, any_case: bool) -> Option<String> {
    let mut text = String::from(if any_case { "(?i)" } else { "" });
    let (mut signs, mut in_class) = (pcre.chars().peekable(), false);
    while let Some(sign) = signs.next() {
        match sign {
            '\\' => match signs.next()? {
                // The gateway would read the last two as the edges of a word.
                plain @ ('/' | '<' | '>') => text.push(plain),
                escaped => text.extend(['\\', escaped]),
            },
            '[' if in_class && signs.peek() == Some(&':') => {
                text.push('[');
                text.extend(signs.by_ref().take_while(|sign| *sign != ']').chain([']']));
            }
            // In its classes these nest, or are operators when doubled.
            '[' | '&' | '~' if in_class => text.extend(['\\', sign]),
            // It would take the `+` of a possessive repeat for a second repeat.
            '*' | '+' | '?' if !in_class && signs.peek() == Some(&'+') => return None,
            _ => {
                in_class = (in_class || sign == '[') && sign != ']';
                text.push(sign);
            }
        }
    }
    Regex::new(&text).is_ok().then_some(text)
}

/// An expression that runs, and matches at least all that `pcre` does.
pub(super) fn widen(pcre: &str, any_case: bool) -> String {
    let mut text = pcre.to_owned();
    for opening in ["(?!", "(?=", "(?<!", "(?<="] {
        while let Some((before, _, after)) = split_at_group(&text, opening) {
            text = format!("{before}{after}");
        }
    }
    let flags = if any_case { "(?i)" } else { "" };
    translate(&text, any_case).unwrap_or_else(|| format!("{flags}{}", starting(&start(pcre))))
}

/// `^TEXT(?!A)B` as an expression that must match, and one that must not.
pub(super) fn split_exception(pcre: &str, any_case: bool) -> Option<(String, String)> {
    let (before, exception, after) = split_at_group(pcre, "(?!")?;
    if before != starting(&start(pcre)) || after.starts_with(['?', '*', '+', '{']) {
        return None;
    }
    let rule = translate(&format!("{before}{after}"), any_case)?;
    Some((rule, translate(&format!("{before}(?:{exception})"), any_case)?))
}

/// `A(?!TEXT)`, as in `/\.(?!well-known)`, with each way in which the text can fail to follow.
pub(super) fn spell_out_exception(pcre: &str, any_case: bool) -> Option<String> {
    let (before, exception, after) = split_at_group(pcre, "(?!")?;
    let exception = translate(exception, false)?.replace(r"\-", "-");
    let text = start(&format!("^{exception}"));
    if escape(&text) != exception || text.is_empty() || !["", ".*", ".*$"].contains(&after) {
        return None;
    }
    let differing = text.chars().rev().fold(String::new(), |later, sign| {
        let sign = regex::escape(&sign.to_string());
        let goes_on = if later.is_empty() { later } else { format!("|{sign}{later}") };
        format!("(?:$|[^{sign}]{goes_on})")
    });
    translate(&format!("{before}{differing}"), any_case)
}

fn split_at_group<'t>(text: &'t str, opening: &str) -> Option<(&'t str, &'t str, &'t str)> {
    let (before, rest) = text.split_once(opening)?;
    let (end, ..) = structure(rest).find(|(_, _, depth)| *depth < 0)?;
    Some((before, &rest[..end], &rest[end + 1..]))
}

/// The signs outside classes and escapes, each with its offset and the depth of groups after it.
fn structure(text: &str) -> impl Iterator<Item = (usize, char, i32)> {
    let (mut depth, mut escaped, mut in_class) = (0, false, false);
    text.char_indices().filter_map(move |(offset, sign)| {
        match sign {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '[' | ']' => in_class = sign == '[',
            _ if in_class => {}
            _ => {
                depth += i32::from(sign == '(') - i32::from(sign == ')');
                return Some((offset, sign, depth));
            }
        }
        None
    })
}

/// The expression with `%2F` allowed for each slash, as nginx decodes it before matching.
pub(super) fn with_encoded_slashes(expression: &str) -> String {
    let slashes: Vec<_> = structure(expression).filter(|(_, sign, _)| *sign == '/').collect();
    let mut text = expression.to_owned();
    for (offset, ..) in slashes.into_iter().rev() {
        let is_repeated = expression[offset + 1..].starts_with(['?', '*', '+', '{']);
        text.replace_range(offset..=offset, if is_repeated { "(/|%2F)" } else { "(/|%2F)+" });
    }
    text
}

/// An expression for `$host` as one for the header, which may have capitals and a port.
pub(super) fn with_port(expression: &str) -> String {
    let bare = expression.trim_start_matches("(?i)");
    let ends: Vec<_> = structure(bare).filter(|(_, sign, _)| *sign == '$').collect();
    let mut text = bare.to_owned();
    for (offset, ..) in ends.into_iter().rev() {
        text.insert_str(offset, r"\.?(:\d+)?");
    }
    format!("(?i){text}")
}

/// Whether it has this sign outside classes and escapes.
pub(super) fn has_sign(expression: &str, wanted: char) -> bool {
    structure(expression).any(|(_, sign, _)| sign == wanted)
}

pub(super) fn escape(text: &str) -> String {
    let escaped = |sign| SPECIAL.contains(sign).then_some('\\').into_iter().chain([sign]);
    text.chars().flat_map(escaped).collect()
}

pub(super) fn starting(text: &str) -> String {
    format!("^{}", escape(text))
}

pub(super) fn exactly(text: &str) -> String {
    format!("^{}$", escape(text))
}

/// The text that every match starts with.
pub(super) fn start(expression: &str) -> String {
    let has_choice = structure(expression).any(|(_, sign, depth)| sign == '|' && depth == 0);
    let mut signs = expression.strip_prefix('^').filter(|_| !has_choice).unwrap_or("").chars();
    let mut text = String::new();
    while let Some(sign) = signs.next() {
        match sign {
            '\\' => match signs.next().filter(char::is_ascii_punctuation) {
                Some(escaped) => text.push(escaped),
                None => break,
            },
            '?' | '*' | '{' => {
                text.pop();
                break;
            }
            _ if SPECIAL.contains(sign) => break,
            _ => text.push(sign),
        }
    }
    text
}

/// False if no text can match both.
pub(super) fn may_overlap(one: &str, other: &str) -> bool {
    let outline = |expression: &str| {
        let bare = expression.trim_start_matches("(?i)");
        let text = start(bare);
        (bare == exactly(&text), text.to_lowercase())
    };
    let ((one_is_whole, one), (other_is_whole, other)) = (outline(one), outline(other));
    one == other
        || (one.starts_with(&other) && !other_is_whole)
        || (other.starts_with(&one) && !one_is_whole)
}

pub(super) fn matches(expression: &str, text: &str) -> bool {
    Regex::new(expression).is_ok_and(|regex| regex.is_match(text))
}

pub(super) fn matches_every_path(expression: &str) -> bool {
    let core =
        expression.trim_start_matches("(?i)").trim_start_matches('^').replace(['(', ')'], "");
    ["", "/", ".*", "/.*", ".*$", "/.*$"].contains(&&*core)
}
