//! Paces the bytes of one direction by their buckets, and charges them to their quotas.

use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::counts::Counts;
use crate::gateway::clock;
use crate::http::{BodyError, Throttle};
use crate::limit::{Nanos, SECOND, Unit};

/// Redis is too far away to ask for every frame. So a body of unknown length draws ahead by this
/// part of what it has sent, which is also the most that it can leave unused.
const SENT_PER_BYTE_AHEAD: u64 = 128;
/// A quota is charged for this part of itself at a time, and at least for each MiB and each second.
const BATCHES_IN_A_QUOTA: u64 = 1024;
const MAX_BATCH: u64 = 1024 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    /// With its length, if that is known.
    Body(Option<u64>),
    /// It has no end for a quota to wait for.
    Tunnel,
}

pub(super) struct ByteThrottle {
    flow: Flow,
    buckets: Counts,
    /// Those that are no dry run, and so decide how large a piece may be.
    enforced: Counts,
    quotas: Counts,
    /// Drawn from the buckets, or being drawn, and not sent yet.
    credit: u64,
    drawing: Option<LocalBoxFuture<'static, Result<u64, BodyError>>>,
    /// In the buckets, at the last draw.
    left: u64,
    sent: u64,
    uncharged: u64,
    charged_at: Nanos,
    checking: Option<LocalBoxFuture<'static, Result<(), BodyError>>>,
}

impl ByteThrottle {
    pub(super) fn new(counts: &Counts, flow: Flow) -> Self {
        Self {
            buckets: counts.only(|it| it.limit.paces()),
            enforced: counts.only(|it| it.limit.paces() && !it.limit.charging.dry_run),
            quotas: counts.only(|it| !it.limit.paces()),
            credit: 0,
            drawing: None,
            left: 0,
            sent: 0,
            uncharged: 0,
            charged_at: clock::now(),
            flow,
            checking: None,
        }
    }

    /// A step's worth while the key is at its rate, and more while it has a burst to spend.
    fn piece(&self, at_hand: u64) -> u64 {
        let (step, capacity) = (self.enforced.step(), self.enforced.capacity());
        let ahead = self.buckets.step().min(match self.flow {
            Flow::Body(Some(length)) => length.saturating_sub(self.sent),
            _ => self.sent / SENT_PER_BYTE_AHEAD,
        });
        at_hand.min(step.max(self.left / 2)).max(ahead).min(capacity)
    }

    fn charge(&mut self) {
        let units = std::mem::take(&mut self.uncharged);
        if units > 0 {
            self.quotas.charge(units);
            self.quotas.note_charged(units);
            self.buckets.note_charged(units);
        }
    }
}

impl Throttle for ByteThrottle {
    fn poll_room(
        &mut self,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<Result<usize, BodyError>> {
        if let Some(checking) = &mut self.checking {
            ready!(checking.poll_unpin(context))?;
            self.checking = None;
        }
        if self.buckets.is_empty() {
            return Poll::Ready(Ok(data.len()));
        }
        if self.credit == 0 {
            self.credit = self.piece(data.len() as u64);
            self.drawing = Some(self.buckets.clone().draw(self.credit).boxed_local());
        }
        if let Some(drawing) = &mut self.drawing {
            self.left = ready!(drawing.poll_unpin(context))?;
            self.drawing = None;
        }
        Poll::Ready(Ok(self.credit.min(data.len() as u64) as usize))
    }

    fn note_passed(&mut self, count: usize) {
        let (count, now) = (count as u64, clock::now());
        self.credit = self.credit.saturating_sub(count);
        self.sent += count;
        self.uncharged += count;
        self.quotas.note_used(Unit::Bytes, count);
        let batch = MAX_BATCH.min(self.quotas.capacity() / BATCHES_IN_A_QUOTA);
        if self.uncharged >= batch || now >= self.charged_at + SECOND {
            self.charged_at = now;
            self.charge();
            if self.flow == Flow::Tunnel && !self.quotas.is_empty() {
                self.checking = Some(self.quotas.clone().check().boxed_local());
            }
        }
    }
}

impl Drop for ByteThrottle {
    fn drop(&mut self) {
        self.charge();
    }
}
