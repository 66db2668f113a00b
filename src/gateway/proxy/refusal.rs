//! Every way in which the gateway says no.

use std::io::ErrorKind;

use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Method, StatusCode};

use super::answers;
use crate::gateway::admission::Declined;
use crate::gateway::upstream::{Failure, UpstreamBody};
use crate::http::BodyError;
use crate::http::response::Response;
use crate::limit::Denial;
use crate::policy::{KeyPart, Policy, Rejection, Target};

#[derive(Clone, Copy)]
pub(super) enum Refusal {
    Unreadable(StatusCode, &'static str),
    Malformed(&'static str),
    ClientLeft,
    MissingKey(usize),
    Banned,
    Forbidden,
    NoRoute,
    BodyStalled,
    BodyTooLarge,
    OverLimit(Denial),
    UpstreamPaused { retry_after: u64 },
    TooManyWaiting,
    Overloaded { retry_after: u64 },
    StoreUnavailable,
    NoHealthyServer,
    UpstreamBroken,
    UpstreamSlow,
}

impl Refusal {
    pub(super) fn status(self, policy: &Policy) -> StatusCode {
        match self {
            Self::Unreadable(status, _) => status,
            Self::Malformed(_) | Self::ClientLeft => StatusCode::BAD_REQUEST,
            Self::MissingKey(_) => StatusCode::UNAUTHORIZED,
            Self::Banned | Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NoRoute => StatusCode::NOT_FOUND,
            Self::BodyStalled => StatusCode::REQUEST_TIMEOUT,
            Self::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::OverLimit(denial) => policy.limits[denial.id].status,
            Self::UpstreamPaused { .. } => StatusCode::TOO_MANY_REQUESTS,
            // A 429 would tell a well-behaved client to slow down for our own trouble.
            Self::TooManyWaiting
            | Self::Overloaded { .. }
            | Self::StoreUnavailable
            | Self::NoHealthyServer => StatusCode::SERVICE_UNAVAILABLE,
            Self::UpstreamBroken => StatusCode::BAD_GATEWAY,
            Self::UpstreamSlow => StatusCode::GATEWAY_TIMEOUT,
        }
    }

    fn grpc_status(self) -> u16 {
        match self {
            Self::Unreadable(..) | Self::Malformed(_) | Self::ClientLeft => 3,
            Self::BodyStalled | Self::UpstreamSlow => 4,
            Self::Banned | Self::Forbidden => 7,
            Self::OverLimit(_) | Self::UpstreamPaused { .. } | Self::BodyTooLarge => 8,
            Self::NoRoute => 12,
            Self::TooManyWaiting
            | Self::Overloaded { .. }
            | Self::StoreUnavailable
            | Self::NoHealthyServer
            | Self::UpstreamBroken => 14,
            Self::MissingKey(_) => 16,
        }
    }

    /// Whether the gateway turned the request away, and not for a fault on its own side.
    pub(super) fn is_paced(self) -> bool {
        match self {
            Self::Malformed(_)
            | Self::MissingKey(_)
            | Self::Banned
            | Self::Forbidden
            | Self::NoRoute
            | Self::BodyTooLarge
            | Self::OverLimit(_)
            | Self::UpstreamPaused { .. }
            | Self::TooManyWaiting
            | Self::Overloaded { .. } => true,
            Self::Unreadable(..)
            | Self::ClientLeft
            | Self::BodyStalled
            | Self::StoreUnavailable
            | Self::NoHealthyServer
            | Self::UpstreamBroken
            | Self::UpstreamSlow => false,
        }
    }

    fn retry_after(self) -> Option<u64> {
        match self {
            Self::OverLimit(Denial { retry_after, .. })
            | Self::UpstreamPaused { retry_after }
            | Self::Overloaded { retry_after } => Some(retry_after),
            Self::TooManyWaiting | Self::StoreUnavailable | Self::NoHealthyServer => Some(1),
            _ => None,
        }
    }

    /// The response, in the limit's own words if it has any.
    pub(super) fn on_route(self, target: &Target) -> Response<UpstreamBody> {
        let (head, policy) = (target.request.head, target.request.policy);
        if let Self::OverLimit(Denial { id, retry_after }) = self
            && let Some(body) =
                policy.limits[id].body.as_ref().filter(|_| grpc_type(head).is_none())
        {
            let mut response = answers::content(self.status(policy), body, target, retry_after);
            response.fields.append_static("cache-control", "no-store");
            response.fields.append_number("retry-after", retry_after);
            return response;
        }
        self.response(head, policy)
    }

    pub(super) fn response(self, head: &Parts, policy: &Policy) -> Response<UpstreamBody> {
        let status = self.status(policy);
        let reason = status.canonical_reason().unwrap_or("Refused");
        let mut response = match grpc_type(head) {
            Some(media_type) => self.grpc(media_type, reason),
            None => answers::json(status, self.json(reason, policy)),
        };
        if let Some(seconds) = self.retry_after() {
            response.fields.append_number("retry-after", seconds);
        }
        if let Self::MissingKey(id) = self {
            let parts = &policy.limits[id].key.parts;
            let by_token = |part: &KeyPart| matches!(part, KeyPart::Jwt(_) | KeyPart::Consumer);
            let scheme = if policy.jwt.is_some() && parts.iter().any(by_token) {
                "Bearer"
            } else {
                "ApiKey"
            };
            response.fields.append_static("www-authenticate", scheme);
        }
        response
    }

    /// None of these texts comes from a request, and none holds a character that JSON escapes.
    fn json(self, reason: &str, policy: &Policy) -> String {
        let mut body = String::with_capacity(96);
        body.extend(["{\"error\":\"", reason, "\""]);
        if let Some(seconds) = self.retry_after() {
            body.extend([",\"retry_after\":", itoa::Buffer::new().format(seconds)]);
        }
        if let Self::OverLimit(Denial { id, .. }) | Self::MissingKey(id) = self {
            body.extend([",\"limit\":\"", &policy.limits[id].limit.name, "\""]);
        }
        let detail = match self {
            Self::Unreadable(_, detail) | Self::Malformed(detail) => Some(detail),
            Self::ClientLeft => Some("the client closed its side while it waited"),
            _ => None,
        };
        if let Some(detail) = detail {
            body.extend([",\"detail\":\"", detail, "\""]);
        }
        body + "}"
    }

    /// gRPC clients take any HTTP error for an outage, so the status goes where they look for it.
    fn grpc(self, media_type: &HeaderValue, reason: &'static str) -> Response<UpstreamBody> {
        let mut response = answers::empty(StatusCode::OK);
        let fields = &mut response.fields;
        fields.append("content-type", media_type);
        fields.append_number("grpc-status", self.grpc_status().into());
        fields.append_static("grpc-message", reason);
        if let Some(seconds) = self.retry_after() {
            let millis = seconds.saturating_mul(1000).min(i32::MAX as u64);
            fields.append_number("grpc-retry-pushback-ms", millis);
        }
        response
    }
}

fn grpc_type(head: &Parts) -> Option<&HeaderValue> {
    let stated =
        (head.method == Method::POST).then(|| head.headers.get(header::CONTENT_TYPE))??;
    stated.as_bytes().starts_with(b"application/grpc").then_some(stated)
}

impl From<Rejection> for Refusal {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::Malformed(detail) => Self::Malformed(detail),
            Rejection::Unsupported(detail) => {
                Self::Unreadable(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail)
            }
            Rejection::NoRoute => Self::NoRoute,
            Rejection::Forbidden => Self::Forbidden,
            Rejection::MissingKey(id) => Self::MissingKey(id),
        }
    }
}

