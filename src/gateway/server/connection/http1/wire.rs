//! The bytes of an HTTP/1 connection, shared by the connection and the body of its request.

use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use http_body::{Body, Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use super::request::{self, Flaw};
use crate::gateway::upstream::{Decoder, Step};
use crate::http::{BodyError, Stream};

const HEAD_READ: usize = 8 * 1024;
const BODY_READ: usize = 64 * 1024;
/// Most responses fit.
const RESPONSE_ROOM: usize = 1024;
const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";

pub(super) struct Wire {
    io: Box<dyn Stream>,
    incoming: BytesMut,
    /// How much of `incoming` is known not to hold the end of a head.
    scanned: usize,
    /// What comes next of the request's body. With none, it is not known where a request begins.
    body: Option<Decoder>,
    /// What is still to be sent of a `100 Continue`, while one is owed.
    invitation: Option<&'static [u8]>,
    /// No further request is taken.
    pub(super) is_closing: bool,
    /// A response is ready, and waits for the next turn of its task.
    pub(super) steps_aside: bool,
    pub(super) upgraded: Option<Box<crate::gateway::proxy::Upgraded>>,
}

impl Wire {
    pub(super) fn new(io: Box<dyn Stream>) -> Self {
        let (incoming, body) = (BytesMut::new(), Some(Decoder::default()));
        Self {
            io,
            incoming,
            scanned: 0,
            body,
            invitation: None,
            is_closing: false,
            steps_aside: false,
            upgraded: None,
        }
    }

    /// The bytes of the next request's head, or none at the connection's end.
    pub(super) fn poll_head(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<Option<Result<Bytes, Flaw>>>> {
        loop {
            if let Some(head) = request::take_head(&mut self.incoming, &mut self.scanned) {
                return Poll::Ready(Ok(Some(head)));
            }
            if self.incoming.is_empty() && self.is_closing {
                return Poll::Ready(Ok(None));
            }
            if ready!(self.poll_read_little(context))? == 0 {
                return Poll::Ready(Ok(None));
            }
        }
    }

    /// Reads by way of the stack, so that only what came takes up memory.
    fn poll_read_little(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut space = [MaybeUninit::uninit(); HEAD_READ];
        let mut buffer = ReadBuf::uninit(&mut space);
        ready!(Pin::new(&mut self.io).poll_read(context, &mut buffer))?;
        if self.incoming.is_empty() {
            self.incoming = buffer.filled().into();
        } else {
            self.incoming.extend_from_slice(buffer.filled());
        }
        Poll::Ready(Ok(buffer.filled().len()))
    }

    /// Ready if the client has closed its side with nothing unread.
    pub(super) fn poll_departure(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if !self.has_read_body() || !self.incoming.is_empty() {
            return Poll::Pending;
        }
        match ready!(self.poll_read_little(context)) {
            Ok(1..) => Poll::Pending,
            _ => Poll::Ready(()),
        }
    }

    /// Says whether there is a body to read.
    pub(super) fn begin_body(&mut self, body: Decoder, awaits_continue: bool) -> bool {
        self.body = Some(body);
        self.invitation = (awaits_continue && !self.has_read_body()).then_some(CONTINUE);
        !self.has_read_body()
    }

    pub(super) fn has_read_body(&self) -> bool {
        self.body == Some(Decoder::default())
    }

    pub(super) fn lose_track(&mut self) {
        self.body = None;
    }

    pub(super) fn may_stay(&self) -> bool {
        !self.is_closing && self.body.is_some()
    }

    pub(super) fn may_be_sending(&self) -> bool {
        !self.has_read_body() || !self.incoming.is_empty()
    }

    fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Option<Frame<Bytes>>>> {
        if let Some(mut rest) = self.invitation {
            let outcome = self.poll_write_all(context, &mut rest);
            self.invitation = outcome.is_pending().then_some(rest);
            ready!(outcome)?;
        }
        loop {
            let decoder = self.body.as_mut().ok_or(ErrorKind::InvalidData)?;
            match decoder.step(&mut self.incoming).map_err(io::Error::other)? {
                Step::Frame(frame) => return Poll::Ready(Ok(Some(frame))),
                Step::End => return Poll::Ready(Ok(None)),
                Step::NeedsMore => {}
            }
            let wanted =
                decoder.remaining().map_or(BODY_READ, |left| left.min(BODY_READ as u64) as usize);
            if self.incoming.capacity() - self.incoming.len() < wanted.div_ceil(2) {
                self.incoming.reserve(wanted);
            }
            let read = pin!(self.io.read_buf(&mut self.incoming)).poll(context);
            if read.is_pending() && self.incoming.is_empty() {
                // A slow upload keeps no buffer between its pieces.
                self.incoming = BytesMut::new();
            }
            if ready!(read)? == 0 {
                return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
            }
        }
    }

    /// A buffer for the response, after which no `100 Continue` can begin.
    pub(super) fn begin_response(&mut self) -> Vec<u8> {
        let mut out = Vec::with_capacity(RESPONSE_ROOM);
        out.extend(self.invitation.take().filter(|rest| *rest != CONTINUE).unwrap_or_default());
        out
    }

    pub(super) fn poll_write_all(
        &mut self,
        context: &mut Context<'_>,
        pieces: &mut impl Buf,
    ) -> Poll<io::Result<()>> {
        while pieces.has_remaining() {
            let io = Pin::new(&mut self.io);
            let written = if pieces.chunk().len() == pieces.remaining() {
                io.poll_write(context, pieces.chunk())
            } else {
                let mut slices = [IoSlice::new(&[]); 3];
                let count = pieces.chunks_vectored(&mut slices);
                io.poll_write_vectored(context, &slices[..count])
            };
            match ready!(written)? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                count => pieces.advance(count),
            }
        }
        Pin::new(&mut self.io).poll_flush(context)
    }

    pub(super) fn poll_shutdown(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }

    /// The stream, and what the client has sent on it already.
    pub(super) fn take_over(&mut self) -> (Box<dyn Stream>, Bytes) {
        let io = std::mem::replace(&mut self.io, Box::new(tokio::io::empty()));
        (io, std::mem::take(&mut self.incoming).freeze())
    }
}

pub(super) struct IncomingBody(pub(super) Rc<RefCell<Wire>>);

impl Body for IncomingBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let mut wire = self.0.borrow_mut();
        let frame = ready!(wire.poll_frame(context)).inspect_err(|_| wire.lose_track());
        Poll::Ready(frame.map_err(|_| BodyError::Broken).transpose())
    }

    fn size_hint(&self) -> SizeHint {
        self.0
            .borrow()
            .body
            .and_then(Decoder::remaining)
            .map(SizeHint::with_exact)
            .unwrap_or_default()
    }
}
