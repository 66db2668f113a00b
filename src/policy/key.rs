//! What a limit counts by, and how each part is read from a request.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;

use http::HeaderName;
use http::header::{AUTHORIZATION, COOKIE};
use http::request::Parts;
use percent_encoding::percent_decode;

use super::path::{self, Reading};
use super::{Rejection, Route, Target, body_fields, host, jwt};
use crate::limit::KeyHasher;

/// A place in a request's head where a client puts a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Header(HeaderName),
    Query(String),
    Cookie(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum KeyPart {
    Ip,
    Global,
    Route,
    Host,
    Method,
    Path,
    Sent(Source),
    Param(String),
    Consumer,
    Jwt(String),
    Json(String),
    Form(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnMissing {
    Ip,
    Skip,
    Reject,
}

#[derive(Clone)]
pub(crate) struct KeyRule {
    pub(crate) parts: Vec<KeyPart>,
    pub(crate) on_missing: OnMissing,
    pub(crate) ipv4_prefix: u8,
    pub(crate) ipv6_prefix: u8,
}

/// Keeps values of different kinds apart in a key. These numbers are part of the state file.
#[derive(Clone, Copy)]
pub(super) enum Tag {
    Address = 1,
    Text = 2,
    TokenOwner = 3,
    Plan = 4,
}

type Found<'a> = Result<Option<Cow<'a, [u8]>>, Rejection>;

impl Source {
    pub(super) fn value<'h>(&self, head: &'h Parts) -> Found<'h> {
        match self {
            Self::Header(name) => the_one(host::header_lines(head, name).map(|line| {
                let line = line.trim_ascii();
                Cow::from(if name == AUTHORIZATION { without_bearer(line) } else { line })
            })),
            Self::Query(name) => {
                let pairs = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
                the_one(pairs.filter(|(found, _)| found == name).map(|(_, value)| bytes_of(value)))
            }
            Self::Cookie(name) => {
                let lines = head.headers.get_all(COOKIE).iter();
                let pairs = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
                the_one(pairs.filter_map(|pair| cookie_value(pair, name)))
            }
        }
    }
}

pub(super) fn without_bearer(line: &[u8]) -> &[u8] {
    match line.split_at_checked("bearer".len()) {
        Some((scheme, rest))
            if scheme.eq_ignore_ascii_case(b"bearer")
                && rest.first().is_none_or(u8::is_ascii_whitespace) =>
        {
            rest.trim_ascii()
        }
        _ => line,
    }
}

/// Frameworks unquote and decode cookies, so those spellings must not make new keys.
fn cookie_value<'h>(pair: &'h [u8], name: &str) -> Option<Cow<'h, [u8]>> {
    let after_name = pair.trim_ascii().strip_prefix(name.as_bytes())?;
    let value = after_name.trim_ascii().strip_prefix(b"=")?.trim_ascii();
    let unquoted = value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
    Some(percent_decode(unquoted.unwrap_or(value)).into())
}

/// The value that all of `values` agree on. Were one picked, the upstream might pick another.
pub(super) fn the_one<'a>(mut values: impl Iterator<Item = Cow<'a, [u8]>>) -> Found<'a> {
    let first = values.next();
    if values.any(|other| Some(&other) != first.as_ref()) {
        return Err(Rejection::Malformed("a key is given twice, with different values"));
    }
    Ok(first.filter(|value| !value.is_empty()))
}

