//! The threads that serve connections.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::{IpAddr, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use slab::Slab;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tracing::{info, warn};

use super::connection;
use super::listeners::ListenerConfig;
use super::listeners::screening::{screen, turn_away};
use crate::config;
use crate::gateway::proxy::{Snapshot, WorkerState};
use crate::gateway::shield::{Action, ConnectionPermit, Shield};

/// For listeners, files, lookups and the runtimes.
const RESERVED_DESCRIPTORS: u64 = 64;

enum Order {
    Serve(Arrival),
    Adopt(Arc<Snapshot>, oneshot::Sender<()>),
    Drain,
    Stop,
}

pub(super) struct Arrival {
    pub(super) stream: TcpStream,
    pub(super) address: IpAddr,
    pub(super) listener_config: Arc<ListenerConfig>,
    pub(super) seat: ConnectionPermit,
    pub(super) count: Counted,
}

/// One connection in a worker's load.
pub(super) struct Counted(Arc<AtomicUsize>);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// The main thread's view of the workers.
pub(super) struct Workers {
    /// The channels need no bound of their own, as `max_connections` bounds what is in them.
    desks: Vec<(mpsc::UnboundedSender<Order>, Arc<AtomicUsize>)>,
    threads: RefCell<Vec<JoinHandle<()>>>,
    descriptors: u64,
    snapshot: RefCell<Arc<Snapshot>>,
    pub(super) shield: Arc<Shield>,
    /// The shield's counts when the log last told of them.
    pub(super) summed_up: [Cell<u64>; Action::ALL.len()],
}

impl Workers {
    pub(super) fn start(snapshot: &Arc<Snapshot>) -> io::Result<Self> {
        let descriptors = rlimit::increase_nofile_limit(u64::MAX)?;
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let (mut desks, mut threads) = (Vec::new(), Vec::new());
        for number in 0..snapshot.server.workers.unwrap_or(cores) {
            let (orders, inbox) = mpsc::unbounded_channel();
            let (started, outcome) = std::sync::mpsc::channel();
            let snapshot = snapshot.clone();
            threads.push(thread::Builder::new().name(format!("worker-{number}")).spawn(
                move || {
                    match Builder::new_current_thread()
                        .enable_all()
                        .build_local(LocalOptions::default())
                    {
                        Ok(runtime) => {
                            drop(started);
                            runtime.block_on(work(snapshot, inbox));
                        }
                        Err(error) => drop(started.send(error)),
                    }
                },
            )?);
            outcome.recv().map_or(Ok(()), Err)?;
            desks.push((orders, Arc::default()));
        }
        let workers = Self {
            desks,
            threads: threads.into(),
            descriptors,
            snapshot: snapshot.clone().into(),
            shield: Arc::default(),
            summed_up: Default::default(),
        };
        info!("{} workers, {descriptors} file descriptors", workers.desks.len());
        Ok(workers)
    }

    /// Each client's connection may need one to an upstream.
    pub(super) fn connection_limit(&self, settings: &config::Server) -> usize {
        let affordable =
            (self.descriptors.saturating_sub(RESERVED_DESCRIPTORS) / 2).max(1) as usize;
        if settings.max_connections.is_some_and(|wanted| wanted > affordable) {
            warn!(
                "the descriptor limit allows for only {affordable} connections; raise `ulimit -Hn`"
            );
        }
        settings.max_connections.unwrap_or(affordable)
    }

    pub(super) fn connections(&self) -> usize {
        self.desks.iter().map(|(_, load)| load.load(Relaxed)).sum()
    }

    /// Hands a new connection to the worker with the fewest, if it may stay.
    pub(super) fn receive(
        &self,
        stream: TcpStream,
        address: IpAddr,
        listener_config: &Arc<ListenerConfig>,
        most: usize,
    ) {
        let source = screen(&self.shield, &self.snapshot.borrow(), address, listener_config);
        let seat_for = |source: Option<_>| {
            self.shield.seat(source, most, listener_config.proxy_protocol && source.is_none())
        };
        let seat = match source.and_then(seat_for) {
            Ok(seat) => seat,
            Err(rebuff) => return turn_away(&stream, rebuff, &self.shield, listener_config),
        };
        if let Some((orders, load)) = self.desks.iter().min_by_key(|(_, load)| load.load(Relaxed)) {
            load.fetch_add(1, Relaxed);
            let (listener_config, count) = (listener_config.clone(), Counted(load.clone()));
            orders
                .send(Order::Serve(Arrival { stream, address, listener_config, seat, count }))
                .ok();
        }
    }

    /// Returns once every new request gets this gateway, with connections to its Redis.
    pub(super) async fn adopt(&self, snapshot: &Arc<Snapshot>) {
        self.snapshot.replace(snapshot.clone());
        let adoptions = self.desks.iter().map(|(orders, _)| {
            let (done, adopted) = oneshot::channel();
            orders.send(Order::Adopt(snapshot.clone(), done)).ok();
            adopted
        });
        futures_util::future::join_all(adoptions).await;
    }

    pub(super) fn drain(&self) {
        self.desks.iter().for_each(|(orders, _)| _ = orders.send(Order::Drain));
    }

    /// Drops whatever is still under way, which settles its tickets.
    pub(super) fn stop(&self) {
        self.desks.iter().for_each(|(orders, _)| _ = orders.send(Order::Stop));
        self.threads.take().into_iter().for_each(|thread| _ = thread.join());
    }
}

/// What a worker's connections share.
pub(super) struct Worker {
    state: RefCell<Rc<WorkerState>>,
    pub(super) draining_since: Cell<Option<Instant>>,
    /// Every connection's task, to wake for a drain.
    pub(super) tasks: RefCell<Slab<Waker>>,
}

impl Worker {
    pub(super) fn state(&self) -> Rc<WorkerState> {
        self.state.borrow().clone()
    }
}

async fn work(snapshot: Arc<Snapshot>, mut inbox: mpsc::UnboundedReceiver<Order>) {
    let state = RefCell::new(Rc::new(WorkerState::new(snapshot, None)));
    let worker =
        Rc::new(Worker { state, draining_since: Cell::new(None), tasks: RefCell::default() });
    let mut sweeps = tokio::time::interval(Duration::from_secs(1));
    loop {
        let order = tokio::select! {
            order = inbox.recv() => order.unwrap_or(Order::Stop),
            _ = sweeps.tick() => {
                worker.state().clients.iter().for_each(|client| client.close_idle());
                continue;
            }
        };
        match order {
            Order::Serve(arrival) => {
                drop(tokio::task::spawn_local(connection::serve(arrival, worker.clone())))
            }
            Order::Adopt(snapshot, done) => {
                let (state, worker) =
                    (WorkerState::new(snapshot, Some(&worker.state())), worker.clone());
                // The old site serves meanwhile.
                tokio::task::spawn_local(async move {
                    state.connect_to_redis().await;
                    worker.state.replace(Rc::new(state));
                    drop(done);
                });
            }
            Order::Drain => {
                worker.draining_since.set(Some(Instant::now()));
                worker.tasks.borrow().iter().for_each(|(_, task)| task.wake_by_ref());
            }
            Order::Stop => return,
        }
    }
}
