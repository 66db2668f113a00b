//! A request's body as a client's connection delivers it, on either protocol.

use std::pin::Pin;

use bytes::Bytes;
use http_body::Body;
use tokio::time::Instant;

use super::Buffered;

/// Less than this is a trickle, which does not end a stall.
pub(crate) const REAL_PROGRESS: u64 = 4096;

/// A body as it comes off the client's connection.
pub(crate) type Incoming = Pin<Box<dyn Body<Data = Bytes, Error = BodyError>>>;

/// The client's connection. It does not count as idle while this lives.
pub(crate) trait Sender {
    /// Since when the body has only trickled, while it is waited for.
    fn note_stall(&self, since: Option<Instant>);
    /// When to look again at such a stall, or to give up if that time has come.
    fn stall_deadline(&self, since: Instant, latest: Instant) -> Instant;
    /// Counts what is kept of the body.
    fn buffer(&self, bytes: usize) -> Buffered;
}

/// Stands for the sender of a body that is all at hand.
pub(super) struct NoSender;

impl Sender for NoSender {
    fn note_stall(&self, _: Option<Instant>) {}

    fn stall_deadline(&self, _: Instant, latest: Instant) -> Instant {
        latest
    }

    fn buffer(&self, _: usize) -> Buffered {
        Buffered::default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BodyError {
    #[error("the request's body is too large")]
    TooLarge,
    #[error("the request's body stopped coming")]
    Stalled,
    #[error("the request's body is malformed or cut short")]
    Broken,
    #[error("the client has too much in memory already")]
    OverShare,
    #[error("the client has sent more than it may")]
    OverLimit { limit: usize, retry_after: u64 },
    #[error("it is not known whether the client may send more")]
    Undecided,
}
