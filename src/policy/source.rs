//! A place in a request's head where a client puts a value.

use std::borrow::Cow;

use http::HeaderName;
use http::header::{AUTHORIZATION, COOKIE};
use http::request::Parts;
use percent_encoding::percent_decode;
use smallvec::SmallVec;

use super::{Rejection, fields, host};

/// A browser has one for each path and domain that set the cookie.
const MAX_COOKIE_VALUES: usize = 8;

pub(super) const GIVEN_TWICE: Rejection =
    Rejection::Malformed("a key is given twice, with different values");

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Header(HeaderName),
    Query(String),
    Cookie(String),
}

/// None is empty, and no two are the same.
pub(super) type Values<'a> = SmallVec<[Cow<'a, [u8]>; 1]>;

impl Source {
    /// Only a cookie can have several. Were one of them picked, the upstream might pick another.
    pub(super) fn values<'h>(&self, head: &'h Parts) -> Result<Values<'h>, Rejection> {
        match self {
            Self::Header(name) => the_one(host::header_lines(head, name).map(|line| {
                Ok(if name == AUTHORIZATION { credentials(line) } else { line.trim_ascii().into() })
            })),
            Self::Query(name) => {
                the_one(fields::in_form(head.uri.query().unwrap_or_default().as_bytes(), name))
            }
            Self::Cookie(name) => {
                let lines = head.headers.get_all(COOKIE).iter();
                let pairs = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
                let (mut values, shortest) = (Values::new(), fields::shortest_spelling(name));
                let pairs = pairs.filter(|pair| pair.len() > shortest);
                for value in pairs.filter_map(|pair| cookie_value(pair, name)) {
                    if !value.is_empty() && !values.contains(&value) {
                        values.push(value);
                    }
                    if values.len() > MAX_COOKIE_VALUES {
                        return Err(GIVEN_TWICE);
                    }
                }
                Ok(values)
            }
        }
    }

    pub(crate) fn header(&self) -> Option<&HeaderName> {
        if let Self::Header(name) = self { Some(name) } else { None }
    }
}

/// The first of these places that holds anything, and its values. The others must agree with it,
/// or the gateway could count one key while the upstream serves another.
pub(super) fn first_sent<'s, 'h>(
    places: &'s [Source],
    head: &'h Parts,
) -> Result<Option<(&'s Source, Values<'h>)>, Rejection> {
    let mut first = None;
    for place in places {
        match (place.values(head)?, &first) {
            (values, _) if values.is_empty() => {}
            (values, None) => first = Some((place, values)),
            (values, Some((_, earlier))) if values == *earlier => {}
            _ => return Err(GIVEN_TWICE),
        }
    }
    Ok(first)
}

/// The value of `Authorization` without `Bearer`, or with its scheme in the usual spelling.
pub(super) fn credentials(line: &[u8]) -> Cow<'_, [u8]> {
    let line = line.trim_ascii();
    let length = line.iter().take_while(|byte| !byte.is_ascii_whitespace()).count();
    let (scheme, rest) = (&line[..length], line[length..].trim_ascii());
    if scheme.eq_ignore_ascii_case(b"bearer") {
        return rest.into();
    }
    let usual = [&b"Basic"[..], b"Token"].into_iter().find(|it| it.eq_ignore_ascii_case(scheme));
    usual.map_or(line.into(), |scheme| [scheme, b" ", rest].concat().into())
}

/// Frameworks unquote and decode cookies, so those spellings must not make new keys.
pub(crate) fn cookie_value<'h>(pair: &'h [u8], name: &str) -> Option<Cow<'h, [u8]>> {
    let (sent, value) = pair.split_at(pair.iter().position(|byte| *byte == b'=')?);
    let sent = percent_decode(sent.trim_ascii()).decode_utf8_lossy();
    let value = value[1..].trim_ascii();
    let unquoted = value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
    (fields::is_named(&sent, name) == Ok(true))
        .then(|| percent_decode(unquoted.unwrap_or(value)).into())
}

/// The value that all of `values` agree on.
pub(super) fn the_one<'a>(
    mut values: impl Iterator<Item = Result<Cow<'a, [u8]>, Rejection>>,
) -> Result<Values<'a>, Rejection> {
    let first = values.next().transpose()?;
    for other in values {
        if Some(other?) != first {
            return Err(GIVEN_TWICE);
        }
    }
    Ok(first.into_iter().filter(|value| !value.is_empty()).collect())
}

/// As it is written in the configuration.
impl std::fmt::Display for Source {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Header(name) => write!(out, "header:{name}"),
            Self::Query(name) => write!(out, "query:{name}"),
            Self::Cookie(name) => write!(out, "cookie:{name}"),
        }
    }
}
