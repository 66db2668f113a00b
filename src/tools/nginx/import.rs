//! What an import has gathered so far.

use super::notes::Notes;

/// What the routes of all servers share.
pub(super) struct Import<'c> {
    pub(super) notes: &'c Notes,
    pub(super) limits: super::limits::Limits,
    pub(super) upstreams: super::upstreams::Upstreams,
}
