//! Counts the gateways that use this Redis, so that each knows its share when Redis is away.
//!
//! `PREFIX:v1:@gateways` is a hash of each gateway's id and the second, on Redis's clock, at which
//! it lapses. Whoever adds or removes one also changes `stamp`.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{RedisResult, cmd};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::Fleet;
use super::node::{self, Node, in_time};
use super::op::{GATEWAY_ID, slot_of};
use crate::limit::SECOND;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const RENEW_EVERY: Duration = Duration::from_secs(3);
const LIFE: Duration = Duration::from_secs(15);
const STAMP: &str = "stamp";

impl Fleet {
    /// Those lately seen in Redis, this one too.
    pub(crate) fn gateways(&self) -> u32 {
        self.gateways.load(Relaxed).max(1)
    }

    pub(super) fn members_key(&self) -> (String, Option<Arc<Node>>) {
        let name = format!("{}:v1:@gateways", self.settings.prefix);
        let node = self.node_at(&self.map.load(), slot_of(&name)).cloned();
        (name, node.filter(|node| node.is_up()))
    }

    /// `joined` is dropped after the first try, once the others have had time to see this gateway.
    pub(super) async fn count_gateways(self: Arc<Self>, joined: oneshot::Sender<()>) {
        let mut member = Member { fleet: &self, session: None, hold_until: Instant::now() };
        let (mut joined, is_new) = (Some(joined), self.gateways.load(Relaxed) == 0);
        if !is_new {
            member.hold();
        }
        loop {
            if !matches!(in_time(member.look()).await, Ok(true)) {
                member.hold();
            }
            let joining = joined.take().filter(|_| is_new && self.gateways() > 1);
            sleep(LOOK_EVERY + if joining.is_some() { LOOK_EVERY / 5 } else { Duration::ZERO })
                .await;
        }
    }

    pub(super) async fn sign_off(&self) -> RedisResult<()> {
        let (name, Some(node)) = self.members_key() else { return Ok(()) };
        let mut write = redis::pipe();
        write.cmd("HDEL").arg(&name).arg(*GATEWAY_ID);
        write.cmd("HSET").arg(&name).arg(STAMP).arg(fastrand::u64(..));
        write.cmd("PEXPIRE").arg(&name).arg(LIFE.as_millis() as u64);
        write.exec_async(&mut node.connect().await?).await
    }
}

struct Member<'f> {
    fleet: &'f Fleet,
    session: Option<Session>,
    /// After an outage the others may not be back yet, so until then the count only rises.
    hold_until: Instant,
}

struct Session {
    node: Arc<Node>,
    epoch: u64,
    connection: MultiplexedConnection,
    /// When this gateway last wrote its entry, and the stamp that it saw then.
    renewed: Option<(Instant, Option<Vec<u8>>)>,
}

impl Member<'_> {
    fn hold(&mut self) {
        self.hold_until = Instant::now() + LIFE;
    }

    /// Says whether there was a server to ask.
    async fn look(&mut self) -> RedisResult<bool> {
        let (name, Some(node)) = self.fleet.members_key() else { return Ok(false) };
        let epoch = node.epoch.load(Relaxed);
        let mut session = match self.session.take() {
            Some(kept) if Arc::ptr_eq(&kept.node, &node) && kept.epoch == epoch => kept,
            stale => {
                stale.inspect(|_| self.hold());
                let connection = node.connect().await.inspect_err(|cause| node.note_down(cause))?;
                Session { node, epoch, connection, renewed: None }
            }
        };
        let stamp = cmd("HGET").arg(&name).arg(STAMP).query_async(&mut session.connection).await?;
        let is_current = |(at, seen): &(Instant, _)| at.elapsed() < RENEW_EVERY && *seen == stamp;
        if !session.renewed.as_ref().is_some_and(is_current) {
            self.renew(&name, &mut session.connection).await?;
            session.renewed = Some((Instant::now(), stamp));
        }
        self.session = Some(session);
        Ok(true)
    }

    async fn renew(&mut self, name: &str, redis: &mut MultiplexedConnection) -> RedisResult<()> {
        let now = node::time(redis).await? / SECOND;
        let mut others: HashMap<Vec<u8>, Vec<u8>> =
            cmd("HGETALL").arg(name).query_async(redis).await?;
        others.remove(STAMP.as_bytes());
        let is_listed = others.remove(GATEWAY_ID.to_string().as_bytes()).is_some();
        let second = |text: &[u8]| str::from_utf8(text).ok()?.parse::<u64>().ok();
        let has_lapsed =
            |_: &_, until: &mut Vec<u8>| second(until).is_none_or(|until| until <= now);
        let lapsed: Vec<_> = others.extract_if(has_lapsed).map(|(id, _)| id).collect();

        let mut write = redis::pipe();
        write.cmd("HSET").arg(name).arg(*GATEWAY_ID).arg(now + LIFE.as_secs());
        if !is_listed || !lapsed.is_empty() {
            write.arg(STAMP).arg(fastrand::u64(..));
        }
        if !lapsed.is_empty() {
            write.cmd("HDEL").arg(name).arg(lapsed);
        }
        write.cmd("PEXPIRE").arg(name).arg(LIFE.as_millis() as u64).exec_async(redis).await?;

        let (before, seen) = (self.fleet.gateways.load(Relaxed), others.len() + 1);
        if !is_listed && before > 0 {
            // Redis has lost this gateway's entry, so it may have lost the others' too.
            self.hold();
        }
        let least = if Instant::now() < self.hold_until { before } else { 0 };
        self.fleet.gateways.store(u32::try_from(seen).unwrap_or(u32::MAX).max(least), Relaxed);
        Ok(())
    }
}
