//! `[redis]`, and the settings of a limit that go with it.

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo};

use super::Located;
use super::forms::{Choice, List, Number, Text, TextLike, Time};
use super::listeners::{CLIENT_TLS, read_certificate};
use super::reader::{Table, Value};
use super::setting::section;
use crate::limit::{OnFailure, RedisStore};
use crate::policy::key_digest;

section!(REDIS + CLIENT_TLS {
    url: TextLike(URLS) => "One server: `redis://[USER:PASSWORD@]HOST[:PORT][/DB]`, or `rediss://` for TLS. Give this, `cluster` or `sentinels`.";
    cluster: List(&TextLike(URLS)) => "The URLs of some members of a cluster, with no `/DB`.";
    sentinels: List(&TextLike(URLS)) => "The URLs of the sentinels, with no `/DB`.";
    master: Text => "The primary's name, which `sentinels` requires. It is reached with TLS if the sentinels are.";
    username: Text, by_default("the one in the URL") => "With `sentinels` this is the primary's, and those in the URLs are the sentinels' own.";
    password: Text, by_default("the one in the URL") => "With `sentinels` this is the primary's too.";
    prefix: Text = "sluicegate" => "The start of every key's name.";
    key_secret: Text => "A secret for the hashes in those names, so that a reader of Redis cannot test guesses at addresses or user names. A new one starts new counts. It also encrypts [usage](usage.md#what-goes-through-redis) and the gateways' reports.";
    timeout: Time = "100ms" => "For each call, which may wait for the one before it. Allow for two round trips.";
    on_failure: Choice<OnFailure>(WAYS) = "local" => "While Redis is away: `local` counts in memory, `allow` lets all pass, and `reject` answers 503.";
    nodes: Number<u32>(1, 100_000), by_default("the gateways lately seen in Redis") => "Under `local`, each gateway gets 1/`nodes` of [what it last knew to be left](fleet.md#each-gateways-share), rounded down, and one request if one was left.";
});
section!(STORE {
    store: Choice<bool>(&[("redis", true), ("memory", false)]), by_default("`redis` if there is `[redis]`") => "`redis` shares the counts between gateways. `memory` keeps this limit to each gateway.";
    on_store_failure: Choice<OnFailure>(WAYS), by_default("`on_failure` of `[redis]`") => "What this limit does while Redis is away.";
    lease: Number<u64>(1, 1_000_000) => "[Takes this many units from Redis at a time](fleet.md#leases).";
});
const URLS: &[&str] = &["redis://127.0.0.1:6379"];

/// The version of the keys' names and contents.
const FORMAT: &str = "v1";
const WAYS: &[(&str, OnFailure)] =
    &[("local", OnFailure::Local), ("allow", OnFailure::Allow), ("reject", OnFailure::Reject)];

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum RedisLayout {
    Single,
    Cluster,
    Sentinel { master: String },
}

#[derive(Clone)]
pub(crate) struct Redis {
    pub(crate) layout: RedisLayout,
    /// The one server, some of the cluster's, or the sentinels.
    pub(crate) servers: Vec<Located<ConnectionInfo>>,
    urls: Vec<String>,
    username: Option<String>,
    password: Option<String>,
    /// The PEM text of these.
    pub(crate) ca: Option<String>,
    pub(crate) client_certificate: Option<(String, String)>,
    pub(crate) prefix: String,
    pub(crate) timeout: Duration,
    key_secret: String,
    on_failure: OnFailure,
    nodes: Option<u32>,
}

impl Redis {
    /// Adds the user and password, where the file gives them apart from the URLs.
    pub(crate) fn log_in(&self, settings: RedisConnectionInfo) -> RedisConnectionInfo {
        let settings = self.username.iter().fold(settings, RedisConnectionInfo::set_username);
        self.password.iter().fold(settings, RedisConnectionInfo::set_password)
    }

    /// Whether a reader of Redis is not to learn who the clients are.
    pub(crate) fn hides_clients(&self) -> bool {
        !self.key_secret.is_empty()
    }

    pub(super) fn key_secret(&self) -> &str {
        &self.key_secret
    }

    /// What the usage ledger's batches are encrypted with. This text is part of their format.
    pub(crate) fn usage_key(&self) -> Option<[u8; 32]> {
        self.hides_clients().then(|| key_digest(format!("@usage\n{}", self.key_secret).as_bytes()))
    }

    /// Whether connections made under one are good under the other.
    pub(crate) fn connects_like(&self, other: &Self) -> bool {
        (&self.layout, &self.urls) == (&other.layout, &other.urls)
            && (&self.username, &self.password) == (&other.username, &other.password)
            && (&self.ca, &self.client_certificate) == (&other.ca, &other.client_certificate)
            && (&self.prefix, self.timeout) == (&other.prefix, other.timeout)
    }
}

