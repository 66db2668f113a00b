//! The host that a request is for, and patterns of hosts.

use std::borrow::Cow;
use std::net::Ipv6Addr;

use http::header::HOST;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Version};

use super::Rejection;

const LONGEST_HOST: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HostPattern {
    Exact(String),
    /// `*.example.org`, kept as `.example.org`. It matches at any depth.
    Below(String),
}

impl HostPattern {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let name = |text| name_in(text).filter(|name| !name.is_empty());
        Some(match text.strip_prefix("*.") {
            Some(domain) => Self::Below(format!(".{}", name(domain)?)),
            None => Self::Exact(name(text)?.into_owned()),
        })
    }
}

impl std::fmt::Display for HostPattern {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exact(name) => out.write_str(name),
            Self::Below(domain) => write!(out, "*{domain}"),
        }
    }
}

/// The host and port as the client wrote them. Only HTTP/1.0 may leave them out.
pub(super) fn authority(head: &Parts) -> Result<&str, Rejection> {
    let mut lines = head.headers.get_all(HOST).into_iter();
    let line = lines.next().map(|line| line.to_str().map_err(|_| INVALID)).transpose()?;
    if lines.next().is_some() {
        return Err(Rejection::Malformed("the Host header is repeated"));
    }
    match (head.uri.authority().map(|authority| authority.as_str()), line) {
        (Some(target), Some(line)) if name_in(target) != name_in(line) => {
            Err(Rejection::Malformed("the Host header and the request target disagree"))
        }
        (None, None) if head.version == Version::HTTP_10 => Ok(""),
        (Some(_), None) if head.version == Version::HTTP_11 => Err(MISSING),
        (None, None | Some("")) => Err(MISSING),
        (Some(authority), _) | (None, Some(authority)) => Ok(authority),
    }
}

/// The lines of a header. HTTP/2 sends `Host` in the request's target instead.
pub(super) fn header_lines<'h>(
    head: &'h Parts,
    name: &HeaderName,
) -> impl Iterator<Item = &'h [u8]> {
    let in_target =
        head.uri.authority().filter(|_| name == HOST && !head.headers.contains_key(HOST));
    let lines = head.headers.get_all(name).into_iter().map(HeaderValue::as_bytes);
    lines.chain(in_target.map(|authority| authority.as_str().as_bytes()))
}

const MISSING: Rejection = Rejection::Malformed("the Host header is missing");
pub(super) const INVALID: Rejection = Rejection::Malformed("the Host header is not a host name");

/// The host of an authority: in lower case, without port or final dot.
pub(super) fn name_in(authority: &str) -> Option<Cow<'_, str>> {
    let (mut length, mut has_capitals) = (0, false);
    if let Some(bracketed) = authority.strip_prefix('[') {
        let (address, _) = bracketed.split_once(']')?;
        address.parse::<Ipv6Addr>().ok()?;
        (length, has_capitals) = (address.len() + 2, true);
    } else {
        for byte in authority.bytes() {
            match byte {
                b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.' | b'_' => {}
                b'A'..=b'Z' => has_capitals = true,
                _ => break,
            }
            length += 1;
        }
    }
    let (name, rest) = authority.split_at_checked(length).filter(|_| length <= LONGEST_HOST)?;
    match rest.as_bytes() {
        [] => {}
        [b':', port @ ..] if port.iter().all(u8::is_ascii_digit) => {}
        _ => return None,
    }
    let name = if name.ends_with('.') { name.trim_end_matches('.') } else { name };
    Some(if has_capitals { name.to_ascii_lowercase().into() } else { name.into() })
}
