//! What an import has gathered so far.

/// What the routes of all servers share.
#[derive(Default)]
pub(super) struct Import {
    pub(super) auth: super::auth::Services,
    pub(super) limits: super::limits::Limits,
    pub(super) upstreams: super::upstreams::Upstreams,
    /// How many cases of scripts have been worked out.
    pub(super) cases: usize,
}
