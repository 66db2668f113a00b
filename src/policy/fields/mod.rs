//! Finds a named field wherever an application may: in JSON, a form, multipart or the query.
//!
//! Parsers differ at the edges. Where they could find different values, all are returned or the
//! body is refused, so that no request names one account to us and another to the upstream.

mod form;
mod json;
mod media_type;
mod multipart;
mod name;

use std::borrow::Cow;

use http::header::CONTENT_ENCODING;
use http::request::Parts;
use memchr::memmem;

use super::Rejection;
use media_type::OTHER_FORMAT;
use media_type::{Format, MediaType};

pub(super) use form::values as in_form;
use json::MAX_FOUND;
pub(super) use json::MAX_VALUES;
pub(super) use name::{is_named, shortest_spelling};

/// Every value of the field, in the body and in the query.
pub(super) fn texts(head: &Parts, body: &[u8], field: &str) -> Result<Vec<String>, Rejection> {
    let mut values = Vec::new();
    in_body(head, body, field, &mut values)?;
    for value in in_form(head.uri.query().unwrap_or_default().as_bytes(), field) {
        values.push(value?);
    }
    let decode = |value: Cow<[u8]>| match String::from_utf8(value.into_owned()) {
        Ok(text) => Ok(text),
        Err(error) if MediaType::of(&head.headers)?.is_latin1 => {
            Ok(error.as_bytes().iter().copied().map(char::from).collect())
        }
        Err(_) => Err(Rejection::Malformed("a field that a limit counts by is not in UTF-8")),
    };
    values.into_iter().map(decode).collect()
}

/// Whether an application would look for a form's fields in the body.
pub(super) fn is_form(head: &Parts) -> bool {
    let format = MediaType::of(&head.headers).map(|stated| stated.format);
    !matches!(format, Ok(Format::Json | Format::Other))
}

/// What the field may be in a form whose type cannot be read: its values, and the first word of any
/// part that may have its name.
pub(super) fn in_unclear_form<'b>(head: &Parts, body: &'b [u8], field: &str) -> Vec<Cow<'b, [u8]>> {
    if MediaType::of(&head.headers).is_ok() {
        return Vec::new();
    }
    let (mut values, mut rest): (Vec<_>, _) =
        (in_form(body, field).flatten().take(MAX_FOUND).collect(), body);
    let after = |text: &'b [u8], mark: &[u8]| Some(&text[memmem::find(text, mark)? + mark.len()..]);
    while values.len() < MAX_FOUND
        && let Some(value) = after(rest, field.as_bytes()).and_then(|it| after(it, b"\r\n\r\n"))
    {
        let length = value.iter().take_while(|byte| byte.is_ascii_graphic()).count();
        values.push(value[..length].into());
        rest = &value[length..];
    }
    values
}

/// Adds the field's values, up to the place where the body cannot be read.
pub(super) fn in_body<'b>(
    head: &Parts,
    body: &'b [u8],
    field: &str,
    values: &mut Vec<Cow<'b, [u8]>>,
) -> Result<(), Rejection> {
    if body.is_empty() {
        return Ok(());
    }
    check_uncompressed(head)?;
    let (format, body) = (MediaType::of(&head.headers)?.format, without_byte_order_mark(body));
    // Many applications read JSON whatever the stated type is.
    let is_json = match format {
        Format::Json => true,
        Format::Form | Format::Multipart(_) => !form::may_start(body),
        Format::Other => body.trim_ascii_start().starts_with(b"{"),
    };
    let outcome = if is_json { json::add_values(body, field, values) } else { Ok(()) };
    match format {
        Format::Form => {
            in_form(body, field)
                .take(MAX_FOUND)
                .try_for_each(|value| value.map(|value| values.push(value)))?;
        }
        Format::Multipart(boundary) => multipart::add_values(body, boundary, field, values)?,
        Format::Other if !is_json => {
            return Err(OTHER_FORMAT);
        }
        Format::Json | Format::Other => {}
    }
    outcome
}

pub(super) fn check_uncompressed(head: &Parts) -> Result<(), Rejection> {
    let mut encodings = head.headers.get_all(CONTENT_ENCODING).into_iter();
    if encodings.any(|name| !name.is_empty() && !name.as_bytes().eq_ignore_ascii_case(b"identity"))
    {
        return Err(Rejection::Unsupported("a limit must read the body, so send it uncompressed"));
    }
    Ok(())
}

fn without_byte_order_mark(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}
