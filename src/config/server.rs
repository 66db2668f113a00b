//! `[server]`.

use std::path::PathBuf;
use std::time::Duration;

use http::HeaderName;

use super::reader::{Table, Value};
use super::shield::{self, Shield};
use super::{Located, addresses};
use crate::policy::{AddressSet, Trust};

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
    pub(crate) idle_timeout: Duration,
    pub(crate) tunnel_timeout: Duration,
    pub(crate) drain_delay: Duration,
    pub(crate) drain_timeout: Duration,
    /// Without a number, what the descriptor limit allows.
    pub(crate) max_connections: Option<usize>,
    pub(crate) max_waiting: usize,
    pub(crate) shield: Shield,
}

pub(super) fn read(root: &Table) -> (Server, Trust) {
    let table = root.get("server").and_then(Value::table);
    let get = |name| table.as_ref()?.get(name);
    let seconds =
        |name, default| get(name).and_then(Value::duration).unwrap_or(Duration::from_secs(default));
    let or_zero = |name| get(name).and_then(Value::nanos_or_zero).map(Duration::from_nanos);
    let is_in_kubernetes = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    let drain_delay = or_zero("drain_delay").or(is_in_kubernetes.then_some(KUBERNETES_DELAY));
    let drain_delay = drain_delay.unwrap_or_default();
    let rest_of_stop = USUAL_STOP.saturating_sub(drain_delay).max(KUBERNETES_DELAY);
    let server = Server {
        workers: get("workers").and_then(|workers| workers.number(1..=1024)),
        state_file: get("state_file").map_or(StatePath::Default, read_state_path),
        header_timeout: seconds("header_timeout", 30),
        body_timeout: seconds("body_timeout", 60),
        idle_timeout: seconds("idle_timeout", 75),
        tunnel_timeout: seconds("tunnel_timeout", 3600),
        drain_timeout: or_zero("drain_timeout").unwrap_or(rest_of_stop),
        drain_delay,
        max_connections: get("max_connections").and_then(|most| most.number(1..=100_000_000)),
        max_waiting: get("max_waiting").and_then(|n| n.number(0..=100_000_000)).unwrap_or(10_000),
        shield: shield::read(root),
    };
    (server, read_trust(get("trusted_proxies"), get("client_ip_header"), get("trusted_headers")))
}

fn read_state_path(value: Value) -> StatePath {
    match value.text().filter(|text| !text.eq_ignore_ascii_case("none")) {
        Some(text) => StatePath::Named(value.located(value.beside(&text))),
        None => StatePath::None,
    }
}

fn read_trust(listed: Option<Value>, header: Option<Value>, headers: Option<Value>) -> Trust {
    let proxies = listed.map_or_else(AddressSet::default, addresses::read);
    if let Some(listed) = listed.filter(|_| proxies.has_everyone()) {
        let cause = "every address is a trusted proxy, so any client can choose its own address";
        listed.report().warn(listed.place(), cause, "list only your load balancers");
    }
    for setting in header.into_iter().chain(headers).filter(|_| listed.is_none()) {
        let cause =
            format!("`{}` is believed only from trusted proxies, and there are none", setting.name);
        setting.report().warn(setting.place(), cause, "add `trusted_proxies`");
    }
    let usual = ["x-forwarded-for", "x-forwarded-proto"].map(HeaderName::from_static);
    let header = header.and_then(Value::header_name).unwrap_or_else(|| usual[0].clone());
    let mut headers: Vec<_> = match headers {
        Some(list) => list.items().into_iter().filter_map(Value::header_name).collect(),
        None => usual.into(),
    };
    headers.extend((!headers.contains(&header)).then(|| header.clone()));
    Trust { proxies, header, headers }
}
