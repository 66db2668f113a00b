//! The threads that serve connections.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::{IpAddr, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::RecvTimeoutError;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use super::connection;
use super::screening::{ListenerConfig, refuse, screen};
use super::worker::{Accepted, Counted, Drain, Worker};
use crate::config;
use crate::gateway::admin::{Heartbeat, Readiness};
use crate::gateway::proxy::{Snapshot, WorkerState};
use crate::gateway::shield::{Action, Shield};
use crate::gateway::telemetry::Cause;
use crate::gateway::upstream;

/// For listeners, files, lookups and the runtimes.
const RESERVED_DESCRIPTORS: usize = 64;
const BEAT_EVERY: Duration = Duration::from_secs(1);
const PAUSE_WITHIN: Duration = Duration::from_secs(5);
const CHECK_IF_STUCK_EVERY: Duration = Duration::from_millis(5);

enum Command {
    Serve(Accepted),
    Adopt(Arc<Snapshot>, oneshot::Sender<()>),
    /// It says that it has paused, and goes on when the receiver's sender is dropped.
    Pause(oneshot::Sender<()>, std::sync::mpsc::Receiver<()>),
    Drain(Duration),
    Stop,
}

/// The main thread's view of the workers.
pub(super) struct Workers {
    /// The channels need no bound of their own, as `max_connections` bounds what is in them.
    handles: Vec<(mpsc::UnboundedSender<Command>, Arc<AtomicUsize>)>,
    threads: Vec<JoinHandle<()>>,
    descriptors: usize,
    snapshot: RefCell<Arc<Snapshot>>,
    pub(super) shield: Arc<Shield>,
    /// Its heartbeats are in the order of `handles`.
    pub(super) readiness: Arc<Readiness>,
    /// The shield's counts when the log last told of them.
    pub(super) logged_counts: [Cell<u64>; Action::ALL.len()],
}

impl Workers {
    pub(super) fn start(snapshot: &Arc<Snapshot>) -> io::Result<Self> {
        let descriptors = rlimit::increase_nofile_limit(u64::MAX)?.min(u32::MAX.into()) as usize;
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let (mut handles, mut threads, mut heartbeats) = (Vec::new(), Vec::new(), Vec::new());
        for number in 0..snapshot.server.workers.unwrap_or(cores) {
            let (commands, inbox) = mpsc::unbounded_channel();
            let (started, outcome) = std::sync::mpsc::channel();
            let (snapshot, heartbeat) = (snapshot.clone(), Arc::<Heartbeat>::default());
            heartbeats.push(heartbeat.clone());
            threads.push(thread::Builder::new().name(format!("worker-{number}")).spawn(
                move || {
                    match Builder::new_current_thread()
                        .enable_all()
                        .build_local(LocalOptions::default())
                    {
                        Ok(runtime) => {
                            drop(started);
                            runtime.block_on(work(snapshot, inbox, &heartbeat));
                        }
                        Err(error) => drop(started.send(error)),
                    }
                },
            )?);
            outcome.recv().map_or(Ok(()), Err)?;
            handles.push((commands, Arc::default()));
        }
        let workers = Self {
            handles,
            threads,
            descriptors,
            snapshot: snapshot.clone().into(),
            shield: Arc::default(),
            readiness: Arc::new(Readiness::new(heartbeats)),
            logged_counts: Default::default(),
        };
        info!("{} workers, {descriptors} file descriptors", workers.handles.len());
        Ok(workers)
    }

    /// Divides the descriptors and the memory, and gives the most connections from clients. Each
    /// of those may need one to an upstream.
    pub(super) fn set_capacity(&self, settings: &config::Server) -> usize {
        let spare = self.descriptors.saturating_sub(RESERVED_DESCRIPTORS);
        let affordable = (spare / 2).max(1);
        if settings.max_connections.is_some_and(|wanted| wanted > affordable) {
            warn!(
                "the descriptor limit allows for only {affordable} connections; raise `ulimit -Hn`"
            );
        }
        let connections = settings.max_connections.unwrap_or(affordable);
        let for_upstreams = spare.saturating_sub(connections).max(affordable);
        upstream::set_capacity(for_upstreams, connections, settings.max_buffered);
        self.shield.budget.resize(settings.max_buffered);
        connections
    }

    pub(super) fn connections(&self) -> usize {
        self.handles.iter().map(|(_, load)| load.load(Relaxed)).sum()
    }

    /// Hands a new connection to the worker with the fewest, if it may stay.
    pub(super) fn receive(
        &self,
        stream: TcpStream,
        address: IpAddr,
        listener_config: &Arc<ListenerConfig>,
        max_connections: usize,
    ) {
        let now = std::time::Instant::now();
        self.readiness.note_descriptor(true, now);
        let source = screen(&self.shield, &self.snapshot.borrow(), address, listener_config);
        let admit = |source: Option<_>| {
            self.shield.admit(
                source,
                max_connections,
                listener_config.proxy_protocol && source.is_none(),
            )
        };
        let permit = match source.and_then(admit) {
            Ok(permit) => permit,
            Err(refusal) => {
                let cause = Cause::of_action(refusal.cause);
                self.snapshot.borrow().meters.refusals.note_connection(cause, address);
                return refuse(&stream, refusal, &self.shield, listener_config);
            }
        };
        let workers = self.handles.iter().zip(&self.readiness.workers);
        let best = workers.min_by_key(|((commands, load), heartbeat)| {
            (commands.is_closed(), heartbeat.is_stuck(now), load.load(Relaxed))
        });
        if let Some(((commands, load), _)) = best {
            load.fetch_add(1, Relaxed);
            let (listener_config, count) = (listener_config.clone(), Counted(load.clone()));
            commands
                .send(Command::Serve(Accepted { stream, address, listener_config, permit, count }))
                .ok();
        }
    }

