//! How Redis is doing.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::InfoDict;
use tokio::time::{sleep, timeout};

use super::Fleet;
use super::dial::CONNECT_TIMEOUT;
use super::fleet::Calls;
use super::node::Node;

const MEASURE_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct ServerHealth {
    pub(crate) name: String,
    pub(crate) is_up: bool,
    /// In bytes, if it tells.
    pub(crate) memory: Option<u64>,
}

impl Fleet {
    pub(crate) fn calls(&self) -> Calls {
        self.calls.all().fold(Calls::default(), |mut sum, calls| {
            let calls = calls.lock();
            sum.latency.absorb(&calls.latency);
            Calls { failures: sum.failures + calls.failures, ..sum }
        })
    }

    /// Goes on counting where the fleet before a reload left off.
    pub(crate) fn inherit(&mut self, old: &Self) {
        self.calls = old.calls.clone();
        self.gateways.store(old.gateways.load(Relaxed), Relaxed);
        if self.settings.prefix == old.settings.prefix {
            self.debts = old.debts.clone();
        }
    }

    /// It is empty until a sentinel or a cluster member has named the servers.
    pub(crate) fn servers(&self) -> Vec<ServerHealth> {
        let health = |node: &Arc<Node>| ServerHealth {
            name: node.name(),
            is_up: node.is_up(),
            memory: Some(node.memory.load(Relaxed)).filter(|bytes| *bytes > 0 && node.is_up()),
        };
        self.nodes().iter().map(health).collect()
    }

    pub(crate) fn is_up(&self) -> bool {
        let map = self.map.load();
        !map.is_empty() && map.iter().all(|(_, node)| node.is_up())
    }

    pub(super) fn nodes(&self) -> Vec<Arc<Node>> {
        let mut nodes: Vec<_> = self.map.load().iter().map(|(_, node)| node.clone()).collect();
        nodes.sort_by_key(|node| node.name());
        nodes.dedup_by_key(|node| node.name());
        nodes
    }

    pub(crate) async fn keep_measured(self: Arc<Self>) {
        loop {
            for node in self.nodes().iter().filter(|node| node.is_up()) {
                let used = timeout(CONNECT_TIMEOUT, used_memory(node)).await;
                node.memory.store(used.ok().flatten().unwrap_or(0), Relaxed);
            }
            sleep(MEASURE_EVERY).await;
        }
    }
}

async fn used_memory(node: &Node) -> Option<u64> {
    let mut connection = node.connect().await.ok()?;
    let info: InfoDict =
        redis::cmd("INFO").arg("memory").query_async(&mut connection).await.ok()?;
    info.get("used_memory")
}
