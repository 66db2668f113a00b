//! `[server]`.

use std::path::PathBuf;
use std::time::Duration;

use super::forms::{ADDRESS, List, Number, Size, Text, Time, TimeOrZero};
use super::reader::{Table, Value};
use super::setting::section;
use super::shield::Shield;
use super::{Located, addresses};
use crate::policy::{AddressSet, Trust};

section!(SERVER {
    workers: Number<usize>(1, 1024), by_default("the cores available") => "Threads that serve connections. A change needs a restart.";
    trusted_proxies: List(&ADDRESS) => "Addresses whose forwarding headers and PROXY headers are believed.";
    client_ip_header: Text = "X-Forwarded-For" => "The header that names the client. It is read from the right, past trusted hops. May be `Forwarded`, `X-Real-IP` or any other. With `proxy_protocol`, only the PROXY header names it.";
    fingerprint_header: Text => "The header in which a trusted proxy that ends TLS gives the client's [JA4 fingerprint](routing.md#fingerprints).";
    trusted_headers: List(&Text) = ["X-Forwarded-For", "X-Forwarded-Proto"] => "The [forwarding headers](proxying.md#headers) believed from a trusted proxy. The `client_ip_header` and the `fingerprint_header` always are.";
    state_file: Text, for_serving(), by_default("a file of the gateway's own, if a limit in memory spans a day or more") => "[Keeps counts and bans](running.md#the-state-file) over a restart. `\"none\"` keeps nothing. A change needs a restart.";
    header_timeout: Time = "30s" => "How long a client may take to send a request's head. For the first request, this includes the TLS handshake.";
    body_timeout: Time = "60s" => "How long a client may stall while it sends a body.";
    send_timeout: Time, by_default("`body_timeout`") => "How long a client may stall while it reads a response.";
    idle_timeout: Time = "75s" => "How long a connection may be idle between requests.";
    tunnel_timeout: Time = "1h" => "How long a WebSocket or other upgraded connection may be silent.";
    drain_delay: TimeOrZero, by_default("`5s` in Kubernetes, else `0s`") => "After SIGTERM, `/readyz` fails and serving goes on for this long.";
    drain_timeout: TimeOrZero, by_default("`25s` less `drain_delay`, and at least `5s`") => "How long requests may go on after `drain_delay`.";
    max_connections: Number<usize>(1, 100_000_000), by_default("half the descriptor limit") => "At this many, an idle or stalled connection is [closed to make room](floods.md#connections) for a new one. If there is none, the new one is closed, after a 503 where there is no TLS.";
    max_buffered: Size(8 << 20) = "256MiB" => "The [memory](floods.md#memory) for all the heads and bodies that the gateway holds for clients. One client gets about a third of it.";
    max_waiting: Number<usize>(0, 100_000_000) = 10000 => "The most requests waiting in all queues together. Further ones get 503.";
});

/// A stop takes this long at most, unless it is set otherwise. Kubernetes and systemd allow 30 s.
const USUAL_STOP: Duration = Duration::from_secs(25);
/// Kubernetes goes on sending requests to a pod for a moment after it has told it to stop.
const KUBERNETES_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) enum StatePath {
    /// A file in the user's folder for state, if a limit needs one.
    Default,
    None,
    Named(Located<PathBuf>),
}

impl StatePath {
    pub(crate) fn named(&self) -> Option<&Located<PathBuf>> {
        if let Self::Named(path) = self { Some(path) } else { None }
    }
}

#[derive(Clone)]
pub(crate) struct Server {
    /// Without a number, one for each core.
    pub(crate) workers: Option<usize>,
    pub(crate) state_file: StatePath,
    pub(crate) header_timeout: Duration,
    pub(crate) body_timeout: Duration,
    pub(crate) send_timeout: Duration,
    pub(crate) idle_timeout: Duration,
    pub(crate) tunnel_timeout: Duration,
    pub(crate) drain_delay: Duration,
    pub(crate) drain_timeout: Duration,
    /// Without a number, what the descriptor limit allows.
    pub(crate) max_connections: Option<usize>,
    pub(crate) max_buffered: usize,
    pub(crate) max_waiting: usize,
    pub(crate) shield: Shield,
}

pub(super) fn read(table: &Table, shield: Shield) -> (Server, Trust) {
    let or_zero = |setting| table.read(setting).map(Duration::from_nanos);
    let is_in_kubernetes = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    let drain_delay = or_zero(&SERVER.drain_delay).or(is_in_kubernetes.then_some(KUBERNETES_DELAY));
    let drain_delay = drain_delay.unwrap_or_default();
    let rest_of_stop = USUAL_STOP.saturating_sub(drain_delay).max(KUBERNETES_DELAY);
    let body_timeout = table.duration(&SERVER.body_timeout);
    let server = Server {
        workers: table.read(&SERVER.workers),
        state_file: table.get(&SERVER.state_file).map_or(StatePath::Default, read_state_path),
        header_timeout: table.duration(&SERVER.header_timeout),
        body_timeout,
        send_timeout: table.read(&SERVER.send_timeout).map_or(body_timeout, Duration::from_nanos),
        idle_timeout: table.duration(&SERVER.idle_timeout),
        tunnel_timeout: table.duration(&SERVER.tunnel_timeout),
        drain_timeout: or_zero(&SERVER.drain_timeout).unwrap_or(rest_of_stop),
        drain_delay,
        max_connections: table.read(&SERVER.max_connections),
        max_buffered: table.value(&SERVER.max_buffered).try_into().unwrap_or(usize::MAX),
        max_waiting: table.value(&SERVER.max_waiting),
        shield,
    };
    (server, read_trust(table))
}

fn read_state_path(value: Value) -> StatePath {
    match value.text().filter(|text| !text.eq_ignore_ascii_case("none")) {
        Some(text) => StatePath::Named(value.located(value.beside(&text))),
        None => StatePath::None,
    }
}

fn read_trust(table: &Table) -> Trust {
    let listed = table.get(&SERVER.trusted_proxies);
    let proxies = listed.map_or_else(AddressSet::default, addresses::read);
    if let Some(listed) = listed.filter(|_| proxies.has_everyone()) {
        let cause = "every address is a trusted proxy, so any client can choose its own address";
        listed.report().warn(listed.place(), cause, "list only your load balancers");
    }
    let given = table.given(&[
        &SERVER.client_ip_header,
        &SERVER.fingerprint_header,
        &SERVER.trusted_headers,
    ]);
    for setting in given.iter().filter(|_| listed.is_none()) {
        let cause =
            format!("`{}` is believed only from trusted proxies, and there are none", setting.name);
        setting.report().warn(setting.place(), cause, "add `trusted_proxies`");
    }
    let header = table.value_by(&SERVER.client_ip_header, |name| name.header_name());
    let mut headers =
        table.value_by(&SERVER.trusted_headers, |it| Some(it.each(Value::header_name)));
    headers.extend((!headers.contains(&header)).then(|| header.clone()));
    let fingerprint_header = table.get(&SERVER.fingerprint_header).and_then(Value::header_name);
    headers.extend(fingerprint_header.clone().filter(|name| !headers.contains(name)));
    Trust { proxies, header, fingerprint_header, headers }
}
