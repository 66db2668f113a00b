//! A field of `multipart/form-data`.
//!
//! A parser for applications skips what it does not understand, and each skips something else.
//! This one takes only what they all read alike.

use std::borrow::Cow;

use memchr::memmem;

use super::is_named;
use super::json::MAX_FOUND;
use super::media_type::{MediaType, is_latin1, unquoted};
use crate::policy::Rejection;

const MAX_PART_HEADERS: usize = 8;
const MALFORMED: Rejection =
    Rejection::Malformed("the multipart body is malformed, or can be read in more than one way");

pub(super) fn add_values<'b>(
    body: &'b [u8],
    boundary: &str,
    field: &str,
    values: &mut Vec<Cow<'b, [u8]>>,
) -> Result<(), Rejection> {
    // Django ends a part at this text wherever it stands, not only at the start of a line.
    let delimiter = format!("--{boundary}");
    let mut delimiters = memmem::find_iter(body, &delimiter);
    let first = delimiters.next().filter(|at| body[..*at].trim_ascii().is_empty());
    let mut start = first.ok_or(MALFORMED)? + delimiter.len();
    for end in delimiters {
        let part = body[start..end].strip_prefix(b"\r\n").and_then(|it| it.strip_suffix(b"\r\n"));
        let value = value_in(part.ok_or(MALFORMED)?, field)?;
        values.extend(value.filter(|_| values.len() < MAX_FOUND).map(Cow::from));
        start = end + delimiter.len();
    }
    if body[start..].trim_ascii_end() == b"--" { Ok(()) } else { Err(MALFORMED) }
}

fn value_in<'b>(part: &'b [u8], field: &str) -> Result<Option<&'b [u8]>, Rejection> {
    let mut slots = [httparse::EMPTY_HEADER; MAX_PART_HEADERS];
    let Ok(httparse::Status::Complete((length, headers))) =
        httparse::parse_headers(part, &mut slots)
    else {
        return Err(MALFORMED);
    };
    // httparse ends a line at a bare LF too, and others do not.
    if memchr::memchr_iter(b'\n', &part[..length]).any(|at| !part[..at].ends_with(b"\r")) {
        return Err(MALFORMED);
    }
    let (mut name, mut media_type, mut is_encoded) = (None, Ok(()), false);
    for header in headers {
        let value = String::from_utf8_lossy(header.value);
        match &*header.name.to_ascii_lowercase() {
            "content-disposition" if name.is_none() => name = Some(name_in(&value)?.to_owned()),
            // Rack looks for a name in all of a part's headers.
            _ if value.to_ascii_lowercase().contains("name") => return Err(MALFORMED),
            "content-type" => media_type = media_type.and(MediaType::parse(header.value).map(drop)),
            "content-transfer-encoding" => {
                is_encoded |= !["7bit", "8bit", "binary"].contains(&&*value.to_ascii_lowercase());
            }
            _ => {}
        }
    }
    let (name, value) = (name.ok_or(MALFORMED)?, &part[length..]);
    if name == "_charset_" {
        is_latin1(&String::from_utf8_lossy(value))?;
    }
    if !is_named(&name, field)? {
        return Ok(None);
    }
    if is_encoded {
        return Err(Rejection::Unsupported(
            "a field that a limit counts by has a transfer encoding",
        ));
    }
    media_type.map(|()| Some(value))
}

/// The one plain `name` of a `Content-Disposition`. A file's own name must not pass for it.
fn name_in(disposition: &str) -> Result<&str, Rejection> {
    let mut name = None;
    for piece in disposition.split(';').skip(1) {
        let (key, value) = piece.split_once('=').unwrap_or((piece, ""));
        let key = key.trim().to_ascii_lowercase();
        if key == "name" && name.is_none() {
            name = Some(plain_name(value.trim()).ok_or(MALFORMED)?);
        } else if key.starts_with("name") || value.to_ascii_lowercase().contains("name=") {
            return Err(MALFORMED);
        }
    }
    name.ok_or(MALFORMED)
}

/// Parsers undo escapes in different ways, and end a name without quotes at different signs.
fn plain_name(value: &str) -> Option<&str> {
    let name = unquoted(value);
    let in_token = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.[]".contains(&byte);
    let is_plain = match name.len() < value.len() {
        true => !name.contains(['"', '\\', '%', '=']),
        false => name.bytes().all(in_token),
    };
    is_plain.then_some(name)
}
