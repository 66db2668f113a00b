//! `[server]`: what nginx sets for each server, but the gateway once for all.

use super::addresses::Addresses;
use super::directive::{Directive, Scope};
use super::harm::Harm;
use super::listeners::{Port, Server};
use super::toml::{Entries, Header, Section, Value};
use super::units;
use crate::policy::parse_network;

/// nginx's directive and its default, and the gateway's setting.
const TIMEOUTS: [(&str, &str, &str); 4] = [
    ("client_header_timeout", "60s", "header_timeout"),
    ("client_body_timeout", "60s", "body_timeout"),
    ("send_timeout", "60s", "send_timeout"),
    ("keepalive_timeout", "75s", "idle_timeout"),
];
/// In milliseconds.
const USUAL_TUNNEL_TIMEOUT: u64 = 3_600_000;
const PROXY_PROTOCOL: &str = "proxy_protocol";

/// Whom a server believes about the client's address.
#[derive(Clone, Default, PartialEq)]
struct Trust {
    proxies: Addresses,
    header: String,
}

/// The blocks that pass requests on, at any depth.
fn passing<'c>(scope: &Scope<'c>) -> Vec<Scope<'c>> {
    let block = scope.innermost();
    let inner = block.iter().filter(|it| it.name == "location").map(|it| scope.inside(it));
    let passes = block.iter().any(|it| it.name.ends_with("_pass")).then(|| scope.clone());
    passes.into_iter().chain(inner.flat_map(|inner| passing(&inner))).collect()
}

pub(super) fn section(http: &Scope, servers: &[Server], ports: &[Port]) -> Option<Section> {
    // A server that only redirects has no say in who the client is.
    let by_server = Vec::from_iter(servers.iter().map(|server| passing(&server.scope)));
    let mut scopes = by_server.concat();
    if scopes.is_empty() {
        scopes.push(servers.first().map_or(http, |server| &server.scope).clone());
    }
    // Nor has a location that treats all addresses alike, where its server has others.
    let mut deciding = Vec::new();
    for own in &by_server {
        let rules = ["limit_req", "limit_conn", "allow", "deny"];
        let has_rules = |scope: &&Scope| !scope.list(&rules).is_empty();
        let has_any = own.iter().any(|it| has_rules(&it));
        deciding.extend(own.iter().filter(|it| has_rules(it) || !has_any));
    }
    if deciding.is_empty() {
        deciding.extend(&scopes);
    }

    let mut comments = Vec::new();
    let mut trust = common_trust(&deciding, &scopes, &mut comments);
    if let Some(listen) = ports.iter().find_map(|port| port.proxy_protocol) {
        if trust.proxies.is_empty() {
            let text = "the PROXY protocol needs `trusted_proxies`: list your load balancers there";
            comments.push(listen.blocker(Harm::Unreachable, text));
            let proxies = Addresses::of(parse_network("127.0.0.1"));
            trust = Trust { proxies, header: PROXY_PROTOCOL.into() };
        } else if trust.header != PROXY_PROTOCOL {
            listen.warn("the gateway takes the client's address from the PROXY protocol");
        }
    } else if trust.header == PROXY_PROTOCOL {
        trust = Trust::default();
    }

    // To nginx the scheme is that of its own listener, whatever a proxy says.
    let reads_scheme = |it: &Directive| {
        it.name != "log_format"
            && it.args.iter().any(|it| it.contains("$scheme") || it.contains("$https"))
    };
    let believes_scheme = !trust.proxies.is_empty()
        && trust.header != PROXY_PROTOCOL
        && !http.innermost().iter().any(|it| it.holds(&reads_scheme));
    let mut entries = Entries::default();
    if !trust.proxies.is_empty() {
        let is_usual = trust.header.eq_ignore_ascii_case("x-forwarded-for");
        let headers = (trust.header != PROXY_PROTOCOL).then(|| "X-Forwarded-For".into());
        entries = entries
            .with("trusted_proxies", trust.proxies.to_toml())
            .with_some("client_ip_header", (!is_usual).then_some(&trust.header))
            .with_some(
                "trusted_headers",
                (!believes_scheme).then(|| Value::List(Vec::from_iter(headers))),
            );
    }
    let may_have_balancer = !trust.proxies.is_empty() || ports.iter().all(|port| !port.has_tls);
    if may_have_balancer && !believes_scheme && trust.header != PROXY_PROTOCOL {
        warn_of_lost_scheme(&scopes);
    }
    entries.0.extend(timeouts(&scopes).0);
    entries.if_any().map(|entries| Section { comments, header: Header::Only("server"), entries })
}

