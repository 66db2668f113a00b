//! The main log.

use std::io::stderr;

pub(super) fn start() {
    let log = tracing_subscriber::fmt().with_writer(stderr).with_target(false);
    // A log that nobody reads any more is no reason to stop serving.
    log.with_ansi(super::wants_colour()).log_internal_errors(false).init();
}
