//! Tells the messages in which a long silence is normal.

use http::header;

use super::Outbound;
use crate::http::response::Fields;
use crate::http::tokens;

/// The starts of media types. gRPC's covers gRPC-Web, and `jsonl` covers `jsonlines`.
const STREAM_TYPES: [&str; 15] = [
    "text/event-stream",
    GRPC,
    "application/connect+",
    "application/x-ndjson",
    "application/ndjson",
    "application/jsonl",
    "application/x-jsonl",
    "application/json-seq",
    "application/stream+json",
    "application/x-json-stream",
    "application/vnd.amazon.eventstream",
    "application/vnd.docker.raw-stream",
    "application/vnd.docker.multiplexed-stream",
    "multipart/x-mixed-replace",
    "multipart/mixed",
];
const GRPC: &str = "application/grpc";

fn starts_with(value: &[u8], start: &str) -> bool {
    value.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start.as_bytes()))
}

fn is_stream_type(media_type: &[u8]) -> bool {
    STREAM_TYPES.iter().any(|start| starts_with(media_type, start))
        || media_type.ends_with(b"stream=watch")
}

impl Outbound<'_> {
    pub(super) fn is_grpc(&self) -> bool {
        self.values(header::CONTENT_TYPE).any(|value| starts_with(value, GRPC))
    }

    pub(super) fn sends_stream(&self) -> bool {
        self.values(header::CONTENT_TYPE).any(is_stream_type)
    }

    /// `X-Accel-Buffering: no` is how an application tells nginx that any other type is a stream.
    pub(crate) fn has_streams(&self, response: &Fields) -> bool {
        response.get_all("content-type").any(is_stream_type)
            || response.get_all("x-accel-buffering").any(|value| value.eq_ignore_ascii_case(b"no"))
            || self.sends_stream()
    }

    /// Many servers send the head of a stream only with its first message.
    pub(super) fn expects_stream(&self) -> bool {
        self.sends_stream() || self.values(header::ACCEPT).flat_map(tokens).any(is_stream_type)
    }
}
