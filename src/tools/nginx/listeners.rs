//! `listen` and certificates.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use super::client_auth::{self, ClientAuth};
use super::directive::{Directive, Scope};
use super::harm::Harm;
use super::toml::{Entries, Header, Section, Value};

/// What the gateway takes for the port of a Unix socket.
pub(super) const UNIX_PORT: u16 = 0;

pub(super) struct Server<'c> {
    pub(super) directive: &'c Directive,
    pub(super) scope: Scope<'c>,
    /// Each with its `listen`, or with the server itself if it has none.
    listens: Vec<(SocketAddr, &'c Directive)>,
    /// Each `listen` on a Unix socket.
    sockets: Vec<&'c Directive>,
}

/// Routes can tell ports apart, but not the addresses of one port.
pub(super) struct Port<'c> {
    pub(super) number: u16,
    addresses: Vec<String>,
    /// In the order of the file.
    pub(super) servers: Vec<&'c Server<'c>>,
    pub(super) default: &'c Server<'c>,
    pub(super) has_tls: bool,
    /// The `listen` that asks for the PROXY protocol.
    pub(super) proxy_protocol: Option<&'c Directive>,
}

impl<'c> Server<'c> {
    /// What it asks of the clients of a port with TLS, unless it refuses them all.
    pub(super) fn client_auth(&self) -> Option<ClientAuth<'c>> {
        client_auth::read(&self.scope).ok()?
    }
}

pub(super) fn read_servers<'c>(http: &Scope<'c>) -> Vec<Server<'c>> {
    let read = |directive: &'c Directive| {
        let scope = http.inside(directive);
        let given = scope.own("listen");
        let (sockets, on_tcp): (Vec<&Directive>, Vec<&Directive>) =
            given.iter().partition(|listen| listen.arg(0).starts_with("unix:"));
        let mut listens: Vec<_> =
            on_tcp.into_iter().filter_map(|listen| Some((address(listen)?, listen))).collect();
        listens.extend(given.is_empty().then_some(((Ipv4Addr::UNSPECIFIED, 80).into(), directive)));
        Server { directive, scope, listens, sockets }
    };
    http.own("server").into_iter().map(read).collect()
}

fn address(listen: &Directive) -> Option<SocketAddr> {
    let text = listen.arg(0);
    if listen.has("quic") || listen.has("http3") {
        listen.left_out("the gateway has no HTTP/3, and clients fall back to TCP");
        return None;
    }
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some(parts) => parts,
        None if text.contains(['.', '*', ']']) || text == "localhost" => (text, "80"),
        None => ("*", text),
    };
    let port = listen.require(
        port.parse().ok().filter(|port| *port > 0),
        text,
        "a port from 1 to 65535",
    )?;
    match (host, host.trim_matches(['[', ']']).parse::<IpAddr>()) {
        ("*", _) => Some((Ipv4Addr::UNSPECIFIED, port).into()),
        ("localhost", _) => Some((Ipv4Addr::LOCALHOST, port).into()),
        (_, Ok(address)) => Some((address, port).into()),
        _ => {
            listen.blocks(Harm::Unreachable, "the gateway listens on addresses, not on host names");
            None
        }
    }
}

/// IPv4 and IPv6 addresses that reach the same clients count as one.
fn audience(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if v6.is_unspecified() => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(v6) if v6.is_loopback() => Ipv4Addr::LOCALHOST.into(),
        _ => address,
    }
}

