//! Keys in a request's body. Values are trimmed and case-folded, as logins treat them.

use std::borrow::Cow;
use std::fmt;

use http::header::CONTENT_TYPE;
use http::request::Parts;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::Rejection;
use super::key::the_one;

type Found = Result<Option<Cow<'static, [u8]>>, Rejection>;

pub(super) fn form(head: &Parts, body: &[u8], field: &str) -> Found {
    the_one(form_values(head, body, field))
}

/// The body is read as JSON whatever its stated type, as many servers do.
pub(super) fn json(head: &Parts, body: &[u8], field: &str) -> Found {
    let mut values = Vec::new();
    let mut reader = serde_json::Deserializer::from_slice(body);
    let is_json = Field { path: Some(field), values: &mut values }.deserialize(&mut reader).is_ok();
    if !is_json || values.is_empty() {
        return Ok(None);
    }
    // A body can be valid as both, and name one user to us and another to the upstream.
    the_one(values.into_iter().chain(form_values(head, body, field)))
}

fn form_values(head: &Parts, body: &[u8], field: &str) -> impl Iterator<Item = Cow<'static, [u8]>> {
    let is_form = head.headers.get(CONTENT_TYPE).is_none_or(|stated| {
        let media_type = stated.as_bytes().split(|byte| *byte == b';').next().unwrap_or_default();
        media_type.trim_ascii().eq_ignore_ascii_case(b"application/x-www-form-urlencoded")
    });
    let pairs = form_urlencoded::parse(if is_form { body } else { &[] });
    pairs.filter(move |(name, _)| name.eq_ignore_ascii_case(field)).map(|(_, value)| fold(&value))
}

pub(super) fn fold(value: &str) -> Cow<'static, [u8]> {
    // By way of capitals, so that `ß`, `ſ` and the final sigma meet their other forms.
    value.trim().to_uppercase().to_lowercase().into_bytes().into()
}

/// Collects every value of one field, where a map would keep only the last of a repeated one.
struct Field<'a> {
    /// The dotted names still to go down; `None` once at the field.
    path: Option<&'a str>,
    values: &'a mut Vec<Cow<'static, [u8]>>,
}

impl Field<'_> {
    fn found<E>(self, value: impl fmt::Display) -> Result<(), E> {
        if self.path.is_none() {
            self.values.push(fold(&value.to_string()));
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Field<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Field<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<(), M::Error> {
        let step = self.path.map(|path| match path.split_once('.') {
            Some((wanted, rest)) => (fold(wanted), Some(rest)),
            None => (fold(path), None),
        });
        while let Some(name) = map.next_key::<String>()? {
            match &step {
                // Go and .NET match names whatever their case.
                Some((wanted, path)) if fold(&name) == *wanted => {
                    map.next_value_seed(Field { path: *path, values: self.values })?;
                }
                _ => map.next_value::<IgnoredAny>().map(drop)?,
            }
        }
        self.found("")
    }

    fn visit_seq<S: SeqAccess<'de>>(self, items: S) -> Result<(), S::Error> {
        IgnoredAny.visit_seq(items)?;
        self.found("")
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<(), E> {
        self.found(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.found(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.found(value)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        self.found(value)
    }

    fn visit_bool<E: Error>(self, _: bool) -> Result<(), E> {
        self.found("")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.found("")
    }
}
