//! The URL of an upstream's server.

use std::fmt;
use std::path::PathBuf;

use http::Uri;
use rustls::pki_types::ServerName;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub(crate) protocol: Protocol,
    pub(crate) address: Address,
    /// The server's own name for a `Host` header.
    pub(crate) authority: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Http,
    Https,
    H2c,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Address {
    Tcp { host: ServerName<'static>, port: u16 },
    Unix(PathBuf),
}

const URL_HELP: &str = "write `http://HOST:PORT`, `https://HOST`, `h2c://HOST:PORT` or `unix:PATH`";

impl Endpoint {
    /// The error says what to write instead.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        if let Some(path) = text.strip_prefix("unix:").filter(|path| !path.is_empty()) {
            let address = Address::Unix(path.into());
            return Ok(Self { protocol: Protocol::Http, address, authority: "localhost".into() });
        }
        let uri: Uri = text.parse().map_err(|_| URL_HELP)?;
        let endpoint = Self::of(&uri)?;
        if uri.path() != "/" || uri.query().is_some() {
            return Err("leave out the path; a route's `replace_prefix` can add one");
        }
        Ok(endpoint)
    }

    pub(super) fn of(uri: &Uri) -> Result<Self, &'static str> {
        let (protocol, usual_port) = match uri.scheme_str().map(str::to_lowercase).as_deref() {
            Some("http") => (Protocol::Http, 80),
            Some("https") => (Protocol::Https, 443),
            Some("h2c") => (Protocol::H2c, 80),
            _ => return Err(URL_HELP),
        };
        let authority = uri.authority().ok_or(URL_HELP)?;
        if authority.as_str().contains('@') {
            return Err("leave out the user and password; `request_headers` can send them");
        }
        let port = match authority.port_u16() {
            None if authority.as_str() == authority.host() => usual_port,
            None | Some(0) => return Err("the port must be a number from 1 to 65535"),
            Some(port) => port,
        };
        let host = authority.host().trim_matches(['[', ']']).to_lowercase();
        let address = Address::Tcp { host: host.try_into().map_err(|_| URL_HELP)?, port };
        Ok(Self { protocol, address, authority: authority.as_str().to_lowercase() })
    }

    /// A public API routes by its own name, and would not know the gateway's.
    pub(crate) fn expects_own_host(&self) -> bool {
        self.protocol == Protocol::Https
            && matches!(self.address, Address::Tcp { host: ServerName::DnsName(_), .. })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.address, self.protocol) {
            (Address::Unix(path), _) => write!(out, "unix:{}", path.display()),
            (_, Protocol::Http) => write!(out, "http://{}", self.authority),
            (_, Protocol::Https) => write!(out, "https://{}", self.authority),
            (_, Protocol::H2c) => write!(out, "h2c://{}", self.authority),
        }
    }
}
