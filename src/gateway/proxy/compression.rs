//! Which responses are compressed, and what their heads then say.

use http::header::ETAG;
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};

use crate::gateway::upstream::{Failure, UpstreamBody};
use crate::http::response::{Fields, Response};
use crate::http::{Buffered, Coding, Compressor, tokens};

/// A shorter body fits one packet anyway.
const SHORTEST: u64 = 1024;
/// Compressors may hold one part in so many of `max_buffered`. Further responses go as they are.
const PARTS_OF_THE_BUDGET: usize = 4;
/// These describe the bytes as they were.
const OUTDATED: [&str; 5] =
    ["accept-ranges", "content-digest", "content-md5", "digest", "repr-digest"];

/// The coding to apply, if any. A response that could have one says that it varies.
pub(super) fn choose(response: &mut Response<UpstreamBody>, request: &Parts) -> Option<Coding> {
    let Response { status, fields, body } = response;
    let length = fields.length().or_else(|| http_body::Body::size_hint(body).exact());
    let is_head = request.method == Method::HEAD;
    let is_suited = is_text(fields)
        && !matches!(status.as_u16(), 101 | 204 | 206)
        && fields.get("content-encoding").is_none_or(|it| it.eq_ignore_ascii_case("identity"))
        && !lists(fields, "cache-control", "no-transform")
        && (is_head || length.is_none_or(|length| length >= SHORTEST));
    let is_unchanged = *status == StatusCode::NOT_MODIFIED;
    if (is_suited || is_unchanged) && !lists(fields, "vary", "accept-encoding") {
        fields.append_static("vary", "Accept-Encoding");
    }
    (is_suited && !is_head && !is_unchanged).then(|| Coding::wanted_by(&request.headers))?
}

/// Compresses a body that `is_whole` at once. For another, it returns what will.
pub(super) fn apply(
    coding: Coding,
    response: &mut Response<UpstreamBody>,
    is_whole: bool,
    buffered: Buffered,
    max_buffered: usize,
) -> Option<Box<Compressor<Failure>>> {
    let compressor = match &mut response.body {
        UpstreamBody::Whole(data) if is_whole => {
            *data = coding.apply(data).ok().filter(|shorter| shorter.len() < data.len())?;
            None
        }
        _ => Some(Compressor::new(coding, buffered, max_buffered / PARTS_OF_THE_BUDGET)?),
    };
    let fields = &mut response.fields;
    let strong_tag = fields.get_all("etag").next().filter(|tag| !tag.starts_with(b"W/"));
    if let Some(Ok(weak)) = strong_tag.map(|tag| HeaderValue::try_from([b"W/", tag].concat())) {
        fields.remove(&["etag"]);
        fields.push(ETAG, weak);
    }
    fields.remove(&OUTDATED);
    fields.remove(&["content-length", "content-encoding"]);
    fields.append_static("content-encoding", coding.name());
    compressor
}

/// An event stream is left alone: it would hold a compressor's memory for hours.
fn is_text(fields: &Fields) -> bool {
    let stated = fields.get("content-type").unwrap_or_default();
    let media_type = stated.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    let endings = ["json", "jsonl", "json-seq", "/xml", "+xml", "javascript", "yaml", "/wasm"];
    let is_text =
        media_type.starts_with("text/") || endings.iter().any(|it| media_type.ends_with(it));
    // gRPC and Connect compress each message themselves.
    let is_framed =
        ["application/grpc", "application/connect"].iter().any(|it| media_type.starts_with(it));
    is_text && !is_framed && media_type != "text/event-stream"
}

fn lists(fields: &Fields, name: &str, token: &str) -> bool {
    fields.get_all(name).flat_map(tokens).any(|it| it.eq_ignore_ascii_case(token.as_bytes()))
}
