//! Reads a request's body from the client, within its size cap and its timeouts.

use std::future::poll_fn;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, HeaderName, Version, header};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use tokio::time::Instant;

use super::{BodyError, Buffered, Deadline, Incoming, REAL_PROGRESS, Sender, Throttled, memory_of};

/// This much of a body is kept for a retry.
pub(crate) const MAX_KEPT: usize = 64 * 1024;
/// Several flow-control windows, so that a client cannot send it all before it sees the answer.
const MAX_IGNORED: usize = 1024 * 1024;

/// The memory of a reader, with the tasks that may serve it.
const READER_BYTES: usize = 2 * 1024;

pub(super) type TrailerFilter = Box<dyn Fn(&HeaderName) -> bool>;

pub(super) struct BodyReader {
    incoming: Incoming,
    pub(super) is_http2: bool,
    pub(super) length: Option<u64>,
    pub(super) max_size: u64,
    pub(super) received: u64,
    pub(super) has_ended: bool,
    /// The client sends nothing until the body is first polled.
    awaits_continue: bool,
    /// All that was received, while that is little or has been read ahead.
    pub(super) kept: Vec<u8>,
    trailers: Option<HeaderMap>,
    /// The upstream's connection keeps room for a copy of it.
    largest_frame: usize,
    pub(super) buffered: Buffered,
    /// What is still to be given out of `kept`.
    pub(super) replay: Range<usize>,
    pub(super) replays_trailers: bool,
    /// All is kept for now, whatever the body's size.
    pub(super) keeps_all: bool,
    pub(super) passes_trailer: Option<TrailerFilter>,
    pub(super) throttled: Option<Box<Throttled>>,
    timeout: Duration,
    /// Replaces a shorter `timeout`, for a body that is a stream of messages.
    pub(super) allowed_silence: Duration,
    pub(super) waiting_since: Option<Instant>,
    deadline: Deadline,
    /// When the present trickle began, and how much had been received by then.
    trickle: Option<(Instant, u64)>,
    /// A client may then be as silent as it likes, as in a gRPC stream.
    pub(super) is_answered: bool,
    pub(super) sender: Box<dyn Sender>,
}

impl BodyReader {
    pub(super) fn new(
        head: &Parts,
        incoming: Incoming,
        timeout: Duration,
        sender: Box<dyn Sender>,
    ) -> Self {
        Self {
            is_http2: head.version == Version::HTTP_2,
            length: incoming.size_hint().exact(),
            max_size: u64::MAX,
            received: 0,
            has_ended: false,
            awaits_continue: head.headers.contains_key(header::EXPECT),
            kept: Vec::new(),
            trailers: None,
            largest_frame: 0,
            buffered: sender.buffer(READER_BYTES),
            replay: 0..0,
            replays_trailers: false,
            keeps_all: false,
            passes_trailer: None,
            throttled: None,
            timeout,
            allowed_silence: Duration::ZERO,
            waiting_since: None,
            deadline: Deadline::default(),
            trickle: None,
            is_answered: false,
            sender,
            incoming,
        }
    }

    /// Dropping an HTTP/2 body resets its stream, and some clients, such as curl 7, then discard
    /// the response that came just before. This gives them time to stop by themselves.
    pub(super) async fn ignore(mut self: Box<Self>) {
        let mut total = 0;
        while total < MAX_IGNORED
            && let Some(Ok(frame)) = self.incoming.frame().await
        {
            total += frame.data_ref().map_or(0, Bytes::len);
        }
    }

    pub(super) fn has_long_rest(&self) -> bool {
        let rest = self.length.map(|length| length.saturating_sub(self.received));
        let is_short = rest.is_some_and(|rest| rest <= MAX_KEPT as u64) && !self.awaits_continue;
        !self.has_ended && !is_short
    }

    pub(super) fn poll_frame(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if !self.replay.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(self.replay_piece()))));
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

    fn replay_piece(&mut self) -> Bytes {
        let end = self.replay.end.min(self.replay.start + MAX_KEPT);
        let piece =
            Bytes::copy_from_slice(&self.kept[std::mem::replace(&mut self.replay.start, end)..end]);
        // A model may think for minutes, and its prompt need not stay in memory meanwhile.
        if self.replay.is_empty() && self.kept.len() > MAX_KEPT {
            self.forget();
        }
        self.count(piece.len());
        piece
    }

    /// Room doubles, but only up to the body's stated length.
    fn keep(&mut self, data: &[u8]) {
        let needed = self.kept.len() + data.len();
        if needed > self.kept.capacity() {
            let most = self.length.unwrap_or(self.max_size).try_into().unwrap_or(usize::MAX);
            let room = (2 * self.kept.len()).min(most).max(needed);
            self.kept.reserve_exact(room - self.kept.len());
        }
        self.kept.extend_from_slice(data);
    }

    /// Replaces a part of a body that has been kept whole.
    pub(super) fn edit(&mut self, part: Range<usize>, text: &[u8]) {
        self.kept.reserve_exact(text.len());
        self.kept.splice(part, text.iter().copied());
        self.received = self.kept.len() as u64;
        self.length = self.length.and(Some(self.received));
        self.count(0);
    }

    fn count(&mut self, frame_size: usize) {
        self.largest_frame = self.largest_frame.max(frame_size);
        self.buffered.set(READER_BYTES + self.kept.capacity() + self.largest_frame);
    }

    pub(super) fn forget(&mut self) {
        (self.kept, self.replay, self.largest_frame) = (Vec::new(), 0..0, 0);
        self.count(0);
    }

    /// Reads a frame only to keep it, and says whether there was one.
    pub(super) async fn read_ahead(&mut self) -> Result<bool, BodyError> {
        let frame = poll_fn(|context| self.poll_frame(context)).await.transpose()?;
        if self.buffered.is_over_share() { Err(BodyError::OverShare) } else { Ok(frame.is_some()) }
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
            if self.received > self.max_size {
                return Poll::Ready(Err(BodyError::TooLarge));
            }
            if self.keeps_all || self.length.unwrap_or(0).max(self.received) <= MAX_KEPT as u64 {
                self.keep(data);
            }
            self.count(data.len());
            // Saves a round through the connection just to hear that it is over.
            self.has_ended = !self.is_http2 && self.length == Some(self.received);
            return Poll::Ready(Ok(frame));
        }
        if self.length.is_some_and(|length| length != self.received) {
            return Poll::Ready(Err(BodyError::Broken));
        }
        if let Some(trailers) = frame.as_ref().and_then(Frame::trailers_ref) {
            self.trailers = Some(trailers.clone());
            self.count(2 * memory_of(trailers));
        }
        (self.has_ended, self.replays_trailers) = (true, false);
        Poll::Ready(Ok(frame))
    }
}
