//! A gateway's settings, and the requests that go with them.

use std::path::PathBuf;

use crate::configs::{REPLY, WHOAMI};
use crate::dial::Protocol;
use crate::load::CONNECTIONS;
use crate::peers::IDENTITY;

/// A prime above any count of routes or keys. Steps of it visit them all, and not in order.
const STRIDE: u64 = 2_654_435_761;

#[derive(Clone)]
pub(super) struct Setup {
    pub(super) program: PathBuf,
    pub(super) protocol: Protocol,
    pub(super) connections: u32,
    pub(super) workers: u32,
    pub(super) routes: u32,
    /// What the limit counts by.
    pub(super) key: &'static str,
    pub(super) keys: u32,
    pub(super) has_overload_control: bool,
    /// Every request needs the yes of an auth service, which is cached by the key in its query.
    pub(super) has_auth: bool,
    pub(super) has_admin: bool,
    pub(super) is_polled: bool,
    pub(super) log_format: Option<&'static str>,
    /// Each of the first so many keys is a consumer's.
    pub(super) consumers: u32,
    pub(super) has_ledger: bool,
    /// The share of requests that get a span. The upstream stands in for the collector.
    pub(super) sample: Option<f64>,
    pub(super) question: Option<Question>,
}

/// Each request comes from a trusted proxy, with the headers of a question, and none is forwarded.
#[derive(Clone, Copy)]
pub(super) struct Question {
    /// Without one, the listener is an ordinary one.
    pub(super) dialect: Option<&'static str>,
    pub(super) status: u16,
}

#[derive(Clone, Copy)]
pub(super) struct Ports {
    pub(super) gateway: u16,
    pub(super) admin: u16,
    pub(super) upstream: u16,
}

impl Ports {
    pub(super) fn access_log(self) -> String {
        format!("access-{}.log", self.gateway)
    }
}

impl Setup {
    pub(super) fn usual(program: PathBuf) -> Self {
        Self {
            program,
            protocol: Protocol::Plain,
            connections: CONNECTIONS,
            workers: 1,
            routes: 1,
            key: "ip",
            keys: 1,
            has_overload_control: true,
            has_auth: false,
            has_admin: false,
            is_polled: false,
            log_format: None,
            consumers: 0,
            has_ledger: false,
            sample: None,
            question: None,
        }
    }

    /// Of the same length whatever the route and the key.
    pub(super) fn forwarded_path(&self, number: u32) -> String {
        let pick = |count| u64::from(number) * STRIDE % u64::from(count);
        let path = format!("/api/service{:05}/items?k={:07}", pick(self.routes), pick(self.keys));
        if self.question.is_none() {
            return path;
        }
        format!(
            "{path} X-Forwarded-Method: GET\r\nX-Forwarded-Uri: {path}\r\n\
             X-Forwarded-Host: api.example\r\nX-Forwarded-For: 192.0.2.1\r\n"
        )
    }

    /// Under the same limit, but answered by the gateway itself.
    pub(super) fn direct_path(&self, number: u32) -> String {
        format!("/direct?k={:07}", number % self.keys)
    }

    /// The bucket refills so slowly that keys stay in use, and is too deep to run out.
    pub(super) fn config(&self, ports: Ports) -> String {
        let Ports { gateway, admin, upstream } = ports;
        let Self { workers, key, .. } = self;
        let tls = match self.protocol {
            Protocol::Plain => String::new(),
            Protocol::Tls | Protocol::Http2 => format!(r#"tls = [{{ cert = "{IDENTITY}" }}]"#),
        };
        let cap = if self.has_overload_control { "" } else { r#"max_in_flight = "off""# };
        // With room to spare, as a table that is full evicts.
        let max_keys = (2 * self.keys).max(1_000_000);
        let auth = if self.has_auth { r#"auth = "app""# } else { "" };
        let trusted = self.question.map_or("", |_| r#"trusted_proxies = ["127.0.0.1"]"#);
        let dialect = self.question.and_then(|question| question.dialect);
        let decide = dialect.map(|it| format!(r#"decide = "{it}""#)).unwrap_or_default();
        let (rate, burst) = match self.question {
            Some(Question { status: 400.., .. }) => ("1/h", 1),
            _ => ("1/min", 30_000_000),
        };
        let mut config = format!(
            r#"
[server]
workers = {workers}
header_timeout = "10min"
idle_timeout = "10min"
{trusted}

[[listeners]]
address = "127.0.0.1:{gateway}"
{tls}
{decide}

[upstreams.api]
servers = ["http://127.0.0.1:{upstream}"]
{cap}

[limits.per_key]
rate = "{rate}"
burst = {burst}
key = "{key}"
max_keys = {max_keys}

[route_defaults]
limits = ["per_key"]
{auth}

[[routes]]
path = "/direct"
respond = {{ body = '{REPLY}' }}
"#
        );
        for route in 0..self.routes {
            config +=
                &format!("[[routes]]\npath = \"/api/service{route:05}\"\nupstream = \"api\"\n");
        }
        if self.has_auth {
            config += &format!(
                "[consumers]\nfrom = \"query:k\"\n\
                 [auth.app]\nurl = \"http://127.0.0.1:{upstream}{WHOAMI}\"\ncache = \"1day\"\n"
            );
        }
        if self.has_admin {
            config += &format!("[admin]\naddress = \"127.0.0.1:{admin}\"\n");
        }
        if self.consumers > 0 {
            config += "[consumers]\nfrom = \"query:k\"\n";
        }
        for key in 0..self.consumers {
            config +=
                &format!("[[consumers.list]]\nname = \"customer-{key}\"\nkeys = [\"{key:07}\"]\n");
        }
        if self.has_ledger {
            config += &format!("[usage]\nfile = \"usage-{gateway}.db\"\n");
        }
        if let Some(sample) = self.sample {
            config += &format!(
                "[tracing]\nendpoint = \"http://127.0.0.1:{upstream}\"\nsample = {sample}\n"
            );
        }
        if let Some(format) = self.log_format {
            config +=
                &format!("[log]\naccess = \"{}\"\nformat = \"{format}\"\n", ports.access_log());
        }
        config
    }
}
