//! `[upstreams]`.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use http::uri::{Authority, PathAndQuery};
use indexmap::IndexMap;
use rustls::pki_types::ServerName;

use super::endpoint::{Address, Endpoint, Protocol};
use super::forms::{
    Choice, Either, Flag, List, Named, Nested, Number, Text, TextLike, Time, TimeOrZero,
};
use super::listeners::{CLIENT_TLS, CertificateFiles, read_certificate};
use super::reader::{Read, Table, Value};
use super::report::{Located, Place, suggest};
use super::setting::section;
use crate::limit::Nanos;

section!(UPSTREAM + CLIENT_TLS {
    servers: List(&Either(&TextLike(URLS), &Nested(WEIGHTED_SERVER.section))), required("`servers = [\"http://127.0.0.1:3000\"]`") => "Each is `\"http://HOST:PORT\"`, `\"https://HOST\"`, `\"h2c://HOST:PORT\"`, `\"unix:PATH\"`, or `{ url = \"...\", weight = 2, backup = true }`.";
    balance: Choice<Balance>(&[("round_robin", Balance::RoundRobin), ("least_in_flight", Balance::LeastInFlight)]) = "round_robin" => "How a server is picked: `round_robin` or `least_in_flight`. Both follow the weights.";
    connect_timeout: Time = "5s" => "How long connecting may take, TLS handshake included. Then the client gets 504.";
    response_timeout: Time = "60s" => "The longest time from the request's end to the response's head. Then the client gets 504.";
    stream_timeout: Time, by_default("`1h` for [streams](proxying.md#streaming), else the longer of `response_timeout` and `body_timeout`") => "How long the upstream may be silent within a response.";
    idle_timeout: Time = "4s" => "How long an unused connection is kept. Keep it below the server's own, which is 5 s for Node, Apache and uvicorn.";
    preserve_host: Flag, by_default("`true`, but `false` for an `https://` host name") => "Whether the upstream gets the client's `Host`.";
    retries: Number<u32>(0, 10) = 2 => "Further servers to try, [where that is safe](proxying.md).";
    eject_after: Number<u32>(0, 1000) = 3 => "This many failures in a row take a server out. `0` never does.";
    eject_for: Time = "10s" => "How long a server stays out.";
    health_check: Nested(HEALTH_CHECK.section) => "Asks each server whether it is well: `{ path = \"/healthz\" }`.";
    resolve_interval: Time = "5s" => "How often names are looked up again.";
    max_in_flight: Either(&SLOTS, &AUTO_OR_OFF), by_default("`\"auto\"`") => "Beyond this many requests in progress, others wait in a [fair queue](surges.md#the-fair-queue). `\"auto\"` [finds the number](surges.md#finding-the-capacity) once the upstream is saturated. `\"off\"` has no queue.";
    plan_weights: Named(&WEIGHT), by_default("`1` for each") => "Each plan's share of the fair queue's turns, such as `{ pro = 4 }`.";
    respect_retry_after: Flag = false => "[Holds requests back](limits.md#throttling-outbound-work) after the upstream's own 429.";
    max_wait: TimeOrZero = "10s" => "The longest wait in the fair queue, after which the client gets 503. Also the longest that `respect_retry_after` holds a request back, unless the request's own queue allows longer.";
    http2: Flag = true => "Whether `https://` servers are offered HTTP/2.";
    server_name: Text, by_default("the URL's host") => "The name to send in SNI and to verify.";
});
section!(WEIGHTED_SERVER {
    url: TextLike(URLS), required("`url = \"http://127.0.0.1:3000\"`") => "The server.";
    weight: Number<u32>(WEIGHT.0, WEIGHT.1) = 1 => "Its share of the requests.";
    backup: Flag = false => "It gets requests only while the other servers fail.";
});
section!(HEALTH_CHECK {
    path: TextLike(&["/healthz"]), required("`path = \"/healthz\"`") => "The path to ask for.";
    host: TextLike(&["api.example.com"]), by_default("the server's") => "The `Host` to send.";
    interval: Time = "2s" => "How often to ask.";
    timeout: Time = "2s" => "How long an answer may take.";
});
const URLS: &[&str] =
    &["http://127.0.0.1:3000", "https://api.example", "h2c://127.0.0.1:50051", "unix:api.sock"];
