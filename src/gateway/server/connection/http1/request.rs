//! Reads a request's head. Any doubt about where the request ends is an error.

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes, BytesMut};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Uri, Version, header};

use crate::gateway::upstream::Decoder;
use crate::http::{LARGEST_HEAD, MAX_HEADERS, content_length, tokens};

/// Why a head cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Flaw {
    pub(super) status: StatusCode,
    pub(super) detail: &'static str,
}

const fn bad(detail: &'static str) -> Flaw {
    Flaw { status: StatusCode::BAD_REQUEST, detail }
}

const NOT_HTTP: Flaw = bad("the request is not HTTP/1");
const BAD_FIELD: Flaw = bad("a header is malformed");
const TOO_LARGE: Flaw = Flaw {
    status: StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
    detail: "the head is over 64 KiB or has over 256 fields",
};

/// What a request says of its own body, and asks of the response's framing.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Terms {
    pub(super) body: Decoder,
    pub(super) is_1_0: bool,
    pub(super) wants_head_only: bool,
    pub(super) keeps_alive: bool,
    pub(super) awaits_continue: bool,
    pub(super) takes_trailers: bool,
}

/// Splits off a head once it is whole. `scanned` keeps a head that trickles in from being searched
/// again and again.
pub(super) fn take_head(buffer: &mut BytesMut, scanned: &mut usize) -> Option<Result<Bytes, Flaw>> {
    // Some clients end a body with a line break that its length leaves out.
    buffer.advance(buffer.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count());
    if buffer.is_empty() {
        *buffer = BytesMut::new();
        return None;
    }
    let from = std::mem::take(scanned);
    let mut line_ends = memchr::memchr_iter(b'\n', &buffer[from..]).map(|at| from + at);
    match line_ends.find(|at| matches!(buffer[..*at], [.., b'\n'] | [.., b'\n', b'\r'])) {
        Some(end) if end >= LARGEST_HEAD => Some(Err(TOO_LARGE)),
        Some(end) if end + 1 == buffer.len() => Some(Ok(std::mem::take(buffer).freeze())),
        Some(end) => Some(Ok(buffer.split_to(end + 1).freeze())),
        None if buffer.len() >= LARGEST_HEAD => Some(Err(TOO_LARGE)),
        // What is no HTTP at all, such as TLS, would never send a blank line.
        None if from == 0 && is_hopeless(buffer) => Some(Err(NOT_HTTP)),
        None => {
            *scanned = buffer.len();
            None
        }
    }
}

fn is_hopeless(start: &[u8]) -> bool {
    let outcome = httparse::Request::new(&mut []).parse(start);
    outcome.is_err_and(|error| error != httparse::Error::TooManyHeaders)
}

/// The values share the bytes of the head.
pub(super) fn parse(bytes: &Bytes) -> Result<(Parts, Terms), Flaw> {
    let mut slots = [const { MaybeUninit::uninit() }; MAX_HEADERS];
    let mut parsed = httparse::Request::new(&mut []);
    match parsed.parse_with_uninit_headers(bytes, &mut slots) {
        Ok(httparse::Status::Complete(length)) if length == bytes.len() => {}
        Err(httparse::Error::TooManyHeaders) => return Err(TOO_LARGE),
        Err(httparse::Error::HeaderName | httparse::Error::HeaderValue) => return Err(BAD_FIELD),
        _ => return Err(NOT_HTTP),
    }
    let (mut head, ()) = Request::new(()).into_parts();
    let target = bytes.slice_ref(parsed.path.unwrap_or_default().as_bytes());
    head.uri =
        Uri::from_maybe_shared(target).map_err(|_| bad("the request's target is malformed"))?;
    head.method =
        Method::from_bytes(parsed.method.unwrap_or_default().as_bytes()).map_err(|_| NOT_HTTP)?;
    let is_1_0 = parsed.version == Some(0);
    head.version = if is_1_0 { Version::HTTP_10 } else { Version::HTTP_11 };
    head.headers = HeaderMap::with_capacity(parsed.headers.len());

    let mut said = Said::default();
    for field in parsed.headers.iter() {
        let name = HeaderName::from_bytes(field.name.as_bytes()).map_err(|_| BAD_FIELD)?;
        if said.note(&name, field.value)? {
            let value = HeaderValue::from_maybe_shared(bytes.slice_ref(field.value));
            head.headers.try_append(name, value.map_err(|_| BAD_FIELD)?).map_err(|_| TOO_LARGE)?;
        }
    }
    if said.is_chunked && is_1_0 {
        return Err(bad("HTTP/1.0 has no Transfer-Encoding"));
    }
    // The chunks count. A proxy in front may have gone by the length, so nothing after is trusted.
    let is_ambiguous = said.is_chunked && said.length.is_some();
    if is_ambiguous {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    let terms = Terms {
        body: if said.is_chunked {
            Decoder::ChunkSize
        } else {
            Decoder::Length(said.length.unwrap_or(0))
        },
        is_1_0,
        wants_head_only: head.method == Method::HEAD,
        keeps_alive: !is_ambiguous && !said.closes && (!is_1_0 || said.stays),
        awaits_continue: said.awaits_continue && !is_1_0,
        takes_trailers: said.takes_trailers,
    };
    Ok((head, terms))
}

#[derive(Default)]
struct Said {
    length: Option<u64>,
    is_chunked: bool,
    closes: bool,
    stays: bool,
    awaits_continue: bool,
    takes_trailers: bool,
}

impl Said {
    /// Takes note of a field, and says whether it is kept.
    fn note(&mut self, name: &HeaderName, value: &[u8]) -> Result<bool, Flaw> {
        let lists = |word: &[u8]| tokens(value).any(|token| token.eq_ignore_ascii_case(word));
        if name == header::CONTENT_LENGTH {
            let length = content_length(value);
            return match std::mem::replace(&mut self.length, length) {
                None if length.is_some() => Ok(true),
                Some(earlier) if Some(earlier) == length => Ok(false),
                _ => Err(bad("Content-Length is malformed or contradicts itself")),
            };
        } else if name == header::TRANSFER_ENCODING {
            if std::mem::replace(&mut self.is_chunked, true)
                || !value.eq_ignore_ascii_case(b"chunked")
            {
                return Err(bad("the only Transfer-Encoding supported is chunked"));
            }
        } else if name == header::CONNECTION {
            self.closes |= lists(b"close");
            self.stays |= lists(b"keep-alive");
        } else if name == header::EXPECT {
            self.awaits_continue |= lists(b"100-continue");
        } else if name == header::TE {
            self.takes_trailers |= lists(b"trailers");
        }
        Ok(true)
    }
}
