//! One worker's connections to one server.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::server::Server;
use super::{Failure, Upstream, connect, http1, http2};
use crate::config::Protocol;

/// Past this, the connection that has been idle longest is closed.
const MOST_IDLE: usize = 1024;

pub(super) enum Link {
    Http1(Box<http1::Connection>),
    Http2(Box<http2::Stream>),
}

pub(super) struct Pool {
    pub(super) server: Arc<Server>,
    /// The newest is at the back, and is used first, as the least likely to have been closed.
    idle: RefCell<VecDeque<(Box<http1::Connection>, Instant)>>,
    shared: RefCell<Vec<http2::Connection>>,
    /// What the server last chose, if it has had the choice.
    speaks_http2: Cell<Option<bool>>,
    /// Requests that arrive together wait for one HTTP/2 connection, and do not open one each.
    opening: tokio::sync::Mutex<()>,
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
            opening: tokio::sync::Mutex::new(()),
            server,
        }
    }

    pub(super) fn reuse(
        &self,
        is_upgrade: bool,
        idle_timeout: Duration,
        now: Instant,
    ) -> Option<Link> {
        // A declined upgrade leaves an HTTP/1 connection behind, on which gRPC would fail.
        if !is_upgrade && self.speaks_http2.get() != Some(false) {
            return self.share();
        }
        let generation = self.server.generation.load(Relaxed);
        let mut idle = self.idle.borrow_mut();
        while let Some((mut connection, since)) = idle.pop_back() {
            if connection.generation == generation
                && now < since + idle_timeout
                && connection.is_quiet()
            {
                return Some(Link::Http1(connection));
            }
        }
        if is_upgrade { None } else { self.share() }
    }

    fn share(&self) -> Option<Link> {
        let generation = self.server.generation.load(Relaxed);
        let mut shared = self.shared.borrow_mut();
        shared.retain(|connection| connection.generation == generation && connection.is_open());
        shared.iter().find(|connection| connection.has_room()).map(|one| Link::Http2(one.stream()))
    }

    pub(super) async fn open(
        &self,
        upstream: &Upstream,
        is_upgrade: bool,
    ) -> Result<Link, Failure> {
        let opening = self.open_untimed(upstream, is_upgrade);
        let outcome = tokio::time::timeout(upstream.settings.connect_timeout, opening).await;
        outcome.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(Failure::Unreachable)
    }

    async fn open_untimed(&self, upstream: &Upstream, is_upgrade: bool) -> io::Result<Link> {
        let mut _turn = None;
        if self.speaks_http2.get() == Some(true) && !is_upgrade {
            _turn = Some(self.opening.lock().await);
            if let Some(link) = self.share() {
                return Ok(link);
            }
        }
        let generation = self.server.generation.load(Relaxed);
        let opened = connect::open(upstream, &self.server, is_upgrade).await?;
        if !is_upgrade {
            self.speaks_http2.set(Some(opened.is_http2));
        }
        if !opened.is_http2 {
            return Ok(Link::Http1(Box::new(http1::Connection::new(opened.stream, generation))));
        }
        let connection = http2::Connection::open(opened.stream, generation).await?;
        let stream = connection.stream();
        self.shared.borrow_mut().push(connection);
        Ok(Link::Http2(stream))
    }

    /// Takes back a link whose exchange is over.
    pub(super) fn keep(&self, link: Link, now: Instant) {
        let Link::Http1(mut connection) = link else { return };
        if connection.finish() {
            let mut idle = self.idle.borrow_mut();
            if idle.len() == MOST_IDLE {
                idle.pop_front();
            }
            idle.push_back((connection, now));
        }
    }

    pub(super) fn close_idle(&self, timeout: Duration) {
        let mut idle = self.idle.borrow_mut();
        idle.retain_mut(|(connection, since)| since.elapsed() < timeout && connection.is_quiet());
        self.shared.borrow_mut().retain(|one| one.is_open() && !one.has_been_idle_for(timeout));
    }
}
