//! `[[listeners]]`.

use std::path::PathBuf;

use super::Located;
use super::client_auth::{self, ClientAuth, LISTENER_AUTH};
use super::forms::{Choice, Either, Flag, List, Matching, Nested, Text, TextLike};
use super::listen_address::{self, ListenAddress};
use super::reader::{Read, Table, Value};
use super::setting::section;
use crate::limit::Key;
use crate::policy::{Dialect, Trust};

section!(LISTENER + LISTENER_AUTH {
    address: TextLike(&["127.0.0.1:8080", "[::]:8443", "unix:/run/sluicegate/http.sock"]), required("`address = \"127.0.0.1:8080\"`") => "An IP address and a port, such as `0.0.0.0:8080`. `[::]:8080` takes IPv4 too, unless another listener has that port. Or `unix:PATH`, for a [Unix socket](running.md#unix-sockets).";
    socket_mode: Matching(r"^\s*(0o?)?[0-7]{3}\s*$", &["660"]) = "666" => "The permissions of a Unix socket's file, in octal. Whoever may write to it can connect.";
    tls: Either(&AUTOMATIC, &List(&Nested(CERTIFICATE.section))) => "`\"acme\"` for [certificates from a CA](certificates.md), `\"self-signed\"`, or `[{ cert = \"a.pem\", key = \"a.key\" }, ...]`. SNI chooses the certificate, exact names before wildcards. The first is the default.";
    proxy_protocol: Flag = false => "Requires a PROXY header, v1 or v2, from `trusted_proxies`. Other peers are served as themselves, and a header from them is a malformed request.";
    decide: Choice<Dialect>(&[("forward_auth", Dialect::ForwardAuth), ("nginx", Dialect::Nginx), ("envoy", Dialect::Envoy)]) => "Forwards nothing, and only [decides for another proxy](deciding.md): `forward_auth` for Traefik and Caddy, `nginx` or `envoy`.";
});
section!(CERTIFICATE {
    cert: Text, required("`cert = \"api.pem\"`") => "A PEM file with the certificate and its chain.";
    key: Text, by_default("the key in `cert`") => "A PEM file with the private key.";
});
section!(CLIENT_TLS {
    ca: Text, by_default("the system's CAs") => "A PEM file of the only CAs to trust, or the server's own self-signed certificate.";
    cert: Text => "A PEM file with a client certificate.";
    key: Text, by_default("the key in `cert`") => "A PEM file with its private key.";
});
/// Whether a CA issues it.
const AUTOMATIC: Choice<bool> = Choice(&[("self-signed", false), ("acme", true)]);

#[derive(Clone)]
pub(crate) struct Listener {
    /// The same over a reload that keeps its socket.
    pub(crate) id: Key,
    pub(crate) address: Located<ListenAddress>,
    pub(crate) socket_mode: u32,
    pub(crate) tls: Option<Located<ListenerTls>>,
    pub(crate) client_auth: Option<ClientAuth>,
    pub(crate) proxy_protocol: bool,
    pub(crate) decide: Option<Located<Dialect>>,
}

#[derive(Clone)]
pub(crate) enum ListenerTls {
    SelfSigned,
    Acme,
    /// The first is the default.
    Files(Vec<CertificateFiles>),
}

#[derive(Clone)]
pub(crate) struct CertificateFiles {
    pub(crate) cert: Located<PathBuf>,
    pub(crate) key: Located<PathBuf>,
}

pub(super) fn read(list: Value, trust: &Trust) -> Vec<Listener> {
    let mut listeners = list.some_items(|item| read_one(&item.table(LISTENER.section)?, trust));
    for position in 0..listeners.len() {
        let Located { value: address, place } = listeners[position].address.clone();
        let address = address.absolute();
        let is_same = |other: &&Listener| other.address.value.absolute() == address;
        let earlier = listeners[..position].iter().filter(is_same).count();
        listeners[position].id = Key::of_name(&format!("{address} {earlier}"));
        if address.is_fixed() && earlier > 0 {
            let cause = format!("two listeners have the address {address}");
            let part = if address.path().is_some() { "path" } else { "port" };
            list.report().mistake(place, cause, format!("give this one another {part}"));
        }
    }
    listeners
}

fn read_one(table: &Table, trust: &Trust) -> Option<Listener> {
    let tls = table.get(&LISTENER.tls).and_then(|tls| Some(tls.located(read_tls(tls)?)));
    let proxy_protocol = table.value(&LISTENER.proxy_protocol);
    let is_idle = proxy_protocol && trust.proxies.is_empty();
    if let Some(flag) = table.get(&LISTENER.proxy_protocol).filter(|_| is_idle) {
        let cause = "the PROXY protocol is believed only from trusted proxies, and there are none";
        flag.mistake(cause, "list the load balancers in `trusted_proxies` under `[server]`");
    }
    let client_auth = client_auth::of_listener(table, table.has(&LISTENER.tls));
    let socket_mode = table.value_by(&LISTENER.socket_mode, read_mode);
    let address = table.get(&LISTENER.address)?;
    let address = address.located(listen_address::read(address)?);
    if let Some(mode) = table.get(&LISTENER.socket_mode).filter(|_| address.value.tcp().is_some()) {
        mode.mistake("only a Unix socket has a mode", "remove it, or listen on `unix:PATH`");
    }
    Some(Listener {
        id: Key::default(),
        address,
        socket_mode,
        tls,
        client_auth,
        proxy_protocol,
        decide: table.located(&LISTENER.decide),
    })
}

fn read_mode(value: Value) -> Option<u32> {
    value.parsed("a file's mode", "write three octal digits in quotes, such as `\"660\"`", |text| {
        let digits = text.strip_prefix("0o").or(text.strip_prefix('0').filter(|it| it.len() == 3));
        let digits =
            Some(digits.unwrap_or(text)).filter(|it| it.len() == 3 && !it.starts_with('+'));
        u32::from_str_radix(digits?, 8).ok()
    })
}

pub(super) fn read_tls(tls: Value) -> Option<ListenerTls> {
    if tls.is_text() {
        return Some(if AUTOMATIC.read(tls)? {
            ListenerTls::Acme
        } else {
            ListenerTls::SelfSigned
        });
    }
    Some(ListenerTls::Files(
        tls.some_items(|item| read_certificate(&item.table(CERTIFICATE.section)?)),
    ))
}

/// From a table of `CERTIFICATE` or `CLIENT_TLS`. Without `key`, the key is in the certificate's file.
pub(super) fn read_certificate(table: &Table) -> Option<CertificateFiles> {
    let key = table.get(&CERTIFICATE.key).and_then(Value::path);
    let cert = table.get(&CERTIFICATE.cert)?.path()?;
    Some(CertificateFiles { key: key.unwrap_or_else(|| cert.clone()), cert })
}
