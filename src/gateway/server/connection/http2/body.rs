//! The body of a request on HTTP/2.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::RecvStream;
use http_body::{Body, Frame, SizeHint};

use crate::http::BodyError;

pub(super) struct IncomingBody {
    pub(super) stream: RecvStream,
    pub(super) length: Option<u64>,
    /// Set once the body is asked for, if the client waits for a `100 Continue`.
    pub(super) is_wanted: Option<Rc<Cell<bool>>>,
}

impl Body for IncomingBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        self.is_wanted.take().inspect(|flag| flag.set(true));
        let frame = match ready!(self.stream.poll_data(context)) {
            Some(Ok(data)) => {
                self.stream.flow_control().release_capacity(data.len()).ok();
                Ok(Some(Frame::data(data)))
            }
            Some(Err(_)) => Err(BodyError::Broken),
            None => match ready!(self.stream.poll_trailers(context)) {
                // A reset with NO_ERROR is no end of the body.
                Ok(trailers) if self.stream.is_end_stream() => Ok(trailers.map(Frame::trailers)),
                _ => Err(BodyError::Broken),
            },
        };
        Poll::Ready(frame.transpose())
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map(SizeHint::with_exact).unwrap_or_default()
    }
}