impl From<Declined> for Refusal {
    fn from(declined: Declined) -> Self {
        match declined {
            Declined::OverLimit(denial) => Self::OverLimit(denial),
            Declined::Paused { retry_after } => Self::UpstreamPaused { retry_after },
            Declined::TooManyWaiting => Self::TooManyWaiting,
            Declined::Overloaded { retry_after } => Self::Overloaded { retry_after },
            Declined::StoreUnavailable => Self::StoreUnavailable,
            Declined::ClientLeft => Self::ClientLeft,
        }
    }
}

impl From<BodyError> for Refusal {
    fn from(error: BodyError) -> Self {
        match error {
            BodyError::TooLarge => Self::BodyTooLarge,
            BodyError::Stalled => Self::BodyStalled,
            BodyError::Broken => Self::Malformed("the request is malformed or cut short"),
        }
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::NoHealthyServer => Self::NoHealthyServer,
            Failure::Unreachable(error) if error.kind() == ErrorKind::TimedOut => {
                Self::UpstreamSlow
            }
            Failure::Slow => Self::UpstreamSlow,
            Failure::Unreachable(_) | Failure::Declined | Failure::Stale | Failure::Broken(_) => {
                Self::UpstreamBroken
            }
            Failure::RequestBody(error) => error.into(),
        }
    }
}
