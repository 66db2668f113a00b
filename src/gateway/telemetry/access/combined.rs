//! Apache's and nginx's combined line, followed by the route, the decision, the limit and the wait.

use http::header::{REFERER, USER_AGENT};

use super::entry::{Entry, protocol};
use super::text::{self, LONGEST_PATH, LONGEST_TEXT, Second, cut};
use crate::policy::{Attribute, Scope};

thread_local! {
    static SECOND: Second<20> = const { Second::new() };
}

pub(super) fn write(out: &mut Vec<u8>, scope: Scope, entry: &Entry, limit: Option<&str>) {
    let head = scope.request.head;
    out.extend_from_slice(&Attribute::Ip.value(scope).unwrap_or_default());
    out.extend_from_slice(b" - - [");
    out.extend_from_slice(&SECOND.with(|second| second.text(entry.arrived, "%d/%b/%Y:%H:%M:%S")));
    out.extend_from_slice(b" +0000] \"");
    escaped(out, cut(head.method.as_str().as_bytes(), LONGEST_TEXT));
    out.push(b' ');
    escaped(out, cut(head.uri.path().as_bytes(), LONGEST_PATH));
    out.push(b' ');
    out.extend_from_slice(protocol(head.version).as_bytes());
    out.extend_from_slice(b"\" ");
    text::number(out, entry.status.into());
    out.push(b' ');
    text::number(out, entry.bytes);

    out.extend_from_slice(b" \"");
    let referer = head.headers.get(REFERER).map_or(&b"-"[..], |line| line.as_bytes());
    without_secrets(referer).into_iter().for_each(|part| escaped(out, cut(part, LONGEST_TEXT)));
    out.extend_from_slice(b"\" \"");
    escaped(
        out,
        head.headers.get(USER_AGENT).map_or(b"-", |line| cut(line.as_bytes(), LONGEST_TEXT)),
    );
    out.extend_from_slice(b"\" \"");
    escaped(out, scope.route.map_or("-", |(name, _)| name).as_bytes());
    out.extend_from_slice(b"\" ");
    for word in [entry.outcome.name(), limit.unwrap_or("-")] {
        out.extend_from_slice(word.as_bytes());
        out.push(b' ');
    }
    text::milliseconds(out, entry.waited.unwrap_or(0));
    out.push(b'\n');
}

/// As nginx does it.
fn escaped(out: &mut Vec<u8>, value: &[u8]) {
    if text::is_plain(value) {
        return out.extend_from_slice(value);
    }
    for &byte in value {
        if text::is_plain_byte(byte) {
            out.push(byte);
        } else {
            let digit = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
            out.extend_from_slice(&[b'\\', b'x', digit(byte >> 4), digit(byte & 15)]);
        }
    }
}

/// What stands before a URL's user and password, and between them and its query or fragment.
fn without_secrets(url: &[u8]) -> [&[u8]; 2] {
    let url = &url[..memchr::memchr2(b'?', b'#', url).unwrap_or(url.len())];
    let slashes = memchr::memchr(b'/', url).filter(|first| url.get(first + 1) == Some(&b'/'));
    let (scheme, rest) = url.split_at(slashes.map_or(0, |first| first + 2));
    let authority = &rest[..memchr::memchr(b'/', rest).unwrap_or(rest.len())];
    [scheme, &rest[memchr::memrchr(b'@', authority).map_or(0, |at| at + 1)..]]
}
