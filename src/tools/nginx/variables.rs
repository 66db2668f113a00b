//! What a text with variables can come to, worked out through `set`, `map` and `geo`.

use super::conditions::Condition;

/// These bound the work on definitions that refer to themselves or multiply each other.
pub(super) const MAX_CASES: usize = 500;
const LONGEST_TEXT: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Piece {
    Text(String),
    Variable(String),
}

/// The first case whose condition holds gives the value. The last always holds.
pub(super) type Cases = Vec<(Condition, Vec<Piece>)>;
/// The error says why the gateway cannot tell the cases apart.
pub(super) type Outcome = Result<Cases, String>;

pub(super) fn split(text: &str) -> Vec<Piece> {
    let mut parts = text.split('$');
    let mut pieces = vec![Piece::Text(parts.next().unwrap_or_default().into())];
    for part in parts {
        let length = match part.bytes().next() {
            Some(b'1'..=b'9') => 1,
            _ => part.bytes().take_while(|b| b.is_ascii_alphanumeric() || *b == b'_').count(),
        };
        let braced = part.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let (name, rest) = braced.unwrap_or(part.split_at(length));
        let first =
            if name.is_empty() { Piece::Text("$".into()) } else { Piece::Variable(name.into()) };
        pieces.extend([first, Piece::Text(rest.into())]);
    }
    joined(pieces)
}

/// With no empty text, and no two texts side by side.
pub(super) fn joined(pieces: impl IntoIterator<Item = Piece>) -> Vec<Piece> {
    let mut kept = Vec::new();
    for piece in pieces {
        match (kept.last_mut(), piece) {
            (_, Piece::Text(text)) if text.is_empty() => {}
            (Some(Piece::Text(before)), Piece::Text(text)) => before.push_str(&text),
            (_, piece) => kept.push(piece),
        }
    }
    kept
}

pub(super) fn plain(text: &str) -> Vec<Piece> {
    joined([Piece::Text(text.into())])
}

pub(super) fn constant(pieces: &[Piece]) -> Option<&str> {
    match pieces {
        [] => Some(""),
        [Piece::Text(text)] => Some(text),
        _ => None,
    }
}

/// The header that `$http_NAME` reads.
pub(super) fn header_name(variable: &str) -> Option<String> {
    let capitalised = |word: &str| {
        let (first, rest) = word.split_at_checked(1).unwrap_or((word, ""));
        first.to_uppercase() + &rest.to_lowercase()
    };
    let words: Vec<_> = variable.strip_prefix("http_")?.split('_').map(capitalised).collect();
    Some(words.join("-")).filter(|name| name.parse::<http::HeaderName>().is_ok())
}

pub(super) fn always(value: Vec<Piece>) -> Cases {
    vec![(Condition::default(), value)]
}

/// Divides each case by the cases that `divide` makes of its value.
pub(super) fn refine(cases: Cases, mut divide: impl FnMut(&[Piece]) -> Outcome) -> Outcome {
    let mut refined = Vec::new();
    for (outer, value) in cases {
        let inner = divide(&value)?.into_iter();
        refined.extend(inner.filter_map(|(inner, value)| Some((outer.and(&inner)?, value))));
        if refined.len() > MAX_CASES {
            return Err(format!("it has more than {MAX_CASES} cases"));
        }
    }
    Ok(refined)
}

/// Each case of `starts` followed by each of `ends`.
pub(super) fn concatenate(starts: Cases, ends: &Cases) -> Outcome {
    let length = |piece: &Piece| match piece {
        Piece::Text(text) | Piece::Variable(text) => text.len(),
    };
    refine(starts, |start| {
        if start.iter().map(length).sum::<usize>() > LONGEST_TEXT {
            return Err("its value is too long".into());
        }
        let whole = |end: &[Piece]| joined([start, end].concat());
        Ok(ends.iter().map(|(condition, end)| (condition.clone(), whole(end))).collect())
    })
}

/// For a text whose `$1` is a group of a `map`'s or an `if`'s expression, and so not the route's.
pub(super) fn with_foreign_groups(text: &str) -> Vec<Piece> {
    let renamed = |piece| match piece {
        Piece::Variable(name) if name.parse::<u8>().is_ok() => {
            Piece::Variable(format!("{{{name}}}"))
        }
        piece => piece,
    };
    split(text).into_iter().map(renamed).collect()
}

/// Whether nginx itself defines a variable of this name, in any letter case.
pub(super) fn is_built_in(name: &str) -> bool {
    const STARTS: &str = "http_ arg_ cookie_ request_ remote_ server_ ssl_ upstream_ proxy_ \
        document_ binary_remote_ query_string is_args";
    let name = name.to_lowercase();
    ["host", "uri", "scheme", "https", "args"].contains(&&*name)
        || STARTS.split(' ').any(|start| name.starts_with(start))
}

/// The gateway's attribute for a header, a query parameter or a cookie.
pub(super) fn sent_part(variable: &str) -> Option<String> {
    let is_name = |name: &&str| {
        !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it))
    };
    let named = |prefix, kind| {
        variable.strip_prefix(prefix).filter(is_name).map(|name| format!("{kind}:{name}"))
    };
    (header_name(variable).filter(|it| is_name(&&**it)).map(|name| format!("header:{name}")))
        .or_else(|| named("arg_", "query"))
        .or_else(|| named("cookie_", "cookie"))
}
