//! Holds each of a client's messages back until its limits have room.

use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::counts::Counts;
use crate::http::{BodyError, Framing, Messages, Throttle};
use crate::limit::Unit;

pub(super) struct MessageThrottle {
    counts: Counts,
    messages: Messages,
    /// The bytes that have been looked at and not sent yet.
    taken: usize,
    /// For the messages that begin in them.
    drawing: Option<(u64, LocalBoxFuture<'static, Result<u64, BodyError>>)>,
}

impl MessageThrottle {
    pub(super) fn new(counts: Counts, framing: Framing) -> Self {
        Self { counts, messages: Messages::new(framing), taken: 0, drawing: None }
    }
}

impl Throttle for MessageThrottle {
    fn poll_room(
        &mut self,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<Result<usize, BodyError>> {
        if self.taken == 0 {
            let (length, begun) = self.messages.take(data, self.counts.step());
            self.taken = length;
            self.drawing =
                (begun > 0).then(|| (begun, self.counts.clone().draw(begun).boxed_local()));
        }
        if let Some((begun, drawing)) = &mut self.drawing {
            ready!(drawing.poll_unpin(context))?;
            self.counts.note_charged(*begun);
            self.counts.note_used(Unit::Messages, *begun);
            self.drawing = None;
        }
        Poll::Ready(Ok(self.taken.min(data.len())))
    }

    fn note_passed(&mut self, count: usize) {
        self.taken -= count;
    }
}
