//! What the log says of a request, beside its attributes.

use http::Version;

use crate::gateway::telemetry::Outcome;
use crate::limit::{Nanos, Units};

pub(crate) struct Entry {
    pub(crate) arrived: Nanos,
    pub(crate) outcome: Outcome,
    pub(crate) status: u16,
    /// In queues, once the limits have decided.
    pub(crate) waited: Option<Nanos>,
    /// Of the response's body.
    pub(crate) bytes: u64,
    pub(crate) used: Units,
    /// That of its span, in hex.
    pub(crate) trace_id: Option<Box<[u8]>>,
}

pub(super) fn protocol(version: Version) -> &'static str {
    match version {
        Version::HTTP_10 => "HTTP/1.0",
        Version::HTTP_2 => "HTTP/2.0",
        _ => "HTTP/1.1",
    }
}
