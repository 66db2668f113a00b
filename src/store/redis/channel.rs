//! One worker's connection to one server. All that is asked while a batch is out goes in the next.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use redis::aio::MultiplexedConnection;
use redis::{ErrorKind, RedisResult, ServerErrorKind};
use smallvec::SmallVec;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, timeout_at};

use super::node::{self, Node};
use super::{Answer, Op};

/// Redis serves nobody else during a script, and this many take it a few milliseconds.
const LARGEST_BATCH: usize = 256;
const MOST_QUEUED: usize = 65_536;

pub(crate) type Answers = SmallVec<[Answer; 2]>;

/// One group of operations. Dropping it tells its asker that it failed.
pub(super) struct Job {
    pub(super) ops: Vec<Op>,
    pub(super) deadline: Instant,
    pub(super) reply: Option<oneshot::Sender<Answers>>,
}

pub(super) fn open(node: Arc<Node>, is_cluster: bool) -> mpsc::Sender<Job> {
    let (jobs, queue) = mpsc::channel(MOST_QUEUED);
    spawn_local(
        Channel { node, is_cluster, epoch: 0, connecting: None, connection: None }.run(queue),
    );
    jobs
}

struct Channel {
    node: Arc<Node>,
    is_cluster: bool,
    epoch: u64,
    /// A handshake may take longer than one request can wait, so it goes on by itself.
    connecting: Option<JoinHandle<RedisResult<MultiplexedConnection>>>,
    connection: Option<MultiplexedConnection>,
}

impl Channel {
    async fn run(mut self, mut queue: mpsc::Receiver<Job>) {
        let mut batch = Vec::new();
        while queue.recv_many(&mut batch, LARGEST_BATCH).await > 0 {
            let deadline = batch[0].deadline;
            // A batch that is late already says that this worker is behind, not that Redis is.
            if self.node.is_up() && deadline > Instant::now() {
                match timeout_at(deadline, self.send(&mut batch)).await {
                    Ok(Ok(())) => {}
                    Ok(Err(cause)) => self.node.note_down(&cause),
                    Err(_) if self.connecting.is_some() => {}
                    Err(_) => self.node.note_down(&node::timed_out()),
                }
            }
            batch.clear();
        }
    }

    async fn connection(&mut self) -> RedisResult<&mut MultiplexedConnection> {
        let epoch = self.node.epoch.load(Relaxed);
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            (self.connection, self.connecting) = (None, None);
        }
        match &mut self.connection {
            Some(connection) => Ok(connection),
            none => {
                let start = || spawn_local(node::connect(self.node.client.clone()));
                let outcome = self.connecting.get_or_insert_with(start).await;
                self.connecting = None;
                Ok(none.insert(outcome.map_err(std::io::Error::other)??))
            }
        }
    }

    async fn send(&mut self, batch: &mut [Job]) -> RedisResult<()> {
        // A script reaches one slot. The sort is stable, so each key's operations keep their order.
        let is_cluster = self.is_cluster;
        let slot = |job: &Job| job.ops.first().filter(|_| is_cluster).map(Op::slot);
        if is_cluster {
            batch.sort_by_cached_key(slot);
        }
        let scripts: Vec<_> = batch.chunk_by_mut(|one, other| slot(one) == slot(other)).collect();
        let calls =
            scripts.iter().map(|jobs| node::script_call(jobs.iter().map(|job| &job.ops[..])));
        let replies = node::run(self.connection().await?, calls.collect()).await?;

        let mut outcome = Ok(());
        for (jobs, reply) in scripts.into_iter().zip(replies) {
            match reply {
                Ok(bytes) => answer(jobs, &bytes),
                // One slot is on the move, and the server's others are as good as ever.
                Err(cause) if is_cluster && is_redirection(cause.kind()) => {}
                Err(cause) => outcome = Err(cause),
            }
        }
        outcome
    }
}

fn is_redirection(kind: ErrorKind) -> bool {
    use ServerErrorKind::{Ask, Moved, TryAgain};
    matches!(kind, ErrorKind::Server(Moved | Ask | TryAgain))
}

fn answer(jobs: &mut [Job], mut reply: &[u8]) {
    for job in jobs {
        let answers = job.ops.iter().map(|_| Answer::take(&mut reply)).collect();
        if let Some(asker) = job.reply.take() {
            asker.send(answers).ok();
        }
    }
}
