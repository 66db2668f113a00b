//! How an exchange with an upstream fails.

use std::io;

use crate::http::{BodyError, CompressionError};

/// Why there is no response, or no whole one.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("every server fails its health check")]
    NoHealthyServer,
    #[error("it has all of its share of the gateway")]
    OverShare,
    #[error("cannot connect: {0}")]
    Unreachable(io::Error),
    #[error("it declined the request")]
    Declined,
    #[error("it closed a kept connection")]
    Stale,
    #[error("{0}")]
    Broken(String),
    #[error("it did not answer in time")]
    Slow,
    #[error(transparent)]
    RequestBody(#[from] BodyError),
}

impl From<CompressionError> for Failure {
    fn from(error: CompressionError) -> Self {
        Self::broken(error)
    }
}

impl Failure {
    pub(super) fn broken(cause: impl ToString) -> Self {
        Self::Broken(cause.to_string())
    }

    /// Whether the server certainly did not act on the request.
    pub(super) fn sent_nothing(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Declined)
    }
}
