//! Gives the URLs by which an upstream names itself the public name and prefix.

use http::HeaderValue;

use crate::config::{Address, Endpoint, Protocol};
use crate::gateway::upstream::{Outbound, Upstream};
use crate::http::response::{Fields, URL_FIELDS};
use crate::policy::{Scheme, Target};

pub(super) fn rewrite(fields: &mut Fields, target: &Target, sent: &Outbound, upstream: &Upstream) {
    let mapping = Mapping { target, sent, upstream };
    for name in URL_FIELDS {
        let public = |value: &[u8]| match name {
            "refresh" => mapping.refresh(value),
            _ => mapping.url(value),
        };
        let values = fields.get_all(name).map(|value| public(value).unwrap_or(value.into()));
        let values: Vec<_> = values.flat_map(HeaderValue::try_from).collect();
        if !fields.get_all(name).eq(values.iter().map(HeaderValue::as_bytes)) {
            fields.remove(&[name]);
            values.iter().for_each(|value| fields.append(name, value));
        }
    }
}

struct Mapping<'a, 'p, 'h> {
    target: &'a Target<'p, 'h>,
    sent: &'a Outbound<'a>,
    upstream: &'a Upstream,
}

#[derive(Clone, Copy)]
struct Origin<'a> {
    scheme: Scheme,
    host: &'a str,
    /// None for the scheme's default, stated or not.
    port: Option<u16>,
}

impl<'a> Origin<'a> {
    fn new(scheme: Scheme, authority: &'a str) -> Option<Self> {
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, "")) => (host, None),
            Some((host, port)) => (host, Some(port.parse().ok()?)),
            None => (authority, None),
        };
        let port = port.filter(|port| *port != default_port(scheme));
        Some(Self { scheme, host: host.trim_end_matches('.'), port })
    }

    fn is_at(self, other: Self) -> bool {
        self.host.eq_ignore_ascii_case(other.host) && self.port == other.port
    }
}

fn default_port(scheme: Scheme) -> u16 {
    if scheme == Scheme::Https { 443 } else { 80 }
}

/// Splits before the first of `ends`.
fn split_before<'a>(text: &'a [u8], ends: &[u8]) -> (&'a [u8], &'a [u8]) {
    text.split_at(text.iter().position(|byte| ends.contains(byte)).unwrap_or(text.len()))
}

impl Mapping<'_, '_, '_> {
    /// `5; url=...`, where the name and quotes are optional.
    fn refresh(&self, value: &[u8]) -> Option<Vec<u8>> {
        let mut url = split_before(value, b";,").1.get(1..)?.trim_ascii_start();
        if url.get(..3).is_some_and(|name| name.eq_ignore_ascii_case(b"url")) {
            url = url[3..].trim_ascii_start().strip_prefix(b"=")?.trim_ascii_start();
        }
        let (url, after) = match url {
            [quote @ (b'"' | b'\''), rest @ ..] => split_before(rest, &[*quote]),
            _ => (url, &[][..]),
        };
        Some([&value[..value.len() - url.len() - after.len()], &self.url(url)?, after].concat())
    }

    /// None if it stays as it is.
    fn url(&self, url: &[u8]) -> Option<Vec<u8>> {
        let (request, swap) = (&self.target.request, self.target.prefix_swap());
        let (origin, rest) = split_origin(url, request.scheme)?;
        let (path, tail) = split_before(rest, b"?#");
        let path = if path.is_empty() { b"/" } else { path };
        let is_public = |origin: Origin| {
            Origin::new(origin.scheme, request.authority).is_some_and(|it| it.is_at(origin))
        };
        let (start, path) = match origin {
            Some(origin) if !is_public(origin) => {
                if !self.upstream.endpoints().any(|server| self.names(origin, server)) {
                    return None;
                }
                let start = match request.authority {
                    "" => String::new(),
                    authority => format!("{}://{authority}", request.scheme.name()),
                };
                (start.into(), swap.map_or(Some(path.into()), |swap| swap.public_path(path))?)
            }
            // An upstream that was not sent the public name has been told its public URL.
            Some(origin) if !self.was_sent(origin.host) => return None,
            _ => {
                let path = swap.filter(|swap| !swap.is_public(path))?.public_path(path)?;
                (url[..url.len() - rest.len()].to_vec(), path)
            }
        };
        // To a browser, a path that starts with two of these names another site.
        let slashes = path.iter().take_while(|byte| b"/\\\t".contains(byte));
        let slashes = if start.is_empty() { slashes.count() } else { slashes.take(1).count() };
        Some([&start[..], b"/", &path[slashes..], tail].concat())
    }

    fn sent_to<'s>(&'s self, server: &'s Endpoint, scheme: Scheme) -> Option<Origin<'s>> {
        Origin::new(scheme, self.sent.host(server, self.upstream.settings.preserve_host))
    }

    fn was_sent(&self, host: &str) -> bool {
        let mut sent = self.upstream.endpoints().filter_map(|it| self.sent_to(it, Scheme::Http));
        sent.any(|sent| sent.host.eq_ignore_ascii_case(host))
    }

    /// Whether `origin` is this server, by its URL, an address, or the `Host` that it is sent.
    fn names(&self, origin: Origin, server: &Endpoint) -> bool {
        let scheme = if server.protocol == Protocol::Https { Scheme::Https } else { Scheme::Http };
        // The public scheme comes from `X-Forwarded-Proto`. Any other asks for a change of scheme.
        if origin.scheme != scheme && origin.scheme != self.target.request.scheme {
            return false;
        }
        let Some(sent) = self.sent_to(server, scheme) else { return false };
        let Address::Tcp { port, .. } = server.address else { return origin.is_at(sent) };
        let port = Some(port).filter(|port| *port != default_port(scheme));
        let address = origin.host.trim_matches(['[', ']']).parse();
        origin.is_at(sent)
            // nginx and Apache add the port that they listen on.
            || (port.is_some() && origin.is_at(Origin { port, ..sent }))
            || Origin::new(scheme, &server.authority).is_some_and(|own| origin.is_at(own))
            || (origin.port == port && address.is_ok_and(|ip| self.upstream.resolves(server, ip)))
    }
}

/// The origin, unless the URL starts with its path, and the rest. None for any other form.
fn split_origin(url: &[u8], scheme: Scheme) -> Option<(Option<Origin<'_>>, &[u8])> {
    let (scheme, rest) = match url {
        [b'/', b'/', rest @ ..] => (scheme, rest),
        [b'/', b'\\' | b'\t', ..] => return None,
        [b'/', ..] => return Some((None, url)),
        _ => {
            let (name, rest) = split_before(url, b":");
            (Scheme::named(str::from_utf8(name).ok()?)?, rest.strip_prefix(b"://")?)
        }
    };
    let (authority, rest) = split_before(rest, b"/?#");
    Some((Some(Origin::new(scheme, str::from_utf8(authority).ok()?)?), rest))
}
