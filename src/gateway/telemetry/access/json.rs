//! The JSON line. `replay` reads it, so its fields are a promise.

use http::HeaderName;
use http::header::USER_AGENT;

use super::Facts;
use super::text::{self, LONGEST_PATH, LONGEST_TEXT, Second, cut};
use crate::limit::MILLISECOND;

static TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");

thread_local! {
    static SECOND: Second<19> = const { Second::new() };
}

/// Returns where the size goes, and where the outcome begins.
pub(super) fn write(out: &mut Vec<u8>, facts: &Facts, status: u16) -> (usize, usize) {
    let (head, request) = (facts.head, facts.target.map(|target| &target.request));
    out.extend_from_slice(b"{\"time\":\"");
    out.extend_from_slice(&SECOND.with(|second| second.text(facts.arrived, "%Y-%m-%dT%H:%M:%S")));
    text::thousandths(out, facts.arrived / MILLISECOND);
    out.extend_from_slice(b"Z\",\"client\":\"");
    facts.write_client(out);
    field(out, b"\",\"method\":", cut(head.method.as_str().as_bytes(), LONGEST_TEXT));
    out.extend_from_slice(b",\"scheme\":\"");
    let (scheme, host) = match request {
        Some(request) => (request.scheme, request.host().into()),
        None => facts.policy.scheme_and_host_of(head, facts.peer),
    };
    out.extend_from_slice(scheme.name().as_bytes());
    field(out, b"\",\"host\":", cut(host.as_bytes(), LONGEST_TEXT));
    field(out, b",\"path\":", cut(head.uri.path().as_bytes(), LONGEST_PATH));
    out.extend_from_slice(b",\"protocol\":\"");
    out.extend_from_slice(facts.protocol().as_bytes());
    out.extend_from_slice(b"\",\"status\":");
    text::number(out, status.into());
    out.extend_from_slice(b",\"bytes\":");
    let gap = out.len();

    field_or_null(out, b",\"route\":", facts.route());
    out.extend_from_slice(b",\"decision\":\"");
    let outcome = out.len();
    out.extend_from_slice(facts.outcome.name().as_bytes());
    field_or_null(out, b"\",\"limit\":", facts.limit_name());
    out.extend_from_slice(b",\"wait_ms\":");
    text::milliseconds(out, facts.waited.unwrap_or(0));
    if let Some((consumer, plan)) = request.and_then(|request| request.known_consumer()) {
        field(out, b",\"consumer\":", cut(consumer.as_bytes(), LONGEST_TEXT));
        field(out, b",\"plan\":", cut(plan.as_bytes(), LONGEST_TEXT));
    }
    if let Some(agent) = head.headers.get(USER_AGENT) {
        field(out, b",\"user_agent\":", cut(agent.as_bytes(), LONGEST_TEXT));
    }
    if let Some(id) = head.headers.get(&TRACEPARENT).and_then(|line| trace_id(line.as_bytes())) {
        field(out, b",\"trace_id\":", id);
    }
    out.extend_from_slice(b"}\n");
    (gap, outcome)
}

#[inline]
fn field_or_null<const N: usize>(out: &mut Vec<u8>, before: &[u8; N], value: Option<&str>) {
    out.extend_from_slice(before);
    match value {
        Some(value) => string(out, value.as_bytes()),
        None => out.extend_from_slice(b"null"),
    }
}

#[inline]
fn field<const N: usize>(out: &mut Vec<u8>, before: &[u8; N], value: &[u8]) {
    out.extend_from_slice(before);
    string(out, value);
}

/// All but printable ASCII is escaped, so that no line can steer a terminal.
fn string(out: &mut Vec<u8>, value: &[u8]) {
    out.push(b'"');
    if text::is_plain(value) {
        out.extend_from_slice(value);
    } else {
        for unit in String::from_utf8_lossy(value).encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte) if text::is_plain_byte(byte) => out.push(byte),
                Ok(byte @ (b'"' | b'\\')) => out.extend_from_slice(&[b'\\', byte]),
                _ => out.extend_from_slice(format!("\\u{unit:04x}").as_bytes()),
            }
        }
    }
    out.push(b'"');
}

/// The second field of `00-TRACE-PARENT-FLAGS`.
fn trace_id(traceparent: &[u8]) -> Option<&[u8]> {
    let id = traceparent.get(2..36)?.strip_prefix(b"-")?.strip_suffix(b"-")?;
    id.iter().all(u8::is_ascii_hexdigit).then_some(id)
}
