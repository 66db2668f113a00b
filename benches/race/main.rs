//! Races Sluicegate against nginx and HAProxy: `cargo bench --bench race -- --help`.
//!
//! The proxy has one core, and the load generator and the upstream share another. The measure is
//! the proxy's CPU time for each request, so it does not matter which core is the bottleneck.
//! With `--self` or `--redis`, Sluicegate races itself under different settings.

mod callgrind;
mod client;
mod configs;
mod contender;
mod counts;
mod cpu;
#[path = "../support/dial.rs"]
mod dial;
#[path = "../support/gauges.rs"]
mod gauges;
mod itself;
mod load;
#[path = "../support/peers.rs"]
mod peers;
mod process;
mod rivals;
mod rounds;
mod shared;
#[path = "../support/statistics.rs"]
mod statistics;
mod track;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, value_parser};

use rounds::Effort;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Races Sluicegate against nginx and HAProxy on loopback, and prints Markdown tables.
#[derive(Parser)]
struct Options {
    /// Only the rows whose names contain one of these: {plain,tls,h2}-{forwarded,refused,large},
    /// tls-handshake-{full,resumed}, {plain,tls}-latency. With --self: control, routes, keys,
    /// admin, auto, log, auth, decide, tracing, usage, builds, workers, idle
    filters: Vec<String>,
    /// Measurements of each proxy in each row [default: 30; 100 with --self; 5 with --redis]
    #[arg(long, value_parser = value_parser!(u32).range(1..=1000))]
    rounds: Option<u32>,
    /// Small requests in each measurement; heavier rows take fewer [default: 3000; 30000 with
    /// --redis; 20000 with --counts]
    #[arg(long, value_parser = value_parser!(u32).range(200..=1_000_000))]
    requests: Option<u32>,
    /// The binary to race
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_sluicegate"))]
    sluicegate: PathBuf,
    /// Another build of nginx to race as well; may be repeated
    #[arg(long, value_name = "PATH")]
    extra_nginx: Vec<PathBuf>,
    /// Send the small requests with h2load, as a check on this benchmark's own client
    #[arg(long, conflicts_with_all = ["itself", "redis"])]
    h2load: bool,
    /// Also draw the results in this SVG file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["itself", "redis"])]
    chart: Option<PathBuf>,
    /// Race Sluicegate against itself with more routes, keys, logs and workers instead, and
    /// measure the memory of an idle connection
    #[arg(long = "self")]
    itself: bool,
    /// Count instructions with callgrind in place of CPU time, where one worker serves
    #[arg(long, requires = "itself")]
    instructions: bool,
    /// Another build of Sluicegate, to race in place of the peers, or in the row `builds` of --self
    #[arg(long, value_name = "PATH", conflicts_with_all = ["redis", "extra_nginx", "chart"])]
    baseline: Option<PathBuf>,
    /// The keys in the full table
    #[arg(long, default_value_t = 1_000_000, requires = "itself")]
    #[arg(value_parser = value_parser!(u32).range(2..=5_000_000))]
    keys: u32,
    /// Race limits in Redis against limits in memory instead, and measure Redis's memory a key
    #[arg(long, conflicts_with_all = ["filters", "extra_nginx", "itself"])]
    redis: bool,
    /// Count a small request's instructions, allocations and system calls with callgrind instead
    #[arg(long, conflicts_with_all = ["itself", "redis", "baseline", "extra_nginx", "chart"])]
    #[arg(conflicts_with_all = ["h2load", "rounds"])]
    counts: bool,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn effort(&self, usual: Effort) -> Effort {
        Effort {
            rounds: self.rounds.unwrap_or(usual.rounds),
            requests: self.requests.unwrap_or(usual.requests),
        }
    }

    /// The rows that the filters ask for. With no filters, all of them.
    fn choose<T>(&self, mut rows: Vec<T>, name: impl Fn(&T) -> String) -> Result<Vec<T>> {
        let (filters, names) = (&self.filters, rows.iter().map(&name).collect::<Vec<_>>());
        if let Some(odd) = filters.iter().find(|f| !names.iter().any(|name| name.contains(*f))) {
            return Err(format!("no row matches `{odd}`; try {}", names.join(", ")).into());
        }
        rows.retain(|row| filters.is_empty() || filters.iter().any(|f| name(row).contains(f)));
        Ok(rows)
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    if cfg!(debug_assertions) {
        eprintln!("warning: this build's client is slow, which distorts the figures");
    }
    let race = match options {
        Options { redis: true, .. } => shared::race,
        Options { itself: true, .. } => itself::race,
        Options { counts: true, .. } => counts::race,
        _ => rivals::race,
    };
    match race(&options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
