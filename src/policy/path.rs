//! The readings of a path, so that no spelling escapes a limit.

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

#[derive(Default)]
pub(crate) struct Path<'h> {
    /// What the upstream gets: the client's own bytes, with dot segments resolved.
    pub(crate) raw: Cow<'h, str>,
    plain: Cow<'h, str>,
    lenient: Cow<'h, str>,
    /// What other lenient servers make of it, where that differs, and whether that is loose.
    others: Vec<(String, bool)>,
}

/// A path that some lenient server takes the request's for.
#[derive(Clone, Copy)]
pub(super) struct Spelling<'a> {
    pub(super) text: &'a str,
    /// Few servers read it so. It can narrow the request's route, but not replace it.
    pub(super) is_loose: bool,
}

pub(super) const HIDDEN_DOTS: Rejection = Rejection::Malformed("the path hides a dot segment");

impl<'h> Path<'h> {
    pub(super) fn read(raw: &'h str) -> Result<Self, Rejection> {
        if !raw.starts_with('/') {
            return Err(Rejection::Malformed("the request target is not a path"));
        }
        if let Some(lenient) = lenient_if_plain(raw) {
            return Ok(Self { raw: raw.into(), plain: raw.into(), lenient, others: Vec::new() });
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
        let (plain, lenient) = (plain(&raw), lenient(&raw));
        let decoded = percent_decode_str(&raw).decode_utf8_lossy();
        let parts = || decoded.split(['/', '\\']).map(without_parameters);
        let mut others = Vec::new();
        for (text, is_loose) in [
            // Where parameters are cut only after decoding, `/;%2Fa` is `/a`.
            (in_lower_case(parts()), false),
            // Express ignores letter case, and keeps a `%2F` within its segment.
            (in_lower_case(plain.split('/')), true),
            (in_lower_case(parts().map(trimmed_in_capitals)), true),
        ] {
            if text != lenient && others.iter().all(|(other, _)| *other != text) {
                others.push((text, is_loose));
            }
        }
        Ok(Self { plain: plain.into(), lenient: lenient.into(), others, raw })
    }

    /// The lenient reading first. Each is followed by itself without a suffix such as `.json`.
    pub(super) fn spellings(&self) -> impl Iterator<Item = Spelling<'_>> {
        let others = self.others.iter().map(|(text, is_loose)| (text.as_str(), *is_loose));
        std::iter::once((&*self.lenient, false)).chain(others).flat_map(|(text, is_loose)| {
            let stems = stems(text).map(|text| Spelling { text, is_loose: true });
            std::iter::once(Spelling { text, is_loose }).chain(stems)
        })
    }

    pub(super) fn has_one_reading(&self) -> bool {
        matches!(self.lenient, Cow::Borrowed(text) if stems(text).next().is_none())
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

fn in_lower_case(segments: impl Iterator<Item = impl AsRef<str>>) -> String {
    let mut text = String::new();
    for segment in segments.filter(|segment| !segment.as_ref().is_empty()) {
        text.push('/');
        text.extend(segment.as_ref().chars().flat_map(char::to_lowercase));
    }
    if text.is_empty() { "/".into() } else { text }
}

/// Spring trims a segment's spaces, Windows its final dots, and Java takes `ı` for `i`.
fn trimmed_in_capitals(segment: &str) -> String {
    let is_blank = |sign: char| sign.is_whitespace() || sign.is_control();
    let trimmed = segment.trim_start_matches(is_blank);
    trimmed.trim_end_matches(|sign| is_blank(sign) || sign == '.').to_uppercase()
}

/// Rails cuts the last segment at its last dot, and Spring at its first.
fn stems(path: &str) -> impl Iterator<Item = &str> {
    let last = path.bytes().rposition(|byte| byte == b'.' || byte == b'/');
    let last = last.filter(|at| path.as_bytes()[*at] == b'.' && !path[..*at].ends_with('/'));
    let first = last.and_then(|last| {
        let start = path[..last].rfind('/')? + 1;
        path[start..last].find('.').filter(|at| *at > 0).map(|at| start + at)
    });
    last.into_iter().chain(first).map(|end| &path[..end])
}

/// For keys, which must keep `john.doe` apart from `john.smith`, only these are suffixes.
pub(super) fn without_format(lenient: &str) -> &str {
    let stem = [".json", ".xml", ".html"].into_iter().find_map(|it| lenient.strip_suffix(it));
    stem.filter(|stem| !stem.is_empty() && !stem.ends_with('/')).unwrap_or(lenient)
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
    use crate::tools::testing::seeded;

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
    fn each_server_that_reads_a_path_otherwise_adds_a_spelling() {
        for (sent, expected) in [
            ("/a/b", &["/a/b"][..]),
            ("/v1.0/b", &["/v1.0/b"]),
            ("/a/.env", &["/a/.env"]),
            ("/A/b.tar.gz/", &["/a/b.tar.gz", "/a/b.tar", "/a/b"]),
            ("/;%2Fa", &["/", "/a", "/;%2fa"]),
            ("/a%2Fb/C", &["/a/b/c", "/a%2fb/c"]),
            ("/adm%C4%B1n%20", &["/admın ", "/admin"]),
        ] {
            let path = Path::read(sent).unwrap();
            assert_eq!(path.spellings().map(|it| it.text).collect::<Vec<_>>(), expected);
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
