//! Who the client is, when proxies may stand in between.

use std::net::{IpAddr, SocketAddr};

use http::header::{FORWARDED, HeaderMap, HeaderName};

use super::{AddressSet, ClientCert, Dialect, Fingerprint};

/// No real chain of proxies is as long.
const MAX_HOPS: usize = 64;

static X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scheme {
    Http,
    Https,
}

impl Scheme {
    /// In any letter case.
    pub(crate) fn named(text: &str) -> Option<Self> {
        [Self::Http, Self::Https].into_iter().find(|known| text.eq_ignore_ascii_case(known.name()))
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }
}

/// The other end of a connection, or the client that its PROXY protocol header names.
pub(crate) struct ConnectionInfo {
    pub(crate) address: IpAddr,
    /// The address, formatted once for all the requests of the connection.
    pub(crate) text: String,
    pub(crate) scheme: Scheme,
    pub(crate) local_port: u16,
    pub(crate) tls: Option<Box<TlsInfo>>,
    pub(crate) client_cert: Option<Box<ClientCert>>,
    pub(crate) stated: Option<Box<Stated>>,
    /// It came to a listener that only decides.
    pub(crate) dialect: Option<Dialect>,
}

/// What a log or a command line says of a client, in place of what the gateway would find.
/// An empty value says that there is none.
#[derive(Default)]
pub(crate) struct Stated {
    pub(crate) fingerprint: Option<Vec<u8>>,
    pub(crate) header_order: Option<Vec<u8>>,
    pub(crate) asn: Option<Vec<u8>>,
    pub(crate) country: Option<Vec<u8>>,
    /// The log does not tell of certificates, so each route is taken to have had what it asks.
    pub(crate) passes_client_auth: bool,
}

/// What the handshake settled, where the gateway itself ends TLS.
pub(crate) struct TlsInfo {
    /// Such as `TLSv1.3`.
    pub(crate) version: &'static str,
    /// The name that the client asked for by SNI.
    pub(crate) server_name: Option<Box<str>>,
    /// Of the first ClientHello.
    pub(crate) fingerprint: Option<Fingerprint>,
}

impl ConnectionInfo {
    pub(crate) fn new(address: IpAddr, scheme: Scheme, local_port: u16) -> Self {
        let address = address.to_canonical();
        let (text, tls, client_cert, stated) = (address.to_string(), None, None, None);
        Self { address, text, scheme, local_port, tls, client_cert, stated, dialect: None }
    }
}

/// Whose forwarding headers are believed.
pub(crate) struct Trust {
    pub(crate) proxies: AddressSet,
    /// It names the client.
    pub(crate) header: HeaderName,
    /// It has the fingerprint of the client's handshake with the proxy.
    pub(crate) fingerprint_header: Option<HeaderName>,
    /// All that are believed, those two included.
    pub(crate) headers: Vec<HeaderName>,
}

impl Trust {
    /// Reads the header from the right, for as long as the hop that wrote an entry is trusted.
    pub(super) fn client_behind(&self, proxy: IpAddr, headers: &HeaderMap) -> IpAddr {
        // A balancer that only relays bytes cannot vouch for a header, nor can the client it names.
        if self.header == "proxy_protocol" {
            return proxy;
        }
        let lines = headers.get_all(&self.header).into_iter().rev();
        let entries = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','));
        let mut nearest = proxy;
        for entry in
            entries.map(<[u8]>::trim_ascii).filter(|entry| !entry.is_empty()).take(MAX_HOPS)
        {
            let entry = str::from_utf8(entry).ok();
            let node = if self.header == FORWARDED { entry.and_then(forwarded_for) } else { entry };
            let Some(address) = node.and_then(parse_node) else { break };
            nearest = address;
            if !self.proxies.contains(address) {
                break;
            }
        }
        nearest
    }

    /// The last entry counts, since a proxy may add its own after one that the client sent.
    pub(super) fn fingerprint_behind(&self, headers: &HeaderMap) -> Option<Fingerprint> {
        let line = headers.get_all(self.fingerprint_header.as_ref()?).into_iter().next_back()?;
        Fingerprint::parse(line.as_bytes().rsplit(|byte| *byte == b',').next()?.trim_ascii())
    }

    /// The scheme that a trusted proxy says the client used.
    pub(super) fn scheme_behind(&self, headers: &HeaderMap) -> Option<Scheme> {
        let line = headers.get(&X_FORWARDED_PROTO);
        let line = line.filter(|_| self.headers.contains(&X_FORWARDED_PROTO))?;
        Scheme::named(line.to_str().ok()?.split(',').next()?.trim())
    }
}

fn forwarded_for(element: &str) -> Option<&str> {
    let mut pairs = element.split(';').filter_map(|pair| pair.split_once('='));
    let (_, node) = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case("for"))?;
    Some(node.trim().trim_matches('"'))
}

/// An address, with or without brackets and a port.
fn parse_node(node: &str) -> Option<IpAddr> {
    let address = match node.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?.0.parse().ok(),
        None => node.parse().or_else(|_| node.parse().map(|with: SocketAddr| with.ip())).ok(),
    };
    address.map(|address: IpAddr| address.to_canonical())
}
