//! The hash through which a fleet shares its certificates, `PREFIX:v1:@acme:ID`. It is one key, so
//! that it is lost whole or not at all. Its fields are:
//!
//! - `record:NAME`, which is encrypted, and `revision:NAME`, two numbers that say how new that is;
//! - `stamp`, which changes with every record;
//! - `orderer`, the gateway whose turn it is, `until` a second on Redis's clock;
//! - its open `challenges`, encrypted, their `round`, and the `confirmations` of other gateways.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, cmd};

use super::Fleet;
use super::mailbox::MailboxError;
use super::node::{Node, in_time};
use super::op::{GATEWAY_ID, slot_of};

const SCRIPT: &str = include_str!("acme.lua");
/// An orderer that has been silent for this long is taken for dead.
const LEASE: Duration = Duration::from_secs(10);
const LIFE: Duration = Duration::from_secs(100 * 24 * 3600);

type Result<T> = std::result::Result<T, MailboxError>;

pub(crate) struct AcmeHash {
    node: Arc<Node>,
    epoch: u64,
    connection: MultiplexedConnection,
    key: String,
    script: String,
}

/// Asks for the turn to order, with the challenges that are open.
pub(crate) struct TurnClaim {
    /// Changes when one opens.
    pub(crate) round: u64,
    pub(crate) challenges: Vec<u8>,
}

pub(crate) struct Seen {
    pub(crate) stamp: Option<Vec<u8>>,
    pub(crate) is_own_turn: bool,
    pub(crate) round: Option<String>,
    pub(crate) challenges: Option<Vec<u8>>,
    pub(crate) confirmations: u32,
}

impl AcmeHash {
    fn node(fleet: &Fleet, key: &str) -> Option<Arc<Node>> {
        fleet.node_at(&fleet.map.load(), slot_of(key)).filter(|node| node.is_up()).cloned()
    }

    pub(crate) async fn open(fleet: &Fleet, id: &str) -> Result<Self> {
        let key = format!("{}:v1:@acme:{id}", fleet.settings.prefix);
        let node = Self::node(fleet, &key).ok_or_else(|| MailboxError("it is away".into()))?;
        let (epoch, connection) = (node.epoch.load(Relaxed), node.connect().await?);
        let mut hash = Self { node, epoch, connection, key, script: String::new() };
        hash.script = hash.run(cmd("SCRIPT").arg("LOAD").arg(SCRIPT)).await?;
        Ok(hash)
    }

    /// Whether its server still has the key, and has not been away.
    pub(crate) fn is_current(&self, fleet: &Fleet) -> bool {
        Self::node(fleet, &self.key).is_some_and(|node| Arc::ptr_eq(&node, &self.node))
            && self.node.epoch.load(Relaxed) == self.epoch
    }

    fn call(&self, verb: &str) -> Cmd {
        let mut call = cmd("EVALSHA");
        call.arg(&self.script).arg(1).arg(&self.key).arg(verb);
        call
    }

    async fn run<T: FromRedisValue>(&self, call: &Cmd) -> Result<T> {
        Ok(in_time(call.query_async(&mut self.connection.clone())).await?)
    }

    /// Without a claim, this gateway gives up its turn.
    pub(crate) async fn look(&self, claim: Option<TurnClaim>) -> Result<Seen> {
        let id = GATEWAY_ID.to_string();
        let mut call = self.call(if claim.is_some() { "claim" } else { "look" });
        call.arg(&id);
        if let Some(TurnClaim { round, challenges }) = claim {
            call.arg(LEASE.as_secs()).arg(LIFE.as_millis() as u64);
            call.arg(format!("{id}:{round}")).arg(challenges);
        }
        let (stamp, orderer, round, challenges, confirmations): (
            _,
            Option<_>,
            Option<_>,
            _,
            Option<_>,
        ) = self.run(&call).await?;
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Ok(Seen {
            is_own_turn: orderer.map(text) == Some(id),
            round: round.map(text),
            confirmations: confirmations.map(text).and_then(|it| it.parse().ok()).unwrap_or(0),
            stamp,
            challenges,
        })
    }

    pub(crate) async fn confirm(&self, round: &str) -> Result<()> {
        self.run(self.call("confirm").arg(round)).await
    }

    /// One for each name, with zeros for a record that is not there.
    pub(crate) async fn revisions(
        &self,
        names: impl Iterator<Item = &str>,
    ) -> Result<Vec<(u64, u64)>> {
        let fields: Vec<_> = names.map(|name| format!("revision:{name}")).collect();
        let values: Vec<Option<Vec<u8>>> =
            self.run(cmd("HMGET").arg(&self.key).arg(fields)).await?;
        let parse = |value: Option<Vec<u8>>| {
            let (first, second) = str::from_utf8(value.as_ref()?).ok()?.split_once(' ')?;
            first.parse().ok().zip(second.parse().ok())
        };
        Ok(values.into_iter().map(|value| parse(value).unwrap_or_default()).collect())
    }

    pub(crate) async fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.run(cmd("HGET").arg(&self.key).arg(format!("record:{name}"))).await
    }

    pub(crate) async fn write(
        &self,
        name: &str,
        (first, second): (u64, u64),
        record: &[u8],
    ) -> Result<()> {
        let mut call = self.call("write");
        call.arg(LIFE.as_millis() as u64).arg("stamp").arg(fastrand::u64(..));
        call.arg(format!("revision:{name}")).arg(format!("{first} {second}"));
        self.run(call.arg(format!("record:{name}")).arg(record)).await
    }
}
