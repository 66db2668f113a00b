//! The byte stream under hyper, which the connection can reach while hyper has it.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::gateway::server::connection::turn::{BODY_PER_WORK, Turn};
use crate::http::{LARGEST_HEAD, Stream};

const READ_AHEAD: usize = 8 * 1024;
const MAX_DEFERRED: usize = 8 * 1024;
/// What hyper reads into at first, and likewise writes from.
const HYPER_BUFFER: usize = 8 * 1024;
/// What hyper may read of a chunked body beyond its data: trailers, extensions and its own buffer.
const MAX_FRAMING: i64 = 512 * 1024;
/// And for each chunk: sixteen digits and two line ends.
const CHUNK_FRAMING: i64 = 20;
/// How hyper ends a chunked body.
const LAST_CHUNK: &[u8] = b"0\r\n\r\n";

pub(super) struct Transport {
    stream: RefCell<Box<dyn Stream>>,
    /// Read from the stream, and still to be given to hyper.
    unread: RefCell<Bytes>,
    exchanges: Cell<u32>,
    is_flushed: Cell<bool>,
    /// hyper's own answer to a head that it cannot parse, held back so that it can be paced.
    bare_answer: RefCell<Vec<u8>>,
    /// What is to be sent in place of [`LAST_CHUNK`].
    last_chunk: Cell<Option<Box<Bytes>>>,
    /// The end of a response, which hyper takes for sent.
    deferred: RefCell<Option<Bytes>>,
    /// What hyper has read since the last request, and the most that it has had at once.
    head_bytes: Cell<usize>,
    most_bytes: Cell<usize>,
    /// How much more it may read. hyper takes any number of zeros and spaces in a chunk's size.
    allowance: Cell<i64>,
    turn: RefCell<Turn>,
}

impl Transport {
    pub(super) fn new(stream: Box<dyn Stream>, turn: Turn) -> Self {
        Self {
            stream: stream.into(),
            unread: RefCell::default(),
            exchanges: 0.into(),
            is_flushed: true.into(),
            bare_answer: RefCell::default(),
            last_chunk: Cell::default(),
            deferred: RefCell::default(),
            head_bytes: 0.into(),
            most_bytes: 0.into(),
            allowance: i64::MAX.into(),
            turn: turn.into(),
        }
    }

    pub(super) fn begin_exchange(&self) {
        self.exchanges.update(|count| count + 1);
        self.head_bytes.set(0);
    }

    pub(super) fn expect_chunks(&self, are_expected: bool) {
        self.allowance.set(if are_expected { MAX_FRAMING } else { i64::MAX });
    }

    pub(super) fn note_chunk(&self, length: usize) {
        self.allowance.update(|left| left.saturating_add(length as i64 + CHUNK_FRAMING));
    }

    fn note_read(&self, count: usize) {
        self.allowance.update(|left| left - count as i64);
        let is_head = self.exchanges.get() == 0;
        self.turn.borrow_mut().work_done += if is_head { count } else { count / BODY_PER_WORK };
        if is_head {
            self.head_bytes.update(|bytes| bytes + count);
        }
        self.most_bytes.update(|most| most.max(count).max(self.head_bytes.get()));
    }

    /// hyper's buffers, as far as no request counts them. The one for reading grows by doubling.
    pub(super) fn buffered(&self) -> usize {
        let for_head = if self.head_bytes.get() > 0 { 2 * HYPER_BUFFER } else { 0 };
        let grown = self.most_bytes.get().min(LARGEST_HEAD).saturating_sub(HYPER_BUFFER / 2);
        for_head + 2 * grown + self.unread.borrow().len()
    }

    pub(super) fn end_exchange(&self) {
        self.exchanges.update(|count| count - 1);
        let mut turn = self.turn.borrow_mut();
        turn.begin();
        turn.forfeit_if_futile();
        self.expect_flush();
    }

    /// hyper may have bytes that it has not tried to write yet.
    pub(super) fn expect_flush(&self) {
        self.is_flushed.set(false);
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.is_flushed.get()
    }

    /// Whether every request has had all of its response.
    pub(super) fn is_idle(&self) -> bool {
        self.exchanges.get() == 0 && self.is_flushed()
    }

    /// To be called with all flushed, just before a chunked body ends.
    pub(super) fn replace_last_chunk(&self, with: Bytes) {
        self.last_chunk.set(Some(with.into()));
    }

