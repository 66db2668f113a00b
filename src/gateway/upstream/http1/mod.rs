//! HTTP/1.1 to an upstream.
//!
//! It runs inside the client's own task, where hyper's client needs a second task and two channels
//! for each request. A connection is used again only if both messages went through whole.

mod body;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;
mod request;
mod response;
#[cfg(test)]
mod tests;
mod wire;

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body::Frame;
use tokio::io::AsyncReadExt;
use tokio::task::coop::unconstrained;

use super::server::InFlight;
use super::shares::Descriptor;
use super::{Failure, MAX_INTERIM_RESPONSES, OnHint};
use crate::http::response::Response;
use crate::http::{BodyError, Deadline, RequestBody, Stream, write_later};

use body::{Decoder, Step};
use wire::Wire;

const HEAD_READ: usize = 8 * 1024;
/// Less takes more system calls for a large response, and more leaves the cache.
const BODY_READ: usize = 128 * 1024;
/// Small frames are gathered up to this size before they are written.
const WRITE_BATCH: usize = 16 * 1024;

pub(super) struct Connection {
    wire: Rc<RefCell<Wire>>,
    incoming: BytesMut,
    /// It has carried a response before.
    is_reused: bool,
    state: ExchangeState,
    pub(super) deadline: Deadline,
    pub(super) descriptor: Option<Descriptor>,
}

#[derive(Default)]
struct ExchangeState {
    asked: response::Asked,
    sends_chunks: bool,
    /// If the request is a head alone, it is to be given to [`write_later`].
    writes_later: bool,
    has_taken_all: bool,
    has_sent_all: bool,
    /// The system reports a reset only once. After a write has had it, reads see a clean close.
    was_reset: bool,
    has_heard: bool,
    is_success: bool,
    interim_responses: u8,
    keeps_alive: bool,
    idle_timeout: Option<Duration>,
    decoder: Decoder,
    /// The most of the buffer that the body has filled.
    most_incoming: usize,
}

/// A connection that has left HTTP behind.
pub(crate) struct Tunnel {
    pub(crate) stream: Box<dyn Stream>,
    /// What the server sent right behind its 101.
    pub(crate) early: Bytes,
    _held: (Option<InFlight>, Option<Descriptor>),
}

impl Connection {
    pub(super) fn new(stream: Box<dyn Stream>, descriptor: Option<Descriptor>) -> Self {
        Self {
            wire: Rc::new(Wire::new(stream).into()),
            incoming: BytesMut::new(),
            is_reused: false,
            state: ExchangeState::default(),
            deadline: Deadline::default(),
            descriptor,
        }
    }

