//! Tries all that the gateway needs of a server, and tells a wrong setting from an outage.

use std::ops::RangeInclusive;
use std::sync::Arc;

use futures_util::future::join_all;
use redis::aio::MultiplexedConnection;
use redis::{ErrorKind, RedisError, RedisResult, Value};

use super::node::{self, Node, in_time};
use super::op::SLOTS;
use super::{Fleet, Op, topology};
use crate::config::{RedisLayout, Report};
use crate::limit::Key;

/// What the gateway runs, in the script or beside it, with arguments that leave nothing behind.
const COMMANDS: [(&str, &[&str]); 7] = [
    ("HSET", &["probe", "1"]),
    ("PEXPIRE", &["1000"]),
    ("HGET", &["probe"]),
    ("HMGET", &["probe"]),
    ("HGETALL", &[]),
    ("HDEL", &["probe"]),
    ("DEL", &[]),
];

impl Fleet {
    /// Reports the settings that a server says are wrong. One that is away is no mistake.
    pub(crate) async fn check(&self, report: &Report) {
        let found = join_all(self.seeds.iter().map(|seed| self.check_from(seed))).await;
        let mut told = Vec::new();
        for (server, failures) in self.settings.servers.iter().zip(found) {
            for (name, error) in failures {
                let Some((cause, help)) = diagnose(&error, &self.settings.layout) else { continue };
                if !told.contains(&cause) {
                    report.mistake(server.place, format!("Redis at {name}: {cause}"), help);
                    told.push(cause);
                }
            }
        }
    }

    /// What fails at the seed, or at the servers that it names.
    async fn check_from(&self, seed: &Arc<Node>) -> Vec<(String, RedisError)> {
        let finding = async {
            if self.settings.layout == RedisLayout::Single {
                return Ok(vec![(0..=SLOTS - 1, seed.clone())]);
            }
            topology::ask(self, seed, &mut seed.connect().await?, &Vec::new()).await
        };
        let mut map = match in_time(finding).await {
            Ok(map) => map,
            Err(error) => return vec![(seed.name(), error)],
        };
        map.sort_by_key(|(_, node)| node.name());
        map.dedup_by_key(|(_, node)| node.name());
        let probes = map.iter().map(async |(slots, node)| {
            Some((node.name(), in_time(self.probe(node, slots)).await.err()?))
        });
        join_all(probes).await.into_iter().flatten().collect()
    }

    /// It writes, since a replica and a server out of memory both answer a ping.
    pub(super) async fn probe(
        &self,
        node: &Node,
        slots: &RangeInclusive<u16>,
    ) -> RedisResult<MultiplexedConnection> {
        let ops_in = |namespace: &str| {
            let namespace: Arc<str> = format!("{}:{namespace}:", self.settings.prefix).into();
            let op = move |n| Op::probe(namespace.clone(), Key::from_bits(n));
            (1..=16 * u64::from(SLOTS)).map(op).filter(|op| slots.contains(&op.slot()))
        };
        // A server that is in cluster mode after all refuses two keys.
        let ops: Vec<_> = ops_in("probe").take(if self.is_cluster() { 1 } else { 2 }).collect();
        let mut name = Vec::new();
        ops_in("v1:@probe").take(1).for_each(|op| op.write_name(&mut name));

        // Outside the script, where a refusal names the command.
        let mut calls = redis::pipe();
        calls.cmd("SCRIPT").arg("LOAD").arg(&*node::SCRIPT);
        for (command, arguments) in COMMANDS {
            calls.cmd(command).arg(&name).arg(arguments);
        }
        calls.add_command(node::script_call(std::iter::once(&ops[..]), None));
        let mut connection = node.connect().await?;
        // Alone, since Redis hangs up on a long command from a client that has not logged in.
        node::time(&mut connection).await?;
        let replies = connection.send_packed_commands(&calls, 0, calls.len()).await?;
        let errors = replies.into_iter().map(Value::extract_error).filter_map(Result::err);
        // A full server refuses the first write, which must not hide a wrong setting.
        let worst = errors.min_by_key(|error| diagnose(error, &self.settings.layout).is_none());
        worst.map_or(Ok(connection), Err)
    }

    /// For the log, with how to mend it.
    pub(super) fn mistake_in(&self, error: &RedisError) -> Option<String> {
        diagnose(error, &self.settings.layout).map(|(cause, help)| format!("{cause}; {help}"))
    }
}

/// The cause and the help, for an error that waiting does not mend.
fn diagnose(error: &RedisError, layout: &RedisLayout) -> Option<(String, &'static str)> {
    let (text, code) = (node::explain(error), error.code().unwrap_or_default());
    let says = |words| text.to_ascii_lowercase().contains(words);
    let (cause, help) = match (layout, code) {
        _ if node::is_unwelcome(error) => (
            &*text,
            match layout {
                RedisLayout::Sentinel { .. } => {
                    "give a sentinel's own login in its URL, and the primary's in `username` and `password`"
                }
                _ => "correct `username` and `password`, or the login in the URL",
            },
        ),
        _ if code == "NOPERM" || says("no permissions") => (
            &*text,
            "give the ACL user the keys under `prefix`, and the commands that docs/fleet.md lists",
        ),
        (_, "DENIED") => ("it is in protected mode", "give Redis a password, and set `password`"),
        // A certificate that has run out is mended at the server, while the gateway serves.
        _ if says("invalid peer certificate") && !says("expired") && !says("not valid yet") => {
            (&*text, "name its CA in `ca`, and use the name that its certificate has")
        }
        _ if error.kind() == ErrorKind::Parse => {
            ("its answer is not Redis's", "check the port, and whether it needs `rediss://`")
        }
        _ if says("db index") => ("it has no such database", "take the number out of the URL"),
        (RedisLayout::Single, _)
            if matches!(code, "MOVED" | "CROSSSLOT" | "CLUSTERDOWN") || says("in cluster mode") =>
        {
            ("it is in cluster mode", "write `cluster = [...]` in place of `url`")
        }
        (RedisLayout::Single, "READONLY") => {
            ("it is a read-only replica", "name the primary, or use `sentinels`")
        }
        (RedisLayout::Cluster, _) if says("cluster support disabled") => {
            ("it is not in cluster mode", "write `url` in place of `cluster`")
        }
        (RedisLayout::Sentinel { .. }, _) if says("unknown command") => {
            ("it is not a sentinel", "name the sentinels, often on port 26379, or use `url`")
        }
        (RedisLayout::Sentinel { .. }, _) if says(topology::UNKNOWN_MASTER) => {
            (topology::UNKNOWN_MASTER, "set `master` to a name that `SENTINEL MASTERS` lists")
        }
        _ if says("unknown command") => (
            "it lacks commands that limits need, as a sentinel does",
            "name a sentinel in `sentinels`, with `master`, or else a server that runs scripts",
        ),
        _ => return None,
    };
    Some((cause.to_owned(), help))
}
