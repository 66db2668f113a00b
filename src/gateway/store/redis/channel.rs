//! One worker's calls to one server. All that is asked while a batch is out goes in the next.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use redis::{ErrorKind, RedisResult, ServerErrorKind};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::job::Job;
use super::node::{self, Node};
use super::socket::Socket;
use super::{Fleet, Op, Verb};

/// Redis serves nobody else during a script, and this many take it a few milliseconds.
const LARGEST_BATCH: usize = 256;
const MAX_QUEUED: usize = 65_536;
/// A call that timed out is listened to while its server is down, and for a little after.
const LISTEN_WHILE_DOWN: Duration = Duration::from_secs(3600);
const LISTEN_ONCE_UP: Duration = Duration::from_secs(5);

type Replies = Vec<RedisResult<Vec<u8>>>;

#[derive(Clone)]
struct Channel {
    node: Arc<Node>,
    fleet: Arc<Fleet>,
}

pub(super) fn open(node: Arc<Node>, fleet: Arc<Fleet>) -> mpsc::Sender<Job> {
    let (jobs, queue) = mpsc::channel(MAX_QUEUED);
    spawn_local(Channel { node, fleet }.run(queue));
    jobs
}

impl Channel {
    async fn run(self, mut queue: mpsc::Receiver<Job>) {
        let mut socket = Socket::new(self.node.clone(), self.fleet.settings.timeout);
        let mut batch = Vec::new();
        while queue.recv_many(&mut batch, LARGEST_BATCH).await > 0 {
            // A connection that turns out to be closed already is made again, once.
            for _ in 0..2 {
                if let Some(first) = batch.first().filter(|_| self.node.is_up()) {
                    socket.prepare(first.deadline).await;
                    self.send(&mut batch, &mut socket).await;
                }
                if socket.is_connecting() {
                    break;
                }
            }
            batch.drain(..).for_each(|mut job| job.fail(&self.fleet.debts));
        }
    }

    /// Leaves in `batch` the jobs for which there was no connection.
    async fn send(&self, batch: &mut Vec<Job>, socket: &mut Socket) {
        let Some(open) = &mut socket.open else { return };
        let (debts, patience) = (&self.fleet.debts, self.fleet.settings.timeout);
        let now = Instant::now();
        // What takes units for a request that can wait no longer is not sent. What gives units
        // back still is. A job with no operations only waited for the connection.
        let takes = |op: &Op| matches!(op.verb, Verb::Spend | Verb::Hold);
        batch.retain_mut(|job| {
            job.deadline = job.deadline.max(socket.ready_at + patience);
            let is_idle = job.ops.is_empty() || (job.deadline <= now && job.ops.iter().any(takes));
            if is_idle {
                job.fail(debts);
            }
            !is_idle
        });
        if batch.is_empty() {
            return;
        }
        // A script reaches one slot. The sort is stable, so each key's operations keep their order.
        if self.fleet.is_cluster() {
            batch.sort_by_cached_key(|job| self.slot(job));
        }
        let deadline = Some(open.on_redis_clock(now + patience));
        let call = |jobs: &[Job]| node::script_call(jobs.iter().map(|job| &job.ops[..]), deadline);
        let calls = batch.chunk_by(|a, b| self.slot(a) == self.slot(b)).map(call).collect();
        let mut connection = open.connection.clone();
        let mut calling = Box::pin(async move { node::run(&mut connection, calls).await });
        // The connection is driven on this thread, so what ends at once was never written.
        if calling.as_mut().now_or_never().is_some() {
            socket.open = None;
            return;
        }
        let replies = tokio::select! {
            biased;
            replies = timeout_at(now + patience, &mut calling) => replies,
            never = self.release_the_late(batch) => match never {},
        };
        match replies {
            Ok(Ok(replies)) => {
                self.fleet.calls.mine().lock().latency.record(now.elapsed().as_nanos() as u64);
                let time = replies.iter().flatten().find_map(|reply| node::time_in(reply));
                open.clock = time.map_or(open.clock, |time| (now, time));
                if let Err(cause) = self.answer(batch, replies) {
                    self.node.note_down(&cause);
                }
            }
            Ok(Err(cause)) => {
                self.node.note_down(&cause);
                batch.iter_mut().for_each(|job| job.give_up(debts, true));
            }
            Err(_) => {
                self.node.note_down(&node::timed_out());
                batch.iter_mut().for_each(|job| job.give_up(debts, true));
                spawn_local(self.clone().hear_out(std::mem::take(batch), calling));
            }
        }
        batch.clear();
    }

    fn slot(&self, job: &Job) -> Option<u16> {
        job.ops.first().filter(|_| self.fleet.is_cluster()).map(Op::slot)
    }

    fn answer(&self, batch: &mut [Job], replies: Replies) -> RedisResult<()> {
        let (debts, mut outcome) = (&self.fleet.debts, Ok(()));
        for (jobs, reply) in batch.chunk_by_mut(|a, b| self.slot(a) == self.slot(b)).zip(replies) {
            match reply {
                Ok(bytes) => {
                    let mut rest = &bytes[..];
                    jobs.iter_mut().for_each(|job| job.answer(&mut rest, debts));
                }
                Err(cause) => {
                    jobs.iter_mut().for_each(|job| job.fail(debts));
                    // While one slot is on the move, the server's others are as good as ever.
                    if !(self.fleet.is_cluster() && is_redirection(cause.kind())) {
                        outcome = Err(cause);
                    }
                }
            }
        }
        outcome
    }

    /// Lets each asker go at its own deadline.
    async fn release_the_late(&self, batch: &mut [Job]) -> Infallible {
        while let Some(next) =
            batch.iter().filter(|job| job.is_awaited()).map(|job| job.deadline).min()
        {
            sleep_until(next).await;
            let late = batch.iter_mut().filter(|job| job.deadline <= next);
            late.for_each(|job| job.give_up(&self.fleet.debts, true));
        }
        std::future::pending().await
    }

    /// Only the reply to a call that timed out tells what is still to be charged.
    async fn hear_out(self, mut batch: Vec<Job>, call: impl Future<Output = RedisResult<Replies>>) {
        let hopeless = async {
            let began = Instant::now();
            while !self.node.is_up() && began.elapsed() < LISTEN_WHILE_DOWN {
                sleep(Duration::from_secs(1)).await;
            }
            sleep(LISTEN_ONCE_UP).await;
        };
        tokio::select! {
            // Whether the server is well by now is for the probe to say.
            Ok(replies) = call => drop(self.answer(&mut batch, replies)),
            () = hopeless => {}
        }
    }
}

fn is_redirection(kind: ErrorKind) -> bool {
    use ServerErrorKind::{Ask, Moved, TryAgain};
    matches!(kind, ErrorKind::Server(Moved | Ask | TryAgain))
}