fn warn_of_lost_scheme(scopes: &[Scope]) {
    let passes_it_on = |scope: &&Scope| {
        let set = scope.list(&["proxy_set_header"]);
        !set.iter().any(|it| it.arg(0).eq_ignore_ascii_case("x-forwarded-proto"))
    };
    let mut all = scopes.iter().filter(passes_it_on).flat_map(|scope| scope.innermost());
    if let Some(pass) = all.find(|it| it.name == "proxy_pass") {
        pass.warn(
            "nginx passes on the `X-Forwarded-*` headers of a load balancer; if you have one, \
             name it in `trusted_proxies` and them in `trusted_headers`",
        );
    }
}

/// The longest of each, so that nothing is cut short that nginx waited for.
fn timeouts(scopes: &[Scope]) -> Entries {
    let length = |it: &Directive| units::milliseconds(it.arg(0));
    let mut entries = Entries::default();
    for (name, usual, setting) in TIMEOUTS {
        let each = Vec::from_iter(scopes.iter().map(|scope| scope.one(name)));
        let given = each.iter().flatten().filter(|it| units::duration(it, it.arg(0)).is_some());
        let Some(longest) = given.max_by_key(|it| length(it)) else {
            // It would follow `body_timeout`.
            let follows =
                name == "send_timeout" && entries.0.iter().any(|it| it.0 == "body_timeout");
            entries = entries.with_some(setting, follows.then_some(usual));
            continue;
        };
        let is_usual =
            each.iter().any(Option::is_none) && length(longest) < units::milliseconds(usual);
        let text = if is_usual { usual } else { longest.arg(0) };
        for other in each.iter().flatten().filter(|it| length(it) != units::milliseconds(text)) {
            other.warn(format!("`{name}` becomes {text} everywhere"));
        }
        entries = entries.with_some(setting, units::duration(longest, text).as_ref());
    }
    // It is also how long a WebSocket may be silent.
    let reads = scopes.iter().filter_map(|scope| scope.one("proxy_read_timeout"));
    let longest =
        reads.max_by_key(|it| length(it)).filter(|it| length(it) > Some(USUAL_TUNNEL_TIMEOUT));
    entries
        .with_some("tunnel_timeout", longest.and_then(|it| units::duration(it, it.arg(0))).as_ref())
}

/// What the `deciding` ones of all the `scopes` agree on.
fn common_trust(deciding: &[&Scope], scopes: &[Scope], comments: &mut Vec<String>) -> Trust {
    let common = deciding.iter().map(|scope| read_trust(scope)).reduce(|one, other| {
        match one.header.eq_ignore_ascii_case(&other.header) {
            true => Trust { proxies: one.proxies.and(&other.proxies), ..one },
            false => Trust::default(),
        }
    });
    let common = common.unwrap_or_default();
    for scope in scopes {
        let (sources, trust) = (scope.list(&["set_real_ip_from"]), read_trust(scope));
        let is_same = trust.proxies == common.proxies
            && (trust.proxies.is_empty() || trust.header.eq_ignore_ascii_case(&common.header));
        let pass = scope.innermost().iter().find(|it| it.name.ends_with("_pass"));
        match (sources.first(), pass) {
            _ if is_same => {}
            (Some(first), _)
                if deciding.iter().any(|it| std::ptr::eq(it.innermost(), scope.innermost())) =>
            {
                let why = "the gateway trusts only the proxies and the header that all locations \
                    trust, so here a proxy's clients count as one";
                first.blocks(Harm::Limits, why);
            }
            (_, Some(pass)) => {
                pass.warn(
                    "the client's address is found here as in the locations that have limits",
                );
            }
            _ => {}
        }
        let is_everyone = |source: &&Directive| source.arg(0).ends_with("/0");
        for source in sources.into_iter().filter(is_everyone) {
            let text = format!(
                "trusting {} lets any client choose its address, and escape its limits",
                source.arg(0)
            );
            let comment = source.remark(&text);
            comments.extend((!comments.contains(&comment)).then_some(comment));
        }
    }
    common
}

fn read_trust(scope: &Scope) -> Trust {
    let networks = scope.list(&["set_real_ip_from"]).into_iter().filter_map(|source| {
        // To the gateway, that is where the clients of a Unix socket are.
        let network = parse_network(if source.has("unix:") { "127.0.0.1" } else { source.arg(0) });
        if network.is_none() {
            source.blocks(Harm::Limits, "the gateway trusts only addresses and networks");
        }
        network
    });
    let proxies = Addresses::of(networks);
    let (given, is_recursive) = (scope.one("real_ip_header"), scope.is_on("real_ip_recursive"));
    let header = given.map_or("X-Real-IP", |given| given.arg(0));
    if let Some(given) = given {
        given.require(header.parse::<http::HeaderName>().ok(), header, "a header name");
        if header.eq_ignore_ascii_case("x-forwarded-for") && !is_recursive && !proxies.is_empty() {
            given.warn("the gateway reads past trusted hops, as `real_ip_recursive on` does");
        }
    }
    Trust { proxies, header: header.into() }
}
