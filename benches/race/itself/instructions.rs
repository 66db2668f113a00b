//! Counts instructions with callgrind. The count is steady, but blind to the kernel and to caches.

use std::fs;
use std::process::Command;
use std::time::Duration;

use super::gateway::Gateway;
use super::setup::Setup;
use crate::track::Track;
use crate::{Result, process};

/// Long enough for the access log's thread to write what it has.
const SETTLING: Duration = Duration::from_millis(300);

/// For one forwarded request. Starting up and filling the table are not counted.
pub(super) fn count(track: &Track, setup: &Setup, requests: u32) -> Result<f64> {
    let mut command = process::pinned(track.proxy_core, "valgrind");
    command.args(["--tool=callgrind", "--instr-atstart=no", "--callgrind-out-file=callgrind.%p"]);
    command.arg(&setup.program);
    let mut gateway = Gateway::start(track, setup, command)?;
    let id = gateway.server.id();
    let instrument = |state| {
        std::thread::sleep(SETTLING);
        process::output(Command::new("vgdb").args([
            &format!("--pid={id}"),
            "instrumentation",
            state,
        ]))
    };
    instrument("on")?;
    gateway.send_forwarded(requests)?;
    instrument("off")?;
    gateway.finish(track)?;

    let profile = fs::read_to_string(track.file(&format!("callgrind.{id}")))?;
    let total = profile.lines().find_map(|line| line.strip_prefix("totals: "));
    Ok(total.ok_or("callgrind wrote no total")?.trim().parse::<f64>()? / f64::from(requests))
}
