//! Cores and CPU time, from /proc.

use std::fs;

use crate::Result;

/// The first and last that this process may use, as neighbours are often halves of one core.
pub(crate) fn two_cores() -> Result<(u32, u32)> {
    let status =
        fs::read_to_string("/proc/self/status").map_err(|_| "this benchmark needs Linux")?;
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    let mut cores = list.unwrap_or_default().trim().split([',', '-']);
    match (cores.next(), cores.next_back()) {
        (Some(first), Some(last)) => Ok((first.parse()?, last.parse()?)),
        _ => Err("this benchmark needs two cores".into()),
    }
}

/// User and kernel time so far, in all threads of a process and of its children.
pub(crate) fn nanoseconds_used(process: u32) -> Result<u64> {
    let times = family(process)?.map(|id| scheduled_time(id).or_else(|| ticked_time(id)));
    Ok(times.sum::<Option<u64>>().ok_or("one of its processes has ended")?)
}

/// A process and its children.
pub(crate) fn family(process: u32) -> Result<impl Iterator<Item = u32>> {
    let ids = fs::read_dir("/proc")?.flatten();
    let ids = ids.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    Ok(ids.filter(move |id| stat_field(*id, PARENT) == Some(process.into())).chain([process]))
}

/// Exact, but not every kernel keeps it.
fn scheduled_time(process: u32) -> Option<u64> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).ok()?.flatten();
    let times = threads.filter_map(|thread| {
        let text = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        text.split(' ').next()?.parse::<u64>().ok()
    });
    Some(times.sum()).filter(|time| *time > 0)
}

fn ticked_time(process: u32) -> Option<u64> {
    let ticks = stat_field(process, USER_TICKS)? + stat_field(process, KERNEL_TICKS)?;
    Some(ticks * 1_000_000_000 / rustix::param::clock_ticks_per_second())
}

// Fields as proc(5) numbers them.
const PARENT: usize = 4;
const USER_TICKS: usize = 14;
const KERNEL_TICKS: usize = 15;

fn stat_field(process: u32, number: usize) -> Option<u64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    // The second field is a name in brackets, which may itself hold spaces and brackets.
    stat.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse().ok()
}
