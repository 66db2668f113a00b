//! Runs HTTP/2 streams, and watches what their clients have yet to read.

use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::{Response, header};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tokio::time::Instant;

use crate::clock::Deadline;
use crate::proxy::{Caller, Flow, Reply, Stall};
use crate::upstream::Failure;

#[derive(Clone)]
pub(super) struct Streams {
    pub(super) caller: Rc<Caller>,
    pub(super) body_timeout: Duration,
}

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let (streams, deadline) = (self.clone(), Deadline::default());
        let stall = Stall::new(&self.caller);
        tokio::task::spawn_local(Watched { stream, streams, stall, blocked_since: None, deadline });
    }
}

pin_project! {
    /// While a stream has no flow-control window, hyper does not poll its body, so the body cannot
    /// time itself. Dropping the task resets the stream.
    struct Watched<F> {
        #[pin]
        stream: F,
        streams: Streams,
        stall: Stall,
        blocked_since: Option<Instant>,
        deadline: Deadline,
    }
}

impl<F: Future<Output = ()>> Future for Watched<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        // One thread runs all of a connection's streams, so what is set in between is this one's.
        this.streams.caller.flow.take();
        if this.stream.poll(context).is_ready() {
            return Poll::Ready(());
        }
        match this.streams.caller.flow.take() {
            Flow::Client => *this.blocked_since = Some(Instant::now()),
            Flow::Upstream => *this.blocked_since = None,
            Flow::Unchanged => {}
        }
        this.stall.set(*this.blocked_since);
        let Some(since) = *this.blocked_since else { return Poll::Pending };
        let Streams { caller, body_timeout } = this.streams;
        this.deadline.poll(context, caller.stall_deadline(since, since + *body_timeout))
    }
}

/// Counts the data that still waits for a flow-control window, which outlasts its response: hyper
/// drops a body once its last piece is queued. Each piece holds a weak reference.
#[derive(Clone, Default)]
pub(super) struct Backlog(Rc<()>);

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        Rc::weak_count(&self.0) == 0
    }

    /// hyper leaves out the body of an answer to `HEAD` only on HTTP/1.
    pub(super) fn track(self, mut response: Response<Reply>, is_head: bool) -> Response<Tracked> {
        if is_head && let Some(length @ 1..) = response.body().size_hint().exact() {
            response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
        }
        response.map(|reply| Tracked { reply, is_head, backlog: self })
    }
}

pub(super) struct Tracked {
    reply: Reply,
    is_head: bool,
    backlog: Backlog,
}

impl Body for Tracked {
    type Data = Piece;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Piece>, Failure>>> {
        let frame = Pin::new(&mut self.reply).poll_frame(context);
        let piece = |data| Piece { data, _in_backlog: Rc::downgrade(&self.backlog.0) };
        frame.map_ok(|frame| frame.map_data(piece))
    }

    fn is_end_stream(&self) -> bool {
        self.is_head || self.reply.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.reply.size_hint()
    }
}

pub(super) struct Piece {
    data: Bytes,
    _in_backlog: Weak<()>,
}

impl Buf for Piece {
    fn remaining(&self) -> usize {
        self.data.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.data.chunk()
    }

    fn advance(&mut self, count: usize) {
        self.data.advance(count);
    }
}
