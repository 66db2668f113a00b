//! Writes a request's head. Its framing is always the gateway's own, never a copy of the client's.

use http::Method;

use super::{Connection, ExchangeState, response};
use crate::gateway::upstream::Outbound;
use crate::http::write_field;

impl Connection {
    pub(in crate::gateway::upstream) fn begin(
        &mut self,
        request: &Outbound,
        host: &str,
        length: Option<u64>,
    ) {
        let asked = response::Asked {
            head_only: request.method == Method::HEAD,
            upgrade: request.upgrade.is_some(),
        };
        // A scarce slot outlasts its client only if the request is known to have been sent.
        let writes_later = self.is_reused && request.slot.is_none_or(|slot| !slot.is_scarce);
        let sends_chunks = length.is_none();
        self.state =
            ExchangeState { asked, sends_chunks, writes_later, ..ExchangeState::default() };
        write_head(&mut self.wire.borrow_mut().outgoing, request, host, length);
    }
}

fn write_head(out: &mut Vec<u8>, request: &Outbound, host: &str, length: Option<u64>) {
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
