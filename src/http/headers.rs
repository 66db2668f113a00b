//! The rules for header fields that hold in both directions.

use http::{HeaderMap, HeaderName};

/// The largest head, in either direction and on either protocol.
pub(crate) const LARGEST_HEAD: usize = 64 * 1024;

pub(crate) const MAX_HEADERS: usize = 256;

pub(crate) fn remove_fields(fields: &mut HeaderMap, is_unwanted: impl Fn(&HeaderName) -> bool) {
    let unwanted: Vec<_> = fields.keys().filter(|name| is_unwanted(name)).cloned().collect();
    unwanted.into_iter().for_each(|name| _ = fields.remove(name));
}

/// The fields that always describe one connection only.
pub(crate) fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    )
}

/// The items of a comma-separated value.
pub(crate) fn tokens(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii).filter(|token| !token.is_empty())
}

/// Digits alone, as any reader of the header would take them.
pub(crate) fn content_length(value: &[u8]) -> Option<u64> {
    let digits = str::from_utf8(value).ok().filter(|text| !text.starts_with(['+', '-']))?;
    digits.parse::<i64>().ok()?.try_into().ok()
}

/// One line of an HTTP/1 head. Inlined, a constant name is a few stores in place of a call.
#[inline(always)]
pub(crate) fn write_field(out: &mut Vec<u8>, name: &str, value: &[u8]) {
    out.reserve(name.len() + value.len() + 4);
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b": ");
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
}
