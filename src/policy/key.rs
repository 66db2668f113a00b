//! What a limit counts by, and how each part is read from a request.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;

use smallvec::SmallVec;

use super::path::{self, Reading};
use super::source::{GIVEN_TWICE, Values, the_one};
use super::{Normalize, Rejection, Route, Source, Target, fields, jwt};
use crate::limit::KeyHasher;

/// The most counts of one limit that a request can fall under.
const MAX_KEYS: usize = 16;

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
    /// A body that cannot be read counts as a missing key, and is not refused.
    pub(crate) takes_unreadable: bool,
    /// Without it, only the fields of a body are normalized.
    pub(crate) normalize: Option<Normalize>,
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

fn bytes_of(text: Cow<'_, str>) -> Cow<'_, [u8]> {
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

    /// Whether its value is a client's own text, which `normalize` applies to.
    pub(crate) fn is_text(&self) -> bool {
        matches!(self, Self::Sent(_) | Self::Param(_) | Self::Jwt(_)) || self.is_in_body()
    }
}

/// A parameter as the lenient reading has it, so that `/users/Bob` counts with `/users/bob`.
fn folded_param(target: &Target, route: &Route, name: &str) -> Option<String> {
    let (request, path) = (&target.request, &target.request.path);
    let (policy, lenient) = (request.policy, path.as_read(Reading::Lenient));
    let alias = target.aliases.iter().find(|alias| std::ptr::eq(alias.route, route));
    let picked_by = match alias.filter(|alias| alias.reading == Reading::Lenient) {
        Some(alias) => Some(&*alias.path),
        None => Some(lenient).filter(|_| {
            path.has_one_reading()
                || policy.lenient_router.has(&policy.routes, route, &request.host, lenient)
        }),
    };
    let found = picked_by.and_then(|it| it.get(route.path.param(name, it, Reading::Lenient)?));
    let value = match found {
        Some(value) => value.to_owned(),
        None => {
            let range = route.path.param(name, path.as_read(Reading::Plain), Reading::Plain)?;
            path::lenient(path.raw_part(range)).split_off(1)
        }
    };
    Some(path::without_format(&value).into())
}

impl KeyRule {
    pub(crate) fn is_shared(&self) -> bool {
        self.parts.iter().all(KeyPart::is_shared)
    }

    pub(super) fn normalized<'v>(&self, part: &KeyPart, value: Cow<'v, [u8]>) -> Cow<'v, [u8]> {
        let usual = if part.is_in_body() { Normalize::Text } else { Normalize::None };
        match self.normalize.filter(|_| part.is_text()).unwrap_or(usual) {
            Normalize::None => value,
            way => way.apply(&String::from_utf8_lossy(&value)).into_bytes().into(),
        }
    }

    /// Each value that the upstream may see for a part. The address has none.
    pub(super) fn values<'t>(
        &self,
        part: &KeyPart,
        target: &'t Target,
        route: &'t Route,
        body: &[u8],
    ) -> Result<Values<'t>, Rejection> {
        let request = &target.request;
        let one = |text: Option<Cow<'t, str>>| text.map(bytes_of).into_iter().collect();
        let mut values: Values = match part {
            KeyPart::Json(field) | KeyPart::Form(field) => {
                let texts = match fields::texts(request.head, body, field) {
                    Err(_) if self.takes_unreadable => Vec::new(),
                    texts => texts?,
                };
                let values = texts.into_iter().map(|text| text.into_bytes().into());
                return the_one(values.map(|value| Ok(self.normalized(part, value))));
            }
            KeyPart::Sent(source) => source.values(request.head)?,
            KeyPart::Ip => Values::new(),
            KeyPart::Global => one(Some("".into())),
            KeyPart::Route => one(Some(route.name.as_str().into())),
            KeyPart::Host => one(Some((*request.host).into())),
            KeyPart::Method => {
                let names = request.methods().map(|it| it.as_str().to_ascii_uppercase());
                names.map(|name| name.into_bytes().into()).collect()
            }
            KeyPart::Path => {
                one(Some(path::without_format(request.path.as_read(Reading::Lenient)).into()))
            }
            KeyPart::Param(name) => one(folded_param(target, route, name).map(Cow::from)),
            KeyPart::Consumer => {
                one(request.identity().map(|_| request.consumer())?.map(Cow::from))
            }
            KeyPart::Jwt(claim) => {
                let claims = request.identity()?.claims.as_ref();
                one(claims.and_then(|claims| jwt::claim_text(claims, claim)))
            }
        };
        if part.is_text() {
            values.retain(|value| {
                *value = self.normalized(part, std::mem::take(value));
                !value.is_empty()
            });
        }
        Ok(values)
    }

    /// Feeds the key to `hasher`, and to a copy of it for each further value that a part has.
    /// There is none if a part is missing and the address does not stand in.
    pub(super) fn hash(
        &self,
        hasher: KeyHasher,
        target: &Target,
        route: &Route,
        body: &[u8],
    ) -> Result<SmallVec<[KeyHasher; 1]>, Rejection> {
        let mut hashers = SmallVec::from_buf([hasher]);
        for part in &self.parts {
            let values = match part {
                KeyPart::Ip => Values::new(),
                _ => self.values(part, target, route, body)?,
            };
            if values.is_empty() {
                if *part != KeyPart::Ip && self.on_missing != OnMissing::Ip {
                    return Ok(SmallVec::new());
                }
                hashers.iter_mut().for_each(|it| self.hash_address(it, target.request.client));
                continue;
            }
            // Whoever can choose their name in a token must not become a listed consumer.
            let is_token_owner =
                *part == KeyPart::Consumer && target.request.identity()?.consumer.is_none();
            let tag = if is_token_owner { Tag::TokenOwner } else { Tag::Text };
            let count = hashers.len();
            if count * values.len() > MAX_KEYS {
                return Err(GIVEN_TWICE);
            }
            for copied in 0..count * (values.len() - 1) {
                hashers.push(hashers[copied].clone());
            }
            for (position, hasher) in hashers.iter_mut().enumerate() {
                hasher.part(tag as u8, &values[position / count]);
            }
        }
        Ok(hashers)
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