    /// Returns once every new request gets this snapshot, with connections to its Redis. A worker
    /// that is stuck takes it up when it runs again.
    pub(super) async fn adopt(&self, snapshot: &Arc<Snapshot>) {
        self.snapshot.replace(snapshot.clone());
        let adoptions = self.handles.iter().zip(&self.readiness.workers);
        let adoptions = adoptions.map(async |((commands, _), heartbeat)| {
            let (done, mut adopted) = oneshot::channel();
            commands.send(Command::Adopt(snapshot.clone(), done)).ok();
            while timeout(CHECK_IF_STUCK_EVERY, &mut adopted).await.is_err()
                && !heartbeat.is_stuck(std::time::Instant::now())
            {}
        });
        futures_util::future::join_all(adoptions).await;
    }

    pub(super) async fn one_has_ended(&self) {
        let ends = self.handles.iter().map(|(commands, _)| Box::pin(commands.closed()));
        futures_util::future::select_all(ends).await;
    }

    /// Stops every worker between two of its tasks, until the result is dropped. None if one is stuck.
    pub(super) async fn pause(&self) -> Option<impl Sized + use<>> {
        let pause = |(commands, _): &(mpsc::UnboundedSender<Command>, _)| {
            let ((done, paused), (hold, held)) = (oneshot::channel(), std::sync::mpsc::channel());
            commands.send(Command::Pause(done, held)).ok();
            (paused, hold)
        };
        let (paused, holds): (Vec<_>, Vec<_>) = self.handles.iter().map(pause).unzip();
        timeout(PAUSE_WITHIN, futures_util::future::try_join_all(paused)).await.ok()?.ok()?;
        Some(holds)
    }

    pub(super) fn drain(&self, grace: Duration) {
        self.shield.draining.set(()).ok();
        self.handles.iter().for_each(|(commands, _)| _ = commands.send(Command::Drain(grace)));
    }

    /// Drops whatever is still under way, which settles its permits. A worker that is stuck is
    /// left behind.
    pub(super) fn stop(&self) {
        self.handles.iter().for_each(|(commands, _)| _ = commands.send(Command::Stop));
        for (thread, heartbeat) in self.threads.iter().zip(&self.readiness.workers) {
            while !thread.is_finished() && !heartbeat.is_stuck(std::time::Instant::now()) {
                thread::sleep(CHECK_IF_STUCK_EVERY);
            }
        }
    }
}

async fn work(
    snapshot: Arc<Snapshot>,
    mut inbox: mpsc::UnboundedReceiver<Command>,
    heartbeat: &Heartbeat,
) {
    let state = RefCell::new(Rc::new(WorkerState::new(snapshot, None)));
    let worker = Rc::new(Worker { state, drain: Cell::new(None), tasks: RefCell::default() });
    let adoptions = Rc::new(Cell::new(0_u64));
    let mut sweeps = tokio::time::interval(BEAT_EVERY);
    loop {
        let command = tokio::select! {
            command = inbox.recv() => command.unwrap_or(Command::Stop),
            _ = sweeps.tick() => {
                heartbeat.beat(std::time::Instant::now());
                worker.state().clients.iter().for_each(|client| client.close_idle());
                continue;
            }
        };
        match command {
            Command::Serve(accepted) => connection::spawn(accepted, worker.clone()),
            Command::Adopt(snapshot, done) => {
                let (state, worker) =
                    (WorkerState::new(snapshot, Some(&worker.state())), worker.clone());
                adoptions.update(|count| count + 1);
                let (number, adoptions) = (adoptions.get(), adoptions.clone());
                // The old state serves meanwhile.
                tokio::task::spawn_local(async move {
                    state.connect_to_redis().await;
                    // A worker that was stuck may have several to take up at once.
                    if number == adoptions.get() {
                        worker.state.replace(Rc::new(state));
                    }
                    drop(done);
                });
            }
            Command::Pause(done, held) => {
                done.send(()).ok();
                while held.recv_timeout(BEAT_EVERY) == Err(RecvTimeoutError::Timeout) {
                    heartbeat.beat(std::time::Instant::now());
                }
            }
            Command::Drain(grace) => {
                worker.drain.set(Some(Drain { since: Instant::now(), grace }));
                connection::speed_up_slow_line();
                worker.tasks.borrow().iter().for_each(|(_, task)| task.wake_by_ref());
            }
            Command::Stop => return,
        }
    }
}
