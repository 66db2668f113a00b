//! The configuration file: text in, checked values out.
//!
//! Reading never stops at a mistake. It notes it in the [`Report`], carries on with a stand-in
//! value, and so finds them all in one go. A configuration whose report has mistakes is not used.

mod acme;
pub(crate) mod address_text;
mod address_urls;
mod addresses;
mod admin;
mod allowance;
mod auth;
mod client_auth;
mod conditions;
mod consumers;
mod cors;
mod deciding;
mod describe;
mod edits;
mod endpoint;
mod forms;
pub(crate) mod geo;
mod header_styles;
mod jwt;
mod keys;
mod known_clients;
mod limit_scope;
mod limits;
mod lints;
mod listen_address;
mod listeners;
mod log;
mod mentions;
mod metering;
mod reader;
mod redis;
mod report;
mod routes;
pub(crate) mod schema;
mod secrets;
mod server;
mod setting;
mod shield;
mod source;
mod surge;
mod terms;
#[cfg(test)]
mod tests;
mod tracing;
mod units;
mod upstreams;
mod usage;
pub(crate) mod words;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::policy::{Attribute, Dialect, Policy, Scheme};
use forms::{List, Named, Nested};
use reader::{Document, Table};
use setting::section;

pub(crate) use self::redis::{Redis, RedisLayout};
pub(crate) use self::tracing::Tracing;
pub(crate) use acme::{Acme, can_be_ordered};
pub(crate) use address_urls::{AddressUrl, FetchRecord};
pub(crate) use admin::Admin;
pub(crate) use auth::can_be_copied;
pub(crate) use client_auth::{ClientAuth, NameSource};
pub(crate) use describe::describe;
pub(crate) use edits::FRAMING;
pub(crate) use endpoint::{Address, Endpoint, Protocol};
pub(crate) use header_styles::HeaderStyles;
pub(crate) use jwt::Jwks;
pub(crate) use listen_address::{ListenAddress, parse_address};
pub(crate) use listeners::{CertificateFiles, Listener, ListenerTls};
pub(crate) use log::{AccessFormat, Destination, Log};
pub(crate) use report::{Located, Report};
pub(crate) use server::{Server, StatePath};
pub(crate) use surge::SurgeReport;
pub(crate) use units::{parse_duration, parse_rate};
pub(crate) use upstreams::{Balance, HealthCheck, MaxInFlight, Upstream};

section!(ROOT {
    server: Nested(server::SERVER.section) => "The process, its timeouts and which proxies it trusts.";
    listeners: List(&Nested(listeners::LISTENER.section)), for_serving(), required("`[[listeners]]` with `address = \"127.0.0.1:8080\"`") => "Where clients connect.";
    acme: Nested(acme::ACME.section), for_serving() => "The CA of the listeners with `tls = \"acme\"`.";
    upstreams: Named(&Nested(upstreams::UPSTREAM.section)), for_serving() => "Groups of servers to forward to, by name.";
    limits: Named(&Nested(limits::LIMIT.section)) => "Limits, by name. Routes that name the same one share its counts.";
    routes: List(&Nested(routes::NAMED_ROUTE.section)), required("`[[routes]]` with `path = \"/\"` and `upstream = \"http://127.0.0.1:3000\"`") => "What to do with which requests. The most specific route wins.";
    route_defaults: Nested(routes::ROUTE.section) => "Settings for every route. A route's own setting wins, but `limits`, `deny_ips` and header edits add up.";
    consumers: Nested(consumers::CONSUMERS.section) => "Where API keys are sent, and the listed consumers.";
    auth: Named(&Nested(auth::AUTH.section)) => "Services that are asked who a request is, by name.";
    jwt: Nested(jwt::JWT.section), for_serving() => "How tokens are verified.";
    geo: Nested(geo::GEO.section), for_serving() => "Databases that tell an address's `asn` and `country`.";
    redis: Nested(redis::REDIS.section), for_serving() => "Shares limits between gateways.";
    rate_limit_headers: Nested(header_styles::HEADERS.section) => "What clients are told of their limits.";
    shield: Nested(shield::SHIELD.section) => "Keeps floods cheap.";
    admin: Nested(admin::ADMIN.section), for_serving() => "The listener for health checks, metrics, the API and the dashboard.";
    usage: Nested(usage::USAGE.section), for_serving() => "Keeps a ledger of what each consumer has used.";
    log: Nested(log::LOG.section), for_serving() => "The access log and the main log.";
    tracing: Nested(tracing::TRACING.section), for_serving() => "Sends spans to an OpenTelemetry collector.";
});

pub(crate) struct Config {
    pub(crate) server: Server,
    pub(crate) listeners: Vec<Listener>,
    pub(crate) acme: Option<Acme>,
    pub(crate) upstreams: Vec<Upstream>,
    pub(crate) header_styles: HeaderStyles,
    pub(crate) jwks: Option<Jwks>,
    pub(crate) address_urls: Vec<AddressUrl>,
    pub(crate) redis: Option<Redis>,
    pub(crate) admin: Option<Admin>,
    pub(crate) usage_file: Option<Located<PathBuf>>,
    pub(crate) log: Log,
    pub(crate) tracing: Option<Tracing>,
    pub(crate) policy: Policy,
}

impl Config {
    /// How a request to this port is asked about, if that listener or every one only decides.
    pub(crate) fn dialect_on(&self, port: u16) -> Option<Dialect> {
        let is_all = deciding::is_all(&self.listeners);
        let listener = self.listeners.iter().find(|it| is_all || it.address.value.port() == port);
        Some(listener?.decide.as_ref()?.value)
    }

