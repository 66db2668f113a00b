//! Turns the user's configuration into one that touches nothing of theirs.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use ipnet::{IpNet, Ipv4Net};
use rustls::pki_types::ServerName;
use serde::{Deserialize, Serialize};

use super::credentials::Credentials;
use crate::config::{
    Address, Config, Endpoint, ListenAddress, ListenerTls, Log, MaxInFlight, Protocol, StatePath,
};
use crate::policy::{
    AddressSet, Attribute, HeaderEdits, LimitPolicy, Matcher, Policy, Scheme, Test,
};

/// An address that stands for the public at large.
const STRANGER: IpAddr = IpAddr::V4(Ipv4Addr::new(44, 44, 44, 44));

/// Which of the user's listeners is played, and what its clients are taken to have used.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Listener {
    pub(super) index: usize,
    pub(super) port: u16,
    pub(super) has_tls: bool,
    /// Also true where a load balancer ends TLS.
    pub(super) is_https: bool,
}

impl Listener {
    pub(super) fn scheme(self) -> Scheme {
        if self.is_https { Scheme::Https } else { Scheme::Http }
    }
}

/// What the drill tells the child.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Orders {
    pub(super) listener: Listener,
    pub(super) stand_in_port: u16,
    pub(super) proxy_protocol: bool,
    pub(super) max_connections: Option<usize>,
    pub(super) max_in_flight: Option<usize>,
    pub(super) credentials: Credentials,
}

pub(super) fn adapt(config: &mut Config, orders: &Orders) {
    // No `..`, so that a new section cannot reach the copy unseen.
    let Config {
        server,
        listeners,
        acme,
        upstreams,
        header_styles: _,
        jwks,
        address_urls,
        redis,
        admin,
        usage_file,
        log,
        tracing,
        policy,
    } = config;
    (*jwks, *redis, server.state_file) = (None, None, StatePath::None);
    *acme = None;
    address_urls.clear();
    *tracing = None;
    (*admin, *usage_file, *log) = (None, None, Log::default());
    server.workers = Some(1);
    server.max_connections = orders.max_connections.or(server.max_connections);
    let tables = policy.limits.iter_mut().flat_map(LimitPolicy::tables_mut);
    tables.for_each(|(_, limit, _)| limit.redis = None);

    *listeners = listeners.get(orders.listener.index).cloned().into_iter().collect();
    for listener in listeners {
        listener.address.value = ListenAddress::Tcp((Ipv4Addr::LOCALHOST, 0).into());
        (listener.proxy_protocol, listener.client_auth) = (orders.proxy_protocol, None);
        // So the drill also runs where the private keys are not, as in CI.
        listener.tls.iter_mut().for_each(|tls| tls.value = ListenerTls::SelfSigned);
    }

    let (ip, port) = (Ipv4Addr::LOCALHOST, orders.stand_in_port);
    let address = Address::Tcp { host: ServerName::from(ip), port };
    let stand_in =
        Endpoint { protocol: Protocol::Http, address, authority: format!("{ip}:{port}") };
    for upstream in upstreams {
        upstream.servers = vec![stand_in.clone().into()];
        upstream.max_in_flight =
            orders.max_in_flight.map_or(upstream.max_in_flight, MaxInFlight::Slots);
    }

    let_clients_in(policy, &orders.credentials);
    policy.trust.proxies = AddressSet::default();
    if orders.proxy_protocol {
        policy.trust.proxies.insert(IpAddr::from(Ipv4Addr::LOCALHOST).into());
    }
    tests(policy).for_each(|test| settle(test, orders.listener));
    for route in &mut policy.routes {
        // They may hold the upstream's secrets, or remove the header that marks the drill's traffic.
        (route.request_headers, route.response_headers) = <(HeaderEdits, HeaderEdits)>::default();
        route.success_headers = HeaderEdits::default();
    }
}

/// Makes the drill's clients members of the public who may use every route. Taken for loopback,
/// they would often be exempt from the very limits that are on trial.
pub(super) fn let_clients_in(policy: &mut Policy, credentials: &Credentials) {
    credentials.enrol(policy);
    for route in &mut policy.routes {
        (route.allow_ips, route.deny_ips, route.client_cert) = (None, Vec::new(), None);
        route.auth = None;
    }
    for test in tests(policy) {
        let Matcher::Networks(ips) = &mut test.matcher else { continue };
        let mut all_or_none = AddressSet::default();
        if ips.contains(STRANGER) {
            all_or_none.insert(IpNet::V4(Ipv4Net::default()));
        }
        *ips = Arc::new(all_or_none);
    }
}

fn tests(policy: &mut Policy) -> impl Iterator<Item = &mut Test> {
    let of_routes = policy.routes.iter_mut().map(|route| &mut route.filter);
    let filters = of_routes.chain(policy.limits.iter_mut().map(|limit| &mut limit.filter));
    filters.flat_map(|filter| filter.when.iter_mut().chain(&mut filter.unless)).flatten()
}

/// Decides `port` and `scheme` as the user's listener would, since the copy's has another port.
fn settle(test: &mut Test, listener: Listener) {
    let own = match test.attribute {
        Attribute::Scheme => listener.scheme().name().into(),
        Attribute::Port => listener.port.to_string(),
        _ => return,
    };
    if let Matcher::OneOf(listed) = &mut test.matcher {
        // Every request has the empty text for this attribute.
        test.attribute = Attribute::Global;
        *listed = listed.contains(&own).then(String::new).into_iter().collect();
    }
}
