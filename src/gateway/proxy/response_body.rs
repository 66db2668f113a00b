//! A response's body, which owns its request's context until it ends.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http_body::{Body, Frame, SizeHint};

use super::context::Exchange;
use super::metering::TunnelThrottles;
use super::refusal;
use super::{RequestGuard, Stall};
use crate::gateway::shield::OpenStream;
use crate::gateway::telemetry::Outcome;
use crate::gateway::upstream::{Failure, Tunnel, UpstreamBody};
use crate::http::response::Response;
use crate::http::{BodyError, Chunk, RequestBody};

/// On HTTP/2, a last piece this small is queued without waiting for a flow-control window.
pub(crate) const SMALL_BODY: usize = 4096;

pub(crate) struct ResponseBody {
    body: UpstreamBody,
    /// A tunnel takes it over.
    exchange: Option<Exchange>,
    guard: RequestGuard,
    _stream: Option<OpenStream>,
    /// It still depends on the upstream, or on the client's flow control.
    may_be_cut: bool,
    /// It is metered or compressed on its way.
    is_changed: bool,
    /// An HTTP/1 connection ends after it.
    pub(crate) closes: bool,
}

/// Its request keeps its place in the limits until this is dropped.
pub(crate) struct Upgraded {
    pub(crate) tunnel: Box<Tunnel>,
    pub(crate) throttles: TunnelThrottles,
    pub(crate) request: TunnelRequest,
}

pub(crate) struct TunnelRequest(Exchange);

impl TunnelRequest {
    pub(crate) fn note_progress(&mut self) {
        self.0.with_dependent_mut(|_, cx| cx.settle_units(false));
    }
}

impl ResponseBody {
    pub(super) fn wrap(
        response: Response<UpstreamBody>,
        request: &RequestBody,
        exchange: Exchange,
        guard: RequestGuard,
    ) -> Response<Self> {
        guard.note_answered();
        // Saying so lets the client stop sending, and keeps it from using the connection again.
        let is_unwanted = !response.status.is_success() || request.is_unread();
        let closes = request.has_long_rest() && is_unwanted;
        let is_changed = exchange.with_dependent(|_, cx| !cx.leaves_body_alone());
        let may_be_cut = match &response.body {
            _ if is_changed => true,
            UpstreamBody::Streaming(_) => true,
            UpstreamBody::Whole(data) => guard.downstream().is_http2 && data.len() > SMALL_BODY,
            UpstreamBody::Tunnel(_) => false,
        };
        let is_whole = matches!(response.body, UpstreamBody::Whole(_)) && !is_changed;
        let _stream = (!is_whole).then(|| guard.account().open_stream());
        response.map(|body| Self {
            body,
            exchange: Some(exchange),
            guard,
            _stream,
            may_be_cut,
            is_changed,
            closes,
        })
    }

    /// The tunnel that a 101 opens. The request is logged now, and what is left is an empty body.
    pub(crate) fn take_tunnel(&mut self) -> Option<Upgraded> {
        match std::mem::take(&mut self.body) {
            UpstreamBody::Tunnel(tunnel) => {
                let mut exchange = self.exchange.take()?;
                let throttles = exchange.with_dependent_mut(|_, cx| {
                    cx.log();
                    cx.meter.as_mut().map(|it| std::mem::take(&mut it.tunnel)).unwrap_or_default()
                });
                Some(Upgraded { tunnel, throttles, request: TunnelRequest(exchange) })
            }
            other => {
                self.body = other;
                None
            }
        }
    }

    /// For the times when it waits for its client.
    pub(crate) fn stall(&self) -> Stall {
        self.guard.another_stall()
    }

    pub(crate) fn note_cut(&mut self, cause: Outcome) {
        if let Some(exchange) = self.exchange.as_mut().filter(|_| self.may_be_cut) {
            exchange.with_dependent_mut(|_, cx| cx.record.note_cut(cause));
        }
    }
}

impl Body for ResponseBody {
    type Data = Chunk;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, Failure>>> {
        let Self { body, exchange, .. } = &mut *self;
        let Some(exchange) = exchange else { return Poll::Ready(None) };
        let mut frame = ready!(exchange.with_dependent_mut(|_, cx| cx.poll_frame(body, context)));
        if let Some(Err(failure)) = &frame {
            let trailers = refusal::as_trailers(failure, &exchange.borrow_owner().head);
            outcome_of(failure).into_iter().for_each(|it| self.note_cut(it));
            if let Some(trailers) = trailers {
                (frame, self.body) = (Some(Ok(Frame::trailers(trailers))), UpstreamBody::default());
            }
        }
        let count = |data| Chunk::new(data, self.guard.account().clone());
        Poll::Ready(frame.map(|frame| frame.map(|frame| frame.map_data(count))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream() && (!self.is_changed || self.size_hint().exact() == Some(0))
    }

    fn size_hint(&self) -> SizeHint {
        match self.exchange.as_ref().filter(|_| self.is_changed) {
            Some(exchange) => exchange.with_dependent(|_, cx| cx.size_hint(self.body.size_hint())),
            None => self.body.size_hint(),
        }
    }
}

/// None if the client broke off, which is how most streams end.
fn outcome_of(failure: &Failure) -> Option<Outcome> {
    match failure {
        Failure::RequestBody(BodyError::Broken) => None,
        Failure::RequestBody(BodyError::Stalled) => Some(Outcome::CutClientStalled),
        Failure::RequestBody(BodyError::TooLarge) => Some(Outcome::CutTooLarge),
        Failure::RequestBody(BodyError::OverLimit { .. } | BodyError::Undecided) => {
            Some(Outcome::CutLimited)
        }
        Failure::Slow => Some(Outcome::CutUpstreamSilent),
        _ => Some(Outcome::CutUpstreamFailed),
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        let evicted =
            self.guard.account().presence.is_evicted().then_some(Outcome::CutClientStalled);
        if let Some(outcome) = evicted.or(self.guard.downstream().cut.get()) {
            self.note_cut(outcome);
        }
        // With a stated length the client can tell; without one it may only have the close to go by.
        if self.body.is_open_ended() {
            self.guard.downstream().note_cut_short();
        }
    }
}