pub(super) fn group_by_port<'c>(servers: &'c [Server<'c>]) -> Vec<Port<'c>> {
    let all = servers
        .iter()
        .flat_map(|server| server.listens.iter().map(move |(at, by)| (*at, *by, server)));
    let mut all: Vec<_> = all.collect();
    all.sort_by_key(|(address, ..)| address.port());
    let ports = all.chunk_by(|one, next| one.0.port() == next.0.port());
    ports.filter_map(|listens| read_port(listens)).chain(read_sockets(servers)).collect()
}

/// Routes cannot tell Unix sockets apart, so those with the same servers as the first are kept.
fn read_sockets<'c>(all: &'c [Server<'c>]) -> Option<Port<'c>> {
    let listens = || all.iter().flat_map(|it| it.sockets.iter().map(move |listen| (*listen, it)));
    let at = |path: &str| Vec::from_iter(listens().filter(|(it, _)| it.arg(0) == path));
    let places =
        |path: &str| Vec::from_iter(at(path).iter().map(|(_, it)| std::ptr::from_ref(*it)));
    let (main, mut addresses) = (listens().next()?.0.arg(0), Vec::new());
    for (listen, _) in listens() {
        let path = listen.arg(0).to_owned();
        if places(&path) != places(main) {
            let why = format!("routes cannot tell it from {main}, whose servers are kept");
            listen.blocks(Harm::Unreachable, &why);
        } else if listen
            .require(Some(()).filter(|()| path.trim() != "unix:"), &path, "a path")
            .is_some()
            && !addresses.contains(&path)
        {
            addresses.push(path);
        }
    }
    Port::of(UNIX_PORT, addresses, &at(main), at(main).into_iter().map(|(_, it)| it).collect())
}

impl<'c> Port<'c> {
    fn of(
        number: u16,
        addresses: Vec<String>,
        listens: &[(&'c Directive, &'c Server<'c>)],
        servers: Vec<&'c Server<'c>>,
    ) -> Option<Self> {
        let with = |word: &str| listens.iter().find(|(listen, _)| listen.has(word));
        Some(Self {
            number,
            addresses,
            default: with("default_server").or(with("default")).or(listens.first())?.1,
            has_tls: servers.iter().any(|it| it.scope.is_on("ssl")) || with("ssl").is_some(),
            proxy_protocol: with("proxy_protocol").map(|(listen, _)| *listen),
            servers,
        })
    }
}

fn read_port<'c>(listens: &[(SocketAddr, &'c Directive, &'c Server<'c>)]) -> Option<Port<'c>> {
    let (main, ..) = listens.iter().find(|(at, ..)| at.ip().is_unspecified()).or(listens.first())?;
    let servers_at = |address: IpAddr| {
        let there = listens.iter().filter(|(at, ..)| audience(at.ip()) == audience(address));
        let mut servers: Vec<_> = there.map(|(_, _, server)| *server).collect();
        servers.dedup_by(|one, other| std::ptr::eq(*one, *other));
        servers
    };
    let servers = servers_at(main.ip());
    let (mut addresses, mut kept) = (Vec::new(), Vec::new());
    for (at, listen, server) in listens {
        let there = servers_at(at.ip());
        if there.len() != servers.len()
            || !there.iter().zip(&servers).all(|(a, b)| std::ptr::eq(*a, *b))
        {
            let why = format!(
                "routes cannot tell {at} from {main}, so only the servers of {main} are kept"
            );
            listen.blocks(Harm::Unreachable, &why);
            continue;
        }
        kept.push((*listen, *server));
        let is_covered = main.ip().is_unspecified() && !at.ip().is_unspecified();
        if !addresses.contains(&at.ip()) && !is_covered {
            addresses.push(at.ip());
        }
    }
    for server in &servers {
        let lacks =
            |ip: &&IpAddr| !server.listens.iter().any(|(at, _)| *at == (**ip, main.port()).into());
        if let Some(address) = addresses.iter().find(lacks) {
            let also = SocketAddr::new(*address, main.port());
            server.directive.warn(format!("this server also answers on {also}"));
        }
    }
    // The gateway's `[::]` takes IPv4 too, unless another listener does.
    if addresses == [IpAddr::from(Ipv6Addr::UNSPECIFIED)]
        && !kept.iter().any(|(listen, _)| listen.has("ipv6only=off"))
    {
        kept.first()?.0.warn(format!("{main} takes IPv4 connections too"));
    }
    let written = |ip: &IpAddr| SocketAddr::new(*ip, main.port()).to_string();
    Port::of(main.port(), addresses.iter().map(written).collect(), &kept, servers)
}

/// `orders` says that the gateway gets its own certificates.
pub(super) fn sections(ports: &[Port], folder: &Path, orders: bool) -> Vec<Section> {
    let mut sections = Vec::new();
    for port in ports {
        let mut comments = Vec::new();
        let tls = port.has_tls.then(|| {
            let files = Value::list(certificates(port, folder));
            (if orders { Some("acme".into()) } else { files }).unwrap_or_else(|| {
                let text = format!(
                    "port {} has no certificate, so a self-signed one stands in",
                    port.number
                );
                comments.push(port.default.directive.blocker(Harm::Certificates, &text));
                "self-signed".into()
            })
        });
        let asked = port.servers.iter().filter(|_| port.has_tls).map(|it| it.client_auth());
        let client_auth = client_auth::of_listener(&Vec::from_iter(asked), folder);
        for address in &port.addresses {
            let mut entries = Entries::default()
                .with("address", address)
                .with_some("tls", tls.clone())
                .with_some("proxy_protocol", port.proxy_protocol.map(|_| Value::Flag(true)));
            entries.0.extend(client_auth.0.clone());
            sections.push(Section {
                comments: comments.clone(),
                header: Header::Listed("listeners"),
                entries,
            });
        }
    }
    sections
}

/// The default server's come first.
fn certificates(port: &Port, folder: &Path) -> Vec<Entries> {
    let mut pairs = Vec::new();
    for server in [&port.default].into_iter().chain(&port.servers) {
        let keys = server.scope.list(&["ssl_certificate_key"]);
        for (position, cert) in server.scope.list(&["ssl_certificate"]).into_iter().enumerate() {
            let Some(cert) = file_in(cert, folder) else { continue };
            let key = keys.get(position).and_then(|key| file_in(key, folder));
            let pair = Entries::default().with("cert", cert).with_some("key", key);
            if !pairs.contains(&pair) {
                pairs.push(pair);
            }
        }
    }
    pairs
}

/// The file that a directive names.
pub(super) fn file_in(directive: &Directive, folder: &Path) -> Option<Value> {
    let name = directive.arg(0);
    if name.contains('$')
        || name.trim().is_empty()
        || ["data:", "engine:"].iter().any(|s| name.starts_with(s))
    {
        directive.blocks(Harm::Certificates, "it does not name one file");
        return None;
    }
    Some(Value::Text(folder.join(name).display().to_string()))
}
