//! A response's body, with all that must last until it ends.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::{Downstream, RequestGuard};
use crate::gateway::telemetry::access::Line;
use crate::gateway::telemetry::{Ending, Outcome};
use crate::gateway::upstream::{Failure, Tunnel, UpstreamBody};
use crate::http::BodyError;
use crate::limit::ConcurrencyGuard;

/// On HTTP/2, a last piece this small is queued without waiting for a flow-control window.
pub(crate) const SMALL_BODY: usize = 4096;

/// Whether the body still depends on the upstream, or on the client's flow control.
pub(super) fn may_be_cut(body: &UpstreamBody, downstream: &Downstream) -> bool {
    match body {
        UpstreamBody::Streaming(_) => true,
        UpstreamBody::Whole(data) => downstream.is_http2 && data.len() > SMALL_BODY,
        UpstreamBody::Tunnel(_) => false,
    }
}

/// Its request keeps its place in the limits until this is dropped.
pub(crate) struct Upgraded {
    pub(crate) tunnel: Box<Tunnel>,
    _permit: ConcurrencyGuard,
}

pub(crate) struct ResponseBody {
    body: UpstreamBody,
    _lease: ConcurrencyGuard,
    ending: Option<Ending>,
    /// It is logged when it is dropped.
    line: Option<Box<Line>>,
    busy: RequestGuard,
    /// An HTTP/1 connection ends after it.
    pub(crate) closes: bool,
}

impl ResponseBody {
    pub(super) fn new(
        body: UpstreamBody,
        lease: ConcurrencyGuard,
        line: Option<Box<Line>>,
        busy: RequestGuard,
    ) -> Self {
        busy.note_answered();
        Self { body, _lease: lease, line, ending: None, busy, closes: false }
    }

    /// The tunnel that a 101 opens. What is left is an empty body.
    pub(crate) fn take_tunnel(&mut self) -> Option<Upgraded> {
        match std::mem::take(&mut self.body) {
            UpstreamBody::Tunnel(tunnel) => {
                Some(Upgraded { tunnel, _permit: std::mem::take(&mut self._lease) })
            }
            other => {
                self.body = other;
                None
            }
        }
    }

    pub(super) fn counted_by(mut self, ending: Option<Ending>) -> Self {
        self.ending = ending;
        self
    }

    /// The first cause stands.
    pub(crate) fn note_cut(&mut self, outcome: Outcome) {
        if let Some(ending) = self.ending.as_mut().filter(|ending| !ending.outcome.is_cut()) {
            ending.outcome = outcome;
            self.line.iter_mut().for_each(|line| line.set_outcome(outcome));
        }
    }

    pub(super) fn closing(mut self, closes: bool) -> Self {
        self.closes = closes;
        self
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);

        if let (Some(line), Poll::Ready(Some(Ok(frame)))) = (&mut self.line, &frame) {
            line.bytes += frame.data_ref().map_or(0, Bytes::len) as u64;
        }
        if let Poll::Ready(Some(Err(failure))) = &frame
            && let Some(outcome) = outcome_of(failure)
        {
            self.note_cut(outcome);
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// None if the client broke off, which is how most streams end.
fn outcome_of(failure: &Failure) -> Option<Outcome> {
    match failure {
        Failure::RequestBody(BodyError::Broken) => None,
        Failure::RequestBody(BodyError::Stalled) => Some(Outcome::CutClientStalled),
        Failure::RequestBody(BodyError::TooLarge) => Some(Outcome::CutTooLarge),
        Failure::Slow => Some(Outcome::CutUpstreamSilent),
        _ => Some(Outcome::CutUpstreamFailed),
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        if let Some(outcome) = self.busy.downstream().cut.get() {
            self.note_cut(outcome);
        }
        // With a stated length the client can tell; without one it may only have the close to go by.
        if self.body.is_open_ended() {
            self.busy.downstream().note_cut_short();
        }
    }
}
