//! Reads a response's head. Any doubt about where the response ends is an error.

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes, BytesMut};
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Response, StatusCode};
use smallvec::SmallVec;

use super::body::Decoder;
use crate::upstream::{LARGEST_HEAD, MOST_HEADERS};

/// Room for the rate-limit headers, so that adding them does not move the others.
const SPARE_HEADERS: usize = 4;

#[derive(Clone, Copy, Default)]
pub(super) struct Asked {
    pub(super) head_only: bool,
    pub(super) upgrade: bool,
}

pub(super) enum Parsed {
    Partial,
    /// A 1xx, which has been skipped.
    Interim,
    Final {
        head: Response<()>,
        decoder: Decoder,
        keeps_alive: bool,
    },
}

/// The fields that always describe one connection only.
pub(crate) fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    )
}

/// The items of a comma-separated value.
pub(crate) fn tokens(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii).filter(|token| !token.is_empty())
}

/// Digits alone, as any reader of the header would take them.
pub(crate) fn content_length(value: &[u8]) -> Option<u64> {
    let digits = str::from_utf8(value).ok().filter(|text| !text.starts_with(['+', '-']))?;
    digits.parse::<i64>().ok()?.try_into().ok()
}

pub(super) fn parse(buffer: &mut BytesMut, asked: Asked) -> Result<Parsed, &'static str> {
    if buffer.is_empty() {
        return Ok(Parsed::Partial);
    }
    let mut slots = [const { MaybeUninit::uninit() }; MOST_HEADERS];
    let mut parsed = httparse::Response::new(&mut []);
    let config = httparse::ParserConfig::default();
    let length = match config.parse_response_with_uninit_headers(&mut parsed, buffer, &mut slots) {
        Ok(httparse::Status::Complete(length)) if length <= LARGEST_HEAD => length,
        Ok(httparse::Status::Partial) if buffer.len() < LARGEST_HEAD => return Ok(Parsed::Partial),
        Ok(_) | Err(httparse::Error::TooManyHeaders) => {
            return Err("its response's head is too large");
        }
        Err(_) => return Err("its response is not HTTP/1"),
    };
    let status = parsed.code.and_then(|code| StatusCode::from_u16(code).ok());
    let status = status.ok_or("its response has no valid status")?;
    let switches = status == StatusCode::SWITCHING_PROTOCOLS;
    if switches && !asked.upgrade {
        return Err("it switched protocols unasked");
    }
    if status.is_informational() && !switches {
        buffer.advance(length);
        return Ok(Parsed::Interim);
    }

    // The values share one copy of the head, which leaves the buffer free for the next read.
    let copy = Bytes::copy_from_slice(&buffer[..length]);
    let mut framing = Framing::default();
    let mut headers = HeaderMap::with_capacity(parsed.headers.len() + SPARE_HEADERS);
    for field in parsed.headers.iter() {
        let name = HeaderName::from_bytes(field.name.as_bytes()).map_err(|_| BAD_FIELD)?;
        if framing.note(&name, field.value)? || (switches && name == header::UPGRADE) {
            let start = field.value.as_ptr().addr().saturating_sub(buffer.as_ptr().addr());
            let value = copy.get(start..start + field.value.len()).unwrap_or_default();
            let value = HeaderValue::from_maybe_shared(copy.slice_ref(value));
            headers.append(name, value.map_err(|_| BAD_FIELD)?);
        }
    }
    for name in framing.named.iter().filter_map(|name| str::from_utf8(name).ok()) {
        headers.remove(name);
    }
    let (decoder, is_sound) = framing.decoder(status, asked, parsed.version == Some(1))?;
    let keeps_alive = is_sound && !framing.closes && (parsed.version == Some(1) || framing.stays);
    if switches {
        headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
    }
    if switches || status == StatusCode::NO_CONTENT {
        headers.remove(header::CONTENT_LENGTH);
    }
    drop(framing);
    buffer.advance(length);
    let mut head = Response::new(());
    (*head.status_mut(), *head.headers_mut()) = (status, headers);
    Ok(Parsed::Final { head, decoder, keeps_alive })
}

const BAD_FIELD: &str = "its response has a malformed header";

#[derive(Default)]
struct Framing<'a> {
    length: Option<u64>,
    is_chunked: bool,
    closes: bool,
    stays: bool,
    /// The fields that `Connection` claims for this connection.
    named: SmallVec<[&'a [u8]; 2]>,
}

impl<'a> Framing<'a> {
    /// Takes note of a field, and says whether it is passed on.
    fn note(&mut self, name: &HeaderName, value: &'a [u8]) -> Result<bool, &'static str> {
        if name == header::CONTENT_LENGTH {
            let length = content_length(value);
            return match std::mem::replace(&mut self.length, length) {
                None if length.is_some() => Ok(true),
                Some(earlier) if Some(earlier) == length => Ok(false),
                _ => Err("its Content-Length is malformed or contradicts itself"),
            };
        } else if name == header::TRANSFER_ENCODING {
            if std::mem::replace(&mut self.is_chunked, true)
                || !value.eq_ignore_ascii_case(b"chunked")
            {
                return Err("it uses a Transfer-Encoding other than chunked");
            }
        } else if name == header::CONNECTION {
            for token in tokens(value) {
                if token.eq_ignore_ascii_case(b"close") {
                    self.closes = true;
                } else if token.eq_ignore_ascii_case(b"keep-alive") {
                    self.stays = true;
                } else if !token.eq_ignore_ascii_case(b"upgrade") {
                    self.named.push(token);
                }
            }
        }
        Ok(!is_hop_by_hop(name))
    }

    /// How to read the body, and whether the connection can be trusted afterwards.
    fn decoder(
        &self,
        status: StatusCode,
        asked: Asked,
        is_1_1: bool,
    ) -> Result<(Decoder, bool), &'static str> {
        if self.is_chunked && (self.length.is_some() || !is_1_1) {
            return Err("its response has two ways to end");
        }
        let announces_body = self.is_chunked || self.length.is_some_and(|length| length > 0);
        Ok(match (status.as_u16(), self.length) {
            // Some servers do send the body that they announce here.
            (101 | 204, _) => (Decoder::default(), !announces_body),
            (304, _) => (Decoder::default(), true),
            _ if asked.head_only => (Decoder::default(), true),
            (_, Some(length)) => (Decoder::Length(length), true),
            _ if self.is_chunked => (Decoder::ChunkSize, true),
            _ => (Decoder::UntilClose, false),
        })
    }
}
