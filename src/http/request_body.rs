//! A client's request body on its way to an upstream: capped, timed, and at first replayable.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, HeaderName, Version, header};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use tokio::time::Instant;

use super::Deadline;
use super::{is_hop_by_hop, remove_fields};

/// This much of a body is kept, for a key in it or for a retry.
pub(crate) const MAX_KEPT: usize = 64 * 1024;
/// Several flow-control windows, so that a client cannot send it all before it sees the answer.
const MAX_IGNORED: usize = 1024 * 1024;
const LONGEST_IGNORED: Duration = Duration::from_secs(5);

/// Less than this is a trickle, which does not end a stall.
pub(crate) const REAL_PROGRESS: u64 = 4096;

/// A body as it comes off the client's connection.
pub(crate) type Incoming = Pin<Box<dyn Body<Data = Bytes, Error = BodyError>>>;

type TrailerFilter = Box<dyn Fn(&HeaderName) -> bool>;

/// The client's connection. It does not count as idle while this lives.
pub(crate) trait Sender {
    /// Since when the body has only trickled, while it is waited for.
    fn note_stall(&self, since: Option<Instant>);
    /// When to look again at such a stall, or to give up if that time has come.
    fn stall_deadline(&self, since: Instant, latest: Instant) -> Instant;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BodyError {
    #[error("the request's body is too large")]
    TooLarge,
    #[error("the request's body stopped coming")]
    Stalled,
    #[error("the request's body is malformed or cut short")]
    Broken,
}

/// The default has no body.
#[derive(Default)]
pub(crate) struct RequestBody {
    body: Option<Box<Source>>,
    /// The body was handed over while a long rest was still to come.
    left_long_rest: bool,
}

struct Source {
    incoming: Incoming,
    is_http2: bool,
    length: Option<u64>,
    most: u64,
    received: u64,
    has_ended: bool,
    /// The client sends nothing until the body is first polled.
    awaits_continue: bool,
    /// All that was received, while that is little.
    kept: Vec<u8>,
    trailers: Option<HeaderMap>,
    replays_data: bool,
    replays_trailers: bool,
    /// All is kept for now, whatever the body's size.
    keeps_all: bool,
    passes_trailer: Option<TrailerFilter>,
    timeout: Duration,
    /// Replaces a shorter `timeout`, for a body that is a stream of messages.
    allowed_silence: Duration,
    waiting_since: Option<Instant>,
    deadline: Deadline,
    /// When the present trickle began, and how much had been received by then.
    trickle: Option<(Instant, u64)>,
    /// A client may then be as silent as it likes, as in a gRPC stream.
    is_answered: bool,
    sender: Box<dyn Sender>,
}

impl RequestBody {
    pub(crate) fn new<B: Sender + 'static>(
        head: &Parts,
        incoming: Option<Incoming>,
        timeout: Duration,
        busy: impl FnOnce() -> B,
    ) -> Self {
        let body = incoming.map(|incoming| Source {
            is_http2: head.version == Version::HTTP_2,
            length: incoming.size_hint().exact(),
            most: u64::MAX,
            received: 0,
            has_ended: false,
            awaits_continue: head.headers.contains_key(header::EXPECT),
            kept: Vec::new(),
            trailers: None,
            replays_data: false,
            replays_trailers: false,
            keeps_all: false,
            passes_trailer: None,
            timeout,
            allowed_silence: Duration::ZERO,
            waiting_since: None,
            deadline: Deadline::default(),
            trickle: None,
            is_answered: false,
            sender: Box::new(busy()),
            incoming,
        });
        Self { body: body.map(Box::new), left_long_rest: false }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.body.is_none()
    }

    /// The length, if it is known in advance.
    pub(crate) fn length(&self) -> Option<u64> {
        self.body.as_ref().map_or(Some(0), |body| body.length)
    }

    pub(crate) fn limit_to(&mut self, most: u64) -> Result<(), BodyError> {
        let Some(body) = &mut self.body else { return Ok(()) };
        body.most = body.most.min(most);
        if body.length.is_some_and(|length| length > most) {
            Err(BodyError::TooLarge)
        } else {
            Ok(())
        }
    }

    /// Whether the body is small, and comes without being asked for.
    pub(crate) fn is_small(&self) -> bool {
        self.body.as_ref().is_some_and(|body| !body.has_ended && !body.has_long_rest())
    }

    /// Reads all of a small body. It still reaches the upstream unchanged.
    pub(crate) async fn read_whole(&mut self) -> Result<&[u8], BodyError> {
        self.limit_to(MAX_KEPT as u64)?;
        while poll_fn(|context| self.poll_frame(context)).await.transpose()?.is_some() {}
        self.rewind();
        Ok(self.body.as_ref().map_or(&[], |body| &body.kept))
    }

