//! A response's body, with all that must last until it ends.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::Busy;
use crate::limit::Lease;
use crate::telemetry::access::Line;
use crate::upstream::{Download, Failure};

pub(crate) struct Reply {
    download: Download,
    _lease: Lease,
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
            return Self { download, _lease: lease, line, busy, closes: false };
        };
        busy.caller().tunnel.set(Some((tunnel, lease)));
        Self { download: Download::default(), _lease: Lease::default(), line, busy, closes: false }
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
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.download.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.download.size_hint()
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        // With a stated length the client can tell; without one it may only have the close to go by.
        if self.download.is_open_ended() {
            self.busy.caller().note_cut_short();
        }
    }
}
