//! What one worker thread gives each of its connections.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

use slab::Slab;
use tokio::time::Instant;

use super::screening::ListenerConfig;
use crate::gateway::proxy::WorkerState;
use crate::gateway::shield::ConnectionPermit;

/// What a worker's connections share.
pub(super) struct Worker {
    pub(super) state: RefCell<Rc<WorkerState>>,
    pub(super) drain: Cell<Option<Drain>>,
    /// Every connection's task, to wake for a drain.
    pub(super) tasks: RefCell<Slab<Waker>>,
}

#[derive(Clone, Copy)]
pub(super) struct Drain {
    pub(super) since: Instant,
    /// How long a connection may be silent. To close it sooner could cross a request on its way.
    pub(super) grace: Duration,
}

impl Worker {
    pub(super) fn state(&self) -> Rc<WorkerState> {
        self.state.borrow().clone()
    }
}

/// A connection on its way from the main thread to a worker.
pub(super) struct Accepted {
    pub(super) stream: TcpStream,
    pub(super) address: IpAddr,
    pub(super) listener_config: Arc<ListenerConfig>,
    pub(super) permit: ConnectionPermit,
    pub(super) count: Counted,
}

/// One connection in a worker's load.
pub(super) struct Counted(pub(super) Arc<AtomicUsize>);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
