//! Charges a server with what passed while it did not answer.

use std::sync::Arc;

use futures_util::future::join_all;
use redis::RedisResult;
use redis::aio::MultiplexedConnection;

use super::node::{self, Node, in_time};
use super::{Answer, Fleet, Op, Status};
use crate::gateway::clock;

const KEYS_PER_CALL: usize = 128;

impl Fleet {
    /// A charge that fails, or whose reply is lost, stays to be sent again.
    pub(super) async fn repay(
        &self,
        node: &Arc<Node>,
        connection: Option<MultiplexedConnection>,
    ) -> RedisResult<()> {
        let map = self.map.load_full();
        let names = self.debts.names(|slot| self.is_at(&map, slot, node));
        let mut connection = match connection {
            _ if names.is_empty() => return Ok(()),
            Some(connection) => connection,
            None => node.connect().await?,
        };
        let (redis_now, now) = (in_time(node::time(&mut connection)).await?, clock::now());
        let on_redis_clock = |at| redis_now.saturating_add(at).saturating_sub(now);
        for names in names.chunks(KEYS_PER_CALL) {
            let keys = names.iter().map(|name| self.debts.charges(name, on_redis_clock));
            let keys: Vec<_> = keys.filter(|charges| !charges.is_empty()).collect();
            if keys.is_empty() {
                continue;
            }
            // A script reaches one slot.
            let groups = keys.chunks(if self.is_cluster() { 1 } else { KEYS_PER_CALL });
            let call = |keys: &[Vec<Op>]| node::script_call(keys.iter().map(Vec::as_slice), None);
            let calls = groups.clone().map(call).collect();
            for (keys, reply) in groups.zip(in_time(node::run(&mut connection, calls)).await?) {
                let Ok(reply) = reply else { continue };
                let mut reply = &reply[..];
                let is_taken = |_: &&Op| Answer::take(&mut reply).status != Status::Failed;
                keys.iter().flatten().filter(is_taken).for_each(|op| self.debts.confirm(op));
            }
        }
        Ok(())
    }

    /// For a gateway that is stopping. It tries the servers that seem to be down too.
    pub(super) async fn repay_all(&self) {
        self.debts.drop_lapsed(clock::now());
        join_all(self.nodes().iter().map(|node| self.repay(node, None))).await;
    }
}
