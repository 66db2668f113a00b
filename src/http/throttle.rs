//! Lets a body, or one direction of a tunnel, through only as fast as something else allows.

use std::task::{Context, Poll, ready};

use bytes::Bytes;

use super::{BodyError, Buffered};

pub(crate) trait Throttle {
    /// How many of these bytes may pass now: one or more. Until they have, it is asked about the
    /// same bytes again.
    fn poll_room(
        &mut self,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<Result<usize, BodyError>>;
    fn note_passed(&mut self, count: usize);
}

/// All of them must allow a byte.
#[derive(Default)]
pub(crate) struct Throttles {
    all: Vec<Box<dyn Throttle>>,
    refusal: Option<BodyError>,
}

impl FromIterator<Box<dyn Throttle>> for Throttles {
    fn from_iter<I: IntoIterator<Item = Box<dyn Throttle>>>(all: I) -> Self {
        Self { all: all.into_iter().collect(), refusal: None }
    }
}

impl Throttle for Throttles {
    fn poll_room(
        &mut self,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<Result<usize, BodyError>> {
        let mut room = self.refusal.map_or(Ok(data.len()), Err)?;
        for throttle in self.all.iter_mut().filter(|_| !data.is_empty()) {
            room = ready!(throttle.poll_room(context, &data[..room]))
                .inspect_err(|error| self.refusal = Some(*error))?;
        }
        Poll::Ready(Ok(room))
    }

    fn note_passed(&mut self, count: usize) {
        self.all.iter_mut().for_each(|throttle| throttle.note_passed(count));
    }
}

/// Gives out a body's frames piece by piece.
pub(crate) struct Throttled {
    throttles: Throttles,
    /// Of the last frame.
    rest: Bytes,
    buffered: Buffered,
    pub(super) is_waiting: bool,
    position: u64,
    /// What is sent again in a retry is not counted again.
    furthest: u64,
}

impl Throttled {
    /// None if nothing would hold the body back.
    pub(crate) fn new(throttles: Throttles, buffered: Buffered) -> Option<Box<Self>> {
        let rest = Bytes::new();
        (!throttles.all.is_empty()).then(|| {
            Box::new(Self {
                throttles,
                rest,
                buffered,
                is_waiting: false,
                position: 0,
                furthest: 0,
            })
        })
    }

    pub(crate) fn rest(&self) -> usize {
        self.rest.len()
    }

    /// Takes the next frame, once there is no rest.
    pub(crate) fn push(&mut self, data: Bytes) {
        self.buffered.set(data.len());
        self.rest = data;
    }

    pub(crate) fn poll_piece(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Bytes, BodyError>> {
        let mut count = (self.furthest - self.position).min(self.rest.len() as u64) as usize;
        if count == 0 {
            let room = self.throttles.poll_room(context, &self.rest);
            self.is_waiting = room.is_pending();
            count = ready!(room)?;
            self.throttles.note_passed(count);
            self.furthest += count as u64;
        }
        self.position += count as u64;
        let piece = self.rest.split_to(count);
        if self.rest.is_empty() {
            self.push(Bytes::new());
        }
        Poll::Ready(Ok(piece))
    }

    pub(super) fn rewind(&mut self) {
        self.push(Bytes::new());
        (self.position, self.is_waiting) = (0, false);
    }
}
