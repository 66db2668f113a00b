//! A response's body, with all that must last until it ends.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::{Busy, Caller};
use crate::limit::Lease;
use crate::telemetry::access::Line;
use crate::telemetry::{Ending, Outcome};
use crate::upstream::{Download, Failure, UploadError};

/// On HTTP/2, a last piece this small is queued without waiting for a flow-control window.
pub(crate) const SMALL_BODY: usize = 4096;

/// Whether the body still depends on the upstream, or on the client's flow control.
pub(super) fn may_be_cut(body: &Download, caller: &Caller) -> bool {
    match body {
        Download::Streaming(_) => true,
        Download::Whole(data) => caller.is_http2 && data.len() > SMALL_BODY,
        Download::Tunnel(_) => false,
    }
}

pub(crate) struct Reply {
    download: Download,
    _lease: Lease,
    ending: Option<Ending>,
    /// It is logged when it is dropped.
    line: Option<Box<Line>>,
    busy: Busy,
    /// An HTTP/1 connection ends after it.
    pub(crate) closes: bool,
}

impl Reply {
    pub(super) fn new(
        download: Download,
        lease: Lease,
        line: Option<Box<Line>>,
        busy: Busy,
    ) -> Self {
        busy.note_answered();

        let Download::Tunnel(tunnel) = download else {
            return Self { download, _lease: lease, line, ending: None, busy, closes: false };
        };
        busy.caller().tunnel.set(Some((tunnel, lease)));
        Self {
            download: Download::default(),
            _lease: Lease::default(),
            line,
            ending: None,
            busy,
            closes: false,
        }
    }

    pub(super) fn counted_by(mut self, ending: Option<Ending>) -> Self {
        self.ending = ending;
        self
    }

    /// The first cause stands.
    pub(crate) fn note_cut(&mut self, outcome: Outcome) {
        if let Some(ending) = self.ending.as_mut().filter(|ending| !ending.outcome.is_cut()) {
            ending.outcome = outcome;
            self.line.iter_mut().for_each(|line| line.set_outcome(outcome));
        }
    }

    pub(super) fn closing(mut self, closes: bool) -> Self {
        self.closes = closes;
        self
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let frame = Pin::new(&mut self.download).poll_frame(context);

        if let (Some(line), Poll::Ready(Some(Ok(frame)))) = (&mut self.line, &frame) {
            line.bytes += frame.data_ref().map_or(0, Bytes::len) as u64;
        }
        if let Poll::Ready(Some(Err(failure))) = &frame
            && let Some(outcome) = outcome_of(failure)
        {
            self.note_cut(outcome);
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.download.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.download.size_hint()
    }
}

/// None if the client broke off, which is how most streams end.
fn outcome_of(failure: &Failure) -> Option<Outcome> {
    match failure {
        Failure::Upload(UploadError::Broken) => None,
        Failure::Upload(UploadError::Stalled) => Some(Outcome::CutClientStalled),
        Failure::Upload(UploadError::TooLarge) => Some(Outcome::CutTooLarge),
        Failure::Slow => Some(Outcome::CutUpstreamSilent),
        _ => Some(Outcome::CutUpstreamFailed),
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if let Some(outcome) = self.busy.caller().cut.get() {
            self.note_cut(outcome);
        }
        // With a stated length the client can tell; without one it may only have the close to go by.
        if self.download.is_open_ended() {
            self.busy.caller().note_cut_short();
        }
    }
}