pub(super) fn read(table: &Table) -> Redis {
    let listed = table.one_of(&[&REDIS.url, &REDIS.cluster, &REDIS.sentinels]);
    let master = table.get(&REDIS.master);
    let layout = match listed {
        Some(listed) if listed.is(&REDIS.cluster) => RedisLayout::Cluster,
        Some(listed) if listed.is(&REDIS.sentinels) => {
            let master =
                table.require(&REDIS.master, "`master = \"mymaster\"`").and_then(Value::text);
            RedisLayout::Sentinel { master: master.unwrap_or_default() }
        }
        Some(_) => RedisLayout::Single,
        None => {
            table.mistake("no server is named", "add `url`, `cluster` or `sentinels`");
            RedisLayout::Single
        }
    };
    if let Some(master) = master.filter(|_| !matches!(layout, RedisLayout::Sentinel { .. })) {
        master.mistake("`master` is the name that `sentinels` know", "leave it out");
    }
    let found = listed.map_or_else(Vec::new, |listed| match layout {
        RedisLayout::Single => read_server(listed).into_iter().collect(),
        _ => listed.some_items(read_server),
    });
    let (urls, servers): (_, Vec<_>) = found.into_iter().unzip();
    for server in servers.iter().filter(|server| server.value.redis_settings().db() != 0) {
        let cause = match layout {
            RedisLayout::Single => break,
            RedisLayout::Cluster => "a cluster has only database 0",
            RedisLayout::Sentinel { .. } => "a sentinel has no databases",
        };
        let help = "take the number out of the URL, and keep fleets apart with `prefix`";
        table.report().mistake(server.place, cause, help);
    }
    let pem = |file: &Located<std::path::PathBuf>| {
        table.report().read_file(&file.value, Some(file.place))
    };
    let in_prefix = |text: &str| {
        (!text.contains(['{', '}', ' '])).then(|| text.trim_end_matches(':').to_owned())
    };
    let read_prefix = |it: Value| it.parsed("a prefix", "leave out braces and spaces", in_prefix);
    let certificate = read_certificate(table);
    let mut redis = Redis {
        layout,
        servers,
        urls,
        username: table.read(&REDIS.username),
        password: table
            .get(&REDIS.password)
            .and_then(Value::verbatim)
            .filter(|text| !text.is_empty()),
        ca: table.get(&CLIENT_TLS.ca).and_then(Value::path).as_ref().and_then(pem),
        client_certificate: certificate.and_then(|files| pem(&files.cert).zip(pem(&files.key))),
        prefix: table.value_by(&REDIS.prefix, read_prefix),
        timeout: table.duration(&REDIS.timeout),
        key_secret: table.read(&REDIS.key_secret).unwrap_or_default(),
        on_failure: table.value(&REDIS.on_failure),
        nodes: table.read(&REDIS.nodes),
    };
    check_companions(table, &redis);
    if !matches!(redis.layout, RedisLayout::Sentinel { .. }) {
        let logged_in = redis.servers.iter().cloned().map(|Located { value, place }| {
            let settings = redis.log_in(value.redis_settings().clone());
            Located { value: value.set_redis_settings(settings), place }
        });
        redis.servers = logged_in.collect();
    }
    redis
}

fn read_server(value: Value) -> Option<(String, Located<ConnectionInfo>)> {
    let help = "write `redis://[USER:PASSWORD@]HOST[:PORT][/DB]`, or `rediss://` for TLS";
    value.parsed("the URL of a Redis server", help, |text| {
        let url = if text.contains(":/") { text.to_owned() } else { format!("redis://{text}") };
        let info = url.as_str().into_connection_info().ok().filter(|_| !url.contains('#'))?;
        let prompt = redis::io::tcp::TcpSettings::default().set_nodelay(true);
        Some((url, value.located(info.set_tcp_settings(prompt))))
    })
}

fn check_companions(table: &Table, redis: &Redis) {
    let is_plain = |server: &Located<ConnectionInfo>| {
        !matches!(server.value.addr(), ConnectionAddr::TcpTls { .. })
    };
    let lacks_tls = !redis.servers.is_empty() && redis.servers.iter().all(is_plain);
    for (setting, is_idle, help) in [
        (&CLIENT_TLS.ca, lacks_tls, "use `rediss://`, or leave it out"),
        (&CLIENT_TLS.cert, lacks_tls, "use `rediss://`, or leave it out"),
        (&CLIENT_TLS.key, !table.has(&CLIENT_TLS.cert), "add `cert`"),
        (&REDIS.username, !table.has(&REDIS.password), "add `password`"),
    ] {
        if let Some(setting) = table.get(setting).filter(|_| is_idle) {
            setting.mistake(format!("`{}` has no effect here", setting.name), help);
        }
    }
}

/// How a limit is shared, or `None` if it stays in memory. `hindrance` is what rules out a lease.
pub(super) fn read_sharing(
    table: &Table,
    redis: Option<&Redis>,
    hindrance: Option<&str>,
    name: &str,
    identity: &str,
) -> Option<RedisStore> {
    let store = table.get(&STORE.store);
    let wants_redis = table.read(&STORE.store);
    let (on_failure, lease) = (table.get(&STORE.on_store_failure), table.get(&STORE.lease));
    let Some(redis) = redis.filter(|_| wants_redis != Some(false)) else {
        let asking = [store.filter(|_| wants_redis == Some(true)), on_failure, lease];
        for setting in asking.into_iter().flatten() {
            let cause =
                format!("`{}` is for a limit in Redis, and this one is in memory", setting.name);
            setting.mistake(cause, "add `[redis]` and share this limit, or leave it out");
        }
        return None;
    };
    if let Some((lease, name)) = lease.zip(hindrance) {
        lease.mistake(format!("`{name}` needs Redis to see each request"), "leave out `lease`");
    }
    // Every gateway must hash a key alike. This text is part of the keys' format.
    let hashed = digest(&SHA256, format!("{identity}\n{}", redis.key_secret).as_bytes());
    Some(RedisStore {
        namespace: format!("{}:{FORMAT}:{name}:", redis.prefix).into(),
        seed: *hashed.as_ref().first_chunk()?,
        on_failure: table.read(&STORE.on_store_failure).unwrap_or(redis.on_failure),
        lease: table.read(&STORE.lease).unwrap_or(0),
        nodes: redis.nodes,
    })
}
