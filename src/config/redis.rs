//! `[redis]`, and the settings of a limit that go with it.

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo};

use super::Located;
use super::listeners::read_certificate;
use super::reader::{Table, Value};
use crate::limit::{Kind, OnFailure, Sharing};

/// The version of the keys' names and contents.
const FORMAT: &str = "v1";
const WAYS: [(&str, OnFailure); 3] =
    [("local", OnFailure::Local), ("allow", OnFailure::Allow), ("reject", OnFailure::Reject)];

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

    /// Whether connections made under one are good under the other.
    pub(crate) fn connects_like(&self, other: &Self) -> bool {
        let essence = |redis: &Self| {
            let Self {
                layout,
                urls,
                username,
                password,
                ca,
                client_certificate,
                prefix,
                timeout,
                ..
            } = redis.clone();
            (layout, urls, username, password, ca, client_certificate, prefix, timeout)
        };
        essence(self) == essence(other)
    }
}

pub(super) fn read(value: Value) -> Option<Redis> {
    let table = value.table()?;
    let (listed, master) = (table.one_of(&["url", "cluster", "sentinels"]), table.get("master"));
    let layout = match listed.map(|listed| listed.name) {
        Some("cluster") => RedisLayout::Cluster,
        Some("sentinels") => {
            let master = table.require("master", "`master = \"mymaster\"`").and_then(Value::text);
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
    let prefix = table
        .get("prefix")
        .and_then(|p| p.parsed("a prefix", "leave out braces and spaces", in_prefix));
    let mut redis = Redis {
        layout,
        servers,
        urls,
        username: table.get("username").and_then(Value::text),
        password: table.get("password").and_then(Value::verbatim).filter(|text| !text.is_empty()),
        ca: table.get("ca").and_then(Value::path).as_ref().and_then(pem),
        client_certificate: read_certificate(&table)
            .and_then(|files| pem(&files.cert).zip(pem(&files.key))),
        prefix: prefix.unwrap_or_else(|| "sluicegate".into()),
        timeout: table
            .get("timeout")
            .and_then(Value::duration)
            .unwrap_or(Duration::from_millis(100)),
        key_secret: table.get("key_secret").and_then(Value::text).unwrap_or_default(),
        on_failure: table
            .get("on_failure")
            .and_then(|way| way.choice(&WAYS))
            .unwrap_or(OnFailure::Local),
        nodes: table.get("nodes").and_then(|nodes| nodes.number(1..=100_000)),
    };
    check_companions(&table, &redis);
    if !matches!(redis.layout, RedisLayout::Sentinel { .. }) {
        let logged_in = redis.servers.iter().map(|server| Located {
            value: server
                .value
                .clone()
                .set_redis_settings(redis.log_in(server.value.redis_settings().clone())),
            place: server.place,
        });
        redis.servers = logged_in.collect();
    }
    Some(redis)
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
    for (name, is_idle, help) in [
        ("ca", lacks_tls, "use `rediss://`, or leave it out"),
        ("cert", lacks_tls, "use `rediss://`, or leave it out"),
        ("key", table.get("cert").is_none(), "add `cert`"),
        ("username", table.get("password").is_none(), "add `password`"),
    ] {
        if let Some(setting) = table.get(name).filter(|_| is_idle) {
            setting.mistake(format!("`{name}` has no effect here"), help);
        }
    }
}

/// How a limit is shared, or `None` if it stays in memory.
pub(super) fn read_sharing(
    table: &Table,
    redis: Option<&Redis>,
    kind: Kind,
    name: &str,
    identity: &str,
) -> Option<Sharing> {
    let store = table.get("store");
    let wants_redis = store.and_then(|store| store.choice(&[("redis", true), ("memory", false)]));
    let (on_failure, lease) = (table.get("on_store_failure"), table.get("lease"));
    let Some(redis) = redis.filter(|_| wants_redis != Some(false)) else {
        let asking = [store.filter(|_| wants_redis == Some(true)), on_failure, lease];
        for setting in asking.into_iter().flatten() {
            let cause =
                format!("`{}` is for a limit in Redis, and this one is in memory", setting.name);
            setting.mistake(cause, "add `[redis]` and share this limit, or leave it out");
        }
        return None;
    };
    let needs_each_request =
        ["count_statuses", "count_refused", "cost_header", "ban", "dry_run", "max"];
    let hindrance = needs_each_request.into_iter().find(|name| table.get(name).is_some());
    if let Some((lease, name)) = lease.zip(hindrance) {
        let name = if kind == Kind::Concurrency { "concurrency" } else { name };
        lease.mistake(format!("`{name}` needs Redis to see each request"), "leave out `lease`");
    }
    // Every gateway must hash a key alike. This text is part of the keys' format.
    let hashed = digest(&SHA256, format!("{identity}\n{}", redis.key_secret).as_bytes());
    Some(Sharing {
        namespace: format!("{}:{FORMAT}:{name}:", redis.prefix).into(),
        seed: *hashed.as_ref().first_chunk()?,
        on_failure: on_failure.and_then(|way| way.choice(&WAYS)).unwrap_or(redis.on_failure),
        lease: lease.and_then(|lease| lease.number(1..=1_000_000)).unwrap_or(0),
        nodes: redis.nodes,
    })
}
