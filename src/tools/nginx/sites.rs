//! Which server gets a request: by port, then by name, or else the port's default.

use std::cmp::Reverse;
use std::path::Path;

use super::conditions::{Condition, Filter};
use super::harm::Harm;
use super::import::Import;
use super::listeners::{Port, Server, UNIX_PORT};
use super::route::Route;
use super::{precedence, servers};
use crate::policy::HostPattern;

/// A server under some of its names, on the ports where it has them. No names means any.
struct Site {
    server: usize,
    hosts: Vec<String>,
    ports: Vec<u16>,
    /// A site yields to those of a higher tier.
    tier: usize,
    /// It verifies client certificates, which nginx does only on ports with TLS.
    verifies: bool,
}

const YIELDS_TO_NONE: usize = usize::MAX;

pub(super) fn routes(
    all: &[Server],
    ports: &[Port],
    folder: &Path,
    import: &mut Import,
) -> Vec<Route> {
    let sites = find_sites(all, ports);
    let mut cas = Vec::from_iter(all.iter().filter_map(|it| it.client_auth()?.authorities(folder)));
    cas.dedup();
    let mut placed = Vec::new();
    for (position, server) in all.iter().enumerate() {
        let own: Vec<_> = sites.iter().filter(|site| site.server == position).collect();
        if own.is_empty() {
            server.directive.take_whole();
            server.directive.left_out("none of its names and addresses leads to it");
            continue;
        }
        let routes = servers::routes(server.directive, &server.scope, import);
        for site in own {
            let mut routes = place(&routes, site, server, ports);
            match server.client_auth() {
                Some(auth) if site.verifies => {
                    let settings = auth.of_routes(cas.len() == 1, folder);
                    routes.iter_mut().for_each(|route| route.client_auth = settings.clone());
                }
                Some(auth) => auth
                    .verify
                    .warn("as in nginx, `ssl_verify_client` does not hold on a port without TLS"),
                None => {}
            }
            placed.push((site, routes));
        }
    }

    // Priority outranks the host, so a site's priorities must not rise above those it yields to.
    let mut by_tier: Vec<_> = placed.iter_mut().collect();
    by_tier.sort_by_key(|(site, _)| Reverse(site.tier));
    let mut floors: Vec<(&Site, i64)> = Vec::new();
    for (site, routes) in by_tier {
        let outranks = |other: &Site| {
            other.tier > site.tier && other.ports.iter().any(|p| site.ports.contains(p))
        };
        let ceiling =
            floors.iter().filter(|(other, _)| outranks(other)).map(|(_, floor)| *floor).min();
        let top = routes.iter().map(|route| route.priority).max().unwrap_or(0);
        let shift = ceiling.map_or(0, |ceiling| ceiling - top);
        routes.iter_mut().for_each(|route| route.priority += shift);
        floors.push((site, shift));
    }
    placed.into_iter().flat_map(|(_, routes)| routes).collect()
}

fn place(routes: &[Route], site: &Site, server: &Server, ports: &[Port]) -> Vec<Route> {
    let is_here = |host: &String| site.hosts.is_empty() || site.hosts.contains(host);
    let mut routes: Vec<_> =
        routes.iter().filter(|route| route.hosts.iter().all(is_here)).cloned().collect();
    precedence::assign(&mut routes);
    let on = |ports| Condition { ports, ..Condition::default() };
    let others = ports.iter().map(|port| port.number).filter(|it| !site.ports.contains(it));
    let own_ports = match Vec::from_iter(others) {
        others if others.is_empty() => Filter::default(),
        // No condition can name the port of a Unix socket.
        others if site.ports.contains(&UNIX_PORT) => {
            Filter { when: Vec::new(), unless: vec![on(others)] }
        }
        _ => Filter::when(on(site.ports.clone())),
    };
    routes.retain_mut(|route| {
        if route.hosts.is_empty() {
            route.hosts.clone_from(&site.hosts);
        }
        let filter = route.reach.filter.narrowed(&own_ports).ok().flatten();
        filter.map(|filter| route.reach.filter = filter).is_some()
    });
    let names = server.scope.own("server_name").into_iter().flat_map(|names| names.args.clone());
    let title = ["server".into()].into_iter().chain(names.take(3)).collect::<Vec<_>>().join(" ");
    let role = if site.hosts.is_empty() { ", the default for any host" } else { "" };
    if let Some(first) = routes.first_mut() {
        first
            .comments
            .insert(0, format!("--- {title} ({}){role} ---", server.directive.at.short()));
    }
    routes
}

