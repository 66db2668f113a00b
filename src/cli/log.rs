//! The main log.

pub(super) fn start() {
    crate::telemetry::main_log::start(super::wants_colour());
}
