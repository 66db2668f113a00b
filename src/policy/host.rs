//! The host that a request is for, and patterns of hosts.

use std::borrow::Cow;
use std::net::Ipv6Addr;

use http::Version;
use http::header::HOST;
use http::request::Parts;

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

const MISSING: Rejection = Rejection::Malformed("the Host header is missing");
pub(super) const INVALID: Rejection = Rejection::Malformed("the Host header is not a host name");

/// The host of an authority: in lower case, without port or final dot.
pub(super) fn name_in(authority: &str) -> Option<Cow<'_, str>> {
    let (name, port) = if let Some(bracketed) = authority.strip_prefix('[') {
        bracketed.split_once(']')?.0.parse::<Ipv6Addr>().ok()?;
        authority.split_at(authority.find(']')? + 1)
    } else {
        let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        authority.split_at(authority.bytes().take_while(|byte| in_name(*byte)).count())
    };
    let is_port = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_digit());
    if name.len() > LONGEST_HOST
        || !(port.is_empty() || port.strip_prefix(':').is_some_and(is_port))
    {
        return None;
    }
    let name = name.trim_end_matches('.');
    let has_capitals = name.bytes().any(|byte| byte.is_ascii_uppercase());
    Some(if has_capitals { name.to_ascii_lowercase().into() } else { name.into() })
}
