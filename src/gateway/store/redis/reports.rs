//! The reports through which each gateway's dashboard shows the others.
//!
//! `PREFIX:v1:@{reports}:ID` is a hash that only the gateway with this id writes. It has its `report`,
//! the millisecond on Redis's clock at which that was `written`, and its `history`. Under
//! `key_secret`, the report and the history are encrypted.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{RedisError, RedisResult, cmd};

use super::Fleet;
use super::node::{self, Node, in_time};
use super::op::{GATEWAY_ID, slot_of};
use crate::gateway::store::Seal;
use crate::limit::MILLISECOND;
use crate::policy::key_digest;

const TAG: &str = "reports";
const LIFE: Duration = Duration::from_secs(30);
const MAX_READ: usize = 100;

/// As the fleet knows this process.
pub(crate) fn gateway_id() -> u64 {
    *GATEWAY_ID
}

/// Another gateway's, where each part is missing if it has written none that can be opened.
pub(crate) struct Posted {
    pub(crate) id: u64,
    pub(crate) age_ms: Option<u64>,
    pub(crate) report: Option<Vec<u8>>,
    pub(crate) history: Option<Vec<u8>>,
}

/// One thread's way to the reports. Its errors hold no password.
#[derive(Default)]
pub(crate) struct Reports {
    /// With how often its server had come back.
    open: parking_lot::Mutex<Vec<(Arc<Node>, u64, MultiplexedConnection)>>,
}

impl Reports {
    pub(crate) async fn write(
        &self,
        (fleet, key): (&Fleet, Option<[u8; 32]>),
        report: Vec<u8>,
        history: Option<Vec<u8>>,
    ) -> Result<(), String> {
        let (name, seal) = (name_of(fleet, *GATEWAY_ID), seal_of(key));
        let writing = async {
            let mut redis = self.connect(node_of(fleet)).await?;
            let mut write = redis::pipe();
            write
                .cmd("HSET")
                .arg(&name)
                .arg("written")
                .arg(node::time(&mut redis).await? / MILLISECOND);
            for (field, bytes) in [("report", Some(report)), ("history", history)] {
                if let Some(sealed) = bytes.and_then(|bytes| seal.close(bytes)) {
                    write.arg(field).arg(sealed);
                }
            }
            write
                .cmd("PEXPIRE")
                .arg(&name)
                .arg(LIFE.as_millis() as u64)
                .exec_async(&mut redis)
                .await
        };
        in_time(writing).await.map_err(|error| self.give_up(&error))
    }

    /// Those of the other gateways, and how many more there are than can be read.
    pub(crate) async fn read(
        &self,
        (fleet, key): (&Fleet, Option<[u8; 32]>),
        with_history: bool,
    ) -> Result<(Vec<Posted>, usize), String> {
        let seal = seal_of(key);
        let reading = async {
            let mut ids = self.others(fleet).await?;
            let unread = ids.drain(ids.len().min(MAX_READ)..).len();
            if ids.is_empty() {
                return Ok((Vec::new(), 0));
            }
            let (mut redis, mut read) = (self.connect(node_of(fleet)).await?, redis::pipe());
            let fields = &["written", "report", "history"][..2 + usize::from(with_history)];
            ids.iter().for_each(|id| _ = read.cmd("HMGET").arg(name_of(fleet, *id)).arg(fields));
            let found: Vec<Vec<Option<Vec<u8>>>> = read.query_async(&mut redis).await?;
            let now = node::time(&mut redis).await? / MILLISECOND;
            let posted = ids.into_iter().zip(found).map(|(id, values)| {
                let mut values = values.into_iter();
                let [written, report, history] = [(); 3].map(|()| values.next().flatten());
                let [report, history] = [report, history].map(|bytes| seal.open(bytes?));
                let age_ms =
                    written.and_then(|text| number(&text)).map(|at| now.saturating_sub(at));
                Posted { id, age_ms, report, history }
            });
            Ok((posted.collect(), unread))
        };
        in_time(reading).await.map_err(|error| self.give_up(&error))
    }

    async fn others(&self, fleet: &Fleet) -> RedisResult<Vec<u64>> {
        let (name, node) = fleet.members_key();
        let mut redis = self.connect(node).await?;
        let members: HashMap<Vec<u8>, Vec<u8>> =
            cmd("HGETALL").arg(name).query_async(&mut redis).await?;
        let mut ids: Vec<_> = members.keys().filter_map(|id| number(id)).collect();
        ids.retain(|id| *id != *GATEWAY_ID);
        ids.sort_unstable();
        Ok(ids)
    }

    async fn connect(&self, node: Option<Arc<Node>>) -> RedisResult<MultiplexedConnection> {
        let node = node.ok_or_else(|| std::io::Error::other("it is away"))?;
        let epoch = node.epoch.load(Relaxed);
        let kept = self.open.lock().iter().find_map(|(known, since, connection)| {
            (Arc::ptr_eq(known, &node) && *since == epoch).then(|| connection.clone())
        });
        if let Some(connection) = kept {
            return Ok(connection);
        }
        let connection = node.connect().await?;
        // In a Cluster, the members and the reports may be on two servers.
        let mut open = self.open.lock();
        open.insert(0, (node, epoch, connection.clone()));
        open.truncate(2);
        Ok(connection)
    }

    fn give_up(&self, error: &RedisError) -> String {
        self.open.lock().clear();
        node::explain(error)
    }
}

fn node_of(fleet: &Fleet) -> Option<Arc<Node>> {
    fleet.node_at(&fleet.map.load(), slot_of(TAG)).filter(|node| node.is_up()).cloned()
}

fn name_of(fleet: &Fleet, id: u64) -> String {
    format!("{}:v1:@{{{TAG}}}:{id}", fleet.settings.prefix)
}

/// A key of their own, since so many messages would wear out the usage ledger's. This text is part
/// of their format.
fn seal_of(key: Option<[u8; 32]>) -> Seal {
    Seal(key.map(|key| key_digest(&[b"@reports\n", &key[..]].concat())))
}

fn number(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.parse().ok()
}