fn covers(wildcard: &str, name: &str) -> bool {
    wildcard != name && wildcard.strip_prefix('*').is_some_and(|domain| name.ends_with(domain))
}

fn find_sites(all: &[Server], ports: &[Port]) -> Vec<Site> {
    let is_default = |server: &Server| {
        let has = |port: &&Port| port.servers.iter().any(|it| std::ptr::eq(*it, server));
        ports.iter().filter(has).all(|port| std::ptr::eq(port.default, server))
    };
    let names: Vec<_> = all.iter().map(|server| read_names(server, is_default(server))).collect();
    let position = |server: &Server| all.iter().position(|other| std::ptr::eq(other, server));
    let mut sites: Vec<Site> = Vec::new();
    for port in ports {
        let members: Vec<_> = port.servers.iter().filter_map(|server| position(server)).collect();
        // The first server with a name keeps it.
        let mut owners: Vec<(&String, usize)> = Vec::new();
        for (name, server) in
            members.iter().flat_map(|at| names[*at].iter().map(|name| (name, *at)))
        {
            if !owners.iter().any(|(known, _)| *known == name) {
                owners.push((name, server));
            }
        }
        for server in members {
            let is_default = position(port.default) == Some(server);
            let foreign =
                || owners.iter().filter(|(_, owner)| *owner != server).map(|(name, _)| *name);
            let own = owners
                .iter()
                .filter(|(_, owner)| *owner == server)
                .map(|(name, _)| (*name).clone());
            // The default needs a name only to keep it from another server's wildcard.
            let own = own.filter(|name| !is_default || foreign().any(|other| covers(other, name)));
            let (wide, narrow): (Vec<_>, Vec<_>) =
                own.partition(|name| foreign().any(|other| covers(name, other)));
            let groups = (wide.into_iter().map(|name| (name.len(), vec![name])))
                .chain((!narrow.is_empty()).then_some((YIELDS_TO_NONE, narrow)))
                .chain(is_default.then_some((0, Vec::new())));
            let verifies = port.has_tls && all[server].client_auth().is_some();
            for (tier, hosts) in groups {
                match sites.iter_mut().find(|s| {
                    (s.server, s.tier, s.verifies) == (server, tier, verifies) && s.hosts == hosts
                }) {
                    Some(site) => site.ports.push(port.number),
                    None => {
                        sites.push(Site { server, hosts, ports: vec![port.number], tier, verifies })
                    }
                }
            }
        }
    }
    sites
}

/// A server that `is_default` on all its ports gets every name that no other has.
fn read_names(server: &Server, is_default: bool) -> Vec<String> {
    let mut hosts = Vec::new();
    for directive in server.scope.own("server_name") {
        for name in directive.args.iter().filter(|name| !["", "_"].contains(&name.as_str())) {
            let spellings = match name.strip_prefix('.') {
                Some(domain) => vec![domain.to_owned(), format!("*{name}")],
                None => vec![name.clone()],
            };
            for spelling in spellings {
                match HostPattern::parse(&spelling) {
                    Some(host) => hosts.push(host.to_string()),
                    None if is_default => {}
                    None => {
                        let text = format!(
                            "the name `{name}` is not carried over: its requests go to the \
                             default server"
                        );
                        directive.blocker(Harm::Unreachable, &text);
                    }
                }
            }
        }
    }
    hosts
}