    /// How many bytes wait for hyper, once any do. It is 0 at the stream's end.
    pub(super) fn poll_read_ahead(&self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let mut unread = self.unread.borrow_mut();
        if unread.is_empty() {
            // By way of the stack, so that only what came takes up memory.
            let mut space = [MaybeUninit::uninit(); READ_AHEAD];
            let mut buffer = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut *self.stream.borrow_mut()).poll_read(context, &mut buffer))?;
            *unread = Bytes::copy_from_slice(buffer.filled());
        }
        Poll::Ready(Ok(unread.len()))
    }

    /// Whether the client has closed its side, with nothing left to read before that.
    pub(super) fn has_client_left(&self, context: &mut Context<'_>) -> bool {
        if !self.unread.borrow().is_empty() {
            return false;
        }
        let read = self.poll_read_ahead(context);
        if let Poll::Ready(Ok(1..)) = read {
            // hyper may be waiting for these bytes.
            context.waker().wake_by_ref();
        }
        matches!(read, Poll::Ready(Ok(0) | Err(_)))
    }

    /// Takes back what hyper has read and not used. It is copied, to free hyper's buffer.
    pub(super) fn put_back(&self, bytes: &[u8]) {
        self.head_bytes.set(0);
        self.most_bytes.set(0);
        self.unread.replace_with(|later| [bytes, later].concat().into());
    }

    pub(super) fn take_unread(&self) -> Bytes {
        self.unread.take()
    }

    pub(super) fn take_bare_answer(&self) -> Vec<u8> {
        self.bare_answer.take()
    }

    pub(super) fn take_stream(&self) -> Box<dyn Stream> {
        self.stream.replace(Box::new(tokio::io::empty()))
    }

    pub(super) fn has_deferred(&self) -> bool {
        self.deferred.borrow().is_some()
    }

    pub(super) fn poll_send_deferred(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let (mut stream, mut deferred) = (self.stream.borrow_mut(), self.deferred.borrow_mut());
        let Some(rest) = &mut *deferred else { return Poll::Ready(Ok(())) };
        while !rest.is_empty() {
            match ready!(Pin::new(&mut *stream).poll_write(context, rest))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                count => rest.advance(count),
            }
        }
        Pin::new(&mut *stream).poll_flush(context).map_ok(|()| *deferred = None)
    }
}

/// A connection that is evicted has still answered its request.
impl Drop for Transport {
    fn drop(&mut self) {
        _ = self.poll_send_deferred(&mut Context::from_waker(Waker::noop()));
    }
}

/// hyper's end of a [`Transport`].
pub(super) struct HyperIo<'a>(pub(super) &'a Transport);

impl AsyncRead for HyperIo<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.0.allowance.get() < 0 {
            return Poll::Ready(Err(ErrorKind::InvalidData.into()));
        }
        if self.0.turn.borrow().is_over() {
            if ready!(self.0.poll_read_ahead(context))? == 0 {
                return Poll::Ready(Ok(()));
            }
            ready!(self.0.turn.borrow_mut().poll(context, self.0.head_bytes.get()));
        }
        let mut unread = self.0.unread.borrow_mut();
        if unread.is_empty() {
            let before = buffer.filled().len();
            let read = Pin::new(&mut *self.0.stream.borrow_mut()).poll_read(context, buffer);
            self.0.note_read(buffer.filled().len() - before);
            return read;
        }
        let count = unread.len().min(buffer.remaining());
        buffer.put_slice(&unread.split_to(count));
        self.0.note_read(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for HyperIo<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let transport = self.0;
        // With no request to answer, hyper writes only its one bare answer.
        if transport.is_idle() {
            return Poll::Ready(io::Write::write_vectored(
                &mut *transport.bare_answer.borrow_mut(),
                parts,
            ));
        }
        transport.expect_flush();
        ready!(transport.poll_send_deferred(context))?;
        let (size, last_chunk) =
            (parts.iter().map(|it| it.len()).sum(), transport.last_chunk.take());
        let end = match (parts, last_chunk) {
            ([only], Some(last_chunk)) if **only == *LAST_CHUNK => *last_chunk,
            (_, Some(_)) => return Poll::Ready(Err(ErrorKind::InvalidData.into())),
            _ if transport.exchanges.get() == 0 && size <= MAX_DEFERRED => {
                let mut joined = Vec::with_capacity(size);
                parts.iter().for_each(|part| joined.extend_from_slice(part));
                joined.into()
            }
            _ => {
                let mut stream = transport.stream.borrow_mut();
                return Pin::new(&mut *stream).poll_write_vectored(context, parts);
            }
        };
        transport.deferred.replace(Some(end));
        Poll::Ready(Ok(size))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper calls this only when its own buffer is empty.
    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.0.is_flushed() {
            if !self.0.has_deferred() {
                ready!(Pin::new(&mut *self.0.stream.borrow_mut()).poll_flush(context))?;
            }
            self.0.is_flushed.set(true);
        }
        Poll::Ready(Ok(()))
    }

    /// The connection closes the stream itself, unless a tunnel follows.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