pub(super) fn bytes_of(text: Cow<'_, str>) -> Cow<'_, [u8]> {
    match text {
        Cow::Borrowed(text) => text.as_bytes().into(),
        Cow::Owned(text) => text.into_bytes().into(),
    }
}

impl KeyPart {
    /// Whether many clients have the same value.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self, Self::Global | Self::Route | Self::Host | Self::Method | Self::Path)
    }

    /// Whether a client can make up new values, each with an allowance of its own.
    pub(crate) fn is_client_chosen(&self) -> bool {
        matches!(self, Self::Sent(_) | Self::Param(_) | Self::Path | Self::Host)
            || self.is_in_body()
    }

    pub(crate) fn is_in_body(&self) -> bool {
        matches!(self, Self::Json(_) | Self::Form(_))
    }

    pub(crate) fn can_be_missing(&self) -> bool {
        !self.is_shared() && *self != Self::Ip
    }

    /// The value of any part but the address.
    pub(super) fn value<'t>(&self, target: &'t Target, route: &'t Route, body: &[u8]) -> Found<'t> {
        let request = &target.request;
        let text: Option<Cow<'t, str>> = match self {
            Self::Sent(source) => return source.value(request.head),
            Self::Json(field) => return body_fields::json(request.head, body, field),
            Self::Form(field) => return body_fields::form(request.head, body, field),
            Self::Ip | Self::Global => Some("".into()),
            Self::Route => Some(route.name.as_str().into()),
            Self::Host => Some((*request.host).into()),
            Self::Method => Some(request.head.method.as_str().to_ascii_uppercase().into()),
            Self::Path => Some(request.path.as_read(Reading::Lenient).into()),
            Self::Param(name) => folded_param(target, route, name),
            Self::Consumer => request.identity().map(|_| request.consumer())?.map(Cow::from),
            Self::Jwt(claim) => {
                let claims = request.identity()?.claims.as_ref();
                claims.and_then(|claims| jwt::claim_text(claims, claim))
            }
        };
        Ok(text.map(bytes_of))
    }
}

/// A parameter as the lenient reading has it, so that `/users/Bob` counts with `/users/bob`.
fn folded_param<'t>(target: &'t Target, route: &Route, name: &str) -> Option<Cow<'t, str>> {
    let path = &target.request.path;
    let lenient = path.as_read(Reading::Lenient);
    let found = (target.lenient_route.filter(|other| std::ptr::eq(*other, route)))
        .and_then(|_| route.path.param(name, lenient, Reading::Lenient));
    let value: Cow<str> = match found {
        Some(range) => lenient.get(range)?.into(),
        None => {
            let range = route.path.param(name, path.as_read(Reading::Plain), Reading::Plain)?;
            path::lenient(path.raw_part(range)).split_off(1).into()
        }
    };
    (!value.is_empty()).then_some(value)
}

impl KeyRule {
    pub(crate) fn is_shared(&self) -> bool {
        self.parts.iter().all(KeyPart::is_shared)
    }

    /// Feeds the key to `hasher`. False if a part is missing and the address does not stand in.
    pub(super) fn hash(
        &self,
        hasher: &mut KeyHasher,
        target: &Target,
        route: &Route,
        body: &[u8],
    ) -> Result<bool, Rejection> {
        for part in &self.parts {
            let value = if *part == KeyPart::Ip { None } else { part.value(target, route, body)? };
            match value {
                // Whoever can choose their name in a token must not become a listed consumer.
                Some(name)
                    if *part == KeyPart::Consumer
                        && target.request.identity()?.consumer.is_none() =>
                {
                    hasher.part(Tag::TokenOwner as u8, &name);
                }
                Some(text) => hasher.part(Tag::Text as u8, &text),
                None if *part == KeyPart::Ip || self.on_missing == OnMissing::Ip => {
                    self.hash_address(hasher, target.request.client);
                }
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    pub(super) fn hash_address(&self, hasher: &mut KeyHasher, address: IpAddr) {
        match address {
            IpAddr::V4(address) => {
                let mask = u32::MAX.unbounded_shl(32 - u32::from(self.ipv4_prefix));
                hasher.part(Tag::Address as u8, &(address.to_bits() & mask).to_be_bytes());
            }
            IpAddr::V6(address) => {
                let mask = u128::MAX.unbounded_shl(128 - u32::from(self.ipv6_prefix));
                hasher.part(Tag::Address as u8, &(address.to_bits() & mask).to_be_bytes());
            }
        }
    }
}

/// As it is written in the configuration.
impl fmt::Display for KeyPart {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip => write!(out, "ip"),
            Self::Global => write!(out, "global"),
            Self::Route => write!(out, "route"),
            Self::Host => write!(out, "host"),
            Self::Method => write!(out, "method"),
            Self::Path => write!(out, "path"),
            Self::Sent(Source::Header(name)) => write!(out, "header:{name}"),
            Self::Sent(Source::Query(name)) => write!(out, "query:{name}"),
            Self::Sent(Source::Cookie(name)) => write!(out, "cookie:{name}"),
            Self::Param(name) => write!(out, "param:{name}"),
            Self::Consumer => write!(out, "consumer"),
            Self::Jwt(claim) => write!(out, "jwt:{claim}"),
            Self::Json(field) => write!(out, "json:{field}"),
            Self::Form(field) => write!(out, "form:{field}"),
        }
    }
}
