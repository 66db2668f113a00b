//! The keys through which gateways pass on the usage ledger's batches. Each can be lost at any time.
//!
//! They are hashes under `PREFIX:v1:@{usage}:`, and so in one slot of a Cluster:
//!
//! - `writers` has the record of each run of a gateway, and a `stamp` that changes with a new one.
//! - `gateways` has the status of each process that takes part now, and the latest `ask`.
//! - `batch:ID:NUMBER` has the `size` and the `data` of the batch that follows that number.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{RedisError, ToRedisArgs, cmd};

use super::Fleet;
use super::node::{self, Node};
use super::op::slot_of;

const SCRIPT: &str = include_str!("usage.lua");
const TAG: &str = "usage";
const WRITERS_LIFE: Duration = Duration::from_secs(15 * 31 * 24 * 3600);
const GATEWAYS_LIFE: Duration = Duration::from_secs(60);
/// A script holds up all of Redis's other clients.
const RECORDS_AT_A_TIME: usize = 500;

/// It holds no password.
pub(crate) struct MailboxError(pub(crate) String);

impl From<RedisError> for MailboxError {
    fn from(error: RedisError) -> Self {
        Self(node::explain(&error))
    }
}

type Result<T> = std::result::Result<T, MailboxError>;
type Hash = HashMap<String, Vec<u8>>;

pub(crate) struct Mailbox {
    node: Arc<Node>,
    epoch: u64,
    connection: MultiplexedConnection,
    start: String,
    script: String,
}

impl Mailbox {
    pub(crate) const STAMP: &str = "stamp";
    pub(crate) const ASK: &str = "ask";

    fn node(fleet: &Fleet) -> Option<Arc<Node>> {
        fleet.node_at(&fleet.map.load(), slot_of(TAG)).filter(|node| node.is_up()).cloned()
    }

    pub(crate) async fn open(fleet: &Fleet) -> Result<Self> {
        let node = Self::node(fleet).ok_or_else(|| MailboxError("it is away".into()))?;
        let (epoch, mut connection) = (node.epoch.load(Relaxed), node.connect().await?);
        let script = cmd("SCRIPT").arg("LOAD").arg(SCRIPT).query_async(&mut connection).await?;
        let start = format!("{}:v1:@{{{TAG}}}:", fleet.settings.prefix);
        Ok(Self { node, epoch, connection, start, script })
    }

    /// Whether its server still has the keys, and has not been away.
    pub(crate) fn is_current(&self, fleet: &Fleet) -> bool {
        Self::node(fleet).is_some_and(|node| Arc::ptr_eq(&node, &self.node))
            && self.node.epoch.load(Relaxed) == self.epoch
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.start)
    }

    fn batch_key(&self, (writer, after): &(String, u64)) -> String {
        self.key(&format!("batch:{writer}:{after}"))
    }

    async fn write(
        &mut self,
        key: String,
        verb: &str,
        life: Duration,
        fields: impl ToRedisArgs,
    ) -> Result<()> {
        let mut call = cmd("EVALSHA");
        call.arg(&self.script).arg(1).arg(key).arg(verb).arg(life.as_millis() as u64).arg(fields);
        Ok(call.exec_async(&mut self.connection).await?)
    }

    async fn delete(&mut self, name: &str, fields: &[String]) -> Result<()> {
        if !fields.is_empty() {
            cmd("HDEL").arg(self.key(name)).arg(fields).exec_async(&mut self.connection).await?;
        }
        Ok(())
    }

    /// With the time on Redis's clock, in microseconds.
    pub(crate) async fn statuses(&mut self) -> Result<(u64, Hash)> {
        let mut calls = redis::pipe();
        calls.cmd("TIME").cmd("HGETALL").arg(self.key("gateways"));
        let ((seconds, micros), all): ((u64, u64), _) =
            calls.query_async(&mut self.connection).await?;
        Ok((seconds.saturating_mul(1_000_000).saturating_add(micros), all))
    }

    pub(crate) async fn set_status(&mut self, field: &str, value: &[u8]) -> Result<()> {
        self.write(self.key("gateways"), "set", GATEWAYS_LIFE, (field, value)).await
    }

    pub(crate) async fn delete_statuses(&mut self, ids: &[String]) -> Result<()> {
        self.delete("gateways", ids).await
    }

    pub(crate) async fn all_records(&mut self) -> Result<Hash> {
        Ok(cmd("HGETALL").arg(self.key("writers")).query_async(&mut self.connection).await?)
    }

    /// These records, and the stamp.
    pub(crate) async fn records(&mut self, mut ids: Vec<String>) -> Result<Hash> {
        ids.push(Self::STAMP.into());
        let values: Vec<Option<_>> = cmd("HMGET")
            .arg(self.key("writers"))
            .arg(&ids)
            .query_async(&mut self.connection)
            .await?;
        Ok(ids.into_iter().zip(values).filter_map(|(id, value)| Some((id, value?))).collect())
    }

    /// With `is_news`, every gateway then reads all records.
    pub(crate) async fn merge_records(
        &mut self,
        records: &[(String, String)],
        is_news: bool,
    ) -> Result<()> {
        for some in records.chunks(RECORDS_AT_A_TIME) {
            let (verb, stamp) = (if is_news { "mend" } else { "merge" }, fastrand::u64(..));
            self.write(self.key("writers"), verb, WRITERS_LIFE, (Self::STAMP, stamp, some)).await?;
        }
        Ok(())
    }

    pub(crate) async fn delete_records(&mut self, ids: &[String]) -> Result<()> {
        self.delete("writers", ids).await
    }

    /// The batch that follows each of these writers' numbers, where Redis has it.
    pub(crate) async fn batches(
        &mut self,
        places: &[(String, u64)],
    ) -> Result<Vec<Option<Vec<u8>>>> {
        let mut calls = redis::pipe();
        places
            .iter()
            .for_each(|place| _ = calls.cmd("HGET").arg(self.batch_key(place)).arg("data"));
        Ok(calls.query_async(&mut self.connection).await?)
    }

    pub(crate) async fn has_batch(&mut self, place: &(String, u64)) -> Result<bool> {
        let mut call = cmd("HGET");
        let size: Option<Vec<u8>> =
            call.arg(self.batch_key(place)).arg("size").query_async(&mut self.connection).await?;
        Ok(size.is_some())
    }

    pub(crate) async fn add_batch(
        &mut self,
        place: &(String, u64),
        data: &[u8],
        life: Duration,
    ) -> Result<()> {
        self.write(self.batch_key(place), "add", life, ("size", data.len(), "data", data)).await
    }

    pub(crate) async fn delete_batch(&mut self, place: &(String, u64)) -> Result<()> {
        Ok(cmd("DEL").arg(self.batch_key(place)).exec_async(&mut self.connection).await?)
    }
}
