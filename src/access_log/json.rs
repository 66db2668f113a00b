//! The gateway's own JSON format.

use std::borrow::Cow;

use serde::Deserialize;

use super::entry::{self, Entry, Format, Texts, Unreadable};
use crate::policy::Scheme;

/// serde borrows a `Cow` only when it is a whole field, and not in an `Option`.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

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
}

pub(super) fn parse(line: &[u8], with_headers: bool) -> Result<Entry, Unreadable> {
    let text = String::from_utf8_lossy(line);
    let line: Line = serde_json::from_str(&text)
        .map_err(|error| if error.is_eof() { Unreadable::Cut } else { Unreadable::Format })?;
    let time = entry::nanos(line.time.as_ref().and_then(|time| time.0.parse().ok()))?;
    let client = entry::address(bytes(&line.client)).ok_or(Unreadable::Client)?;
    let [method, path, host, consumer, plan] =
        [&line.method, &line.path, &line.host, &line.consumer, &line.plan].map(bytes);
    if method.is_empty() || path.is_empty() {
        return Err(Unreadable::Request);
    }
    let agent = if with_headers { bytes(&line.user_agent) } else { b"" };
    Ok(Entry {
        time,
        client,
        status: line.status.ok_or(Unreadable::Status)?,
        format: Format::Json,
        scheme: line.scheme.as_ref().and_then(|scheme| Scheme::named(&scheme.0)),
        texts: Texts::new([method, path, host, consumer, plan, b"", agent, b""])?,
    })
}

fn bytes<'t>(text: &'t Option<Text>) -> &'t [u8] {
    text.as_ref().map_or(b"", |text| text.0.as_bytes())
}
