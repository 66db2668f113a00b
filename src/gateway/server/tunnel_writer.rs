//! Writes to one side of a tunnel, as fast as the request's limits allow.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::AsyncWrite;
use tokio::time::{Sleep, sleep};

use crate::http::{Throttle, Throttles};

/// A WebSocket's Close frame with the code 1008, for a policy, as a client would send it. The server
/// answers with the same code, and so tells the client at a place that suits its own frames.
const CLOSE: &[u8] = b"\x88\x93\0\0\0\0\x03\xf0Too Many Requests";
/// For that answer to reach the client.
const CLOSING_TIME: Duration = Duration::from_secs(2);

pub(super) struct TunnelWriter<S> {
    stream: S,
    messages: Throttles,
    bytes: Throttles,
    /// What is left of the Close frame, and of the time.
    closing: Option<(&'static [u8], Pin<Box<Sleep>>)>,
}

impl<S> TunnelWriter<S> {
    pub(super) fn new(stream: S, messages: Throttles, bytes: Throttles) -> Self {
        Self { stream, messages, bytes, closing: None }
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for TunnelWriter<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, messages, bytes, closing } = self.get_mut();
        let mut stream = Pin::new(stream);
        let refusal = match ready!(messages.poll_room(context, data)) {
            Ok(room) => {
                let room =
                    ready!(bytes.poll_room(context, &data[..room])).map_err(io::Error::other)?;
                let written = ready!(stream.poll_write(context, &data[..room]))?;
                messages.note_passed(written);
                bytes.note_passed(written);
                return Poll::Ready(Ok(written));
            }
            Err(refusal) => refusal,
        };
        let (unsent, time) = closing.get_or_insert_with(|| (CLOSE, Box::pin(sleep(CLOSING_TIME))));
        while time.as_mut().poll(context).is_pending() {
            if unsent.is_empty() {
                ready!(stream.poll_flush(context))?;
                return Poll::Pending;
            }
            let written = ready!(stream.as_mut().poll_write(context, unsent))?;
            *unsent = &unsent[written.max(1)..];
        }
        Poll::Ready(Err(io::Error::other(refusal)))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
