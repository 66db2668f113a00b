//! Runs HTTP/2 streams, and ends those whose client has stopped reading.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::time::Instant;

use crate::clock::Deadline;
use crate::proxy::{Caller, Flow};

#[derive(Clone)]
pub(super) struct Streams {
    pub(super) caller: Rc<Caller>,
    pub(super) body_timeout: Duration,
}

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let (streams, deadline) = (self.clone(), Deadline::default());
        tokio::task::spawn_local(Watched { stream, streams, blocked_since: None, deadline });
    }
}

pin_project! {
    /// While a stream has no flow-control window, hyper does not poll its body, so the body cannot
    /// time itself. Dropping the task resets the stream.
    struct Watched<F> {
        #[pin]
        stream: F,
        streams: Streams,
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
        let Some(since) = *this.blocked_since else { return Poll::Pending };
        this.deadline.poll(context, since + this.streams.body_timeout)
    }
}
