//! Whose API a client speaks, and how that words an error.

use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Api {
    /// Most other servers speak it too.
    OpenAi,
    Anthropic,
    Gemini,
}

impl Api {
    pub(in crate::policy) fn of(headers: &HeaderMap, path: &str) -> Self {
        let method = path.rsplit_once(':').map_or("", |(_, method)| method);
        if headers.contains_key("anthropic-version") || path.ends_with("/v1/messages") {
            Self::Anthropic
        } else if headers.contains_key("x-goog-api-key") || method.contains("Content") {
            Self::Gemini
        } else {
            Self::OpenAi
        }
    }

    /// The body that this API's SDKs take a message and a kind of error from.
    pub(crate) fn error(
        self,
        status: StatusCode,
        message: &str,
        retry_after: Option<u64>,
    ) -> Value {
        let (kind, google_status) = match status.as_u16() {
            401 => ("authentication_error", "UNAUTHENTICATED"),
            403 => ("permission_error", "PERMISSION_DENIED"),
            404 => ("not_found_error", "NOT_FOUND"),
            413 => ("request_too_large", "INVALID_ARGUMENT"),
            429 => ("rate_limit_error", "RESOURCE_EXHAUSTED"),
            503 => ("overloaded_error", "UNAVAILABLE"),
            504 => ("timeout_error", "DEADLINE_EXCEEDED"),
            500.. => ("api_error", "INTERNAL"),
            _ => ("invalid_request_error", "INVALID_ARGUMENT"),
        };
        match self {
            Self::OpenAi => {
                let code =
                    (status == StatusCode::TOO_MANY_REQUESTS).then_some("rate_limit_exceeded");
                json!({ "error": { "message": message, "type": kind, "param": null, "code": code } })
            }
            Self::Anthropic => {
                json!({ "type": "error", "error": { "type": kind, "message": message } })
            }
            Self::Gemini => {
                let details = Vec::from_iter(retry_after.map(|seconds| {
                    json!({ "@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": format!("{seconds}s") })
                }));
                let code = status.as_u16();
                json!({ "error": { "code": code, "message": message, "status": google_status, "details": details } })
            }
        }
    }
}