const SLOTS: Number<usize> = Number(1, 1_000_000);
const AUTO_OR_OFF: Choice<MaxInFlight> =
    Choice(&[("auto", MaxInFlight::Auto), ("off", MaxInFlight::Off)]);
const WEIGHT: Number<u32> = Number(1, 1000);

const STREAM_TIMEOUT: Duration = Duration::from_secs(3600);

/// By name, in the order in which routes number them.
pub(super) type Upstreams = IndexMap<String, Upstream>;

#[derive(Clone)]
pub(crate) struct Upstream {
    pub(crate) name: String,
    pub(crate) place: Place,
    pub(crate) servers: Vec<UpstreamServer>,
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
    pub(crate) max_in_flight: MaxInFlight,
    pub(crate) plan_weights: Vec<(Located<String>, u32)>,
    pub(crate) max_wait: Nanos,
    pub(crate) ca: Option<Located<PathBuf>>,
    pub(crate) client_certificate: Option<CertificateFiles>,
    pub(crate) server_name: Option<ServerName<'static>>,
    /// Whether https servers are offered HTTP/2.
    pub(crate) http2: bool,
}

#[derive(Clone)]
pub(crate) struct UpstreamServer {
    pub(crate) endpoint: Endpoint,
    pub(crate) weight: u32,
    pub(crate) is_backup: bool,
}

impl From<Endpoint> for UpstreamServer {
    fn from(endpoint: Endpoint) -> Self {
        let (weight, is_backup) =
            (WEIGHTED_SERVER.weight.default(), WEIGHTED_SERVER.backup.default());
        Self { endpoint, weight, is_backup }
    }
}

