//! `[upstreams]`.

use std::path::PathBuf;
use std::time::Duration;

use http::uri::{Authority, PathAndQuery};
use rustls::pki_types::ServerName;

use super::endpoint::{Address, Endpoint, Protocol};
use super::listeners::{CertificateFiles, read_certificate};
use super::reader::{Table, Value};
use super::report::{Located, Place, suggest};
use crate::limit::{Nanos, SECOND};

const STREAM_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub(crate) struct Upstream {
    pub(crate) name: String,
    pub(crate) place: Place,
    /// Each with its weight.
    pub(crate) servers: Vec<(Endpoint, u32)>,
    pub(crate) balance: Balance,
    pub(crate) connect_timeout: Duration,
    pub(crate) response_timeout: Duration,
    /// In place of a shorter `response_timeout`, for a request that expects a stream.
    pub(crate) stream_head_timeout: Duration,
    stream_timeout: Option<Duration>,
    pub(crate) idle_timeout: Duration,
    /// Without a choice, each server decides by its URL.
    pub(crate) preserve_host: Option<bool>,
    pub(crate) retries: u32,
    pub(crate) eject_after: u32,
    pub(crate) eject_for: Duration,
    pub(crate) resolve_interval: Duration,
    pub(crate) health_check: Option<HealthCheck>,
    pub(crate) respect_retry_after: bool,
    pub(crate) max_in_flight: Option<usize>,
    pub(crate) plan_weights: Vec<(Located<String>, u32)>,
    pub(crate) max_wait: Nanos,
    pub(crate) ca: Option<Located<PathBuf>>,
    pub(crate) client_certificate: Option<CertificateFiles>,
    pub(crate) server_name: Option<ServerName<'static>>,
    /// Whether https servers are offered HTTP/2.
    pub(crate) http2: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Balance {
    RoundRobin,
    LeastInFlight,
}

#[derive(Clone)]
pub(crate) struct HealthCheck {
    pub(crate) path: PathAndQuery,
    /// Without one, the server's own.
    pub(crate) host: Option<String>,
    pub(crate) interval: Duration,
    pub(crate) timeout: Duration,
}

impl Upstream {
    pub(super) fn with_defaults(name: String, place: Place, servers: Vec<(Endpoint, u32)>) -> Self {
        Self {
            name,
            place,
            servers,
            balance: Balance::RoundRobin,
            connect_timeout: Duration::from_secs(5),
            response_timeout: Duration::from_secs(60),
            stream_head_timeout: STREAM_TIMEOUT,
            stream_timeout: None,
            // Below the 5 s of Node, Apache and uvicorn, so that we close first and no POST is lost.
            idle_timeout: Duration::from_secs(4),
            preserve_host: None,
            retries: 2,
            eject_after: 3,
            eject_for: Duration::from_secs(10),
            resolve_interval: Duration::from_secs(5),
            health_check: None,
            respect_retry_after: false,
            max_in_flight: None,
            plan_weights: Vec::new(),
            max_wait: 10 * SECOND,
            ca: None,
            client_certificate: None,
            server_name: None,
            http2: true,
        }
    }

    /// How long either side of a stream may be silent.
    pub(crate) fn stream_silence(&self) -> Duration {
        self.stream_timeout.unwrap_or(STREAM_TIMEOUT.max(self.response_timeout))
    }

    /// How long the upstream may be silent within a response.
    pub(crate) fn longest_silence(&self, is_stream: bool, body_timeout: Duration) -> Duration {
        let usual = if is_stream { self.stream_silence() } else { self.response_timeout };
        self.stream_timeout.unwrap_or(usual.max(body_timeout))
    }

    pub(crate) fn uses_tls(&self) -> bool {
        self.servers.iter().any(|(endpoint, _)| endpoint.protocol == Protocol::Https)
    }
}

pub(super) fn read(root: &Table) -> Vec<Upstream> {
    let named = root.get("upstreams").map(Value::named_entries).unwrap_or_default();
    let read_named = |value: Value| {
        let mut upstream = Upstream::with_defaults(value.name.into(), value.place(), Vec::new());
        if let Some(table) = value.table() {
            read_settings(&table, &mut upstream);
            read_tls(&table, &mut upstream);
        }
        upstream
    };
    named.into_iter().map(read_named).collect()
}

/// The position of the upstream that a route names. A URL makes one of its own.
pub(super) fn find_or_add(value: Value, upstreams: &mut Vec<Upstream>) -> Option<usize> {
    let name = value.text()?;
    if let Some(position) = upstreams.iter().position(|upstream| upstream.name == name) {
        return Some(position);
    }
    if !name.contains(':') {
        let help = suggest(&name, upstreams.iter().map(|upstream| &*upstream.name));
        return value.reject(format!("no upstream is named `{name}`"), help);
    }
    upstreams.push(Upstream::with_defaults(name, value.place(), vec![(read_url(value)?, 1)]));
    Some(upstreams.len() - 1)
}

fn read_url(value: Value) -> Option<Endpoint> {
    let text = value.text()?;
    match Endpoint::parse(&text) {
        Ok(Endpoint { address: Address::Unix(_), protocol, authority }) => {
            let path = text.trim_start_matches("unix:");
            Some(Endpoint { address: Address::Unix(value.beside(path)), protocol, authority })
        }
        Ok(endpoint) => Some(endpoint),
        Err(help) => value.reject("this is not the URL of a server", help),
    }
}

fn read_server(value: Value) -> Option<(Endpoint, u32)> {
    if !value.is_table() {
        return Some((read_url(value)?, 1));
    }
    let table = value.table()?;
    let weight = table.get("weight").and_then(|weight| weight.number(1..=1000)).unwrap_or(1);
    Some((read_url(table.require("url", "`url = \"http://127.0.0.1:3000\"`")?)?, weight))
}

fn read_settings(table: &Table, upstream: &mut Upstream) {
    let servers = table.require("servers", "`servers = [\"http://127.0.0.1:3000\"]`");
    upstream.servers = servers.map(|list| list.some_items(read_server)).unwrap_or_default();
    let ways = [("round_robin", Balance::RoundRobin), ("least_in_flight", Balance::LeastInFlight)];
    upstream.balance =
        table.get("balance").and_then(|b| b.choice(&ways)).unwrap_or(upstream.balance);
    for (name, duration) in [
        ("connect_timeout", &mut upstream.connect_timeout),
        ("idle_timeout", &mut upstream.idle_timeout),
        ("eject_for", &mut upstream.eject_for),
        ("resolve_interval", &mut upstream.resolve_interval),
    ] {
        *duration = table.get(name).and_then(Value::duration).unwrap_or(*duration);
    }
    for (name, most, number) in
        [("retries", 10, &mut upstream.retries), ("eject_after", 1000, &mut upstream.eject_after)]
    {
        *number = table.get(name).and_then(|value| value.number(0..=most)).unwrap_or(*number);
    }
    let [response, stream] = ["response_timeout", "stream_timeout"]
        .map(|name| table.get(name).and_then(Value::duration));
    upstream.response_timeout = response.unwrap_or(upstream.response_timeout);
    upstream.stream_timeout = stream;
    upstream.stream_head_timeout = stream.or(response).unwrap_or(STREAM_TIMEOUT);
    upstream.preserve_host = table.flag("preserve_host");
    upstream.health_check = table.get("health_check").and_then(read_health_check);
    read_waiting(table, upstream);
}

fn read_waiting(table: &Table, upstream: &mut Upstream) {
    upstream.respect_retry_after = table.flag("respect_retry_after").unwrap_or(false);
    let cap = table.get("max_in_flight");
    upstream.max_in_flight = cap.and_then(|most| most.number(1..=1_000_000));
    if let Some(max_wait) = table.get("max_wait") {
        upstream.max_wait = max_wait.nanos_or_zero().unwrap_or(upstream.max_wait);
        if !upstream.respect_retry_after && cap.is_none() {
            let help = "add `max_in_flight` or `respect_retry_after = true`, or leave it out";
            max_wait.mistake("nothing waits for this upstream, so `max_wait` has no effect", help);
        }
    }
    if let Some(weights) = table.get("plan_weights") {
        let read = |plan: Value| Some((plan.located(plan.name.into()), plan.number(1..=1000)?));
        upstream.plan_weights = weights.named_entries().into_iter().filter_map(read).collect();
        if cap.is_none() {
            weights.mistake("there is no queue to weigh plans in", "add `max_in_flight`");
        }
    }
}

fn read_health_check(value: Value) -> Option<HealthCheck> {
    let table = value.table()?;
    let duration = |name| table.get(name).and_then(Value::duration);
    let interval = duration("interval").unwrap_or(Duration::from_secs(2));
    let timeout = duration("timeout").unwrap_or(Duration::from_secs(2));
    let host = table.get("host").and_then(|host| {
        let is_host = |text: &str| text.parse::<Authority>().is_ok() && !text.contains('@');
        let help = "write a name such as `api.example.com`, with no scheme or path";
        host.parsed("a host", help, |text| is_host(text).then(|| text.to_owned()))
    });
    let parse = |text: &str| text.parse().ok().filter(|_| text.starts_with('/'));
    let path = table.require("path", "`path = \"/healthz\"`")?;
    Some(HealthCheck {
        path: path.parsed("a path", "start it with `/`", parse)?,
        host,
        interval,
        timeout,
    })
}

fn read_tls(table: &Table, upstream: &mut Upstream) {
    upstream.ca = table.get("ca").and_then(Value::path);
    upstream.client_certificate = read_certificate(table);
    upstream.http2 = table.flag("http2").unwrap_or(true);
    upstream.server_name = table.get("server_name").and_then(|name| {
        let help = "write the name in the server's certificate";
        name.parsed("a host name", help, |text| text.to_owned().try_into().ok())
    });
    if let (Some(key), None) = (table.get("key"), table.get("cert")) {
        key.mistake("a client key needs its certificate", "add `cert`");
    }
    if !upstream.uses_tls() && !upstream.servers.is_empty() {
        for setting in ["ca", "cert", "server_name", "http2"].map(|name| table.get(name)) {
            let Some(setting) = setting else { continue };
            let cause = format!("`{}` is for https servers, and there are none", setting.name);
            setting
                .mistake(cause, "use `https://` (or `h2c://` for plain HTTP/2), or leave it out");
        }
    }
}