    /// Reads as much of any body as is kept of a small one.
    pub(crate) async fn read_start(&mut self) -> Result<&[u8], BodyError> {
        let Some(body) = &mut self.body else { return Ok(&[]) };
        body.keeps_all = true;
        while body.kept.len() < MAX_KEPT
            && poll_fn(|context| body.poll_frame(context)).await.transpose()?.is_some()
        {}
        body.keeps_all = false;
        self.rewind();
        Ok(self.body.as_ref().map_or(&[], |body| &body.kept))
    }

    pub(crate) fn kept(&self) -> &[u8] {
        self.body.as_ref().map_or(&[], |body| &body.kept)
    }

    /// Starts again from the beginning, if that has been kept.
    pub(crate) fn rewind(&mut self) -> bool {
        let Some(body) = &mut self.body else { return true };
        (body.replays_data, body.replays_trailers) = (!body.kept.is_empty(), true);
        body.waiting_since = None;
        body.kept.len() as u64 == body.received
    }

    pub(crate) fn is_waiting_for_client(&self) -> bool {
        self.body.as_ref().is_some_and(|body| body.waiting_since.is_some())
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
        let mut frame = ready!(body.poll_frame(context));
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
        if body.is_http2 {
            tokio::task::spawn_local(tokio::time::timeout(LONGEST_IGNORED, body.ignore()));
        } else if !body.has_long_rest() {
            body.most = u64::MAX;
            tokio::task::spawn_local(async move {
                while let Some(Ok(_)) = poll_fn(|context| body.poll_frame(context)).await {}
            });
        }
    }
}

impl Source {
    /// Dropping an HTTP/2 body resets its stream, and some clients, such as curl 7, then discard
    /// the response that came just before. This gives them time to stop by themselves.
    async fn ignore(mut self: Box<Self>) {
        let mut total = 0;
        while total < MAX_IGNORED
            && let Some(Ok(frame)) = self.incoming.frame().await
        {
            total += frame.data_ref().map_or(0, Bytes::len);
        }
    }

    fn has_long_rest(&self) -> bool {
        let rest = self.length.map(|length| length.saturating_sub(self.received));
        let is_short = rest.is_some_and(|rest| rest <= MAX_KEPT as u64) && !self.awaits_continue;
        !self.has_ended && !is_short
    }

    fn poll_frame(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if std::mem::take(&mut self.replays_data) {
            return Poll::Ready(Some(Ok(Frame::data(Bytes::copy_from_slice(&self.kept)))));
        }
        if self.has_ended {
            let replays = std::mem::take(&mut self.replays_trailers);
            return Poll::Ready(
                self.trailers.clone().filter(|_| replays).map(Frame::trailers).map(Ok),
            );
        }
        self.awaits_continue = false;
        let frame = ready!(self.poll_incoming(context)).transpose();
        if frame.as_ref().is_some_and(Result::is_err) {
            // Nothing more is worth reading.
            self.length = None;
        }
        Poll::Ready(frame)
    }

    fn poll_stall(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let since = *self.waiting_since.get_or_insert_with(Instant::now);
        let mut deadline = since + self.timeout.max(self.allowed_silence);
        if !self.is_answered {
            self.trickle.take_if(|(_, received)| self.received >= *received + REAL_PROGRESS);
            let (began, _) = *self.trickle.get_or_insert((since, self.received));
            self.sender.note_stall(Some(began));
            deadline = self.sender.stall_deadline(began, deadline);
        }
        self.deadline.poll(context, deadline)
    }

    fn poll_incoming(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, BodyError>> {
        let Poll::Ready(frame) = Pin::new(&mut self.incoming).poll_frame(context) else {
            return self.poll_stall(context).map(|()| Err(BodyError::Stalled));
        };
        if self.waiting_since.take().is_some() {
            self.sender.note_stall(None);
        }
        let frame = frame.transpose()?;
        if let Some(data) = frame.as_ref().and_then(Frame::data_ref) {
            self.received += data.len() as u64;
            if self.received > self.most {
                return Poll::Ready(Err(BodyError::TooLarge));
            }
            if self.keeps_all || self.length.unwrap_or(0).max(self.received) <= MAX_KEPT as u64 {
                self.kept.extend_from_slice(data);
            }
            // Saves a round through the connection just to hear that it is over.
            self.has_ended = !self.is_http2 && self.length == Some(self.received);
            return Poll::Ready(Ok(frame));
        }
        if self.length.is_some_and(|length| length != self.received) {
            return Poll::Ready(Err(BodyError::Broken));
        }
        if let Some(trailers) = frame.as_ref().and_then(Frame::trailers_ref) {
            self.trailers = Some(trailers.clone());
        }
        (self.has_ended, self.replays_trailers) = (true, false);
        Poll::Ready(Ok(frame))
    }
}
