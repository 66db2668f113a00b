//! A worker's connection to one server, made again when it is closed or stale.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::RedisResult;
use redis::aio::MultiplexedConnection;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, timeout, timeout_at};

use super::node::{self, Node, in_time};
use crate::limit::Nanos;

/// The least that Redis's own `timeout` can be.
const MAY_CLOSE_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Socket {
    node: Arc<Node>,
    patience: Duration,
    epoch: u64,
    /// A handshake may take longer than its requests can wait, so it goes on by itself.
    connecting: Option<(Instant, JoinHandle<RedisResult<Open>>)>,
    pub(super) open: Option<Open>,
    /// The time that a request has for its call counts from here at the earliest.
    pub(super) ready_at: Instant,
}

pub(super) struct Open {
    pub(super) connection: MultiplexedConnection,
    /// When Redis was last asked, and the time on its own clock when it answered.
    pub(super) clock: (Instant, Nanos),
}

impl Open {
    async fn new(mut connection: MultiplexedConnection) -> RedisResult<Self> {
        let clock = (Instant::now(), node::time(&mut connection).await?);
        Ok(Self { connection, clock })
    }

    /// It errs on the late side.
    pub(super) fn on_redis_clock(&self, instant: Instant) -> Nanos {
        self.clock.1.saturating_add(instant.duration_since(self.clock.0).as_nanos() as Nanos)
    }
}

impl Socket {
    pub(super) fn new(node: Arc<Node>, patience: Duration) -> Self {
        Self { node, patience, epoch: 0, connecting: None, open: None, ready_at: Instant::now() }
    }

    pub(super) fn is_connecting(&self) -> bool {
        self.connecting.is_some()
    }

    /// Leaves `open` empty if the server is down, or a handshake takes much longer than it does
    /// as a rule and is still under way at `deadline`.
    pub(super) async fn prepare(&mut self, deadline: Instant) {
        let epoch = self.node.epoch.load(Relaxed);
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            (self.open, self.connecting) = (None, None);
        }
        // Redis may have closed an idle connection. `TIME` can be sent twice, and a script cannot.
        if let Some(idle) = self.open.take_if(|open| open.clock.0.elapsed() >= MAY_CLOSE_AFTER) {
            match timeout(self.patience, Open::new(idle.connection)).await {
                Ok(open) => (self.open, self.ready_at) = (open.ok(), Instant::now()),
                Err(_) => return self.node.note_down(&node::timed_out()),
            }
        }
        if self.open.is_some() {
            return;
        }
        let (began, connecting) = self.connecting.get_or_insert_with(|| {
            let node = self.node.clone();
            let connecting = async move {
                let open = in_time(async { Open::new(node.connect().await?).await }).await;
                // By the time it fails, no request may be waiting for it any more.
                open.inspect_err(|cause| node.note_down(cause))
            };
            (Instant::now(), spawn_local(connecting))
        });
        let usual_end = *began + 2 * self.node.handshake() + self.patience;
        if let Ok(outcome) = timeout_at(usual_end.max(deadline), connecting).await {
            (self.open, self.connecting) = (outcome.ok().and_then(Result::ok), None);
            self.ready_at = Instant::now();
        }
    }
}
