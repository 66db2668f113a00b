//! A field of a JSON object.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::name::{NOT_TEXT, is_named, shortest_spelling};
use crate::policy::Rejection;

/// A key that is given more often is refused, before any of its values is normalized.
pub(in crate::policy) const MAX_VALUES: usize = 8;
/// No more are kept, however many a large body has.
pub(super) const MAX_FOUND: usize = 16 * 1024;

pub(super) fn add_values(
    body: &[u8],
    field: &str,
    values: &mut Vec<Cow<'_, [u8]>>,
) -> Result<(), Rejection> {
    const INVALID: Rejection = Rejection::Malformed("the body is not a valid JSON object in UTF-8");
    // Some applications take a list of pairs, or of values in order, for an object.
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(INVALID);
    }
    let mut found = Found::default();
    let mut reader = serde_json::Deserializer::from_slice(body);
    let seed = Field { path: Some(field), found: &mut found };
    seed.deserialize(&mut reader).and_then(|()| reader.end()).map_err(|_| INVALID)?;
    values.extend(found.texts.into_iter().map(|text| text.into_bytes().into()));
    if found.has_structure { Err(NOT_TEXT) } else { Ok(()) }
}

#[derive(Default)]
struct Found {
    texts: Vec<String>,
    /// JavaScript takes `["pat"]` for `"pat"`, and a database may take `{"$eq": "pat"}` so.
    has_structure: bool,
}

/// Collects every value of one field, where a map would keep only the last of a repeated one.
struct Field<'a> {
    /// The dotted names still to go down; `None` once at the field.
    path: Option<&'a str>,
    found: &'a mut Found,
}

impl Field<'_> {
    fn found<E>(self, value: impl fmt::Display) -> Result<(), E> {
        if self.path.is_none() && self.found.texts.len() < MAX_FOUND {
            self.found.texts.push(value.to_string());
        }
        Ok(())
    }
}

/// What is left of `path` below `name`, if it leads there. A name may itself hold dots.
fn below<'p>(path: &'p str, name: &str) -> Option<Option<&'p str>> {
    let splits = path.match_indices('.').map(|(dot, _)| (&path[..dot], Some(&path[dot + 1..])));
    let mut ways = splits.chain([(path, None)]);
    ways.find(|(step, _)| is_named(name, step) == Ok(true)).map(|(_, rest)| rest)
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
        self.found.has_structure |= self.path.is_none();
        let shortest =
            self.path.and_then(|path| path.split('.').next()).map_or(0, shortest_spelling);
        while let Some(name) = map.next_key::<String>()? {
            match self.path.filter(|_| name.len() >= shortest).and_then(|path| below(path, &name)) {
                Some(path) => map.next_value_seed(Field { path, found: self.found })?,
                None => map.next_value::<IgnoredAny>().map(drop)?,
            }
        }
        Ok(())
    }

    fn visit_seq<S: SeqAccess<'de>>(self, items: S) -> Result<(), S::Error> {
        self.found.has_structure = true;
        IgnoredAny.visit_seq(items).map(drop)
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
        // `1e308` has 309 digits. By now a key is refused, and no number names a method.
        if self.found.texts.len() > MAX_VALUES { Ok(()) } else { self.found(value) }
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.found(value)
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.found("")
    }
}
