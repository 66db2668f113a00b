//! The Redis servers, and which has which keys.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use redis::{Client, ClientTlsConfig, ConnectionAddr, TlsCertificates};

use super::debts::Debts;
use super::node::Node;
use super::op::{Op, SLOTS};
use crate::config::{self, RedisLayout, Report};
use crate::gateway::counters::{Histogram, PerThread};

/// Each server with the slots that it has. Without Cluster, one has them all.
pub(super) type Map = Vec<(RangeInclusive<u16>, Arc<Node>)>;

#[derive(Clone, Default)]
pub(crate) struct Calls {
    /// Of each round trip that was answered. One carries the operations of many requests.
    pub(crate) latency: Histogram,
    /// Operations that were asked and got no answer, those not sent to a server that is down too.
    pub(crate) failures: u64,
}

/// What all workers know of Redis.
pub(crate) struct Fleet {
    pub(crate) settings: config::Redis,
    /// The servers or sentinels that the file names.
    pub(super) seeds: Vec<Arc<Node>>,
    pub(super) map: ArcSwap<Map>,
    /// No sentinel or cluster member answers.
    pub(super) is_lost: AtomicBool,
    pub(super) calls: Arc<PerThread<Mutex<Calls>>>,
    /// Zero until they have been counted.
    pub(super) gateways: AtomicU32,
    pub(crate) debts: Arc<Debts>,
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
        let (is_lost, gateways, calls, debts) = Default::default();
        Self { map, seeds, settings, is_lost, gateways, calls, debts }
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.settings.layout == RedisLayout::Cluster
    }

    /// Whether the server that has this operation's key is worth asking.
    pub(crate) fn is_up_for(&self, op: &Op) -> bool {
        self.node_in(&self.map.load(), op).is_some_and(|node| node.is_up())
    }

    pub(super) fn node_in<'m>(&self, map: &'m Map, op: &Op) -> Option<&'m Arc<Node>> {
        self.node_at(map, if self.is_cluster() { op.slot() } else { 0 })
    }

    pub(super) fn node_at<'m>(&self, map: &'m Map, slot: u16) -> Option<&'m Arc<Node>> {
        let (slots, node) = map.get(map.partition_point(|(slots, _)| *slots.end() < slot))?;
        slots.contains(&slot).then_some(node)
    }

    pub(super) fn is_at(&self, map: &Map, slot: u16, node: &Arc<Node>) -> bool {
        self.node_at(map, slot).is_some_and(|own| Arc::ptr_eq(own, node))
    }
}
