//! The access log. A request only adds to its worker's buffer, which another thread writes out.

mod combined;
mod entry;
mod json;
mod text;
mod writer;

use crate::config::AccessFormat;
use crate::policy::Scope;

pub(super) use entry::Entry;
pub(crate) use writer::{Output, dropped_lines, flush, reopen, switch_to};

/// `limit` is the one that the client was told of.
pub(super) fn write(format: AccessFormat, scope: Scope, entry: &Entry, limit: Option<&str>) {
    writer::append(|out| match format {
        AccessFormat::Json => json::write(out, scope, entry, limit),
        AccessFormat::Combined => combined::write(out, scope, entry, limit),
    });
}
