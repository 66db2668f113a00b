//! Bodies, header rules and timeouts that both sides of the proxy use. It knows nothing of limits.

mod body_reader;
mod buffered;
mod coding;
mod compressor;
mod deadline;
mod frame_heads;
mod headers;
mod http2_body;
mod incoming;
mod later;
mod messages;
mod request_body;
pub(crate) mod response;
pub(crate) mod spare_maps;
mod stream;
mod throttle;

pub(crate) use body_reader::MAX_KEPT;
pub(crate) use buffered::{Buffered, Chunk, Holder, memory_of, memory_of_head};
pub(crate) use coding::Coding;
pub(crate) use compressor::{CompressionError, Compressor};
pub(crate) use deadline::Deadline;
pub(crate) use frame_heads::{FrameHead, FrameHeads};
pub(crate) use headers::{
    LARGEST_HEAD, MAX_HEADERS, content_length, is_hop_by_hop, named_by_connection, remove_fields,
    tokens, write_field,
};
pub(crate) use http2_body::Http2Body;
pub(crate) use incoming::{BodyError, Incoming, REAL_PROGRESS, Sender};
pub(crate) use later::{WriteLater, write_later};
pub(crate) use messages::{Framing, Messages};
pub(crate) use request_body::RequestBody;
pub(crate) use stream::Stream;
pub(crate) use throttle::{Throttle, Throttled, Throttles};
