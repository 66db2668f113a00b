//! Bodies, header rules and timeouts that both sides of the proxy use. It knows nothing of limits.

mod deadline;
mod headers;
mod request_body;
pub(crate) mod response;
mod stream;

pub(crate) use deadline::Deadline;
pub(crate) use headers::{
    LARGEST_HEAD, MAX_HEADERS, content_length, is_hop_by_hop, names_hop_by_hop, remove_fields,
    tokens,
};
pub(crate) use request_body::{BodyError, Incoming, MAX_KEPT, REAL_PROGRESS, RequestBody, Sender};
pub(crate) use stream::Stream;
