//! Keeps every gateway's ledgers of bans alike.
//!
//! Each is a hash of JSON values, with a field that every writer changes. A gateway writes back
//! whatever Redis lacks, so bans made while Redis was away, or lost with it, still get round.
//! Another field lists the latest changes, so a gateway that keeps up reads only those.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{RedisResult, cmd};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::Fleet;
use super::dial::CONNECT_TIMEOUT;
use super::node::{self, Node};
use super::op::slot_of;
use crate::gateway::clock;
use crate::gateway::store::bans::{Ban, Bans, Ledger};
use crate::gateway::store::revocations::Revocations;
use crate::limit::{MILLISECOND, Nanos};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const STAMP: &str = "stamp";
const CHANGES: &str = "changes";
/// A gateway that is more bans behind than this reads them all.
const MAX_CHANGES: usize = 256;
/// While other gateways get their writes in first. The last try writes whatever they have done.
const MAX_TRIES: usize = 4;
const WRITE: &str = include_str!("bans.lua");

impl Fleet {
    /// With `hides_clients`, only the gateway that saw a limit ban somebody knows who it was.
    pub(crate) async fn share_bans(self: Arc<Self>, bans: Arc<Bans>, hides_clients: bool) {
        // No limit's name has an `@`.
        let mut networks = Mirror::new(format!("{}:v1:@bans", self.settings.prefix), true);
        let mut offenders =
            Mirror::new(format!("{}:v1:@offenders", self.settings.prefix), !hides_clients);
        let mut connections = Connections::default();
        loop {
            networks.follow(&self, &bans.networks, &mut connections).await;
            bans.enforce(clock::now());
            offenders.follow(&self, &bans.redis_offenders, &mut connections).await;
            sleep(LOOK_EVERY).await;
        }
    }

    /// Revocations are kept as bans are, and get round in the same way.
    pub(crate) async fn share_revocations(self: Arc<Self>, revocations: Arc<Revocations>) {
        let mut mirror = Mirror::new(format!("{}:v1:@revoked", self.settings.prefix), false);
        let mut connections = Connections::default();
        loop {
            mirror.follow(&self, &revocations.0, &mut connections).await;
            sleep(LOOK_EVERY).await;
        }
    }
}

/// By server, and by how often that has come back.
type Connections = HashMap<(String, u64), MultiplexedConnection>;

/// The latest writes to a hash. It is only a short cut: the bans are all there without it.
#[derive(Default, Serialize, Deserialize)]
struct Changes {
    /// The stamp that the last write left.
    stamp: Option<u64>,
    /// Oldest first: the stamp that each found, and the ids that it set.
    writes: Vec<(Option<u64>, Vec<String>)>,
}

impl Changes {
    /// It is empty unless it leads up to `stamp`.
    fn read(text: Option<Vec<u8>>, stamp: Option<u64>) -> Self {
        let changes = text.and_then(|text| serde_json::from_slice::<Self>(&text).ok());
        changes.filter(|it| it.stamp == stamp).unwrap_or(Self { stamp, writes: Vec::new() })
    }

    /// None if it does not go back so far.
    fn since(&self, stamp: Option<u64>) -> Option<BTreeSet<&String>> {
        let found = || self.writes.iter().position(|(found, _)| *found == stamp);
        let first = if stamp == self.stamp { self.writes.len() } else { found()? };
        Some(self.writes[first..].iter().flat_map(|(_, ids)| ids).collect())
    }

    fn add(&mut self, ids: Vec<String>) {
        self.writes.push((self.stamp.replace(fastrand::u64(..)), ids));
        let mut listed = 0;
        let too_old = self.writes.iter().rposition(|(_, ids)| {
            listed += ids.len().max(1);
            listed > MAX_CHANGES
        });
        self.writes.drain(..too_old.map_or(0, |last| last + 1));
    }
}

struct Mirror {
    name: String,
    shares_notes: bool,
    agreed: Option<Agreement>,
    has_complained: bool,
}

/// How things stood when Redis and the ledger last agreed.
#[derive(Clone, Copy)]
struct Agreement {
    stamp: Option<u64>,
    revision: u64,
    last_end: Nanos,
    /// Only a reading of the whole hash finds the bans that have ended. The next is due after
    /// this many changes, which is so many that each bears a fixed share of its cost.
    changes_left: usize,
}

impl Mirror {
    fn new(name: String, shares_notes: bool) -> Self {
        Self { name, shares_notes, agreed: None, has_complained: false }
    }

    async fn follow(&mut self, fleet: &Fleet, ledger: &Ledger, open: &mut Connections) {
        let slot = slot_of(&self.name);
        let node = fleet.node_at(&fleet.map.load(), slot).filter(|node| node.is_up()).cloned();
        let Some(node) = node else { return };
        let place = (node.name(), node.epoch.load(std::sync::atomic::Ordering::Relaxed));
        let Some(mut connection) = connect(&node, open.get(&place)).await else { return };
        match timeout(CONNECT_TIMEOUT, self.reconcile(ledger, &mut connection)).await {
            Ok(Ok(())) => {
                if open.insert(place.clone(), connection.clone()).is_none() && open.len() > 2 {
                    *open = HashMap::from([(place, connection)]);
                }
                self.has_complained = false;
                return;
            }
            // If the server has gone, the next connection will find that out and say so.
            Ok(Err(cause)) if cause.code().is_some() && !self.has_complained => {
                self.has_complained = true;
                warn!("bans are not shared through Redis for now: {}", node::explain(&cause));
            }
            _ => {}
        }
        open.remove(&place);
    }

