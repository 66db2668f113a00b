//! How fast the real binary replays a log, and whether its memory grows with the log's length.
//!
//! `cargo bench --bench replay`. It needs Linux, and about 1 GB for temporary files.

mod log;

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use log::Format;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Both are longer than the window of disorder, so that it is full in each.
const LENGTHS: [u64; 2] = [1_000_000, 4_000_000];
const ROUNDS: usize = 3;

/// The shipped file: five routes, and on most requests two limits.
const CONFIG: &str = include_str!("../../gateway.toml");

struct Run {
    elapsed: Duration,
    cpu: Duration,
    peak_kib: u64,
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("gateway.toml"), CONFIG)?;
    println!("| Log | Lines | Lines a second | Lines a CPU second | Peak memory |");
    println!("|---|--:|--:|--:|--:|");
    for format in [Format::Combined, Format::Gzip, Format::Json] {
        for lines in LENGTHS {
            log::write(&folder.path().join("log"), format, lines)?;
            let runs = (0..ROUNDS).map(|_| replay(folder.path(), lines));
            let mut runs = runs.collect::<Result<Vec<_>>>()?;
            runs.sort_by_key(|run| run.elapsed);
            let Run { elapsed, cpu, peak_kib } = runs[ROUNDS / 2];
            let [by_clock, by_cpu] = [elapsed, cpu].map(|time| lines as f64 / time.as_secs_f64());
            let peak = peak_kib / 1024;
            println!("| {format:?} | {lines} | {by_clock:.0} | {by_cpu:.0} | {peak} MiB |");
        }
    }
    Ok(())
}

fn replay(folder: &Path, lines: u64) -> Result<Run> {
    let (start, cpu_before) = (Instant::now(), cpu_of_children()?);
    let mut child = Command::new(env!("CARGO_BIN_EXE_sluicegate"))
        .args(["replay", "--json", "log"])
        .current_dir(folder)
        .stdout(fs::File::create(folder.join("report"))?)
        .stderr(Stdio::null())
        .spawn()?;
    let mut peak_kib = 0;
    while child.try_wait()?.is_none() {
        peak_kib = peak_memory(child.id()).unwrap_or(peak_kib);
        std::thread::sleep(Duration::from_millis(5));
    }
    let run = Run { elapsed: start.elapsed(), cpu: cpu_of_children()? - cpu_before, peak_kib };
    let report: serde_json::Value = serde_json::from_slice(&fs::read(folder.join("report"))?)?;
    if report["requests"] != lines || report["refused"] == 0 {
        return Err("the log was not replayed in full".into());
    }
    Ok(run)
}

fn peak_memory(process: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    line.trim_end_matches("kB").trim().parse().ok()
}

/// The user and kernel time of the children that have ended: fields 16 and 17 in proc(5).
fn cpu_of_children() -> Result<Duration> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit_once(") ").ok_or("/proc is not as expected")?.1.split(' ');
    let ticks: u64 = fields.skip(13).take(2).filter_map(|field| field.parse::<u64>().ok()).sum();
    Ok(Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()))
}
