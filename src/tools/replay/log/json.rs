//! The gateway's own JSON format.

use std::borrow::Cow;

use jiff::fmt::temporal::DateTimeParser;
use serde::Deserialize;

use super::entry::{self, Entry, Format, Texts, Unreadable};
use crate::policy::Scheme;

/// Bytes, so that a stray one does not lose the line. serde borrows a `Cow` only when it is a whole
/// field, and not in an `Option`.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, [u8]>);

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Line<'a> {
    time: Option<Text<'a>>,
    client: Option<Text<'a>>,
    method: Option<Text<'a>>,
    scheme: Option<Text<'a>>,
    host: Option<Text<'a>>,
    path: Option<Text<'a>>,
    status: Option<u16>,
    consumer: Option<Text<'a>>,
    plan: Option<Text<'a>>,
    user_agent: Option<Text<'a>>,
    fingerprint: Option<Text<'a>>,
    header_order: Option<Text<'a>>,
    asn: Option<u32>,
    country: Option<Text<'a>>,
    client_cert: Option<Text<'a>>,
}

pub(super) fn parse(line: &[u8]) -> Result<Entry, Unreadable> {
    let line: Line = serde_json::from_slice(line)
        .map_err(|error| if error.is_eof() { Unreadable::Cut } else { Unreadable::Format })?;
    let time = entry::nanos(DateTimeParser::new().parse_timestamp(bytes(&line.time)).ok())?;
    let client = entry::address(bytes(&line.client)).ok_or(Unreadable::Client)?;
    let [method, path, host, consumer, plan] =
        [&line.method, &line.path, &line.host, &line.consumer, &line.plan].map(bytes);
    if method.is_empty() || path.is_empty() {
        return Err(Unreadable::Request);
    }
    let mut digits = itoa::Buffer::new();
    let asn = line.asn.map_or("", |asn| digits.format(asn)).as_bytes();
    let [agent, fingerprint, order, country] =
        [&line.user_agent, &line.fingerprint, &line.header_order, &line.country].map(bytes);
    Ok(Entry {
        time,
        client,
        status: line.status.ok_or(Unreadable::Status)?,
        format: Format::Json,
        scheme: str::from_utf8(bytes(&line.scheme)).ok().and_then(Scheme::named),
        texts: Texts::new([
            method,
            path,
            host,
            consumer,
            plan,
            b"",
            agent,
            b"",
            fingerprint,
            order,
            asn,
            country,
            bytes(&line.client_cert),
        ])?,
    })
}

fn bytes<'t>(text: &'t Option<Text>) -> &'t [u8] {
    text.as_ref().map_or(b"", |text| &text.0)
}
