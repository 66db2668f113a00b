//! The framing of bodies: reads a response's, and writes a request's.

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body::Frame;
use httparse::Status;

use crate::http::{LARGEST_HEAD, MAX_HEADERS, is_hop_by_hop, write_field};

const LONGEST_SIZE_LINE: usize = 4096;
const BAD_CHUNK: &str = "its chunked body is malformed";

/// What comes next. The default is a body that is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Decoder {
    Length(u64),
    UntilClose,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
}

impl Default for Decoder {
    fn default() -> Self {
        Self::Length(0)
    }
}

pub(super) enum Step {
    Frame(Frame<Bytes>),
    NeedsMore,
    End,
}

impl Decoder {
    pub(super) fn remaining(self) -> Option<u64> {
        if let Self::Length(length) = self { Some(length) } else { None }
    }

    pub(super) fn note_close(&mut self) -> Result<(), &'static str> {
        if *self != Self::UntilClose {
            return Err("it closed in the middle of a response");
        }
        *self = Self::default();
        Ok(())
    }

    pub(super) fn step(&mut self, buffer: &mut BytesMut) -> Result<Step, &'static str> {
        loop {
            match self {
                Self::Length(0) => return Ok(Step::End),
                Self::Chunk(0) => *self = Self::ChunkEnd,
                _ if buffer.is_empty() => return Ok(Step::NeedsMore),
                Self::UntilClose => return Ok(Step::Frame(Frame::data(buffer.split().freeze()))),
                Self::Length(left) | Self::Chunk(left) => {
                    let count = (*left).min(buffer.len() as u64);
                    *left -= count;
                    return Ok(Step::Frame(Frame::data(buffer.split_to(count as usize).freeze())));
                }
                Self::ChunkEnd if buffer.len() < 2 => return Ok(Step::NeedsMore),
                Self::ChunkEnd if buffer.starts_with(b"\r\n") => {
                    buffer.advance(2);
                    *self = Self::ChunkSize;
                }
                Self::ChunkEnd => return Err(BAD_CHUNK),
                // httparse takes a line with no digits for the last chunk.
                Self::ChunkSize if !buffer[0].is_ascii_hexdigit() => return Err(BAD_CHUNK),
                Self::ChunkSize => match httparse::parse_chunk_size(buffer) {
                    Ok(Status::Complete((line, _)))
                        if line > LONGEST_SIZE_LINE || buffer[..line - 1].contains(&b'\n') =>
                    {
                        return Err(BAD_CHUNK);
                    }
                    Ok(Status::Complete((line, size))) => {
                        buffer.advance(line);
                        *self = if size == 0 { Self::Trailers } else { Self::Chunk(size) };
                    }
                    Ok(Status::Partial) if buffer.len() < LONGEST_SIZE_LINE => {
                        return Ok(Step::NeedsMore);
                    }
                    _ => return Err(BAD_CHUNK),
                },
                Self::Trailers => {
                    let Some(trailers) = take_trailers(buffer)? else { return Ok(Step::NeedsMore) };
                    *self = Self::default();
                    if !trailers.is_empty() {
                        return Ok(Step::Frame(Frame::trailers(trailers)));
                    }
                }
            }
        }
    }
}

fn take_trailers(buffer: &mut BytesMut) -> Result<Option<HeaderMap>, &'static str> {
    let mut trailers = HeaderMap::new();
    if buffer.starts_with(b"\r\n") {
        buffer.advance(2);
        return Ok(Some(trailers));
    }
    let Some(length) = memchr::memmem::find(buffer, b"\r\n\r\n").map(|end| end + 4) else {
        return if buffer.len() < LARGEST_HEAD { Ok(None) } else { Err(BAD_CHUNK) };
    };
    let mut slots = vec![httparse::EMPTY_HEADER; MAX_HEADERS];
    // httparse also ends at a bare line feed, where another reader of these bytes would go on.
    let fields = match httparse::parse_headers(buffer, &mut slots) {
        Ok(Status::Complete((read, fields))) if read == length && length <= LARGEST_HEAD => fields,
        _ => return Err(BAD_CHUNK),
    };
    for field in fields {
        let name = HeaderName::from_bytes(field.name.as_bytes()).map_err(|_| BAD_CHUNK)?;
        if !is_hop_by_hop(&name) {
            trailers.append(name, HeaderValue::from_bytes(field.value).map_err(|_| BAD_CHUNK)?);
        }
    }
    buffer.advance(length);
    Ok(Some(trailers))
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
