//! Every reason for which the gateway says no.

use std::io::ErrorKind;

use http::StatusCode;
use http::request::Parts;

use crate::gateway::admission::Declined;
use crate::gateway::telemetry::{Cause, Outcome};
use crate::gateway::upstream::Failure;
use crate::http::BodyError;
use crate::limit::Denial;
use crate::policy::{Policy, Rejection};

#[derive(Clone, Copy)]
pub(super) enum Reason {
    Unreadable(StatusCode, &'static str),
    Malformed(&'static str),
    ClientLeft,
    MissingKey(usize),
    AuthRefused(StatusCode),
    TooManyBadKeys { retry_after: u64 },
    AuthBusy { retry_after: u64 },
    AuthUnavailable,
    Banned,
    Forbidden,
    ClientCert(&'static str),
    OutdatedConnection,
    NoRoute,
    BodyStalled,
    BodyTooLarge,
    OverLimit(Denial),
    UpstreamPaused { retry_after: u64 },
    TooManyWaiting,
    OverBufferShare,
    OverUpstreamShare,
    Overloaded { retry_after: u64 },
    StoreUnavailable,
    NoHealthyServer,
    UpstreamBroken,
    UpstreamSlow,
}

impl Reason {
    pub(super) fn status(self, policy: &Policy) -> StatusCode {
        match self {
            Self::Unreadable(status, _) | Self::AuthRefused(status) => status,
            Self::Malformed(_) | Self::ClientLeft => StatusCode::BAD_REQUEST,
            Self::MissingKey(_) => StatusCode::UNAUTHORIZED,
            Self::Banned | Self::Forbidden | Self::ClientCert(_) => StatusCode::FORBIDDEN,
            // It tells the client that a new connection may do.
            Self::OutdatedConnection => StatusCode::MISDIRECTED_REQUEST,
            Self::NoRoute => StatusCode::NOT_FOUND,
            Self::BodyStalled => StatusCode::REQUEST_TIMEOUT,
            Self::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::OverLimit(denial) => policy.limits[denial.id].status,
            Self::UpstreamPaused { .. } | Self::TooManyBadKeys { .. } => {
                StatusCode::TOO_MANY_REQUESTS
            }
            // A 429 would tell a well-behaved client to slow down for our own trouble.
            Self::TooManyWaiting
            | Self::OverBufferShare
            | Self::OverUpstreamShare
            | Self::Overloaded { .. }
            | Self::StoreUnavailable
            | Self::AuthBusy { .. }
            | Self::AuthUnavailable
            | Self::NoHealthyServer => StatusCode::SERVICE_UNAVAILABLE,
            Self::UpstreamBroken => StatusCode::BAD_GATEWAY,
            Self::UpstreamSlow => StatusCode::GATEWAY_TIMEOUT,
        }
    }

    pub(super) fn grpc_status(self) -> u16 {
        match self {
            Self::Unreadable(..) | Self::Malformed(_) | Self::ClientLeft => 3,
            Self::BodyStalled | Self::UpstreamSlow => 4,
            Self::Banned | Self::Forbidden | Self::ClientCert(_) => 7,
            Self::OutdatedConnection => 14,
            Self::OverLimit(_)
            | Self::UpstreamPaused { .. }
            | Self::TooManyBadKeys { .. }
            | Self::BodyTooLarge => 8,
            Self::NoRoute => 12,
            Self::TooManyWaiting
            | Self::OverBufferShare
            | Self::OverUpstreamShare
            | Self::Overloaded { .. }
            | Self::StoreUnavailable
            | Self::NoHealthyServer
            | Self::AuthBusy { .. }
            | Self::AuthUnavailable
            | Self::UpstreamBroken => 14,
            Self::MissingKey(_) | Self::AuthRefused(_) => 16,
        }
    }

    /// Whether the gateway turned the request away, and not for a fault on its own side.
    pub(super) fn is_paced(self) -> bool {
        match self {
            Self::Unreadable(..)
            | Self::Malformed(_)
            | Self::MissingKey(_)
            | Self::AuthRefused(_)
            | Self::TooManyBadKeys { .. }
            | Self::AuthBusy { .. }
            | Self::Banned
            | Self::Forbidden
            | Self::ClientCert(_)
            | Self::OutdatedConnection
            | Self::NoRoute
            | Self::BodyTooLarge
            | Self::OverLimit(_)
            | Self::UpstreamPaused { .. }
            | Self::TooManyWaiting
            | Self::OverBufferShare
            | Self::Overloaded { .. } => true,
            Self::ClientLeft
            | Self::BodyStalled
            | Self::OverUpstreamShare
            | Self::StoreUnavailable
            | Self::NoHealthyServer
            | Self::UpstreamBroken
            | Self::AuthUnavailable
            | Self::UpstreamSlow => false,
        }
    }

    pub(super) fn retry_after(self) -> Option<u64> {
        match self {
            Self::OverLimit(Denial { retry_after, .. })
            | Self::UpstreamPaused { retry_after }
            | Self::TooManyBadKeys { retry_after }
            | Self::AuthBusy { retry_after }
            | Self::Overloaded { retry_after } => Some(retry_after),
            Self::TooManyWaiting
            | Self::OverBufferShare
            | Self::OverUpstreamShare
            | Self::StoreUnavailable
            | Self::AuthUnavailable
            | Self::NoHealthyServer => Some(1),
            _ => None,
        }
    }

    /// Whether the request's limits or its upstream's queue decided it.
    pub(super) fn is_from_limits(self) -> bool {
        self.retry_after().is_some()
            && !matches!(
                self,
                Self::NoHealthyServer
                    | Self::OverBufferShare
                    | Self::OverUpstreamShare
                    | Self::TooManyBadKeys { .. }
                    | Self::AuthBusy { .. }
                    | Self::AuthUnavailable
            )
    }

    /// None where the client was not turned away: it left, or its upstream failed.
    pub(super) fn cause(self) -> Option<Cause> {
        Some(match self {
            Self::Unreadable(..) | Self::Malformed(_) | Self::BodyStalled => Cause::Invalid,
            Self::MissingKey(_) => Cause::MissingKey,
            Self::AuthRefused(_) => Cause::AuthRefused,
            Self::TooManyBadKeys { .. } => Cause::BadKeys,
            Self::AuthBusy { .. } => Cause::AuthBusy,
            Self::AuthUnavailable => Cause::AuthUnavailable,
            Self::Banned => Cause::Banned,
            Self::Forbidden => Cause::Forbidden,
            Self::ClientCert(_) | Self::OutdatedConnection => Cause::ClientCert,
            Self::NoRoute => Cause::NoRoute,
            Self::BodyTooLarge => Cause::BodyTooLarge,
            Self::OverLimit(_) => Cause::Limit,
            Self::UpstreamPaused { .. } => Cause::UpstreamPaused,
            Self::TooManyWaiting => Cause::MaxWaiting,
            Self::OverBufferShare => Cause::BufferShare,
            Self::OverUpstreamShare => Cause::UpstreamShare,
            Self::Overloaded { .. } => Cause::Shed,
            Self::StoreUnavailable => Cause::StoreUnavailable,
            Self::ClientLeft
            | Self::NoHealthyServer
            | Self::UpstreamBroken
            | Self::UpstreamSlow => {
                return None;
            }
        })
    }

    /// With the limit that the client is told of.
    pub(super) fn outcome(self) -> (Outcome, Option<usize>) {
        match self {
            Self::OverLimit(Denial { id, .. }) => (Outcome::Limited, Some(id)),
            Self::UpstreamPaused { .. } | Self::TooManyBadKeys { .. } => (Outcome::Limited, None),
            Self::AuthRefused(_) => (Outcome::Unauthorized, None),
            Self::AuthUnavailable => (Outcome::AuthUnavailable, None),
            Self::MissingKey(id) => (Outcome::Unauthorized, Some(id)),
            Self::Banned => (Outcome::Banned, None),
            Self::Forbidden | Self::ClientCert(_) | Self::OutdatedConnection => {
                (Outcome::Forbidden, None)
            }
            Self::NoRoute => (Outcome::NoRoute, None),
            Self::Unreadable(..) | Self::Malformed(_) | Self::BodyStalled | Self::BodyTooLarge => {
                (Outcome::Invalid, None)
            }
            Self::TooManyWaiting
            | Self::OverBufferShare
            | Self::OverUpstreamShare
            | Self::AuthBusy { .. }
            | Self::Overloaded { .. } => (Outcome::Overloaded, None),
            Self::StoreUnavailable => (Outcome::StoreUnavailable, None),
            Self::NoHealthyServer | Self::UpstreamBroken | Self::UpstreamSlow => {
                (Outcome::UpstreamError, None)
            }
            Self::ClientLeft => (Outcome::Abandoned, None),
        }
    }
}

/// A head to serve in place of bytes that make no request. It is refused with this status.
pub(crate) fn unreadable_head(status: StatusCode, detail: &'static str) -> Parts {
    let (mut head, ()) = http::Request::new(()).into_parts();
    (head.method, head.uri) = ("-".parse().unwrap_or_default(), http::Uri::from_static("*"));
    head.extensions.insert(Reason::Unreadable(status, detail));
    head
}

impl From<Rejection> for Reason {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::Malformed(detail) => Self::Malformed(detail),
            Rejection::Unsupported(detail) => {
                Self::Unreadable(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail)
            }
            Rejection::BodyTooLarge => Self::BodyTooLarge,
            Rejection::NoRoute => Self::NoRoute,
            Rejection::Forbidden => Self::Forbidden,
            Rejection::ClientCert(detail) => Self::ClientCert(detail),
            Rejection::MissingKey(id) => Self::MissingKey(id),
        }
    }
}

impl From<Declined> for Reason {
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

impl From<BodyError> for Reason {
    fn from(error: BodyError) -> Self {
        match error {
            BodyError::TooLarge => Self::BodyTooLarge,
            BodyError::Stalled => Self::BodyStalled,
            BodyError::OverShare => Self::OverBufferShare,
            BodyError::OverLimit { limit, retry_after } => {
                Self::OverLimit(Denial { id: limit, retry_after })
            }
            BodyError::Undecided => Self::StoreUnavailable,
            BodyError::Broken => Self::Malformed("the request is malformed or cut short"),
        }
    }
}

impl From<Failure> for Reason {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::NoHealthyServer => Self::NoHealthyServer,
            Failure::Unreachable(error) if error.kind() == ErrorKind::TimedOut => {
                Self::UpstreamSlow
            }
            Failure::OverShare => Self::OverUpstreamShare,
            Failure::Slow => Self::UpstreamSlow,
            Failure::Unreachable(_) | Failure::Declined | Failure::Stale | Failure::Broken(_) => {
                Self::UpstreamBroken
            }
            Failure::RequestBody(error) => error.into(),
        }
    }
}
