//! The admin listener's responses.

use bytes::Bytes;
use http::header::{self, HeaderName, HeaderValue};
use http::{Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};

type Body = UnsyncBoxBody<Bytes, std::io::Error>;
pub(super) type Answer = Response<Body>;
pub(super) type Outcome = Result<Answer, Problem>;

pub(super) fn content(
    status: StatusCode,
    media_type: &'static str,
    body: impl Into<Bytes>,
) -> Answer {
    with_body(
        status,
        media_type,
        Full::new(body.into()).map_err(|never| match never {}).boxed_unsync(),
    )
}

pub(super) fn with_body(status: StatusCode, media_type: &'static str, body: Body) -> Answer {
    let mut answer = Response::new(body);
    *answer.status_mut() = status;
    let headers = answer.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    // Answers hold clients' text, which no browser may take for a page.
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    answer
}

pub(super) fn json(status: StatusCode, body: &Value) -> Answer {
    content(status, "application/json", format!("{body}\n"))
}

pub(super) fn ok(body: &Value) -> Outcome {
    Ok(json(StatusCode::OK, body))
}

/// Why a request was not carried out.
pub(super) struct Problem {
    status: StatusCode,
    detail: String,
    /// The part of the request that is at fault.
    field: Option<String>,
    header: Option<Box<(HeaderName, HeaderValue)>>,
}

impl Problem {
    pub(super) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), field: None, header: None }
    }

    pub(super) fn bad(field: &str, detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail).in_field(field)
    }

    pub(super) fn not_found(field: &str, detail: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail).in_field(field)
    }

    pub(super) fn only(methods: &'static str) -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, format!("use one of {methods}"))
            .with_header(header::ALLOW, methods)
    }

    pub(super) fn in_field(self, field: &str) -> Self {
        Self { field: Some(field.into()), ..self }
    }

    pub(super) fn with_header(self, name: HeaderName, value: &'static str) -> Self {
        Self { header: Some(Box::new((name, HeaderValue::from_static(value)))), ..self }
    }

    pub(super) fn into_answer(self) -> Answer {
        let mut body = json!({ "error": self.status.canonical_reason(), "detail": self.detail });
        if let Some(field) = self.field {
            body["field"] = field.into();
        }
        let mut answer = json(self.status, &body);
        answer.headers_mut().extend(self.header.map(|header| *header));
        answer
    }
}
