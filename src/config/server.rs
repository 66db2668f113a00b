//! `[server]`, `[shield]` and `[rate_limit_headers]`.

use std::net::{IpAddr, Ipv6Addr};
use std::path::PathBuf;
use std::time::Duration;

use http::HeaderName;

use super::reader::{Table, Value};
use super::{Located, addresses};
use crate::limit::{Period, Quota};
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

#[derive(Clone, Copy)]
pub(crate) struct Shield {
    pub(crate) pace_refusals: bool,
    pub(crate) pace_handshakes: bool,
    pub(crate) connections_per_ip: Option<usize>,
    pub(crate) connection_rate: Option<Quota>,
    ipv6_prefix: u32,
}

impl Shield {
    /// One customer has a whole IPv6 prefix, as another has one IPv4 address.
    pub(crate) fn network_of(&self, address: IpAddr) -> IpAddr {
        match address.to_canonical() {
            IpAddr::V6(address) => {
                let mask = u128::MAX.unbounded_shl(128 - self.ipv6_prefix);
                Ipv6Addr::from_bits(address.to_bits() & mask).into()
            }
            address => address,
        }
    }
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
        shield: read_shield(root),
    };
    (server, read_trust(get("trusted_proxies"), get("client_ip_header")))
}

fn read_shield(root: &Table) -> Shield {
    let table = root.get("shield").and_then(Value::table);
    let get = |name| table.as_ref()?.get(name);
    let read_quota = |value: Value| match value.rate()? {
        rate if rate.period == Period::Month => value
            .reject("connections cannot be counted by the month", "write a rate such as `50/s`"),
        rate => Some(Quota::new(rate, rate.count)),
    };
    Shield {
        pace_refusals: get("pace_refusals").and_then(Value::flag).unwrap_or(true),
        pace_handshakes: get("pace_handshakes").and_then(Value::flag).unwrap_or(true),
        connections_per_ip: get("connections_per_ip").and_then(|n| n.number(1..=100_000_000)),
        connection_rate: get("connection_rate").and_then(read_quota),
        ipv6_prefix: get("ipv6_prefix").and_then(|bits| bits.number(1..=128)).unwrap_or(64),
    }
}

fn read_trust(listed: Option<Value>, header: Option<Value>) -> Trust {
    let proxies = listed.map_or_else(AddressSet::default, addresses::read);
    if let Some(listed) = listed.filter(|_| proxies.has_everyone()) {
        let cause = "every address is a trusted proxy, so any client can choose its own address";
        listed.report().warn(listed.place(), cause, "list only your load balancers");
    }
    if let Some(header) = header.filter(|_| listed.is_none()) {
        let cause = "`client_ip_header` is believed only from trusted proxies, and there are none";
        header.report().warn(header.place(), cause, "add `trusted_proxies`");
    }
    let header = header.and_then(Value::header_name);
    Trust { proxies, header: header.unwrap_or(HeaderName::from_static("x-forwarded-for")) }
}

#[derive(Clone, Copy)]
pub(crate) struct HeaderStyles {
    pub(crate) x_ratelimit: bool,
    pub(crate) ietf: bool,
    /// `X-RateLimit-Reset` is a number of seconds from now, not a Unix time.
    pub(crate) relative_reset: bool,
}

pub(super) fn read_header_styles(root: &Table) -> HeaderStyles {
    let mut styles = HeaderStyles { x_ratelimit: true, ietf: false, relative_reset: false };
    let Some(table) = root.get("rate_limit_headers").and_then(Value::table) else { return styles };
    if table.get("styles").is_some() {
        let is_ietf = table
            .list("styles", |style| style.choice(&[("x-ratelimit", false), ("ietf-11", true)]));
        (styles.x_ratelimit, styles.ietf) = (is_ietf.contains(&false), is_ietf.contains(&true));
    }
    let reset = table.get("reset").and_then(|r| r.choice(&[("epoch", false), ("seconds", true)]));
    HeaderStyles { relative_reset: reset.unwrap_or(false), ..styles }
}