    /// The port that a request came to: the one in its host, or that of a listener for its scheme.
    pub(crate) fn port_for(&self, scheme: Scheme, host: &[u8]) -> u16 {
        let is_https = scheme == Scheme::Https;
        let named = || str::from_utf8(host).ok()?.rsplit_once(':')?.1.parse().ok();
        let listener = self.listeners.iter().find(|listener| listener.tls.is_some() == is_https);
        let listening = listener.map(|listener| listener.address.value.port());
        named().or(listening).unwrap_or(if is_https { 443 } else { 80 })
    }
}

/// Where a configuration comes from.
#[derive(Clone)]
pub(crate) enum Origin {
    File(PathBuf),
    /// Made by a command. `name` stands for the path in messages.
    Text {
        name: &'static str,
        text: String,
    },
    /// A file, changed by a command once it has been read.
    Adapted(PathBuf, Arc<dyn Fn(&mut Config) + Send + Sync>),
}

impl Origin {
    /// The configuration, unless its file cannot be read or is not TOML.
    pub(crate) fn load(&self, report: &Report) -> Option<Config> {
        match self {
            Self::Text { name, text } => {
                Document::read(Path::new(name), text, report, ROOT.section, read)
            }
            Self::File(path) => {
                let text = report.read_file(path, None)?;
                Document::read(path, &text, report, ROOT.section, read)
            }
            Self::Adapted(path, adapt) => {
                let mut config = Self::File(path.clone()).load(report)?;
                adapt(&mut config);
                Some(config)
            }
        }
    }
}

fn read(root: &Table) -> Config {
    let shield = shield::read(&root.nested_or_empty(&ROOT.shield));
    let (server, trust) = server::read(&root.nested_or_empty(&ROOT.server), shield);
    let listeners = root.get(&ROOT.listeners).map(|list| listeners::read(list, &trust));
    let listeners = listeners.unwrap_or_default();
    let admin = root.nested(&ROOT.admin).and_then(|table| admin::read(&table, &listeners));
    let usage_file = root.nested(&ROOT.usage).and_then(|table| usage::read(&table));
    let log = log::read(&root.nested_or_empty(&ROOT.log));
    let named = root.named(&ROOT.upstreams).into_iter().map(upstreams::read);
    let mut upstreams: upstreams::Upstreams = named.map(|it| (it.name.clone(), it)).collect();
    let (jwt, jwks) = root.nested(&ROOT.jwt).map(|table| jwt::read(&table)).unzip();
    let (has_consumers, has_tokens) = (root.has(&ROOT.consumers), root.has(&ROOT.jwt));
    let has_auth = root.has(&ROOT.auth);
    let identities = keys::Identities::new(has_consumers, has_tokens, has_auth, jwt.as_ref());
    for (plan, _) in upstreams.values().flat_map(|upstream| &upstream.plan_weights) {
        identities.note_plan(&plan.value, plan.place);
    }
    let redis = root.nested(&ROOT.redis).map(|table| redis::read(&table));
    let read_limit = |value| limits::read(value, &identities, redis.as_ref());
    let mut limits: Vec<_> = root.named(&ROOT.limits).into_iter().filter_map(read_limit).collect();
    // An auth service needs `from`, if only its default.
    let consumers = (has_consumers || has_auth)
        .then(|| consumers::read(&root.nested_or_empty(&ROOT.consumers), &mut limits, has_auth));
    let key_sources = consumers.as_ref().map_or(&[][..], |known| &known.from);
    let read_service = |value| auth::read(value, key_sources, &mut upstreams);
    let services: Vec<_> = root.named(&ROOT.auth).into_iter().filter_map(read_service).collect();
    let (list, defaults) = (root.get(&ROOT.routes), root.nested_or_empty(&ROOT.route_defaults));
    let only_decides = deciding::is_all(&listeners);
    let routes = routes::read(
        list,
        &defaults,
        &limits,
        &identities,
        &services,
        &mut upstreams,
        only_decides,
    );
    identities.check_plans(consumers.as_ref(), root.report());
    let upstreams = Vec::from_iter(upstreams.into_values());
    let header_styles = header_styles::read(&root.nested_or_empty(&ROOT.rate_limit_headers));

    let acme = (&root.nested_or_empty(&ROOT.acme), root.has(&ROOT.acme));
    let acme = acme::read(acme, &listeners, &routes, redis.as_ref());
    lints::check_client_auth(&listeners, &routes, root);
    lints::warn_of_unfinished(&routes, root.report());
    deciding::check(&listeners, &trust, &routes, &limits, root.report());
    let linter = lints::Linter::new(&limits, &routes, &services);
    let services = services.into_iter().map(|service| service.value).collect();
    let limits = limits.into_iter().map(|limit| limit.policy).collect();
    let mut routes: Vec<_> = routes.into_iter().map(|route| route.route).collect();
    routes.extend(only_decides.then(|| deciding::route_for_the_rest(&routes)).flatten());
    let mut policy = Policy::new(trust, consumers, jwt, services, limits, routes);
    policy.geo = geo::read(root.nested(&ROOT.geo), root);
    policy.uses_header_order = root.mentions().has_attribute(&Attribute::HeaderOrder);
    let weighted = upstreams.iter().flat_map(|upstream| &upstream.plan_weights);
    policy.named_plans.extend(weighted.map(|(plan, _)| plan.value.clone()));
    linter.warn(&policy, &upstreams, root.report());
    let jwks = jwks.flatten();
    let address_urls =
        address_urls::read(root.mentions().address_urls.take(), &policy, root.report());
    Config {
        server,
        listeners,
        acme,
        upstreams,
        header_styles,
        jwks,
        address_urls,
        redis,
        admin,
        usage_file,
        log,
        tracing: root.nested(&ROOT.tracing).and_then(|table| tracing::read(&table)),
        policy,
    }
}
