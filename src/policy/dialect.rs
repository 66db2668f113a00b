//! How another proxy describes the request that it wants a decision on.

use http::header::HOST;
use http::request::Parts;
use http::{HeaderName, Method, Uri, Version};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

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
        let (mut method, mut target, mut authority) = (None, None, None);
        let (mut names_client, mut is_repeated) = (false, false);
        // One pass costs less than hashing each name.
        for (name, value) in &head.headers {
            names_client |= name == client_header;
            let found = match name.as_str() {
                "x-forwarded-method" => &mut method,
                "x-forwarded-uri" => &mut target,
                "x-forwarded-host" => &mut authority,
                _ => continue,
            };
            is_repeated |= found.replace(value).is_some();
        }
        if !names_client {
            return Err(BadQuestion::Incomplete("the proxy does not name the client's address"));
        }
        if self == Self::Envoy {
            return Ok(());
        }
        // Of two lines, one is the client's own.
        let Some((method, target)) = method.zip(target).filter(|_| !is_repeated) else {
            let fault = "the proxy must send X-Forwarded-Method, -Uri and -Host, each once";
            return Err(BadQuestion::Incomplete(fault));
        };
        let authority = authority.filter(|host| !host.is_empty()).cloned();
        head.uri =
            uri(target.as_bytes()).ok_or(BadQuestion::Malformed("the target is malformed"))?;
        head.method = match Method::from_bytes(method.as_bytes()) {
            // A WebSocket over HTTP/2, which reaches the application as a GET.
            Ok(Method::CONNECT) => Method::GET,
            method => method.map_err(|_| BadQuestion::Malformed("the method is malformed"))?,
        };
        match authority {
            Some(authority) => _ = head.headers.try_insert(HOST, authority),
            // Only a client of HTTP/1.0 names no host.
            None => (head.version, _) = (Version::HTTP_10, head.headers.remove(HOST)),
        }
        Ok(())
    }
}

/// `Uri` would drop what follows a `#`, which the application may read.
fn uri(target: &[u8]) -> Option<Uri> {
    if memchr::memchr(b'#', target).is_some() {
        return None;
    }
    Uri::try_from(target).or_else(|_| percent_encode(target, UNUSUAL).to_string().parse()).ok()
}
