//! Certificates that certbot renews. Its challenges go through nginx, and end with it.

use std::collections::BTreeSet;

use super::directive::{Directive, Scope};
use super::harm::Harm;
use super::listeners::{Port, Server};
use super::route::{Action, Pattern, Reach, Route};
use crate::config::can_be_ordered;
use crate::policy::HostPattern;

const ORDERS_ITSELF: &str = "the gateway orders its own certificates when it starts, and agrees \
    to Let's Encrypt's terms, so the names must reach it from the Internet; once it has them, stop \
    certbot's renewals with `certbot delete`";
const BY_DNS: &str = "certbot renews a wildcard by DNS, which goes on working; let the gateway's \
    user read these files, and have certbot's hook reload the gateway";
const STOPS_RENEWING: &str = "this certificate is no longer renewed through nginx; renew it by \
    DNS, or by `certbot --standalone --http-01-port 8888` behind a route for \
    /.well-known/acme-challenge/, or set `tls = \"acme\"`";

fn certificates<'c>(server: &Server<'c>) -> Vec<&'c Directive> {
    server.scope.list(&["ssl_certificate"])
}

fn is_certbots(certificate: &Directive) -> bool {
    ["letsencrypt/live/", "certbot/conf/live/"].iter().any(|it| certificate.arg(0).contains(it))
}

fn names(server: &Server) -> Vec<String> {
    let given = server.scope.own("server_name").into_iter().flat_map(|it| &it.args);
    given
        .map(|name| name.to_lowercase())
        .filter(|it| !["", "_", "localhost"].contains(&&**it))
        .collect()
}

fn is_public(name: &str) -> bool {
    !name.starts_with('.') && HostPattern::parse(name).is_some_and(|host| can_be_ordered(&host))
}

/// Whether a location only serves the files by which an ACME client proves its names.
pub(super) fn holds_challenges(location: &Directive, scope: &Scope) -> bool {
    let path = location.args.last().map_or("", String::as_str);
    let is_for_them = |it: &&Directive| {
        ["certbot", "letsencrypt", "acme"].iter().any(|word| it.arg(0).contains(word))
    };
    let has_own_folder = || scope.list(&["root", "alias"]).iter().any(is_for_them);
    !location.children().iter().any(|it| it.name.ends_with("_pass"))
        && (path.contains("acme-challenge") || (path.contains("well-known") && has_own_folder()))
}

/// The names that the gateway is to order certificates for, on every port with TLS. None if it
/// cannot do all that certbot did, or would order for a name that has had no certificate.
pub(super) fn ordered_names(servers: &[Server], ports: &[Port]) -> Option<BTreeSet<String>> {
    let secure = || ports.iter().filter(|port| port.has_tls).flat_map(|port| &port.servers);
    let ordered: BTreeSet<_> = secure().flat_map(|server| names(server)).collect();
    let is_replaceable = |server: &&Server| {
        // A nameless default, with whatever certificate, only turns strangers away.
        let is_certbots = certificates(server).into_iter().all(is_certbots);
        (is_certbots || names(server).is_empty()) && server.client_auth().is_none()
    };
    let is_validated = |port: &Port| port.number == if port.has_tls { 443 } else { 80 };
    let is_right = secure().all(is_replaceable)
        && secure().flat_map(|server| certificates(server)).any(is_certbots)
        && ports.iter().any(is_validated)
        && !ordered.is_empty()
        && ordered.iter().all(|name| is_public(name))
        && servers.iter().flat_map(names).all(|name| ordered.contains(&name));

    let mut has_said = false;
    for server in secure() {
        let has_wildcard = names(server).iter().any(|name| name.starts_with(['*', '.']));
        for certificate in certificates(server).into_iter().filter(|it| is_certbots(it)) {
            has_said = true;
            match (is_right, has_wildcard) {
                (true, _) => certificate.warn(ORDERS_ITSELF),
                (false, true) => certificate.warn(BY_DNS),
                (false, false) => drop(certificate.blocker(Harm::Certificates, STOPS_RENEWING)),
            }
        }
    }
    for server in servers.iter().filter(|_| !has_said) {
        let locations = server.directive.children().iter().filter(|it| it.name == "location");
        for location in locations.filter(|it| holds_challenges(it, &server.scope.inside(it))) {
            let text = "the gateway does not serve these challenges; if certificates are renewed \
                through them, set `tls = \"acme\"`";
            location.blocker(Harm::Certificates, text);
        }
    }
    is_right.then_some(ordered)
}

/// The gateway orders for the hosts of its routes, and those of a default server have none.
pub(super) fn route_naming(mut names: BTreeSet<String>, routes: &[Route]) -> Option<Route> {
    routes.iter().flat_map(|route| &route.hosts).for_each(|host| _ = names.remove(host));
    names.first()?;
    let reach = Reach::of(Pattern::Exact("/.well-known/acme-challenge/".into()));
    let comments = vec!["Names the default server's hosts, so that they get certificates.".into()];
    Some(Route {
        comments,
        hosts: Vec::from_iter(names),
        ..Route::new(&reach, Action::status(404))
    })
}