impl fmt::Display for UpstreamServer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.endpoint, if self.is_backup { " as a backup" } else { "" })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Balance {
    RoundRobin,
    LeastInFlight,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MaxInFlight {
    Auto,
    Off,
    Slots(usize),
}

impl MaxInFlight {
    pub(crate) fn slots(self) -> Option<usize> {
        if let Self::Slots(slots) = self { Some(slots) } else { None }
    }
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
    pub(super) fn with_defaults(name: String, place: Place, server: Endpoint) -> Self {
        let servers = vec![server.into()];
        Self { name, place, servers, ..Table::of_defaults(UPSTREAM.section, read_table) }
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
        self.servers.iter().any(|server| server.endpoint.protocol == Protocol::Https)
    }
}

pub(super) fn read(value: Value) -> Upstream {
    let upstream = match value.table(UPSTREAM.section) {
        Some(table) => read_table(&table),
        None => Table::of_defaults(UPSTREAM.section, read_table),
    };
    Upstream { name: value.name.into(), ..upstream }
}

/// The position of the upstream that a route names. A URL makes one of its own.
pub(super) fn find_or_add(value: Value, upstreams: &mut Upstreams) -> Option<usize> {
    let name = value.text()?;
    if let Some(position) = upstreams.get_index_of(&name) {
        return Some(position);
    }
    if !name.contains(':') {
        let help = suggest(&name, upstreams.keys().map(String::as_str));
        return value.reject(format!("no upstream is named `{name}`"), help);
    }
    let upstream = Upstream::with_defaults(name.clone(), value.place(), read_url(value)?);
    Some(upstreams.insert_full(name, upstream).0)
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

fn read_server(value: Value) -> Option<UpstreamServer> {
    if !value.is_table() {
        return read_url(value).map(UpstreamServer::from);
    }
    let table = value.table(WEIGHTED_SERVER.section)?;
    let (weight, is_backup) =
        (table.value(&WEIGHTED_SERVER.weight), table.value(&WEIGHTED_SERVER.backup));
    Some(UpstreamServer {
        endpoint: read_url(table.get(&WEIGHTED_SERVER.url)?)?,
        weight,
        is_backup,
    })
}

fn read_table(table: &Table) -> Upstream {
    let response_timeout = table.read(&UPSTREAM.response_timeout).map(Duration::from_nanos);
    let stream_timeout = table.read(&UPSTREAM.stream_timeout).map(Duration::from_nanos);
    let read_weight = |plan: Value| Some((plan.located(plan.name.into()), WEIGHT.read(plan)?));
    let upstream = Upstream {
        name: String::new(),
        place: table.place,
        servers: table.get(&UPSTREAM.servers).map_or(vec![], |list| list.some_items(read_server)),
        balance: table.value(&UPSTREAM.balance),
        connect_timeout: table.duration(&UPSTREAM.connect_timeout),
        response_timeout: response_timeout
            .unwrap_or_else(|| Duration::from_nanos(UPSTREAM.response_timeout.default())),
        stream_head_timeout: stream_timeout.or(response_timeout).unwrap_or(STREAM_TIMEOUT),
        stream_timeout,
        idle_timeout: table.duration(&UPSTREAM.idle_timeout),
        preserve_host: table.read(&UPSTREAM.preserve_host),
        retries: table.value(&UPSTREAM.retries),
        eject_after: table.value(&UPSTREAM.eject_after),
        eject_for: table.duration(&UPSTREAM.eject_for),
        resolve_interval: table.duration(&UPSTREAM.resolve_interval),
        health_check: table.nested(&UPSTREAM.health_check).and_then(|it| read_health_check(&it)),
        respect_retry_after: table.value(&UPSTREAM.respect_retry_after),
        max_in_flight: table
            .get(&UPSTREAM.max_in_flight)
            .and_then(read_max_in_flight)
            .unwrap_or(MaxInFlight::Auto),
        plan_weights: table
            .named(&UPSTREAM.plan_weights)
            .into_iter()
            .filter_map(read_weight)
            .collect(),
        max_wait: table.value(&UPSTREAM.max_wait),
        ca: table.get(&CLIENT_TLS.ca).and_then(Value::path),
        client_certificate: read_certificate(table),
        server_name: table.get(&UPSTREAM.server_name).and_then(|name| {
            let help = "write the name in the server's certificate";
            name.parsed("a host name", help, |text| text.to_owned().try_into().ok())
        }),
        http2: table.value(&UPSTREAM.http2),
    };
    check_companions(table, &upstream);
    upstream
}

fn read_max_in_flight(value: Value) -> Option<MaxInFlight> {
    if value.is_text() && value.text()?.starts_with(char::is_alphabetic) {
        return AUTO_OR_OFF.read(value);
    }
    SLOTS.read(value).map(MaxInFlight::Slots)
}

fn read_health_check(table: &Table) -> Option<HealthCheck> {
    let interval = table.duration(&HEALTH_CHECK.interval);
    let timeout = table.duration(&HEALTH_CHECK.timeout);
    let host = table.get(&HEALTH_CHECK.host).and_then(|host| {
        let is_host = |text: &str| text.parse::<Authority>().is_ok() && !text.contains('@');
        let help = "write a name such as `api.example.com`, with no scheme or path";
        host.parsed("a host", help, |text| is_host(text).then(|| text.to_owned()))
    });
    let parse = |text: &str| text.parse().ok().filter(|_| text.starts_with('/'));
    let path = table.get(&HEALTH_CHECK.path)?.parsed("a path", "start it with `/`", parse)?;
    Some(HealthCheck { path, host, interval, timeout })
}

fn check_companions(table: &Table, upstream: &Upstream) {
    if upstream.max_in_flight == MaxInFlight::Off {
        if let Some(wait) = table.get(&UPSTREAM.max_wait).filter(|_| !upstream.respect_retry_after)
        {
            let help = "leave it out, or leave out `max_in_flight = \"off\"`";
            wait.mistake("nothing waits for this upstream, so `max_wait` has no effect", help);
        }
        if let Some(weights) = table.get(&UPSTREAM.plan_weights) {
            weights.mistake(
                "there is no queue to weigh plans in",
                "leave out `max_in_flight = \"off\"`",
            );
        }
    }
    if let Some(servers) = table.get(&UPSTREAM.servers)
        && !upstream.servers.is_empty()
        && upstream.servers.iter().all(|server| server.is_backup)
    {
        servers.mistake("every server is a backup", "leave out `backup` on the usual ones");
    }
    if let (Some(key), None) = (table.get(&CLIENT_TLS.key), table.get(&CLIENT_TLS.cert)) {
        key.mistake("a client key needs its certificate", "add `cert`");
    }
    if !upstream.uses_tls() && !upstream.servers.is_empty() {
        let help = "use `https://` (or `h2c://` for plain HTTP/2), or leave it out";
        for it in
            table.given(&[&CLIENT_TLS.ca, &CLIENT_TLS.cert, &UPSTREAM.server_name, &UPSTREAM.http2])
        {
            it.mistake(format!("`{}` is for https servers, and there are none", it.name), help);
        }
    }
}
