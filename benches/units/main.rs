//! What it costs to count tokens, and how closely bytes keep to their rate:
//! `cargo bench --bench units -- --help`.
//!
//! The gateway has one worker and a core of its own. This program is its client and its upstream,
//! and shares another core with Redis. It needs Linux and `redis-server`.

mod costs;
#[allow(dead_code, reason = "shared with other benchmarks")]
#[path = "../race/cpu.rs"]
mod cpu;
#[allow(dead_code, reason = "shared with other benchmarks")]
#[path = "../race/process.rs"]
mod process;
mod rig;
#[allow(dead_code, reason = "shared with other benchmarks")]
#[path = "../race/rounds.rs"]
mod rounds;
mod speeds;
#[path = "../support/statistics.rs"]
mod statistics;
mod streams;
mod wire;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use rig::Bench;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Measures limits of tokens and bytes, prints Markdown tables, and exits with 1 if a target is missed.
#[derive(Parser)]
struct Options {
    /// Only these parts
    parts: Vec<Part>,
    /// How many rounds a comparison has
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// The binary to measure
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_sluicegate"))]
    sluicegate: PathBuf,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// The time to the first token
    FirstToken,
    /// The gateway's CPU time for an event
    Events,
    /// The gateway's CPU time on a route that has no such limit
    Plain,
    /// The speed under a bucket of bytes
    Bytes,
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => eprintln!("error: a target was missed"),
        Err(error) => eprintln!("error: {error}"),
    }
    ExitCode::FAILURE
}

/// Says whether every target was met.
fn run(options: &Options) -> Result<bool> {
    process::check_programs(&["redis-server"])?;
    let bench = Bench::new(&options.sluicegate, options.rounds)?;
    let parts = if options.parts.is_empty() { Part::value_variants() } else { &options.parts };
    let mut all_met = true;
    for part in parts {
        all_met &= match part {
            Part::FirstToken => costs::first_token(&bench)?,
            Part::Events => costs::events(&bench)?,
            Part::Plain => costs::plain(&bench)?,
            Part::Bytes => speeds::table(&bench)?,
        };
        println!();
    }
    Ok(all_met)
}
