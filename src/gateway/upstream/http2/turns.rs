//! Reads an upstream's frames in turns.
//!
//! h2 decodes all that it can read before it writes or gives way. That can be tens of thousands of
//! small frames, for which all the worker's other connections would wait.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::yield_now;
use tokio::time::Instant;

use crate::http::{FrameHeads, Stream};

const LEAST_FRAMES: usize = 1024;
/// Many clients wait for this connection. So on a busy worker its turn grows with its wait, by one
/// frame for about six times what a frame takes.
const WAIT_PER_FRAME: Duration = Duration::from_micros(4);
/// Or many such connections would each lengthen the others' turns.
const MOST_FRAMES: usize = 16 * LEAST_FRAMES;
/// It leaves half of tokio's budget of 128 operations for writing.
const MOST_READS: usize = 64;

pub(super) struct InTurns {
    stream: Box<dyn Stream>,
    frame_heads: FrameHeads,
    /// Any wait ends it.
    turn: Option<Turn>,
    gave_way_at: Option<Instant>,
}

struct Turn {
    frames_left: usize,
    reads_left: usize,
}

impl InTurns {
    pub(super) fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, frame_heads: FrameHeads::default(), turn: None, gave_way_at: None }
    }

    fn begin_turn(&mut self) -> Turn {
        let waited = self.gave_way_at.take().map_or(Duration::ZERO, |since| since.elapsed());
        let earned = (waited.as_micros() / WAIT_PER_FRAME.as_micros()) as usize;
        Turn { frames_left: earned.clamp(LEAST_FRAMES, MOST_FRAMES), reads_left: MOST_READS }
    }
}

impl AsyncRead for InTurns {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut turn = self.turn.take().unwrap_or_else(|| self.begin_turn());
        if turn.frames_left == 0 || turn.reads_left == 0 {
            self.gave_way_at = Some(Instant::now());
            ready!(pin!(yield_now()).poll(context));
        }
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let mut bytes = &buffer.filled()[start..];
        while !bytes.is_empty() {
            if self.frame_heads.step(&mut bytes).is_some() {
                turn.frames_left = turn.frames_left.saturating_sub(1);
            }
        }
        self.turn = Some(Turn { reads_left: turn.reads_left.saturating_sub(1), ..turn });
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
    use tokio::time::sleep;

    use super::*;

    /// How many turns it takes to read 2 MiB of frames of this size, 8 KiB at a time.
    async fn turns(size: usize, between_turns: Duration) -> usize {
        let frame = [&(size as u32 - 9).to_be_bytes()[1..], &vec![0; size - 3]].concat();
        let (mut server, stream) = tokio::io::duplex(2 << 20);
        server.write_all(&frame.repeat((2 << 20) / size)).await.unwrap();
        drop(server);
        let (mut stream, mut turns) = (InTurns::new(Box::new(stream)), 1);
        let mut reading = pin!(async { while stream.read(&mut [0; 8192]).await.unwrap() > 0 {} });
        while poll_fn(|context| Poll::Ready(reading.as_mut().poll(context))).await.is_pending() {
            assert!(has_budget_remaining(), "it could not write");
            sleep(between_turns).await;
            yield_now().await;
            turns += 1;
        }
        turns
    }

    #[tokio::test(start_paused = true)]
    async fn a_turn_has_a_thousand_frames_or_more_after_a_long_wait_and_leaves_room_to_write() {
        // In these two, one more finds the end.
        assert_eq!(turns(32, Duration::ZERO).await, 64 + 1);
        assert_eq!(turns(16_384, Duration::ZERO).await, 4 + 1);
        assert_eq!(turns(32, Duration::from_millis(32)).await, 1 + 8);
        assert_eq!(turns(16, Duration::from_secs(1)).await, 1 + 8);
    }
}
