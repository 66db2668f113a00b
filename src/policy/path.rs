//! The two readings of a path, so that no spelling escapes a limit.

use std::borrow::Cow;
use std::ops::Range;

use percent_encoding::percent_decode_str;

use super::Rejection;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reading {
    /// Percent-decoded except `%2F`, with slashes merged and dot segments resolved.
    Plain,
    /// Also without letter case, `;parameters` or a trailing slash; `%2F` and `\` are slashes.
    Lenient,
}

pub(crate) struct Path<'h> {
    /// What the upstream gets: the client's own bytes, with dot segments resolved.
    pub(crate) raw: Cow<'h, str>,
    plain: Cow<'h, str>,
    lenient: Cow<'h, str>,
}

pub(super) const HIDDEN_DOTS: Rejection = Rejection::Malformed("the path hides a dot segment");

impl<'h> Path<'h> {
    pub(super) fn read(raw: &'h str) -> Result<Self, Rejection> {
        if !raw.starts_with('/') {
            return Err(Rejection::Malformed("the request target is not a path"));
        }
        if let Some(lenient) = lenient_if_plain(raw) {
            return Ok(Self { raw: raw.into(), plain: raw.into(), lenient });
        }
        let is_escape = |after: &str| {
            let digits = after.get(..2);
            digits.is_some_and(|hex| hex != "00" && hex.bytes().all(|b| b.is_ascii_hexdigit()))
        };
        if !raw.split('%').skip(1).all(is_escape) {
            return Err(Rejection::Malformed("the path has a bad percent escape"));
        }
        let raw = resolve_dots(raw);
        if has_dot_segment(&raw) {
            return Err(HIDDEN_DOTS);
        }
        Ok(Self { plain: plain(&raw).into(), lenient: lenient(&raw).into(), raw })
    }

    pub(super) fn has_one_reading(&self) -> bool {
        matches!(self.lenient, Cow::Borrowed(_))
    }

    pub(super) fn as_read(&self, reading: Reading) -> &str {
        match reading {
            Reading::Plain => &self.plain,
            Reading::Lenient => &self.lenient,
        }
    }

    /// The client's own bytes for a part of the plain reading.
    pub(super) fn raw_part(&self, part: Range<usize>) -> &str {
        let raw_offset = |offset| {
            let mut units = plain_bytes(&self.raw);
            units.nth(offset).map_or(self.raw.len(), |(raw_offset, _)| raw_offset)
        };
        self.raw.get(raw_offset(part.start)..raw_offset(part.end)).unwrap_or_default()
    }
}

/// The lenient reading of a path that is its own plain one. Most are, and most need no copy.
fn lenient_if_plain(path: &str) -> Option<Cow<'_, str>> {
    let (mut previous, mut has_capitals) = (0, false);
    for byte in path.bytes() {
        let after_slash = std::mem::replace(&mut previous, byte) == b'/';
        match byte {
            b'%' | b';' | b'\\' | 0x80.. => return None,
            b'/' | b'.' if after_slash => return None,
            b'A'..=b'Z' => has_capitals = true,
            _ => {}
        }
    }
    Some(match path.strip_suffix('/').filter(|rest| !rest.is_empty()) {
        None if !has_capitals => path.into(),
        trimmed => trimmed.unwrap_or(path).to_ascii_lowercase().into(),
    })
}

fn resolve_dots(raw: &str) -> Cow<'_, str> {
    let is = |dots: &str, segment: &str| percent_decode_str(segment).eq(dots.bytes());
    if !raw.split('/').any(|segment| is(".", segment) || is("..", segment)) {
        return raw.into();
    }
    let mut kept = Vec::new();
    let mut ends_in_slash = false;
    for segment in raw.split('/') {
        ends_in_slash = segment.is_empty() || is(".", segment) || is("..", segment);
        if is("..", segment) {
            kept.pop();
        } else if !ends_in_slash {
            kept.push(segment);
        }
    }
    if ends_in_slash {
        kept.push("");
    }
    format!("/{}", kept.join("/")).into()
}

/// Each byte of the plain reading, with the offset in `raw` that it comes from.
fn plain_bytes(raw: &str) -> impl Iterator<Item = (usize, u8)> {
    let bytes = raw.as_bytes();
    let mut next = 0;
    std::iter::from_fn(move || {
        let (offset, byte) = (next, *bytes.get(next)?);
        next += 1;
        if byte == b'/' {
            next += bytes[next..].iter().take_while(|byte| **byte == b'/').count();
        } else if byte == b'%' {
            let hex = raw.get(next..next + 2).and_then(|hex| u8::from_str_radix(hex, 16).ok());
            if let Some(decoded) = hex.filter(|decoded| *decoded != b'/') {
                next += 2;
                return Some((offset, decoded));
            }
        } else if byte == b'f' && bytes[..offset].ends_with(b"%2") {
            return Some((offset, b'F'));
        }
        Some((offset, byte))
    })
}

