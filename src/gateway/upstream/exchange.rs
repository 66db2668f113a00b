//! One request and its response on one link, with both directions moving at once.

use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::Frame;
use tokio::time::Instant;

use super::pool::{Link, Pool};
use super::server::InFlight;
use super::{Failure, OnHint};
use crate::http::RequestBody;
use crate::http::response::Response;

pub(super) struct Exchange {
    pub(super) link: Link,
    pub(super) pool: Rc<Pool>,
    pub(super) is_sending: bool,
    /// When the server last took or gave anything.
    pub(super) last_progress: Instant,
    pub(super) in_flight: Option<InFlight>,
}

impl Exchange {
    /// Sends what it can. A server that stops reading is no failure yet: it may have answered.
    pub(super) fn send(
        &mut self,
        context: &mut Context<'_>,
        upload: &mut RequestBody,
    ) -> Result<(), Failure> {
        if !self.is_sending {
            return Ok(());
        }
        let mut has_moved = false;
        let outcome = match &mut self.link {
            Link::Http1(connection) => connection.poll_send(context, upload, &mut has_moved),
            Link::Http2(stream) => stream.poll_send(context, upload, &mut has_moved),
        };
        // The end of a body counts too, though it may take no bytes.
        if (has_moved || outcome.is_ready()) && !upload.is_empty() {
            self.last_progress = Instant::now();
        }
        self.is_sending = outcome?.is_pending();
        Ok(())
    }

    pub(super) fn poll_head(
        &mut self,
        context: &mut Context<'_>,
        upload: &mut RequestBody,
        timeout: Duration,
        on_hint: OnHint<'_>,
    ) -> Poll<Result<Response<()>, Failure>> {
        self.send(context, upload)?;
        let head = match &mut self.link {
            Link::Http1(connection) => connection.poll_head(context, on_hint),
            Link::Http2(stream) => stream.poll_head(context, on_hint),
        };
        // While the client is the slow one, its own timeout runs.
        if head.is_ready() || (self.is_sending && upload.is_waiting_for_client()) {
            return head;
        }
        self.poll_stall(context, timeout).map(Err)
    }

    pub(super) fn poll_stall(
        &mut self,
        context: &mut Context<'_>,
        timeout: Duration,
    ) -> Poll<Failure> {
        let deadline = match &mut self.link {
            Link::Http1(connection) => &mut connection.deadline,
            Link::Http2(stream) => &mut stream.deadline,
        };
        ready!(deadline.poll(context, self.last_progress + timeout));
        if let Link::Http2(stream) = &self.link {
            stream.retire_connection();
        }
        Poll::Ready(Failure::Slow)
    }

    pub(super) fn poll_frame(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Failure>> {
        match &mut self.link {
            Link::Http1(connection) => connection.poll_frame(context),
            Link::Http2(stream) => stream.poll_frame(context),
        }
    }

    /// How much of the response's body is still to come, if that is known.
    pub(super) fn remaining(&self) -> Option<u64> {
        match &self.link {
            Link::Http1(connection) => connection.remaining(),
            Link::Http2(stream) => stream.has_ended().then_some(0),
        }
    }

    /// Gives the link back. The pool keeps it only if both messages went through whole.
    pub(super) fn finish(self) {
        self.pool.keep(self.link, Instant::now());
    }
}
