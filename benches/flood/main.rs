//! Floods Sluicegate, nginx and HAProxy on loopback: `cargo bench --bench flood -- --help`.
//!
//! Against its rivals, the gateway has one core. The flood, the polite clients and the upstream
//! share another, each on a thread of its own, and the flood's thread gives way to the other two.
//! The rows of `bounds` are for Sluicegate alone. Those of `crowds` run side by side.

mod bounds;
mod configs;
mod contender;
#[path = "../race/cpu.rs"]
mod cpu;
mod crowds;
#[path = "../../src/tools/drill/drip.rs"]
mod drip;
mod flood;
#[expect(dead_code, reason = "the floods need only part of it")]
#[path = "../support/gauges.rs"]
mod gauges;
#[path = "../support/loads/mod.rs"]
mod loads;
mod measure;
#[path = "../support/pace.rs"]
mod pace;
#[path = "../support/peers.rs"]
mod peers;
#[path = "../support/plain.rs"]
mod plain;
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
    /// Only the floods whose names contain one of these
    ///
    /// `rivals` stands for refusals, reconnects, handshakes, crowd and slow.
    ///
    /// `bounds` stands for those that Sluicegate meets alone: full-stderr, full-log, fields-1900,
    /// fields-250, bodies-json, bodies-queue, proxied-json, proxied-queue, heads, sigmas, tokens,
    /// chunks, hung-http1, hung-http2, hung-h2c, small-frames, cancels and together. The run fails
    /// if one of these misses a target.
    ///
    /// `crowds` stands for the botnets, whose names begin with `bots-`, and the loads that the
    /// upstream has room for, whose names begin with `room-`. These too fail the run.
    filters: Vec<String>,
    /// Seconds for which each flood is measured [default: 5 for `rivals`, 3 to 20 for `bounds`, 10
    /// for `crowds`]
    #[arg(long, value_parser = value_parser!(u64).range(1..=60))]
    duration: Option<u64>,
    /// The binary to flood
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_sluicegate"))]
    sluicegate: PathBuf,
    /// Leave out nginx and HAProxy, and with them the targets for CPU
    #[arg(long)]
    alone: bool,
    /// The benchmark starts itself with this, as a load or its upstreams.
    #[arg(long, hide = true)]
    child: Option<String>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
    #[command(flatten)]
    crowds: crowds::Options,
}

fn main() -> ExitCode {
    let options = Options::parse();
    match options.child.as_deref().map_or_else(|| run(&options), loads::serve) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    let mut unused = Vec::from_iter(&options.filters);
    let mut is_wanted = |name: &str, group: &str| {
        let fits = |filter: &String| name.contains(filter) || filter == group;
        unused.retain(|filter| !fits(filter));
        options.filters.is_empty() || options.filters.iter().any(fits)
    };
    let (mut rivals, mut bounds) = (Row::ALL.to_vec(), bounds::Row::all());
    rivals.retain(|row| is_wanted(row.name(), Row::GROUP));
    bounds.retain(|row| is_wanted(row.name, bounds::Row::GROUP));
    let mut crowds = crowds::Row::all();
    crowds.retain(|row| is_wanted(row.name, crowds::Row::GROUP));
    if let Some(odd) = unused.first() {
        return Err(format!("no flood is named `{odd}`; see --help").into());
    }

    // These come first, since the others keep this process to one core.
    let (mut missed, duration) = (0, options.duration.map(Duration::from_secs));
    if !bounds.is_empty() {
        process::check_programs(&[])?;
        missed = bounds::run(&bounds, &process::absolute(&options.sluicegate)?, duration)?;
    }
    if !crowds.is_empty() {
        let Options { sluicegate, alone, .. } = options;
        missed += crowds::run(&crowds, sluicegate, *alone, duration, &options.crowds)?;
    }
    if !rivals.is_empty() {
        compare(options, rivals)?;
    }
    match missed {
        0 => Ok(()),
        _ => Err(format!("{missed} of the rows missed a target").into()),
    }
}

fn compare(options: &Options, rows: Vec<Row>) -> Result<()> {
    let seconds = options.duration.unwrap_or(5);
    process::check_programs(if options.alone { &[] } else { &["nginx", "haproxy"] })?;
    let contenders = Contender::all(&options.sluicegate, options.alone)?;
    let bench = Bench::new(Duration::from_secs(seconds))?;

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
    report::print_targets(&targets, seconds);
    Ok(())
}
