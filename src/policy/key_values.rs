//! The keys that a request has under a limit.

use std::borrow::Cow;

use http::header::COOKIE;
use smallvec::SmallVec;

use super::key::Tag;
use super::memo::Part;
use super::path::{self, Reading};
use super::source::{GIVEN_TWICE, Values, the_one};
use super::{Attribute, KeyRule, OnMissing, Rejection, Route, Scope, Source, Target, fields};
use crate::limit::KeyHasher;

/// The most counts of one limit that a request can fall under.
const MAX_KEYS: usize = 16;
/// So that normalizing a field takes little time, however large the body is.
const LONGEST_FIELD: usize = 64 * 1024;

impl KeyRule {
    /// Each value that the upstream may see for a part. The address has none.
    pub(super) fn values<'t>(
        &self,
        part: &Attribute,
        target: &'t Target,
        route: &'t Route,
        body: &[u8],
    ) -> Result<Values<'t>, Rejection> {
        let head = target.request.head;
        let searched = match part {
            Attribute::Json(_) | Attribute::Form(_) | Attribute::Sent(Source::Query(_)) => {
                body.len() + head.uri.query().map_or(0, str::len)
            }
            Attribute::Sent(Source::Cookie(_)) => {
                head.headers.get_all(COOKIE).iter().map(|line| line.len()).sum()
            }
            _ => 0,
        };
        let asked = || Part {
            attribute: part.to_string(),
            normalize: self.normalize,
            takes_unreadable: self.takes_unreadable,
            body_read: body.len(),
        };
        target.request.memo.values(asked, searched, || self.read(part, target, route, body))
    }

    fn read<'t>(
        &self,
        part: &Attribute,
        target: &'t Target,
        route: &'t Route,
        body: &[u8],
    ) -> Result<Values<'t>, Rejection> {
        let request = &target.request;
        let mut values: Values = match part {
            Attribute::Json(field) | Attribute::Form(field) => {
                let texts = match fields::texts(request.head, body, field) {
                    Err(_) if self.takes_unreadable => Vec::new(),
                    texts => texts?,
                };
                if texts.len() > fields::MAX_VALUES {
                    return Err(Rejection::Malformed("a key is given too many times"));
                }
                if texts.iter().any(|text| text.len() > LONGEST_FIELD) {
                    return Err(Rejection::Malformed(
                        "a field that a limit counts by is over 64 KiB",
                    ));
                }
                let values = texts.into_iter().map(|text| text.into_bytes().into());
                return the_one(values.map(|value| Ok(self.normalized(part, value))));
            }
            Attribute::Sent(source) => source.values(request.head)?,
            Attribute::Ip => Values::new(),
            Attribute::Method => {
                let names = request.methods().map(|it| it.as_str().to_ascii_uppercase());
                names.map(|name| name.into_bytes().into()).collect()
            }
            Attribute::Path => {
                let path = path::without_format(request.path.as_read(Reading::Lenient));
                Values::from_buf([path.as_bytes().into()])
            }
            Attribute::Param(name) => {
                let value = folded_param(target, route, name);
                value.into_iter().map(|it| Cow::from(it.into_bytes())).collect()
            }
            _ => {
                if part.needs_identity() && request.approved_consumer().is_none() {
                    request.identity()?;
                }
                part.values(Scope { request, route: Some((&route.name, &route.path)) })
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
                Attribute::Ip => Values::new(),
                _ => self.values(part, target, route, body)?,
            };
            if values.is_empty() {
                if *part != Attribute::Ip && self.on_missing != OnMissing::Ip {
                    return Ok(SmallVec::new());
                }
                hashers.iter_mut().for_each(|it| self.hash_address(it, target.request.client));
                continue;
            }
            // Whoever can choose their name in a token must not become a listed consumer.
            let is_token_owner = *part == Attribute::Consumer
                && target.request.approved_consumer().is_none()
                && target.request.identity()?.consumer.is_none();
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
}

/// A parameter as the lenient reading has it, so that `/users/Bob` counts with `/users/bob`.
fn folded_param(target: &Target, route: &Route, name: &str) -> Option<String> {
    let (request, path) = (&target.request, &target.request.path);
    let (policy, lenient) = (target.policy, path.as_read(Reading::Lenient));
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
