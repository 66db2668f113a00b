//! Writes a request. Its framing is always the gateway's own, never a copy of the client's.

use bytes::Bytes;
use http_body::Frame;

use crate::gateway::upstream::Outbound;
use crate::http::response::write_field;

pub(super) fn write_head(out: &mut Vec<u8>, request: &Outbound, host: &str, length: Option<u64>) {
    for part in [request.method.as_str(), " ", &request.target, " HTTP/1.1\r\n"] {
        out.extend_from_slice(part.as_bytes());
    }
    write_field(out, "host", host.as_bytes());
    for (name, value) in &request.fields {
        write_field(out, name.as_str(), value);
    }
    if let Some(length) = request.stated_length(length) {
        write_field(out, "content-length", itoa::Buffer::new().format(length).as_bytes());
    } else if length.is_none() {
        write_field(out, "transfer-encoding", b"chunked");
    }
    if let Some(protocols) = request.upgrade {
        write_field(out, "connection", b"upgrade");
        write_field(out, "upgrade", protocols.as_bytes());
    } else if request.takes_trailers {
        write_field(out, "connection", b"te");
        write_field(out, "te", b"trailers");
    }
    out.extend_from_slice(b"\r\n");
}

/// Writes a frame of the body, or its end for `None`, and says whether the body is now over.
pub(super) fn write_frame(out: &mut Vec<u8>, frame: Option<Frame<Bytes>>, chunked: bool) -> bool {
    let data = frame.as_ref().and_then(Frame::data_ref);
    match data {
        Some(data) if chunked && !data.is_empty() => {
            out.extend_from_slice(format!("{:x}\r\n", data.len()).as_bytes());
            out.extend_from_slice(data);
            out.extend_from_slice(b"\r\n");
        }
        Some(data) => out.extend_from_slice(data),
        None if chunked => {
            out.extend_from_slice(b"0\r\n");
            for (name, value) in frame.as_ref().and_then(Frame::trailers_ref).into_iter().flatten()
            {
                write_field(out, name.as_str(), value.as_bytes());
            }
            out.extend_from_slice(b"\r\n");
        }
        None => {}
    }
    data.is_none()
}
