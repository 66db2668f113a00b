//! Gives h2 no more to read than the connection's turn allows.
//!
//! h2 decodes all that it can read, and a few bytes can stand for a large head or cost it a large
//! record. So frames are counted here, by their headers alone.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, ReadBuf};

use crate::gateway::server::connection::turn::{BODY_PER_WORK, TURN, Turn};
use crate::gateway::shield::{FrameCounts, Standing};
use crate::http::{FrameHead, FrameHeads};

/// A turn is then 256 small frames, or 15 full ones of data.
const FRAME_WORK: usize = 64;

const PREFACE: usize = 24;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;

pub(super) struct Intake {
    /// Read from the stream, but beyond the end of a turn.
    held_back: Bytes,
    pub(super) turn: Turn,
    pub(super) standing: Standing,
    frame_heads: FrameHeads,
    /// Of the head that is being read, if one is.
    head_bytes: usize,
    ends_head: bool,
    /// Of the heads that have ended since this was last taken.
    pub(super) finished_head_bytes: usize,
    /// The frames that have begun since this was last taken.
    pub(super) frames: FrameCounts,
}

impl Intake {
    pub(super) fn new(turn: Turn) -> Self {
        Self {
            held_back: Bytes::new(),
            turn,
            standing: Standing::Unknown,
            frame_heads: FrameHeads::after(PREFACE),
            head_bytes: 0,
            ends_head: false,
            finished_head_bytes: 0,
            frames: FrameCounts::default(),
        }
    }

    pub(super) fn is_within_head(&self) -> bool {
        self.head_bytes > 0
    }

    pub(super) fn held_back_bytes(&self) -> usize {
        self.held_back.len()
    }

    /// It waits in line only with something to read.
    pub(super) fn poll_read(
        &mut self,
        stream: Pin<&mut impl AsyncRead>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.held_back.is_empty() {
            let start = buffer.filled().len();
            ready!(stream.poll_read(context, buffer))?;
            let end = start + self.admit(&buffer.filled()[start..]);
            self.held_back = Bytes::copy_from_slice(&buffer.filled()[end..]);
            buffer.set_filled(end);
            if end > start || self.held_back.is_empty() {
                return Poll::Ready(Ok(()));
            }
        }
        if !self.frame_heads.is_within_payload() {
            ready!(self.turn.poll(context, self.head_bytes));
        }
        let mut rest = std::mem::take(&mut self.held_back);
        let count = self.admit(&rest[..rest.len().min(buffer.remaining())]);
        buffer.put_slice(&rest[..count]);
        rest.advance(count);
        self.held_back = Some(rest).filter(|rest| !rest.is_empty()).unwrap_or_default();
        Poll::Ready(Ok(()))
    }

    /// How many of these bytes belong to this turn.
    fn admit(&mut self, bytes: &[u8]) -> usize {
        let mut rest = bytes;
        while !rest.is_empty() && (self.frame_heads.is_within_payload() || !self.turn.is_over()) {
            if let Some(frame) = self.frame_heads.step(&mut rest) {
                self.begin_frame(frame);
            }
            if !self.frame_heads.is_within_payload() && std::mem::take(&mut self.ends_head) {
                self.finished_head_bytes += std::mem::take(&mut self.head_bytes);
            }
        }
        bytes.len() - rest.len()
    }

    fn begin_frame(&mut self, FrameHead { length, kind, flags }: FrameHead) {
        let mut work = length / BODY_PER_WORK;
        if let HEADERS | CONTINUATION = kind {
            work = length + work_of_request(self.standing);
            self.head_bytes += length;
            self.ends_head = flags & END_HEADERS != 0;
        }
        self.turn.work_done += FRAME_WORK + work;
        match (kind, length) {
            (HEADERS, _) => self.frames.requests += 1,
            (DATA | CONTINUATION, 1..) => self.frames.data += 1,
            _ => self.frames.control += 1,
        }
    }
}

