//! One worker's connection to one server. All that is asked while a batch is out goes in the next.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{ErrorKind, RedisResult, ServerErrorKind};
use smallvec::SmallVec;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep_until, timeout};

use super::health::CallCounts;
use super::node::{self, Node};
use super::{Answer, Fleet, Op, Verb};

/// Redis serves nobody else during a script, and this many take it a few milliseconds.
const LARGEST_BATCH: usize = 256;
const MOST_QUEUED: usize = 65_536;
/// The least that Redis's own `timeout` can be.
const MAY_CLOSE_AFTER: Duration = Duration::from_secs(1);

pub(crate) type Answers = SmallVec<[Answer; 2]>;

/// One group of operations. Dropping it tells its asker that it failed.
pub(super) struct Job {
    pub(super) ops: Vec<Op>,
    pub(super) deadline: Instant,
    pub(super) reply: Option<oneshot::Sender<Answers>>,
}

pub(super) fn open(node: Arc<Node>, fleet: &Fleet) -> mpsc::Sender<Job> {
    let (jobs, queue) = mpsc::channel(MOST_QUEUED);
    let (calls, used_at) = (fleet.calls.clone(), Instant::now());
    let socket = Socket { node, calls, epoch: 0, connecting: None, connection: None, used_at };
    spawn_local(run(queue, socket, fleet.is_cluster(), fleet.settings.timeout));
    jobs
}

async fn run(
    mut queue: mpsc::Receiver<Job>,
    mut socket: Socket,
    is_cluster: bool,
    patience: Duration,
) {
    let (node, mut batch) = (socket.node.clone(), Vec::new());
    while queue.recv_many(&mut batch, LARGEST_BATCH).await > 0 {
        // What takes units for a request that has gone on without them is not sent. What gives
        // units back still is.
        let now = Instant::now();
        let takes = |op: &Op| matches!(op.verb, Verb::Spend | Verb::Hold);
        batch.retain(|job| node.is_up() && (job.deadline > now || !job.ops.iter().any(takes)));
        if !batch.is_empty()
            && let Err(cause) = send(&mut batch, &mut socket, is_cluster, patience).await
        {
            node.note_down(&cause);
        }
        batch.clear();
    }
}

async fn send(
    batch: &mut [Job],
    socket: &mut Socket,
    is_cluster: bool,
    patience: Duration,
) -> RedisResult<()> {
    // A script reaches one slot. The sort is stable, so each key's operations keep their order.
    let slot = |job: &Job| job.ops.first().filter(|_| is_cluster).map(Op::slot);
    let same_slot = |one: &Job, other: &Job| slot(one) == slot(other);
    if is_cluster {
        batch.sort_by_cached_key(slot);
    }
    let call = |jobs: &[Job]| node::script_call(jobs.iter().map(|job| &job.ops[..]));
    let calls = batch.chunk_by(same_slot).map(call).collect();
    let (began, mut sent_at) = (Instant::now(), None);
    let calling = timeout(patience, async {
        let connection = socket.connection().await?;
        sent_at = Some(Instant::now());
        node::run(connection, calls).await
    });
    let replies = tokio::select! {
        biased;
        replies = calling => replies,
        never = release_the_late(batch) => match never {},
    };
    let Ok(replies) = replies else {
        // After a slow handshake the script has not had its time, and says nothing of the server.
        let is_excused = match sent_at {
            Some(sent_at) => sent_at - began > patience / 4,
            None => socket.connecting.is_some(),
        };
        return if is_excused { Ok(()) } else { Err(node::timed_out()) };
    };

    if let (Ok(_), Some(sent_at)) = (&replies, sent_at) {
        socket.calls.mine().lock().latency.record(sent_at.elapsed().as_nanos() as u64);
    }

    let mut outcome = Ok(());
    for (jobs, reply) in batch.chunk_by_mut(same_slot).zip(replies?) {
        match reply {
            Ok(bytes) => answer(jobs, &bytes),
            // One slot is on the move, and the server's others are as good as ever.
            Err(cause) if is_cluster && is_redirection(cause.kind()) => {}
            Err(cause) => outcome = Err(cause),
        }
    }
    outcome
}

/// Lets each asker go at its own deadline.
async fn release_the_late(batch: &mut [Job]) -> Infallible {
    while let Some(next) =
        batch.iter().filter(|job| job.reply.is_some()).map(|job| job.deadline).min()
    {
        sleep_until(next).await;
        batch.iter_mut().filter(|job| job.deadline <= next).for_each(|job| job.reply = None);
    }
    std::future::pending().await
}

struct Socket {
    node: Arc<Node>,
    calls: CallCounts,
    epoch: u64,
    /// A handshake may take longer than one request can wait, so it goes on by itself.
    connecting: Option<JoinHandle<RedisResult<MultiplexedConnection>>>,
    connection: Option<MultiplexedConnection>,
    used_at: Instant,
}

impl Socket {
    async fn connection(&mut self) -> RedisResult<&mut MultiplexedConnection> {
        let epoch = self.node.epoch.load(Relaxed);
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            (self.connection, self.connecting) = (None, None);
        }
        // Redis may have closed an idle connection. A ping can be sent twice, and a script cannot.
        let was_idle =
            std::mem::replace(&mut self.used_at, Instant::now()).elapsed() >= MAY_CLOSE_AFTER;
        if let Some(mut idle) = self.connection.take_if(|_| was_idle) {
            self.connection =
                idle.send_packed_command(&redis::cmd("PING")).await.ok().map(|_| idle);
        }
        match &mut self.connection {
            Some(connection) => Ok(connection),
            none => {
                let node = self.node.clone();
                let connecting = async move {
                    // By the time it fails, no request may be waiting for it any more.
                    node::connect(node.client.clone())
                        .await
                        .inspect_err(|cause| node.note_down(cause))
                };
                let start = || spawn_local(connecting);
                let outcome = self.connecting.get_or_insert_with(start).await;
                self.connecting = None;
                Ok(none.insert(outcome.map_err(std::io::Error::other)??))
            }
        }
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
