//! The instructions of a forwarded request.

use super::gateway::Gateway;
use super::setup::Setup;
use crate::track::Track;
use crate::{Result, callgrind};

/// Starting up and filling the table are not counted.
pub(super) fn count(track: &Track, setup: &Setup, requests: u32) -> Result<f64> {
    let mut gateway = Gateway::start(track, setup, callgrind::command(track, &setup.program))?;
    let id = gateway.server.id();
    callgrind::watch(id, || gateway.send_forwarded(requests))?;
    gateway.finish(track)?;
    Ok(callgrind::read(track, id, requests)?.instructions)
}
