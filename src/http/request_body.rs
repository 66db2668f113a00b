//! A client's request body on its way to an upstream: capped, timed, and at first replayable.

use std::future::poll_fn;
use std::ops::Range;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderName;
use http::request::Parts;
use http_body::Frame;
use http_body_util::{BodyExt, Full};
use tokio::time::Instant;

use super::body_reader::{BodyReader, TrailerFilter};
use super::incoming::NoSender;
use super::{BodyError, Incoming, Sender, Throttled, Throttles, is_hop_by_hop, remove_fields};

/// How long the unwanted rest of an HTTP/2 body is read.
const LONGEST_IGNORED: Duration = Duration::from_secs(5);

/// The default has no body.
#[derive(Default)]
pub(crate) struct RequestBody {
    body: Option<Box<BodyReader>>,
    /// The body was handed over while a long rest was still to come.
    left_long_rest: bool,
}

impl RequestBody {
    pub(crate) fn new<B: Sender + 'static>(
        head: &Parts,
        incoming: Option<Incoming>,
        timeout: Duration,
        sender: impl FnOnce() -> B,
    ) -> Self {
        let body = incoming.map(|it| BodyReader::new(head, it, timeout, Box::new(sender())));
        Self { body: body.map(Box::new), left_long_rest: false }
    }

    /// For a request of the gateway's own.
    pub(crate) fn of(bytes: Bytes) -> Self {
        let incoming = Box::pin(Full::new(bytes).map_err(|never| match never {}));
        let (head, ()) = http::Request::new(()).into_parts();
        Self::new(&head, Some(incoming), Duration::ZERO, || NoSender)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.body.is_none()
    }

    /// The length, if it is known in advance.
    pub(crate) fn length(&self) -> Option<u64> {
        self.body.as_ref().map_or(Some(0), |body| body.length)
    }

    pub(crate) fn limit_to(&mut self, max_size: u64) -> Result<(), BodyError> {
        let Some(body) = &mut self.body else { return Ok(()) };
        body.max_size = body.max_size.min(max_size);
        if body.length.is_some_and(|length| length > max_size) {
            Err(BodyError::TooLarge)
        } else {
            Ok(())
        }
    }

    /// Whether the body is small, and comes without being asked for.
    pub(crate) fn is_small(&self) -> bool {
        self.body.as_ref().is_some_and(|body| !body.has_ended && !body.has_long_rest())
    }

    /// Reads until the body ends or `most` bytes are in. They still reach the upstream.
    pub(crate) async fn read_ahead(&mut self, most: u64) -> Result<(), BodyError> {
        let Some(body) = &mut self.body else { return Ok(()) };
        body.keeps_all = true;
        while body.received < most && body.read_ahead().await? {}
        body.keeps_all = false;
        self.rewind();
        Ok(())
    }

    /// Replaces a part of what has been read ahead. Says whether it could: only if that is all.
    pub(crate) fn edit(&mut self, part: Range<usize>, text: &[u8]) -> bool {
        let Some(body) = self.body.as_mut().filter(|body| body.has_ended) else { return false };
        body.edit(part, text);
        self.rewind()
    }

    pub(crate) fn throttle(&mut self, throttles: Throttles) {
        if let Some(body) = &mut self.body {
            body.throttled = Throttled::new(throttles, body.buffered.another(0));
        }
    }

    /// The bytes that have been read ahead.
    pub(crate) fn kept(&self) -> &[u8] {
        self.body.as_ref().map_or(&[], |body| &body.kept)
    }

    /// Frees what is kept, when it will reach no upstream.
    pub(crate) fn forget(&mut self) {
        self.body.iter_mut().for_each(|body| body.forget());
    }

    /// Starts again from the beginning, if that has been kept.
    pub(crate) fn rewind(&mut self) -> bool {
        let Some(body) = &mut self.body else { return true };
        (body.replay, body.replays_trailers) = (0..body.kept.len(), true);
        body.throttled.iter_mut().for_each(|throttled| throttled.rewind());
        body.waiting_since = None;
        body.kept.len() as u64 == body.received
    }

    /// Or for the client's throttles. Either way, the time is not the upstream's.
    pub(crate) fn is_waiting_for_client(&self) -> bool {
        self.body.as_ref().is_some_and(|body| {
            body.waiting_since.is_some() || body.throttled.as_ref().is_some_and(|it| it.is_waiting)
        })
    }

    pub(crate) fn allow_silence(&mut self, time: Duration) {
        self.body.iter_mut().for_each(|body| body.allowed_silence = time);
    }

    /// Only the fields that the filter passes go on as trailers. It is made if there can be any.
    pub(crate) fn filter_trailers(&mut self, filter: impl FnOnce() -> TrailerFilter) {
        if let Some(body) = self.body.as_mut().filter(|it| it.is_http2 || it.length.is_none()) {
            body.passes_trailer = Some(filter());
        }
    }

    /// A client may be silent for as long as the response keeps coming.
    pub(crate) fn excuse_silence(&mut self, now: Instant) {
        if let Some(since) = self.body.as_mut().and_then(|body| body.waiting_since.as_mut()) {
            *since = now;
        }
    }

    /// Moves the body to a response that goes on reading it.
    pub(crate) fn hand_over(&mut self) -> Self {
        self.left_long_rest = self.has_long_rest();
        if let Some(body) = &mut self.body {
            body.is_answered = true;
            body.sender.note_stall(None);
        }
        Self { body: self.body.take(), left_long_rest: false }
    }

    /// Whether there is a body that nobody is going to read to its end.
    pub(crate) fn is_unread(&self) -> bool {
        self.body.as_ref().is_some_and(|body| !body.has_ended)
    }

    /// Whether more is to come than is worth reading just to keep the connection.
    pub(crate) fn has_long_rest(&self) -> bool {
        self.left_long_rest || self.body.as_ref().is_some_and(|body| body.has_long_rest())
    }

    pub(crate) fn poll_frame(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let mut frame = loop {
            if let Some(throttled) = body.throttled.as_mut().filter(|it| it.rest() > 0) {
                return throttled.poll_piece(context).map(|piece| Some(piece.map(Frame::data)));
            }
            match (ready!(body.poll_frame(context)), &mut body.throttled) {
                (Some(Ok(frame)), Some(throttled)) if frame.is_data() => {
                    throttled.push(frame.into_data().unwrap_or_default());
                }
                (frame, _) => break frame,
            }
        };
        if let Some(trailers) = frame.iter_mut().flatten().find_map(Frame::trailers_mut) {
            let passes =
                |name: &HeaderName| body.passes_trailer.as_ref().is_some_and(|it| it(name));
            remove_fields(trailers, |name| is_hop_by_hop(name) || !passes(name));
        }
        Poll::Ready(frame)
    }
}

/// Reading a short rest keeps the connection for the client's next request.
impl Drop for RequestBody {
    fn drop(&mut self) {
        let Some(mut body) = self.body.take() else { return };
        if body.has_ended || tokio::runtime::Handle::try_current().is_err() {
            return;
        }
        if body.is_http2 && body.buffered.is_over_share() {
            return;
        }
        body.forget();
        body.throttled = None;
        if body.is_http2 {
            tokio::task::spawn_local(tokio::time::timeout(LONGEST_IGNORED, body.ignore()));
        } else if !body.has_long_rest() {
            body.max_size = u64::MAX;
            tokio::task::spawn_local(async move {
                while let Some(Ok(_)) = poll_fn(|context| body.poll_frame(context)).await {}
            });
        }
    }
}
