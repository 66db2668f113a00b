//! `[server]`.

use std::path::PathBuf;
use std::time::Duration;

use http::HeaderName;

use super::reader::{Table, Value};
use super::shield::{self, Shield};
use super::{Located, addresses};
use crate::policy::{AddressSet, Trust};

#[derive(Clone)]
pub(crate) struct Server {
    /// Without a number, one for each core.
    pub(crate) workers: Option<usize>,
    pub(crate) state_file: Option<Located<PathBuf>>,
    pub(crate) header_timeout: Duration,
    pub(crate) body_timeout: Duration,
    pub(crate) idle_timeout: Duration,
    pub(crate) tunnel_timeout: Duration,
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
    let drain_timeout = get("drain_timeout").and_then(Value::nanos_or_zero);
    let server = Server {
        workers: get("workers").and_then(|workers| workers.number(1..=1024)),
        state_file: get("state_file").and_then(Value::path),
        header_timeout: seconds("header_timeout", 30),
        body_timeout: seconds("body_timeout", 60),
        idle_timeout: seconds("idle_timeout", 75),
        tunnel_timeout: seconds("tunnel_timeout", 3600),
        drain_timeout: drain_timeout.map_or(Duration::from_secs(25), Duration::from_nanos),
        max_connections: get("max_connections").and_then(|most| most.number(1..=100_000_000)),
        max_waiting: get("max_waiting").and_then(|n| n.number(0..=100_000_000)).unwrap_or(10_000),
        shield: shield::read(root),
    };
    (server, read_trust(get("trusted_proxies"), get("client_ip_header"), get("trusted_headers")))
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
