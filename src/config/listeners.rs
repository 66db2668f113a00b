//! `[[listeners]]`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use super::reader::{Table, Value};
use super::{Config, Located};
use crate::policy::{Scheme, Trust};

#[derive(Clone)]
pub(crate) struct Listener {
    pub(crate) address: Located<SocketAddr>,
    pub(crate) tls: Option<Located<ListenerTls>>,
    pub(crate) proxy_protocol: bool,
}

#[derive(Clone)]
pub(crate) enum ListenerTls {
    SelfSigned,
    /// The first is the default.
    Files(Vec<CertificateFiles>),
}

#[derive(Clone)]
pub(crate) struct CertificateFiles {
    pub(crate) cert: Located<PathBuf>,
    pub(crate) key: Located<PathBuf>,
}

impl Config {
    /// The port that a request came to: the one in its host, or that of a listener for its scheme.
    pub(crate) fn port_for(&self, scheme: Scheme, host: &[u8]) -> u16 {
        let is_https = scheme == Scheme::Https;
        let named = || str::from_utf8(host).ok()?.rsplit_once(':')?.1.parse().ok();
        let listener = self.listeners.iter().find(|listener| listener.tls.is_some() == is_https);
        let listening = listener.map(|listener| listener.address.value.port());
        named().or(listening).unwrap_or(if is_https { 443 } else { 80 })
    }
}

pub(super) fn read(root: &Table, trust: &Trust) -> Vec<Listener> {
    let example = "`[[listeners]]` with `address = \"127.0.0.1:8080\"`";
    let Some(list) = root.require("listeners", example) else { return Vec::new() };
    let listeners = list.some_items(|item| read_one(&item.table()?, trust));
    for (position, listener) in listeners.iter().enumerate() {
        let Located { value: address, place } = listener.address;
        if address.port() != 0 && listeners[..position].iter().any(|l| l.address.value == address) {
            let cause = format!("two listeners have the address {address}");
            root.report().mistake(place, cause, "give this one another port");
        }
    }
    listeners
}

fn read_one(table: &Table, trust: &Trust) -> Option<Listener> {
    let tls = table.get("tls").and_then(|tls| Some(tls.located(read_tls(tls)?)));
    let proxy_protocol = table.get("proxy_protocol").filter(|flag| flag.flag() == Some(true));
    if let Some(flag) = proxy_protocol.filter(|_| trust.proxies.is_empty()) {
        let cause = "the PROXY protocol is believed only from trusted proxies, and there are none";
        flag.mistake(cause, "list the load balancers in `trusted_proxies` under `[server]`");
    }
    let address = table.require("address", "`address = \"127.0.0.1:8080\"`")?;
    let help = "write an IP address and a port, such as `0.0.0.0:8080` or `[::]:8080`";
    Some(Listener {
        address: address.located(address.parsed("an address to listen on", help, parse_address)?),
        tls,
        proxy_protocol: proxy_protocol.is_some(),
    })
}

/// Also takes `:PORT` for every IPv4 address, and `localhost:PORT`.
pub(crate) fn parse_address(text: &str) -> Option<SocketAddr> {
    match text.to_lowercase().rsplit_once(':')? {
        ("", port) => Some((Ipv4Addr::UNSPECIFIED, port.parse().ok()?).into()),
        ("localhost", port) => Some((Ipv4Addr::LOCALHOST, port.parse().ok()?).into()),
        _ => text.parse().ok(),
    }
}

fn read_tls(tls: Value) -> Option<ListenerTls> {
    if tls.is_text() {
        return tls.choice(&[("self-signed", ())]).map(|()| ListenerTls::SelfSigned);
    }
    Some(ListenerTls::Files(tls.some_items(|item| {
        let table = item.table()?;
        let files = read_certificate(&table);
        table.require("cert", "`cert = \"api.pem\"`").and(files)
    })))
}

/// Without `key`, the key is in the certificate's file.
pub(super) fn read_certificate(table: &Table) -> Option<CertificateFiles> {
    let key = table.get("key").and_then(Value::path);
    let cert = table.get("cert")?.path()?;
    Some(CertificateFiles { key: key.unwrap_or_else(|| cert.clone()), cert })
}
