//! Writes a response. Its framing is always the gateway's own, never a copy of the upstream's.

use std::io::{self, ErrorKind, Write};

use http::{HeaderMap, StatusCode, header};

use super::request::Terms;
use crate::gateway::server::connection::date::with_date;
use crate::http::response::{Fields, write_field};

pub(super) struct Encoder {
    framing: Framing,
    pub(super) keeps_alive: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Framing {
    Length(u64),
    Chunked { with_trailers: bool },
    UntilClose,
}

impl Encoder {
    /// Writes the head. `length` is that of the body at hand, if it is known.
    pub(super) fn begin(
        out: &mut Vec<u8>,
        status: StatusCode,
        mut fields: Fields,
        length: Option<u64>,
        terms: Terms,
        may_stay: bool,
    ) -> Self {
        let switches = status == StatusCode::SWITCHING_PROTOCOLS;
        let is_bodiless = switches || matches!(status.as_u16(), 204 | 304);
        if let Some(length) =
            length.filter(|length| !is_bodiless && (*length > 0 || !terms.wants_head_only))
        {
            fields.state_length(length);
        }
        let framing = match fields.length() {
            _ if is_bodiless || terms.wants_head_only => Framing::Length(0),
            Some(length) => Framing::Length(length),
            None if terms.is_1_0 => Framing::UntilClose,
            None => Framing::Chunked { with_trailers: terms.takes_trailers },
        };

        out.extend_from_slice(if terms.is_1_0 { b"HTTP/1.0 " } else { b"HTTP/1.1 " });
        out.extend_from_slice(status.as_str().as_bytes());
        out.push(b' ');
        out.extend_from_slice(status.canonical_reason().unwrap_or_default().as_bytes());
        out.extend_from_slice(b"\r\n");
        out.extend_from_slice(fields.lines());
        if !fields.has_date() {
            with_date(|date| write_field(out, "date", date.as_bytes()));
        }
        if let Framing::Chunked { .. } = framing {
            write_field(out, "transfer-encoding", b"chunked");
        }
        let keeps_alive =
            may_stay && terms.keeps_alive && !switches && framing != Framing::UntilClose;
        if keeps_alive == terms.is_1_0 && !switches {
            write_field(out, "connection", if keeps_alive { b"keep-alive" } else { b"close" });
        }
        out.extend_from_slice(b"\r\n");
        Self { framing, keeps_alive }
    }

    /// Whether more of the body is to come.
    pub(super) fn has_body(&self) -> bool {
        self.framing != Framing::Length(0)
    }

    /// Writes what goes before so much data, and gives what goes after it.
    pub(super) fn announce(&mut self, out: &mut Vec<u8>, size: usize) -> io::Result<&'static [u8]> {
        match &mut self.framing {
            Framing::Length(left) => {
                *left = left.checked_sub(size as u64).ok_or(ErrorKind::InvalidData)?;
            }
            Framing::Chunked { .. } if size > 0 => {
                write!(out, "{size:x}\r\n")?;
                return Ok(b"\r\n");
            }
            Framing::Chunked { .. } | Framing::UntilClose => {}
        }
        Ok(b"")
    }

    pub(super) fn end(&self, out: &mut Vec<u8>, trailers: Option<HeaderMap>) -> io::Result<()> {
        match self.framing {
            Framing::Length(1..) => return Err(ErrorKind::UnexpectedEof.into()),
            Framing::Chunked { with_trailers } => {
                out.extend_from_slice(b"0\r\n");
                let fields = trailers.iter().flatten().filter(|_| with_trailers);
                for (name, value) in fields.filter(|(name, _)| *name != header::CONTENT_LENGTH) {
                    write_field(out, name.as_str(), value.as_bytes());
                }
                out.extend_from_slice(b"\r\n");
            }
            Framing::Length(0) | Framing::UntilClose => {}
        }
        Ok(())
    }
}
