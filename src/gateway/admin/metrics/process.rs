//! The process's own figures, under the names that every Prometheus client gives them.

use std::fs;

use super::text::Page;

/// Linux reports times in these, whatever its own tick.
const TICKS_A_SECOND: f64 = 100.0;

/// What the system does not tell is left out.
pub(super) fn write(page: &mut Page) {
    if let Some(seconds) = cpu_seconds() {
        page.counter("process_cpu_seconds_total", "User and system CPU time.").only(seconds);
    }
    if let Some(bytes) = resident_bytes() {
        page.gauge("process_resident_memory_bytes", "Resident memory.").only(bytes);
    }
    if let Ok(open) = fs::read_dir("/proc/self/fd") {
        page.gauge("process_open_fds", "Open file descriptors.").only(open.count());
    }
    if let Ok((most, _)) = rlimit::Resource::NOFILE.get() {
        page.gauge("process_max_fds", "The limit on open file descriptors.").only(most);
    }
}

fn cpu_seconds() -> Option<f64> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    // The program's name comes before, in brackets, and may hold anything.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(times.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()? / TICKS_A_SECOND)
}

fn resident_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let size = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(size.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024)
}
