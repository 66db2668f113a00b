//! A request as a server span, by OpenTelemetry's conventions for HTTP.
//!
//! It has no query, key, cookie or body, and of the headers only the user agent.

use http::header::USER_AGENT;
use http::{StatusCode, Version};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::{Span, SpanFlags, Status, status};

use super::traceparent::{TRACESTATE, TraceParent};
use crate::gateway::clock;
use crate::gateway::telemetry::outcome::Outcome;
use crate::limit::{Nanos, SECOND};
use crate::policy::{Attribute, PathPattern, Scope, Target};

/// A client's text is cut off here.
const LONGEST_TEXT: usize = 512;
const KNOWN_METHODS: [&str; 10] =
    ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "QUERY", "TRACE"];

/// What became of a request.
pub(crate) struct Ending<'a> {
    pub(crate) outcome: Outcome,
    pub(crate) status: Option<StatusCode>,
    pub(crate) limit: Option<&'a str>,
    /// None if its limits never decided.
    pub(crate) waited: Option<Nanos>,
}

pub(super) fn of(
    (own, parent): (TraceParent, Option<TraceParent>),
    began: Nanos,
    scope: Scope,
    target: Option<&Target>,
    ending: Ending,
    hides_path: bool,
) -> Span {
    let (head, ended) = (scope.request.head, clock::now());
    let method = KNOWN_METHODS.into_iter().find(|known| head.method == *known);
    let template =
        target.map(|it| &it.route.path).filter(|it| !matches!(it, PathPattern::Regex(_)));
    let template = template.map(PathPattern::text);
    let error = match (ending.outcome, ending.status) {
        (outcome, _) if outcome.is_cut() => Some(outcome.name().to_owned()),
        (_, status) => status.filter(StatusCode::is_server_error).map(|it| it.as_str().to_owned()),
    };
    let version = match head.version {
        Version::HTTP_10 => "1.0",
        Version::HTTP_2 => "2",
        _ => "1.1",
    };
    let of_request =
        |attribute: Attribute| text(attribute.value(scope).filter(|it| !it.is_empty())?);
    let port = scope.request.authority.rsplit_once(':').and_then(|(_, it)| it.parse::<u16>().ok());
    let unfinished = (ending.outcome == Outcome::Abandoned).then(|| ended.saturating_sub(began));
    let waited = ending.waited.or(unfinished).unwrap_or(0);
    // What follows a `;` may name a session.
    let path = head.uri.path().split(';').next();
    let attributes = [
        ("http.request.method", text(method.unwrap_or("_OTHER"))),
        (
            "http.request.method_original",
            of_request(Attribute::Method).filter(|_| method.is_none()),
        ),
        ("url.scheme", of_request(Attribute::Scheme)),
        ("url.path", if hides_path { template.and_then(text) } else { path.and_then(text) }),
        ("http.route", template.and_then(text)),
        ("http.response.status_code", ending.status.map(|it| Value::IntValue(it.as_u16().into()))),
        ("error.type", error.as_ref().and_then(text)),
        ("server.address", of_request(Attribute::Host)),
        ("server.port", port.map(|port| Value::IntValue(port.into()))),
        ("client.address", of_request(Attribute::Ip)),
        ("network.peer.address", text(&scope.request.peer.text)),
        ("network.protocol.version", text(version)),
        ("user_agent.original", head.headers.get(USER_AGENT).and_then(text)),
        ("sluicegate.route", of_request(Attribute::Route)),
        ("sluicegate.decision", text(ending.outcome.name())),
        ("sluicegate.limit", ending.limit.and_then(text)),
        ("sluicegate.wait_seconds", Some(Value::DoubleValue(waited as f64 / SECOND as f64))),
    ];
    let state = head.headers.get_all(&TRACESTATE).into_iter().filter_map(|it| it.to_str().ok());
    let state = Some(Vec::from_iter(state).join(",")).filter(|it| it.len() <= LONGEST_TEXT);
    let is_remote = parent.map_or(0, |_| SpanFlags::ContextIsRemoteMask as u32);
    Span {
        trace_id: own.trace_id.into(),
        span_id: own.span_id.into(),
        parent_span_id: parent.map(|it| it.span_id.into()).unwrap_or_default(),
        trace_state: parent.and(state).unwrap_or_default(),
        flags: u32::from(own.flags) | SpanFlags::ContextHasIsRemoteMask as u32 | is_remote,
        name: Vec::from_iter([method.unwrap_or("HTTP")].into_iter().chain(template)).join(" "),
        kind: SpanKind::Server.into(),
        start_time_unix_nano: began,
        end_time_unix_nano: ended,
        attributes: attributes
            .into_iter()
            .filter_map(|(key, it)| Some(attribute(key, it?)))
            .collect(),
        status: error
            .map(|_| Status { code: status::StatusCode::Error.into(), ..Status::default() }),
        ..Span::default()
    }
}

fn text(bytes: impl AsRef<[u8]>) -> Option<Value> {
    let start = bytes.as_ref().chunks(LONGEST_TEXT).next()?;
    Some(Value::StringValue(String::from_utf8_lossy(start).into()))
}

pub(super) fn attribute(key: &str, value: Value) -> KeyValue {
    KeyValue {
        key: key.into(),
        value: Some(AnyValue { value: Some(value) }),
        ..KeyValue::default()
    }
}