/// Besides its bytes. A turn is long only on a connection whose requests have been worth serving.
fn work_of_request(standing: Standing) -> usize {
    match standing {
        Standing::Good => 0,
        Standing::Unknown => TURN / 16,
        Standing::Poor => TURN / 4,
    }
}

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz {
    #![allow(clippy::unwrap_used, reason = "test code, which fails by panicking")]

    use std::task::Waker;

    use super::*;

    /// What each turn delivers, when at most `step` bytes are read at once.
    pub(super) fn turns(intake: &mut Intake, mut input: &[u8], step: usize) -> Vec<Vec<u8>> {
        let (mut turns, mut space) = (vec![Vec::new()], vec![0; step]);
        loop {
            let (mut buffer, context) =
                (ReadBuf::new(&mut space), &mut Context::from_waker(Waker::noop()));
            if !intake.frame_heads.is_within_payload() && intake.turn.work_done >= TURN {
                intake.turn.work_done = 0;
                turns.push(Vec::new());
            }
            assert!(intake.poll_read(Pin::new(&mut input), context, &mut buffer).is_ready());
            if buffer.filled().is_empty() {
                return turns;
            }
            turns.last_mut().unwrap().extend(buffer.filled());
        }
    }

    /// Every byte passes, and in the same turn however the input is split.
    pub(crate) fn fuzz(frames: &[u8]) {
        let input = [&[0; PREFACE], frames].concat();
        let whole = turns(&mut Intake::new(Turn::default()), &input, input.len());
        assert_eq!(whole.concat(), input);
        for step in crate::tools::fuzz::steps(&input) {
            assert_eq!(turns(&mut Intake::new(Turn::default()), &input, step), whole);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use proptest::prelude::*;
    use tokio::io::AsyncWriteExt;

    use super::fuzz::{fuzz, turns};
    use super::*;

    fn frame(kind: u8, flags: u8, size: usize) -> Vec<u8> {
        [&(size as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, 1], &vec![7; size]].concat()
    }

    #[test]
    fn a_turn_ends_after_256_small_frames() {
        let input = [vec![0; PREFACE], frame(0, 0, 1).repeat(600)].concat();
        let sizes: Vec<_> =
            turns(&mut Intake::new(Turn::default()), &input, 8192).iter().map(Vec::len).collect();
        assert_eq!(sizes, [PREFACE + 2560, 2560, 880]);
    }

    #[test]
    fn a_turn_has_fewer_requests_the_worse_the_connections_standing() {
        let input = [vec![0; PREFACE], frame(HEADERS, END_HEADERS, 1).repeat(600)].concat();
        let requests = [Standing::Good, Standing::Unknown, Standing::Poor].map(|standing| {
            let mut intake = Intake { standing, ..Intake::new(Turn::default()) };
            turns(&mut intake, &input, 8192)[1].len() / 10
        });
        assert_eq!(requests, [253, 16, 4]);
    }

    #[test]
    fn pings_settings_and_empty_data_count_as_control_frames() {
        let frames = [(HEADERS, 9), (DATA, 1), (DATA, 0), (4, 0), (6, 8), (99, 500)];
        let frames = frames.map(|(kind, size)| frame(kind, END_HEADERS, size)).concat();
        let mut intake = Intake::new(Turn::default());
        turns(&mut intake, &[vec![0; PREFACE], frames].concat(), 7);
        assert_eq!(intake.frames, FrameCounts { requests: 1, data: 1, control: 4 });
    }

    #[test]
    fn a_connection_joins_the_line_only_with_something_to_read() {
        let runtime = tokio::runtime::LocalRuntime::new().unwrap();
        runtime.block_on(async {
            let (mut client, mut stream) = tokio::io::duplex(64);
            let mut intake =
                Intake { frame_heads: FrameHeads::default(), ..Intake::new(Turn::default()) };
            intake.turn.forfeit();
            let mut read = |context: &mut Context<'_>| {
                let mut space = [0; 64];
                let mut buffer = ReadBuf::new(&mut space);
                let read = intake.poll_read(Pin::new(&mut stream), context, &mut buffer);
                read.map(|_| buffer.filled().len())
            };
            assert!(read(&mut Context::from_waker(Waker::noop())).is_pending());
            assert_eq!(runtime.metrics().num_alive_tasks(), 0);
            client.write_all(&frame(DATA, 0, 1)).await.unwrap();
            assert!(read(&mut Context::from_waker(Waker::noop())).is_pending());
            assert_eq!(runtime.metrics().num_alive_tasks(), 1);
            assert_eq!(std::future::poll_fn(read).await, 10);
        });
    }

    #[test]
    fn a_head_is_unfinished_until_its_last_byte() {
        let (first, last) = (frame(HEADERS, 0, 50), frame(CONTINUATION, END_HEADERS, 20));
        let (input, mut intake) =
            ([vec![0; PREFACE], first, last].concat(), Intake::new(Turn::default()));
        turns(&mut intake, &input[..input.len() - 1], 7);
        assert_eq!((intake.is_within_head(), intake.finished_head_bytes), (true, 0));
        turns(&mut intake, &[7], 7);
        assert_eq!((intake.is_within_head(), intake.finished_head_bytes), (false, 70));
    }

    proptest! {
        #![proptest_config(crate::tools::testing::seeded(64))]
        #[test]
        fn every_byte_passes_in_the_same_turn_however_the_input_is_split(
            frames in prop::collection::vec((0..11u8, any::<u8>(), 0..3000usize), 0..60),
        ) {
            fuzz(&Vec::from_iter(frames.into_iter().flat_map(|(kind, flags, size)| frame(kind, flags, size))));
        }
    }
}
