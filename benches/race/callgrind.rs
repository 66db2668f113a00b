//! Counts with callgrind. The counts are steady, but blind to the kernel's work and to caches.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::track::Track;
use crate::{Result, process};

/// Long enough for the access log's thread to write what it has.
const SETTLING: Duration = Duration::from_millis(300);
/// The ways in which Rust asks mimalloc for memory.
const ALLOCATORS: [&str; 3] = ["mi_malloc_aligned", "mi_zalloc_aligned", "mi_realloc_aligned"];

/// For one request.
pub(crate) struct Counts {
    pub(crate) instructions: f64,
    pub(crate) allocations: f64,
    pub(crate) system_calls: f64,
    pub(crate) clock_readings: f64,
}

/// Runs the program, and counts nothing until [`watch`].
pub(crate) fn command(track: &Track, program: &Path) -> Command {
    let mut command = process::pinned(track.proxy_core, "valgrind");
    command.args(["--tool=callgrind", "--instr-atstart=no", "--callgrind-out-file=callgrind.%p"]);
    command.args(["--collect-systime=yes", "--compress-strings=no"]).arg(program);
    command
}

pub(crate) fn watch(process: u32, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let instrument = |state| {
        std::thread::sleep(SETTLING);
        let arguments = [&format!("--pid={process}"), "instrumentation", state];
        process::output(Command::new("vgdb").args(arguments)).map(drop)
    };
    instrument("on")?;
    work()?;
    instrument("off")
}

/// To be called once the process has ended.
pub(crate) fn read(track: &Track, process: u32, requests: u32) -> Result<Counts> {
    let profile = fs::read_to_string(track.file(&format!("callgrind.{process}")))?;
    let totals = profile.lines().find_map(|line| line.strip_prefix("totals: "));
    let mut totals = totals.ok_or("callgrind wrote no totals")?.split(' ');
    let each = |total: f64| total / f64::from(requests);
    let mut next =
        || -> Result<_> { Ok(each(totals.next().ok_or("a total is missing")?.parse()?)) };
    let (instructions, system_calls) = (next()?, next()?);
    let allocations = each(calls(&profile, |name| ALLOCATORS.contains(&name))?);
    // These are system calls only under valgrind.
    let clock_readings = each(calls(&profile, |name| name.starts_with("clock_gettime"))?);
    let system_calls = system_calls - clock_readings;
    Ok(Counts { instructions, allocations, system_calls, clock_readings })
}

/// A profile names a function, and then each that it calls, with a line that counts the calls.
fn calls(profile: &str, is_counted: impl Fn(&str) -> bool) -> Result<f64> {
    let (mut caller, mut callee, mut total) = ("", "", 0.0);
    for (key, value) in profile.lines().filter_map(|line| line.split_once('=')) {
        match key {
            "fn" => caller = value,
            "cfn" => callee = value,
            "calls" if is_counted(callee) && !is_counted(caller) => {
                total += value.split(' ').next().unwrap_or(value).parse::<f64>()?;
            }
            _ => {}
        }
    }
    Ok(total)
}
