//! One worker's connections to one server.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::server::Server;
use super::{Failure, Upstream, connect, http1, http2};
use crate::config::Protocol;
use crate::limit::Key;

/// Past this, the connection that has been idle longest is closed.
const MAX_IDLE: usize = 1024;
const MAX_IDLE_IN_PRIVATE: usize = 8;
/// Past this, the oldest is closed and its client signs in again.
const MAX_PRIVATE_POOLS: usize = 1024;

pub(super) enum Link {
    Http1(Box<http1::Connection>),
    Http2(Box<http2::Stream>),
}

pub(super) struct Pool {
    pub(super) server: Arc<Server>,
    /// The newest is at the back, and is used first, as the least likely to have been closed.
    idle: RefCell<VecDeque<(Box<http1::Connection>, Instant)>>,
    /// Each with its tier.
    shared: RefCell<Vec<(http2::Connection, usize)>>,
    streams: http2::OpenStreams,
    /// What the server last chose, if it has had the choice.
    speaks_http2: Cell<Option<bool>>,
    /// Requests that arrive together wait for their tier's HTTP/2 connection, and do not open one each.
    opening: [tokio::sync::Mutex<()>; http2::TIERS],
    /// It serves one client, who may have signed in its connections.
    pub(super) is_private: bool,
    private: RefCell<VecDeque<Rc<Self>>>,
}

impl Pool {
    pub(super) fn new(server: Arc<Server>) -> Self {
        Self {
            speaks_http2: Cell::new(match server.endpoint.protocol {
                Protocol::Http => Some(false),
                Protocol::Https => None,
                Protocol::H2c => Some(true),
            }),
            idle: RefCell::default(),
            shared: RefCell::default(),
            streams: http2::OpenStreams::default(),
            opening: Default::default(),
            is_private: false,
            private: RefCell::default(),
            server,
        }
    }

    pub(super) fn open_private(&self) -> Rc<Self> {
        let pool = Rc::new(Self { is_private: true, ..Self::new(self.server.clone()) });
        let mut all = self.private.borrow_mut();
        if all.len() == MAX_PRIVATE_POOLS {
            all.pop_front();
        }
        all.push_back(pool.clone());
        pool
    }

    pub(super) fn close_private(&self, pool: &Weak<Self>) {
        self.private.borrow_mut().retain(|one| Rc::as_ptr(one) != pool.as_ptr());
    }

    pub(super) fn reuse(
        &self,
        needs_http1: bool,
        client: Option<Key>,
        idle_timeout: Duration,
        now: Instant,
    ) -> Option<Link> {
        // A declined upgrade leaves an HTTP/1 connection behind, on which gRPC would fail.
        if !needs_http1 && self.speaks_http2.get() != Some(false) {
            return self.share(&self.streams.add(client));
        }
        let mut idle = self.idle.borrow_mut();
        while let Some((mut connection, since)) = idle.pop_back() {
            if now < since + connection.idle_timeout(idle_timeout) && connection.is_quiet() {
                return Some(Link::Http1(connection));
            }
        }
        // The server may have spoken HTTP/2 before.
        let may_share = !needs_http1 && !self.shared.borrow().is_empty();
        may_share.then(|| self.share(&self.streams.add(client))).flatten()
    }

    fn share(&self, counted: &Rc<http2::Counted>) -> Option<Link> {
        self.share_in(counted.tier, counted)
    }

    fn share_in(&self, tier: usize, counted: &Rc<http2::Counted>) -> Option<Link> {
        let mut shared = self.shared.borrow_mut();
        shared.retain(|(connection, _)| connection.is_open());
        let (connection, _) = shared.iter().find(|(it, own)| *own == tier && it.has_room())?;
        Some(Link::Http2(connection.stream(counted.clone())))
    }

    pub(super) async fn open(
        &self,
        upstream: &Upstream,
        needs_http1: bool,
        client: Option<Key>,
    ) -> Result<Link, Failure> {
        let counted = self.streams.add(client);
        let opening = self.open_untimed(upstream, needs_http1, client, &counted);
        let outcome = tokio::time::timeout(upstream.settings.connect_timeout, opening).await;
        let outcome = outcome.unwrap_or_else(|elapsed| Err(Failure::Unreachable(elapsed.into())));
        // A tier of its own is not worth a failed request.
        let any_tier = || (0..http2::TIERS).rev().find_map(|tier| self.share_in(tier, &counted));
        let outcome =
            outcome.or_else(|failure| (!needs_http1).then(any_tier).flatten().ok_or(failure));
        if let Err(Failure::Unreachable(_)) = outcome {
            self.server.note_not_connected();
        }
        outcome
    }

    async fn open_untimed(
        &self,
        upstream: &Upstream,
        needs_http1: bool,
        client: Option<Key>,
        counted: &Rc<http2::Counted>,
    ) -> Result<Link, Failure> {
        let mut _turn = None;
        if self.speaks_http2.get() == Some(true) && !needs_http1 {
            _turn = Some(self.opening[counted.tier].lock().await);
            if let Some(link) = self.share(counted) {
                return Ok(link);
            }
        }
        let descriptor =
            client.map(|client| upstream.shares.take_descriptor(client)).transpose()?;
        let opening = connect::open(upstream, &self.server, needs_http1);
        let opened = opening.await.map_err(Failure::Unreachable)?;
        if !needs_http1 {
            self.speaks_http2.set(Some(opened.is_http2));
        }
        if !opened.is_http2 {
            return Ok(Link::Http1(Box::new(http1::Connection::new(opened.stream, descriptor))));
        }
        let connection = http2::Connection::open(opened.stream, descriptor)
            .await
            .map_err(Failure::Unreachable)?;
        let stream = connection.stream(counted.clone());
        self.shared.borrow_mut().push((connection, counted.tier));
        Ok(Link::Http2(stream))
    }

    /// Takes back a link whose exchange is over.
    pub(super) fn keep(&self, link: Link, now: Instant) {
        let Link::Http1(mut connection) = link else { return };
        if connection.finish() {
            let mut idle = self.idle.borrow_mut();
            // The other workers and servers cannot use these, and may need their descriptors.
            let room = connection.descriptor.as_ref().map_or(MAX_IDLE, |it| it.share().room());
            idle.push_back((connection, now));
            if idle.len() > room.min(if self.is_private { MAX_IDLE_IN_PRIVATE } else { MAX_IDLE }) {
                idle.pop_front();
            }
        }
    }

    pub(super) fn close_idle(&self, timeout: Duration) {
        let mut idle = self.idle.borrow_mut();
        idle.retain_mut(|(connection, since)| {
            since.elapsed() < connection.idle_timeout(timeout) && connection.is_quiet()
        });
        self.shared.borrow_mut().retain(|(it, _)| it.is_open() && !it.has_been_idle_for(timeout));
        self.private.borrow_mut().retain(|pool| {
            pool.close_idle(timeout);
            let is_empty = pool.idle.borrow().is_empty() && pool.shared.borrow().is_empty();
            !is_empty || Rc::strong_count(pool) > 1
        });
    }
}
