//! The JSON line. `replay` reads it, so its fields are a promise.

use http::HeaderName;
use http::header::USER_AGENT;

use super::entry::{Entry, protocol};
use super::text::{self, LONGEST_PATH, LONGEST_TEXT, Second, cut};
use crate::gateway::clock;
use crate::limit::{MILLISECOND, Unit, Units};
use crate::policy::{Attribute, Policy, Scope};

static TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");

thread_local! {
    static SECOND: Second<19> = const { Second::new() };
}

pub(super) fn write(
    out: &mut Vec<u8>,
    policy: &Policy,
    scope: Scope,
    entry: &Entry,
    limit: Option<&str>,
) {
    let head = scope.request.head;
    let attribute = |out: &mut Vec<u8>, before: &[u8], attribute: Attribute| {
        out.extend_from_slice(before);
        string(out, cut(&attribute.value(scope).unwrap_or_default(), LONGEST_TEXT));
    };
    out.extend_from_slice(b"{\"time\":\"");
    out.extend_from_slice(&SECOND.with(|second| second.text(entry.arrived, "%Y-%m-%dT%H:%M:%S")));
    text::thousandths(out, entry.arrived / MILLISECOND);
    attribute(out, b"Z\",\"client\":", Attribute::Ip);
    attribute(out, b",\"method\":", Attribute::Method);
    attribute(out, b",\"scheme\":", Attribute::Scheme);
    attribute(out, b",\"host\":", Attribute::Host);
    // As it was sent, so that a replay reads it as the gateway did.
    field(out, b",\"path\":", cut(head.uri.path().as_bytes(), LONGEST_PATH));
    field(out, b",\"protocol\":", protocol(head.version).as_bytes());
    out.extend_from_slice(b",\"status\":");
    text::number(out, entry.status.into());
    out.extend_from_slice(b",\"bytes\":");
    text::number(out, entry.bytes);
    out.extend_from_slice(b",\"duration_ms\":");
    text::milliseconds(out, clock::now().saturating_sub(entry.arrived));

    field_or_null(out, b",\"route\":", scope.route.map(|(name, _)| name));
    field(out, b",\"decision\":", entry.outcome.name().as_bytes());
    field_or_null(out, b",\"limit\":", limit);
    out.extend_from_slice(b",\"wait_ms\":");
    text::milliseconds(out, entry.waited.unwrap_or(0));
    attribute(out, b",\"request_id\":", Attribute::RequestId);
    if entry.used != Units::default() {
        units(out, entry.used);
    }
    if scope.route.is_some() && scope.request.has_known_consumer() {
        attribute(out, b",\"consumer\":", Attribute::Consumer);
        attribute(out, b",\"plan\":", Attribute::Plan);
    }
    if let Some(cert) = &scope.request.peer.client_cert {
        field(out, b",\"client_cert\":", cert.name.as_bytes());
    }
    if let Some(agent) = head.headers.get(USER_AGENT) {
        field(out, b",\"user_agent\":", cut(agent.as_bytes(), LONGEST_TEXT));
    }
    if let Some(fingerprint) = Attribute::Fingerprint.value(scope) {
        field(out, b",\"fingerprint\":", &fingerprint);
    }
    if policy.uses_header_order
        && let Some(order) = Attribute::HeaderOrder.value(scope)
    {
        field(out, b",\"header_order\":", &order);
    }
    if let Some(asn) = Attribute::Asn.value(scope) {
        out.extend_from_slice(b",\"asn\":");
        out.extend_from_slice(&asn);
    }
    if let Some(country) = Attribute::Country.value(scope) {
        field(out, b",\"country\":", &country);
    }
    let of_caller = || trace_id(head.headers.get(&TRACEPARENT)?.as_bytes());
    if let Some(id) = entry.trace_id.as_deref().or_else(of_caller) {
        field(out, b",\"trace_id\":", id);
    }
    out.extend_from_slice(b"}\n");
}

fn units(out: &mut Vec<u8>, used: Units) {
    let mut before = &b",\"units\":{"[..];
    let all = [("cost", Unit::Requests)].into_iter().chain(Unit::METERED.map(|it| (it.name(), it)));
    for (name, unit) in all.filter(|(_, unit)| used[*unit] > 0) {
        out.extend_from_slice(std::mem::replace(&mut before, b","));
        string(out, name.as_bytes());
        out.push(b':');
        text::number(out, used[unit]);
    }
    out.push(b'}');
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
