//! Limits that many gateways share through Redis.

mod bans;
mod channel;
mod check;
mod debts;
mod dial;
mod health;
mod job;
mod link;
mod members;
mod node;
mod op;
mod repay;
mod socket;
#[cfg(test)]
mod tests;
mod topology;

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use redis::{Client, ClientTlsConfig, ConnectionAddr, TlsCertificates};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::warn;

use crate::config::{self, RedisLayout, Report};
use node::Node;

pub(crate) use debts::Unanswered;
pub(crate) use job::Answers;
pub(crate) use link::{Hold, Link, Pending};
pub(crate) use op::{Answer, Op, Status, Verb};

const SLOTS: u16 = 16_384;
/// A start waits this long for a Redis that neither answers nor fails, and then goes on without it.
const FIRST_WAIT: Duration = Duration::from_secs(4);
const LAST_WAIT: Duration = Duration::from_secs(2);

/// Tells this process from the fleet's others. Lua's numbers hold it exactly.
static GATEWAY_ID: LazyLock<u64> = LazyLock::new(|| {
    // The standard library seeds this from the system, so gateways started together differ.
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()) >> 11
});

fn slot_of(name: &str) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(name.as_bytes()) % SLOTS
}

/// What all workers know of Redis.
pub(crate) struct Fleet {
    pub(crate) settings: config::Redis,
    /// The servers or sentinels that the file names.
    seeds: Vec<Arc<Node>>,
    map: ArcSwap<topology::Map>,
    /// No sentinel or cluster member answers.
    is_lost: AtomicBool,
    calls: health::CallCounts,
    /// Zero until they have been counted.
    gateways: AtomicU32,
    pub(crate) debts: Arc<debts::Debts>,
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
            let help = "give `ca`, `cert` and `key` as PEM files";
            client.inspect_err(|error| report.mistake(server.place, error.to_string(), help)).ok()
        };
        let seeds: Vec<_> = settings
            .servers
            .iter()
            .filter_map(open)
            .map(|client| Arc::new(Node::new(client, Vec::new())))
            .collect();
        let only = seeds.first().filter(|_| settings.layout == RedisLayout::Single);
        let map = only.map(|node| (0..=SLOTS - 1, node.clone()));
        let map = ArcSwap::from_pointee(map.into_iter().collect());
        let (is_lost, gateways) = Default::default();
        Self {
            map,
            seeds,
            settings,
            is_lost,
            gateways,
            calls: Arc::default(),
            debts: Arc::default(),
        }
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

    fn is_at(&self, map: &topology::Map, slot: u16, node: &Arc<Node>) -> bool {
        self.node_at(map, slot).is_some_and(|own| Arc::ptr_eq(own, node))
    }

    /// Follows failures and failovers until the tasks are dropped. It waits a little for
    /// the servers, so that the first requests are counted in Redis too.
    pub(crate) async fn watch(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        tasks.spawn_local(topology::follow(self.clone()));
        let is_settled = || {
            let map = self.map.load();
            (!map.is_empty() || self.is_lost.load(Relaxed))
                && map.iter().all(|(_, node)| node.is_up() || node.is_reported_down())
        };
        let settling = async {
            while !is_settled() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        timeout(FIRST_WAIT, settling).await.ok();
        let (joined, joining) = oneshot::channel();
        tasks.spawn_local(self.clone().count_gateways(joined));
        joining.await.ok();
    }

    /// For a gateway that has stopped serving and watching: pays its debts, and gives up its share.
    pub(crate) async fn leave(&self) {
        timeout(LAST_WAIT, async { tokio::join!(self.repay_all(), self.sign_off()) }).await.ok();
        if let keys @ 1.. = self.debts.len() {
            warn!("Redis is away, so what passed without it under {keys} keys is never charged");
        }
    }
}