    /// Whether an idle connection is still open and has nothing to say. It makes no system call
    /// unless the runtime has heard of something to read.
    pub(super) fn is_quiet(&mut self) -> bool {
        // A task that has used up its turn would be told to wait, whatever there is to read.
        let reading = unconstrained(poll_fn(|context| self.poll_fill(context, HEAD_READ)));
        pin!(reading).poll(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    /// Short of what the server has announced, so that no request meets its close.
    pub(super) fn idle_timeout(&self, configured: Duration) -> Duration {
        let early = |time: Duration| time - (time / 2).min(Duration::from_secs(1));
        self.state.idle_timeout.map_or(configured, |announced| early(announced).min(configured))
    }

    fn poll_fill(&mut self, context: &mut Context<'_>, size: usize) -> Poll<io::Result<usize>> {
        // The start of the buffer is the part most likely to be in the processor's cache.
        let is_rewound = self.incoming.is_empty() && self.incoming.try_reclaim(size);
        if !is_rewound && self.incoming.capacity() - self.incoming.len() < size / 2 {
            self.incoming.reserve(size);
        }
        let stream = &mut self.wire.borrow_mut().stream;
        pin!(stream.read_buf(&mut self.incoming)).poll(context).map(|read| match read {
            // Many servers close TLS without notice. Framing still shows a body that is cut short.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(0),
            read => read,
        })
    }

    /// Ready when there is nothing more to send, or the server takes no more.
    pub(super) fn poll_send(
        &mut self,
        context: &mut Context<'_>,
        upload: &mut RequestBody,
        has_moved: &mut bool,
    ) -> Poll<Result<(), BodyError>> {
        if std::mem::take(&mut self.state.writes_later) && upload.is_empty() {
            write_later(self.wire.clone(), context.waker());
            return Poll::Pending;
        }
        let wire = &mut *self.wire.borrow_mut();
        loop {
            let mut awaits_client = false;
            while !self.state.has_taken_all && !awaits_client && wire.outgoing.len() < WRITE_BATCH {
                let Poll::Ready(frame) = upload.poll_frame(context) else {
                    awaits_client = true;
                    continue;
                };
                let (frame, chunked) = (frame.transpose()?, self.state.sends_chunks);
                self.state.has_taken_all = body::write_frame(&mut wire.outgoing, frame, chunked);
            }
            if let Err(error) = ready!(wire.poll_write_out(context, has_moved)) {
                self.state.was_reset = error.kind() == ErrorKind::ConnectionReset;
                return Poll::Ready(Ok(()));
            }
            if self.state.has_taken_all {
                self.state.has_sent_all = true;
                return Poll::Ready(Ok(()));
            }
            if awaits_client {
                return Poll::Pending;
            }
        }
    }

    pub(super) fn poll_head(
        &mut self,
        context: &mut Context<'_>,
        on_hint: OnHint<'_>,
    ) -> Poll<Result<Response<()>, Failure>> {
        loop {
            match response::parse(&mut self.incoming, self.state.asked).map_err(Failure::broken)? {
                response::Parsed::Final { head, decoder, keeps_alive, idle_timeout } => {
                    self.state.idle_timeout = idle_timeout;
                    (self.state.decoder, self.state.keeps_alive) = (decoder, keeps_alive);
                    self.state.is_success = head.status.is_success();
                    return Poll::Ready(Ok(head));
                }
                response::Parsed::Interim(hint)
                    if self.state.interim_responses < MAX_INTERIM_RESPONSES =>
                {
                    self.state.interim_responses += 1;
                    if let (Some(on_hint), Some(hint)) = (on_hint, hint) {
                        on_hint(hint);
                    }
                }
                response::Parsed::Interim(_) => {
                    return Poll::Ready(Err(Failure::broken("it sends 1xx without end")));
                }
                response::Parsed::Partial => match ready!(self.poll_more_head(context)) {
                    Ok(1..) => self.state.has_heard = true,
                    _ if self.is_reused && !self.state.has_heard => {
                        return Poll::Ready(Err(Failure::Stale));
                    }
                    Ok(0) => {
                        return Poll::Ready(Err(Failure::broken("it closed without an answer")));
                    }
                    Err(error) => return Poll::Ready(Err(Failure::broken(error))),
                },
            }
        }
    }

    /// An upstream that hangs collects new connections by the thousand, so those wait with no buffer.
    fn poll_more_head(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let read = self.poll_fill(context, HEAD_READ);
        if !self.is_reused && self.incoming.is_empty() {
            self.incoming = BytesMut::new();
        }
        read
    }

    pub(super) fn remaining(&self) -> Option<u64> {
        self.state.decoder.remaining()
    }

    pub(super) fn ends_with_close(&self) -> bool {
        self.state.decoder == Decoder::UntilClose
    }

    /// The memory that the body has taken beyond the connection's own.
    pub(super) fn buffered(&self) -> usize {
        self.state.most_incoming.saturating_sub(HEAD_READ)
    }

    pub(super) fn take_whole_body(&mut self) -> Option<Bytes> {
        let length = self.remaining().filter(|length| *length <= self.incoming.len() as u64)?;
        self.state.decoder = Decoder::default();
        Some(self.incoming.split_to(length as usize).freeze())
    }

    pub(super) fn poll_frame(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Failure>> {
        loop {
            match self.state.decoder.step(&mut self.incoming).map_err(Failure::broken)? {
                Step::Frame(frame) => return Poll::Ready(Ok(Some(frame))),
                Step::End => return Poll::Ready(Ok(None)),
                Step::NeedsMore => {}
            }
            let Poll::Ready(read) = self.poll_fill(context, BODY_READ) else {
                // A stream may be silent for long after a large message.
                if self.incoming.is_empty() && self.remaining().is_none() && self.buffered() > 0 {
                    (self.incoming, self.state.most_incoming) = (BytesMut::new(), 0);
                }
                return Poll::Pending;
            };
            self.state.most_incoming = self.state.most_incoming.max(self.incoming.len());
            if read.map_err(Failure::broken)? == 0 {
                // A server that turns an upload down closes with it unread, which is a reset too.
                if self.state.was_reset && self.state.is_success {
                    return Poll::Ready(Err(Failure::broken("it reset the connection")));
                }
                self.state.decoder.note_close().map_err(Failure::broken)?;
            }
        }
    }

    /// Ends the exchange, and says whether the connection can carry another.
    pub(super) fn finish(&mut self) -> bool {
        self.is_reused = true;
        self.wire.borrow_mut().outgoing.shrink_to(WRITE_BATCH);
        self.state.keeps_alive
            && self.state.has_sent_all
            && self.remaining() == Some(0)
            && self.incoming.is_empty()
    }

    pub(super) fn into_tunnel(self, in_flight: Option<InFlight>) -> Tunnel {
        let stream = self.wire.replace(Wire::new(Box::new(tokio::io::empty()))).stream;
        Tunnel { stream, early: self.incoming.freeze(), _held: (in_flight, self.descriptor) }
    }
}
