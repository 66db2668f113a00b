//! How another proxy describes the request that it wants a decision on.

use http::header::HOST;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, Version};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

static METHOD: HeaderName = HeaderName::from_static("x-forwarded-method");
static URI: HeaderName = HeaderName::from_static("x-forwarded-uri");
static AUTHORITY: HeaderName = HeaderName::from_static("x-forwarded-host");

/// What nginx takes in a target and `Uri` does not. Escaped, each reads as it did.
const UNUSUAL: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// Traefik's ForwardAuth and Caddy's `forward_auth`.
    ForwardAuth,
    /// `auth_request`, which knows no refusal but 401 and 403.
    Nginx,
    /// HTTP ext_authz, which sends the request's own head.
    Envoy,
}

/// Why a proxy's question describes no request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BadQuestion {
    /// The proxy's settings are at fault.
    Incomplete(&'static str),
    /// Its client is.
    Malformed(&'static str),
}

impl Dialect {
    /// Turns the head of a question into that of the request that it is about.
    pub(crate) fn read(
        self,
        head: &mut Parts,
        client_header: &HeaderName,
    ) -> Result<(), BadQuestion> {
        if !head.headers.contains_key(client_header) {
            return Err(BadQuestion::Incomplete("the proxy does not name the client's address"));
        }
        if self == Self::Envoy {
            return Ok(());
        }
        let one = |name, fault| only(&head.headers, name).ok_or(BadQuestion::Incomplete(fault));
        let method = one(&METHOD, "the proxy must send one X-Forwarded-Method")?;
        let target = one(&URI, "the proxy must send one X-Forwarded-Uri")?;
        let has_host = head.headers.get(&AUTHORITY).is_some_and(|host| !host.is_empty());
        let authority = has_host.then(|| one(&AUTHORITY, "X-Forwarded-Host is repeated").cloned());
        head.uri =
            uri(target.as_bytes()).ok_or(BadQuestion::Malformed("the target is malformed"))?;
        head.method = match Method::from_bytes(method.as_bytes()) {
            // A WebSocket over HTTP/2, which reaches the application as a GET.
            Ok(Method::CONNECT) => Method::GET,
            method => method.map_err(|_| BadQuestion::Malformed("the method is malformed"))?,
        };
        match authority.transpose()? {
            Some(authority) => _ = head.headers.try_insert(HOST, authority),
            // Only a client of HTTP/1.0 names no host.
            None => (head.version, _) = (Version::HTTP_10, head.headers.remove(HOST)),
        }
        Ok(())
    }
}

/// Of two lines, one is the client's own.
fn only<'h>(headers: &'h HeaderMap, name: &HeaderName) -> Option<&'h HeaderValue> {
    let mut lines = headers.get_all(name).into_iter();
    lines.next().filter(|_| lines.next().is_none())
}

/// `Uri` would drop what follows a `#`, which the application may read.
fn uri(target: &[u8]) -> Option<Uri> {
    if memchr::memchr(b'#', target).is_some() {
        return None;
    }
    Uri::try_from(target).or_else(|_| percent_encode(target, UNUSUAL).to_string().parse()).ok()
}
