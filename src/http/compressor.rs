//! Compresses a body as it flows. Whenever its source pauses, all that has come is passed on.

use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use tokio::task::yield_now;

use super::coding::Encoder;
use super::{Buffered, Coding};

const FRAME: usize = 16 * 1024;
/// After so much input, the worker's other connections have their turn.
const TURN: usize = 64 * 1024;

/// The memory of all compressors.
static MEMORY: AtomicUsize = AtomicUsize::new(0);

type Next<E> = Option<Result<Frame<Bytes>, E>>;

#[derive(Debug, thiserror::Error)]
#[error("cannot compress: {0}")]
pub(crate) struct CompressionError(io::Error);

pub(crate) struct Compressor<E> {
    encoder: Option<Encoder>,
    is_flushed: bool,
    /// In this turn.
    input: usize,
    /// What ended the source's data. It follows the last of the output.
    last: Next<E>,
    memory: usize,
    _buffered: Buffered,
}

impl<E: From<CompressionError>> Compressor<E> {
    /// None if all compressors together would hold more than `most` bytes, or if its client would
    /// have more than its share.
    pub(crate) fn new(coding: Coding, mut buffered: Buffered, most: usize) -> Option<Box<Self>> {
        let memory = coding.memory();
        let add = |used: usize| Some(used + memory).filter(|sum| *sum <= most);
        MEMORY.fetch_update(Relaxed, Relaxed, add).ok()?;
        buffered.set(memory);
        let encoder = (!buffered.is_over_share()).then(|| coding.encoder(None).ok()).flatten();
        let new =
            Self { encoder, is_flushed: true, input: 0, last: None, memory, _buffered: buffered };
        new.encoder.is_some().then(|| new.into())
    }

    pub(crate) fn poll_frame(
        &mut self,
        context: &mut Context<'_>,
        mut source: impl FnMut(&mut Context<'_>) -> Poll<Next<E>>,
    ) -> Poll<Next<E>> {
        while let Some(encoder) = &mut self.encoder {
            if self.input >= TURN {
                self.input = 0;
                // Unlike a plain wake, this lets the runtime look at its sockets first.
                ready!(pin!(yield_now()).poll(context));
            }
            let output = match source(context) {
                Poll::Ready(Some(Ok(frame))) if frame.is_data() => {
                    let data = frame.into_data().unwrap_or_default();
                    encoder.writer().write_all(&data).map_err(CompressionError)?;
                    (self.is_flushed, self.input) = (false, self.input + data.len());
                    if encoder.output().len() < FRAME {
                        continue;
                    }
                    std::mem::take(encoder.output()).into()
                }
                Poll::Pending if self.is_flushed => return Poll::Pending,
                Poll::Pending => self.flush()?,
                // A body that is cut must not look whole.
                Poll::Ready(failure @ Some(Err(_))) => {
                    let output = self.flush()?;
                    (self.encoder, self.last) = (None, failure);
                    output
                }
                Poll::Ready(trailers) => {
                    self.last = trailers;
                    self.encoder
                        .take()
                        .map_or(Ok(Bytes::new()), Encoder::finish)
                        .map_err(CompressionError)?
                }
            };
            if !output.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(output))));
            }
        }
        Poll::Ready(self.last.take())
    }

    fn flush(&mut self) -> Result<Bytes, CompressionError> {
        let Some(encoder) = &mut self.encoder else { return Ok(Bytes::new()) };
        encoder.writer().flush().map_err(CompressionError)?;
        self.is_flushed = true;
        Ok(std::mem::take(encoder.output()).into())
    }
}

impl<E> Drop for Compressor<E> {
    fn drop(&mut self) {
        MEMORY.fetch_sub(self.memory, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    #[test]
    fn a_source_that_is_always_ready_gets_one_turn_at_a_time() {
        let compressor =
            Compressor::<CompressionError>::new(Coding::Gzip, Buffered::default(), usize::MAX);
        let (mut compressor, mut frames) = (compressor.unwrap(), 0);
        for turn in 1..=3 {
            let polled = compressor.poll_frame(&mut Context::from_waker(Waker::noop()), |_| {
                frames += 1;
                Poll::Ready(Some(Ok(Frame::data(vec![b' '; TURN / 4].into()))))
            });
            assert!(polled.is_pending() && frames == 4 * turn);
        }
    }
}