pub(super) fn plain(raw: &str) -> String {
    let decoded: Vec<u8> = plain_bytes(raw).map(|(_, byte)| byte).collect();
    let mut text = String::with_capacity(decoded.len());
    for chunk in decoded.utf8_chunks() {
        text.push_str(chunk.valid());
        // One stand-in for each stray byte keeps the offsets that `raw_part` relies on.
        text.extend(chunk.invalid().iter().map(|_| '\x1a'));
    }
    text
}

pub(super) fn lenient(raw: &str) -> String {
    let mut text = String::with_capacity(raw.len());
    // Some servers cut parameters before they decode and some after, so both are cut.
    for segment in raw.split('/').map(without_parameters) {
        let decoded = percent_decode_str(segment).decode_utf8_lossy();
        for part in decoded.split(['/', '\\']).map(without_parameters) {
            if !part.is_empty() {
                text.push('/');
                text.extend(part.chars().flat_map(char::to_lowercase));
            }
        }
    }
    if text.is_empty() { "/".into() } else { text }
}

fn without_parameters(segment: &str) -> &str {
    segment.split_once(';').map_or(segment, |(before, _)| before)
}

/// It looks inside `;parameters` too: a server that knows of none finds the dots in `/a;%2F..`.
pub(super) fn has_dot_segment(raw: &str) -> bool {
    let decoded = percent_decode_str(raw).decode_utf8_lossy();
    decoded.split(['/', '\\']).map(without_parameters).any(|part| part == "." || part == "..")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn each_reading_ignores_what_it_should() {
        for (sent, raw, plain, lenient) in [
            ("/", "/", "/", "/"),
            ("/api//login", "/api//login", "/api/login", "/api/login"),
            ("/x/../api/./login", "/api/login", "/api/login", "/api/login"),
            ("/a/%2e%2E/b%20c", "/b%20c", "/b c", "/b c"),
            ("/a/b/..", "/a/", "/a/", "/a"),
            ("/../..", "/", "/", "/"),
            ("/Api/Login", "/Api/Login", "/Api/Login", "/api/login"),
            ("/api/login/", "/api/login/", "/api/login/", "/api/login"),
            ("/API/%6cogin/", "/API/%6cogin/", "/API/login/", "/api/login"),
            ("/api%2flogin;a", "/api%2flogin;a", "/api%2Flogin;a", "/api/login"),
            ("/api\\login", "/api\\login", "/api\\login", "/api/login"),
            ("/.well-known/%ff", "/.well-known/%ff", "/.well-known/\x1a", "/.well-known/\u{fffd}"),
        ] {
            let path = Path::read(sent).unwrap();
            assert_eq!((&*path.raw, &*path.plain, &*path.lenient), (raw, plain, lenient));
        }
    }

    #[test]
    fn hidden_dots_and_bad_escapes_are_refused() {
        for sent in ["/a/..;/b", "/a%2F..%2Fb", "/a\\..\\b", "/a/.%3b", "/%", "/%zz", "/%00", "*"] {
            assert!(Path::read(sent).is_err(), "{sent}");
        }
    }

    #[test]
    fn dots_do_not_hide_in_parameters() {
        for sent in ["/a;%2F..%2Fadmin", "/a;b%5c.", "/a;\\%2e.;c/admin"] {
            assert_eq!(Path::read(sent).err(), Some(HIDDEN_DOTS), "{sent}");
        }
        assert_eq!(Path::read("/a;next=%2Fb..c").unwrap().lenient, "/a");
    }

    proptest! {
        #![proptest_config(seeded(2000))]
        #[test]
        fn the_upstream_gets_a_path_that_reads_the_same(
            sent in r"/(/|\.|\.\.|a|B|é|%2e|%2f|%41|%c3|%a9|%25|;|\\){0,12}"
        ) {
            if let Ok(path) = Path::read(&sent) {
                let again = Path::read(&path.raw).unwrap();
                prop_assert_eq!((&again.raw, &again.plain), (&path.raw, &path.plain));
                prop_assert_eq!(&path.plain, &plain(&path.raw));
                prop_assert_eq!(&path.lenient, &lenient(&path.raw));
                prop_assert!(!path.has_one_reading() || path.lenient == path.plain);
                prop_assert_eq!(path.raw_part(0..path.plain.len()), &path.raw);
            }
        }
    }
}
