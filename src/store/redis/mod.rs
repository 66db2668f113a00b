//! Limits that many gateways share through Redis.

mod bans;
mod channel;
mod health;
mod link;
mod node;
mod op;
#[cfg(test)]
mod tests;
mod topology;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use redis::{Client, ClientTlsConfig, ConnectionAddr, TlsCertificates};
use tokio::task::JoinSet;

use crate::config::{self, RedisLayout, Report};
use node::Node;

pub(crate) use channel::Answers;
pub(crate) use link::{Hold, Link, Pending};
pub(crate) use op::{Answer, Op, Status, Verb};

const SLOTS: u16 = 16_384;
/// A start waits this long for Redis, and then goes on without it.
const FIRST_WAIT: Duration = Duration::from_secs(1);

/// What all workers know of Redis.
pub(crate) struct Fleet {
    pub(crate) settings: config::Redis,
    /// The servers or sentinels that the file names.
    seeds: Vec<Client>,
    map: ArcSwap<topology::Map>,
    calls: health::CallCounts,
}

impl Fleet {
    pub(crate) fn new(settings: config::Redis, report: &Report) -> Self {
        let certificates = TlsCertificates {
            root_cert: settings.ca.clone().map(String::into_bytes),
            client_tls: (settings.client_certificate.clone()).map(|(cert, key)| ClientTlsConfig {
                client_cert: cert.into(),
                client_key: key.into(),
            }),
        };
        let open = |server: &config::Located<redis::ConnectionInfo>| {
            let client = match server.value.addr() {
                ConnectionAddr::TcpTls { .. } => {
                    Client::build_with_tls(server.value.clone(), certificates.clone())
                }
                _ => Client::open(server.value.clone()),
            };
            let cure = "give `ca`, `cert` and `key` as PEM files";
            client.inspect_err(|error| report.mistake(server.place, error.to_string(), cure)).ok()
        };
        let seeds: Vec<_> = settings.servers.iter().filter_map(open).collect();
        let only = seeds.first().filter(|_| settings.layout == RedisLayout::Single);
        let map = only.map(|client| (0..=SLOTS - 1, Arc::new(Node::new(client.clone()))));
        let map = ArcSwap::from_pointee(map.into_iter().collect());
        Self { map, seeds, settings, calls: Arc::default() }
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.settings.layout == RedisLayout::Cluster
    }

    /// Whether the server that has this operation's key is worth asking.
    pub(crate) fn is_up_for(&self, op: &Op) -> bool {
        self.node_in(&self.map.load(), op).is_some_and(|node| node.is_up())
    }

    fn node_in<'m>(&self, map: &'m topology::Map, op: &Op) -> Option<&'m Arc<Node>> {
        self.node_at(map, if self.is_cluster() { op.slot() } else { 0 })
    }

    fn node_at<'m>(&self, map: &'m topology::Map, slot: u16) -> Option<&'m Arc<Node>> {
        let (slots, node) = map.get(map.partition_point(|(slots, _)| *slots.end() < slot))?;
        slots.contains(&slot).then_some(node)
    }

    /// Follows failures and failovers until the tasks are dropped. It waits a little for
    /// the servers, so that the first requests are counted in Redis too.
    pub(crate) async fn watch(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        tasks.spawn_local(topology::follow(self.clone()));
        let is_settled = || {
            let map = self.map.load();
            !map.is_empty() && map.iter().all(|(_, node)| node.is_up() || node.is_reported_down())
        };
        let settling = async {
            while !is_settled() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(FIRST_WAIT.max(self.settings.timeout), settling).await.ok();
    }
}
