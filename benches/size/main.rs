//! The real binary at a usual size and at ten times it: `cargo bench --bench size -- --help`.
//!
//! Figures are the gateway's own memory and CPU time where they can be, so they do not depend on
//! how this program was built. It needs Linux, `redis-server`, and 2 GB for temporary files.

mod cases;
#[allow(dead_code, reason = "shared with other benchmarks")]
#[path = "../race/cpu.rs"]
mod cpu;
mod gateway;
#[allow(dead_code, reason = "shared with other benchmarks")]
#[path = "../support/gauges.rs"]
mod gauges;
#[allow(dead_code, reason = "shared with other benchmarks")]
#[path = "../race/process.rs"]
mod process;
mod usage;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use cases::CASES;
use gateway::Bench;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Runs Sluicegate at a usual size and at ten times it, and prints a Markdown table.
#[derive(Parser)]
struct Options {
    /// Only the cases whose names contain one of these: keys, consumers, limits, routes, bans, replay, usage
    filters: Vec<String>,
    /// The binary to measure
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_sluicegate"))]
    sluicegate: PathBuf,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(Options { filters, sluicegate, .. }: &Options) -> Result<()> {
    let is_wanted = |name: &str| filters.is_empty() || filters.iter().any(|it| name.contains(it));
    let cases: Vec<_> = CASES.iter().filter(|case| is_wanted(case.name)).collect();
    if cases.is_empty() {
        return Err("no case has such a name".into());
    }
    let program = process::absolute(sluicegate)?;
    println!("| Usual size | Figure | Usual | Ten times | Ratio |\n|---|---|--:|--:|--:|");
    for case in cases {
        let measure = |size| {
            let bench = Bench { program: program.clone(), folder: tempfile::tempdir()? };
            (case.measure)(&bench, size)
                .map_err(|error| format!("{size} {}: {error}", case.name).into())
        };
        let [usual, large]: [Result<_>; 2] = [case.usual, 10 * case.usual].map(measure);
        for ((figure, usual), (_, large)) in usual?.into_iter().zip(large?) {
            let (size, name, ratio) = (case.usual, case.name, large / usual);
            println!("| {size} {name} | {figure} | {usual:.2} | {large:.2} | {ratio:.1}x |");
        }
    }
    Ok(())
}
