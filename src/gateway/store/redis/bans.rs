//! Keeps every gateway's ledgers of bans alike.
//!
//! Each is a hash of JSON values, with a field that every writer changes. A gateway writes back
//! whatever Redis lacks, so bans made while Redis was away, or lost with it, still get round.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{RedisResult, cmd};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::Fleet;
use super::dial::CONNECT_TIMEOUT;
use super::node::{self, Node};
use super::op::slot_of;
use crate::gateway::clock;
use crate::gateway::store::bans::{Ban, Bans, Ledger};
use crate::limit::MILLISECOND;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const STAMP: &str = "stamp";

impl Fleet {
    /// With `hides_clients`, only the gateway that saw a limit ban somebody knows who it was.
    pub(crate) async fn share_bans(self: Arc<Self>, bans: Arc<Bans>, hides_clients: bool) {
        // No limit's name has an `@`.
        let mut networks = Mirror::new(format!("{}:v1:@bans", self.settings.prefix), true);
        let mut offenders =
            Mirror::new(format!("{}:v1:@offenders", self.settings.prefix), !hides_clients);
        let mut connections = Connections::default();
        loop {
            if networks.follow(&self, &bans.networks, &mut connections).await {
                bans.enforce(clock::now());
            }
            offenders.follow(&self, &bans.redis_offenders, &mut connections).await;
            sleep(LOOK_EVERY).await;
        }
    }
}

/// By server, and by how often that has come back.
type Connections = HashMap<(String, u64), MultiplexedConnection>;

struct Mirror {
    name: String,
    shares_notes: bool,
    /// Redis's stamp and the ledger's revision when the two last agreed.
    agreed: Option<(Option<u64>, u64)>,
    has_complained: bool,
}

impl Mirror {
    fn new(name: String, shares_notes: bool) -> Self {
        Self { name, shares_notes, agreed: None, has_complained: false }
    }

    /// Says whether the ledger may have changed.
    async fn follow(&mut self, fleet: &Fleet, ledger: &Ledger, open: &mut Connections) -> bool {
        let slot = slot_of(&self.name);
        let node = fleet.node_at(&fleet.map.load(), slot).filter(|node| node.is_up()).cloned();
        let Some(node) = node else { return false };
        let place = (node.name(), node.epoch.load(std::sync::atomic::Ordering::Relaxed));
        let Some(mut connection) = connect(&node, open.get(&place)).await else { return false };
        match timeout(CONNECT_TIMEOUT, self.reconcile(ledger, &mut connection)).await {
            Ok(Ok(has_merged)) => {
                if open.insert(place.clone(), connection.clone()).is_none() && open.len() > 2 {
                    *open = HashMap::from([(place, connection)]);
                }
                self.has_complained = false;
                return has_merged;
            }
            // If the server has gone, the next connection will find that out and say so.
            Ok(Err(cause)) if cause.code().is_some() && !self.has_complained => {
                self.has_complained = true;
                warn!("bans are not shared through Redis for now: {}", node::explain(&cause));
            }
            _ => {}
        }
        open.remove(&place);
        true
    }

    async fn reconcile(
        &mut self,
        ledger: &Ledger,
        redis: &mut MultiplexedConnection,
    ) -> RedisResult<bool> {
        let stamp = cmd("HGET").arg(&self.name).arg(STAMP).query_async(redis).await?;
        let state = (stamp, ledger.revision());
        if self.agreed == Some(state) {
            return Ok(false);
        }
        let mut fields: HashMap<String, Vec<u8>> =
            cmd("HGETALL").arg(&self.name).query_async(redis).await?;
        fields.remove(STAMP);
        let read = |value: &[u8]| serde_json::from_slice::<Ban>(value).ok();
        let now = clock::now();
        ledger.merge(fields.iter().filter_map(|(id, v)| Some((id.clone(), read(v)?))), now);

        let (mut write, mut last_end) = (redis::pipe(), now);
        let mut set = cmd("HSET");
        set.arg(&self.name).arg(STAMP).arg(fastrand::u64(..));
        let mut is_behind = false;
        for (id, mut ban) in ledger.on_record(now) {
            last_end = last_end.max(ban.kept_until);
            let stored = fields.remove(&id).and_then(|value| read(&value));
            if stored.is_none_or(|stored| stored.is_behind(&ban)) {
                ban.note.take_if(|_| !self.shares_notes);
                set.arg(id).arg(serde_json::to_vec(&ban).unwrap_or_default());
                is_behind = true;
            }
        }
        // Ended bans go only along with news, or gateways whose clocks differ would take turns.
        if is_behind {
            if !fields.is_empty() {
                write.cmd("HDEL").arg(&self.name).arg(fields.keys().collect::<Vec<_>>());
            }
            let life = (last_end - now) / MILLISECOND + 60_000;
            write.add_command(set).cmd("PEXPIRE").arg(&self.name).arg(life);
            write.exec_async(redis).await?;
        }
        // After a write the stamp differs, so the next look sees whether another write crossed it.
        self.agreed = (!is_behind).then_some(state);
        Ok(true)
    }
}

async fn connect(
    node: &Node,
    kept: Option<&MultiplexedConnection>,
) -> Option<MultiplexedConnection> {
    match kept {
        Some(connection) => Some(connection.clone()),
        None => node.connect().await.inspect_err(|e| node.note_down(e)).ok(),
    }
}
