//! Reads an upstream's frames in turns.
//!
//! h2 decodes all that it can read before it writes or gives way. That can be tens of thousands of
//! small frames, for which all the worker's other connections would wait.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::yield_now;

use crate::http::{FrameHeads, Stream};

/// Work is measured in frames.
const TURN: usize = 1024;
/// So a turn leaves half of tokio's budget of 128 operations for writing.
const READ_WORK: usize = 16;

pub(super) struct InTurns {
    stream: Box<dyn Stream>,
    frame_heads: FrameHeads,
    work_done: usize,
}

impl InTurns {
    pub(super) fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, frame_heads: FrameHeads::default(), work_done: 0 }
    }
}

impl AsyncRead for InTurns {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // Any wait ends the turn.
        let (mut work, start) = (std::mem::take(&mut self.work_done), buffer.filled().len());
        if work >= TURN {
            ready!(pin!(yield_now()).poll(context));
        }
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let mut bytes = &buffer.filled()[start..];
        while !bytes.is_empty() {
            work += usize::from(self.frame_heads.step(&mut bytes).is_some());
        }
        self.work_done = work + READ_WORK;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for InTurns {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, data)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::task::coop::has_budget_remaining;

    use super::*;

    /// How many turns it takes to read 2 MiB of frames of this size, 8 KiB at a time.
    async fn turns(size: usize) -> usize {
        let frame = [&(size as u32 - 9).to_be_bytes()[1..], &vec![0; size - 3]].concat();
        let (mut server, stream) = tokio::io::duplex(2 << 20);
        server.write_all(&frame.repeat((2 << 20) / size)).await.unwrap();
        drop(server);
        let (mut stream, mut turns) = (InTurns::new(Box::new(stream)), 0);
        let mut reading = pin!(async { while stream.read(&mut [0; 8192]).await.unwrap() > 0 {} });
        poll_fn(|context| {
            let read = reading.as_mut().poll(context);
            assert!(has_budget_remaining(), "it could not write");
            turns += 1;
            read
        })
        .await;
        turns
    }

    #[tokio::test]
    async fn a_turn_has_a_thousand_small_frames_or_half_a_megabyte_and_leaves_room_to_write() {
        // One more finds the end.
        assert_eq!(turns(32).await, 64 + 1);
        assert_eq!(turns(16_384).await, 5);
    }
}
