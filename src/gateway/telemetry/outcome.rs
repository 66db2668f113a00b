//! How a request ended.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// Its route answered it, with whatever status.
    Allowed,
    /// By a limit, by a limit's ban, or for a pause that the upstream asked for.
    Limited,
    /// By an operator.
    Banned,
    Forbidden,
    Unauthorized,
    Invalid,
    NoRoute,
    Overloaded,
    StoreUnavailable,
    AuthUnavailable,
    UpstreamError,
    /// Its client left before there was an answer.
    Abandoned,
    // It was allowed, and its response was cut before the end.
    CutUpstreamFailed,
    CutUpstreamSilent,
    CutClientStalled,
    CutTooLarge,
    CutLimited,
    CutShutdown,
}

impl Outcome {
    pub(crate) const ALL: [Self; 18] = [
        Self::Allowed,
        Self::Limited,
        Self::Banned,
        Self::Forbidden,
        Self::Unauthorized,
        Self::Invalid,
        Self::NoRoute,
        Self::Overloaded,
        Self::StoreUnavailable,
        Self::AuthUnavailable,
        Self::UpstreamError,
        Self::Abandoned,
        Self::CutUpstreamFailed,
        Self::CutUpstreamSilent,
        Self::CutClientStalled,
        Self::CutTooLarge,
        Self::CutLimited,
        Self::CutShutdown,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Limited => "limited",
            Self::Banned => "banned",
            Self::Forbidden => "forbidden",
            Self::Unauthorized => "unauthorized",
            Self::Invalid => "invalid",
            Self::NoRoute => "no_route",
            Self::Overloaded => "overloaded",
            Self::StoreUnavailable => "store_unavailable",
            Self::AuthUnavailable => "auth_unavailable",
            Self::UpstreamError => "upstream_error",
            Self::Abandoned => "abandoned",
            Self::CutUpstreamFailed => "cut_upstream_failed",
            Self::CutUpstreamSilent => "cut_upstream_silent",
            Self::CutClientStalled => "cut_client_stalled",
            Self::CutTooLarge => "cut_too_large",
            Self::CutLimited => "cut_limited",
            Self::CutShutdown => "cut_shutdown",
        }
    }

    pub(crate) fn is_cut(self) -> bool {
        use Outcome::*;
        matches!(
            self,
            CutUpstreamFailed
                | CutUpstreamSilent
                | CutClientStalled
                | CutTooLarge
                | CutLimited
                | CutShutdown
        )
    }

    /// Whether a rule or the load kept out a request that was in good order.
    pub(crate) fn is_refusal(self) -> bool {
        use Outcome::*;
        matches!(
            self,
            Limited
                | Banned
                | Forbidden
                | Unauthorized
                | Overloaded
                | StoreUnavailable
                | AuthUnavailable
        )
    }
}