    async fn reconcile(
        &mut self,
        ledger: &Ledger,
        redis: &mut MultiplexedConnection,
    ) -> RedisResult<()> {
        for tries in 1..=MAX_TRIES {
            let stamp = cmd("HGET").arg(&self.name).arg(STAMP).query_async(redis).await?;
            if self.agreed.is_some_and(|it| (it.stamp, it.revision) == (stamp, ledger.revision()))
                || self.exchange(ledger, tries == MAX_TRIES, redis).await?
            {
                break;
            }
        }
        Ok(())
    }

    /// Reads what is new in Redis, and writes what it lacks. Says whether the two now agree.
    async fn exchange(
        &mut self,
        ledger: &Ledger,
        is_forced: bool,
        redis: &mut MultiplexedConnection,
    ) -> RedisResult<bool> {
        let (stamp, changes) =
            cmd("HMGET").arg(&self.name).arg(STAMP).arg(CHANGES).query_async(redis).await?;
        let changes = Changes::read(changes, stamp);
        // With no stamp, the hash may have been lost since, and all that was in it.
        let known = self.agreed.filter(|it| it.stamp.is_some() && it.changes_left > 0);
        let (known, ids) = known.and_then(|it| Some((it, changes.since(it.stamp)?))).unzip();
        let mut stored = self.fetch(ids, redis).await?;
        let now = clock::now();
        ledger.merge(stored.iter().filter_map(|(id, ban)| Some((id.clone(), ban.clone()?))), now);

        let ours = ledger.since(known.map(|it| it.revision), now);
        if ours.is_whole && known.is_some() {
            self.agreed = None;
            return Ok(false);
        }
        let changes_left = known.map_or(ours.bans.len().max(MAX_CHANGES), |it| {
            it.changes_left.saturating_sub(ours.bans.len())
        });
        let last_end = known.map_or(now, |it| it.last_end.max(now));
        let mut agreed = Agreement { stamp, revision: ours.revision, last_end, changes_left };
        let mut news = Vec::new();
        for (id, mut ban) in ours.bans.into_iter().filter_map(|(id, ban)| Some((id, ban?))) {
            agreed.last_end = agreed.last_end.max(ban.kept_until);
            if stored.remove(&id).flatten().is_none_or(|stored| stored.is_behind(&ban)) {
                ban.note.take_if(|_| !self.shares_notes);
                news.push((id, ban));
            }
        }
        // Ended bans go only along with news, or gateways whose clocks differ would take turns.
        if !news.is_empty() {
            let ended = stored.into_keys().filter(|_| ours.is_whole && !is_forced);
            let changes = Some(changes).filter(|_| !is_forced);
            agreed.stamp = self.write(changes, news, ended, agreed.last_end - now, redis).await?;
            if is_forced {
                self.agreed = None;
            }
            if is_forced || agreed.stamp.is_none() {
                return Ok(false);
            }
        }
        self.agreed = Some(agreed);
        Ok(true)
    }

    /// These bans, or else all. One that cannot be read is `None`.
    async fn fetch(
        &self,
        ids: Option<BTreeSet<&String>>,
        redis: &mut MultiplexedConnection,
    ) -> RedisResult<HashMap<String, Option<Ban>>> {
        let fields: Vec<(String, Option<Vec<u8>>)> = match ids {
            None => cmd("HGETALL").arg(&self.name).query_async(redis).await?,
            Some(ids) if ids.is_empty() => Vec::new(),
            Some(ids) => {
                let values: Vec<_> =
                    cmd("HMGET").arg(&self.name).arg(&ids).query_async(redis).await?;
                ids.into_iter().cloned().zip(values).collect()
            }
        };
        let bans = fields.into_iter().filter(|(id, _)| id != STAMP && id != CHANGES);
        Ok(bans
            .map(|(id, text)| (id, text.and_then(|it| serde_json::from_slice(&it).ok())))
            .collect())
    }

    /// Returns the new stamp, or none if another gateway has written since `changes` was read.
    /// With no `changes` it writes in any case, and every gateway then reads the whole hash.
    async fn write(
        &self,
        changes: Option<Changes>,
        news: Vec<(String, Ban)>,
        ended: impl Iterator<Item = String>,
        longest: Nanos,
        redis: &mut MultiplexedConnection,
    ) -> RedisResult<Option<u64>> {
        let script: String = cmd("SCRIPT").arg("LOAD").arg(WRITE).query_async(redis).await?;
        let (is_forced, mut changes) = (changes.is_none(), changes.unwrap_or_default());
        let read = changes.stamp.map(|stamp| stamp.to_string()).unwrap_or_default();
        let found = if is_forced { "*" } else { &read };
        let mut call = cmd("EVALSHA");
        call.arg(script).arg(1).arg(&self.name).arg(found).arg(longest / MILLISECOND + 60_000);
        for (id, ban) in &news {
            call.arg(id).arg(serde_json::to_vec(ban).unwrap_or_default());
        }
        ended.for_each(|id| _ = call.arg(id).arg(""));
        changes.add(news.into_iter().map(|(id, _)| id).collect());
        changes.writes.retain(|_| !is_forced);
        call.arg(STAMP).arg(changes.stamp);
        call.arg(CHANGES).arg(serde_json::to_vec(&changes).unwrap_or_default());
        let is_written: bool = call.query_async(redis).await?;
        Ok(changes.stamp.filter(|_| is_written))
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
