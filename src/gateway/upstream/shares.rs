//! What an upstream may take of the gateway, so that one that hangs leaves enough for the rest.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use super::Failure;
use crate::limit::{Key, Portion, Resource, Share};

/// Those that are not set aside for clients' connections, nor for the gateway's own use.
static DESCRIPTORS: Resource = Resource::new();
/// Clients' HTTP/1 connections, each of which one request keeps busy.
static CONNECTIONS: Resource = Resource::new();
/// Forwarded requests that have no response yet, as many as `max_buffered` has room for.
static UNANSWERED: Resource = Resource::new();

/// The HTTP/1 connections whose requests wait in any queue.
pub(crate) static WAITING_CONNECTIONS: LazyLock<Share> =
    LazyLock::new(|| Share::new(&CONNECTIONS, 3));
/// The descriptors that watch for those requests' clients to leave.
pub(crate) static WAITING_DESCRIPTORS: LazyLock<Share> =
    LazyLock::new(|| Share::new(&DESCRIPTORS, 1));

/// The memory of an HTTP/1 request with no response yet, with the buffers on both sides.
const UNANSWERED_BYTES: usize = 32 * 1024;

pub(super) type Descriptor = Portion<Arc<Share>>;

/// It outlives a reload.
pub(crate) struct Shares {
    descriptors: Arc<Share>,
    connections: Share,
    unanswered: Share,
    /// The requests that got 503 since the start.
    pub(crate) refused: AtomicU64,
    /// What that was when the log last told of it.
    logged: AtomicU64,
}

/// What one forwarded request has of its upstream's shares.
#[derive(Default)]
pub(crate) struct Occupancy<'a> {
    _connection: Option<Portion<&'a Share>>,
    unanswered: Option<Portion<&'a Share>>,
}

pub(crate) fn set_capacity(descriptors: usize, connections: usize, max_buffered: usize) {
    DESCRIPTORS.resize(descriptors);
    CONNECTIONS.resize(connections);
    UNANSWERED.resize(max_buffered / UNANSWERED_BYTES);
}

impl Shares {
    pub(super) fn new() -> Self {
        Self {
            descriptors: Arc::new(Share::new(&DESCRIPTORS, 7)),
            connections: Share::new(&CONNECTIONS, 7),
            unanswered: Share::new(&UNANSWERED, 3),
            refused: 0.into(),
            logged: 0.into(),
        }
    }

    pub(crate) fn occupy(
        &self,
        client: Option<Key>,
        is_http2: bool,
    ) -> Result<Occupancy<'_>, Failure> {
        let take = |share| Portion::take(share, client).ok_or_else(|| self.turn_away());
        Ok(Occupancy {
            _connection: (!is_http2).then(|| take(&self.connections)).transpose()?,
            unanswered: Some(take(&self.unanswered)?),
        })
    }

    pub(super) fn take_descriptor(&self, client: Key) -> Result<Descriptor, Failure> {
        Portion::take(self.descriptors.clone(), Some(client)).ok_or_else(|| self.turn_away())
    }

    /// How many have been refused since the last call.
    pub(crate) fn take_new_refusals(&self) -> u64 {
        let refused = self.refused.load(Relaxed);
        refused.saturating_sub(self.logged.swap(refused, Relaxed))
    }

    fn turn_away(&self) -> Failure {
        self.refused.fetch_add(1, Relaxed);
        Failure::OverShare
    }
}

impl Occupancy<'_> {
    pub(crate) fn note_answered(&mut self) {
        self.unanswered = None;
    }
}
