//! Floods Sluicegate, nginx and HAProxy on loopback: `cargo bench --bench flood -- --help`.
//!
//! The gateway has one core. The flood, the polite clients and the upstream share another, each on
//! a thread of its own, and the flood's thread gives way to the other two.

mod configs;
mod contender;
#[path = "../race/cpu.rs"]
mod cpu;
mod flood;
mod measure;
#[path = "../support/peers.rs"]
mod peers;
mod polite;
#[path = "../race/process.rs"]
mod process;
mod report;
mod row;
mod task;
mod upstream;
mod wire;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, value_parser};

use contender::Contender;
use measure::Bench;
use row::Row;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Floods Sluicegate, nginx and HAProxy on loopback, and prints Markdown tables.
#[derive(Parser)]
struct Options {
    /// Only the floods whose names contain one of these: refusals, handshakes, crowd, slow
    filters: Vec<String>,
    /// Seconds for which each flood is measured, once it has had two to build up
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u64).range(1..=60))]
    duration: u64,
    /// The binary to flood
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_sluicegate"))]
    sluicegate: PathBuf,
    /// Leave out nginx and HAProxy, and with them the targets for CPU
    #[arg(long)]
    alone: bool,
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

fn run(options: &Options) -> Result<()> {
    let rows = Row::matching(&options.filters)?;
    process::check_programs(if options.alone { &[] } else { &["nginx", "haproxy"] })?;
    let contenders = Contender::all(&options.sluicegate, options.alone)?;
    let bench = Bench::new(Duration::from_secs(options.duration))?;

    let mut targets = Vec::new();
    for row in rows {
        let mut results = Vec::new();
        for contender in &contenders {
            eprintln!("{}: {}", row.name(), contender.name);
            let figures = (bench.measure(contender, row))
                .map_err(|error| format!("{}, {}: {error}", contender.name, row.name()))?;
            results.push((contender, figures));
        }
        report::print_row(row, &results);
        targets.extend(report::targets(row, &results));
    }
    report::print_targets(&targets, options.duration);
    Ok(())
}
