//! What an auth service says of a request that it admits.

use http::{HeaderName, HeaderValue};

#[derive(Clone, Default)]
pub(crate) struct Approval {
    pub(crate) consumer: Option<Box<str>>,
    pub(crate) plan: Option<Box<str>>,
    /// For the upstream.
    pub(crate) headers: Vec<(HeaderName, HeaderValue)>,
    /// `Set-Cookie` lines, for the one client whose request was asked about.
    pub(crate) cookies: Vec<HeaderValue>,
}
