//! Races Sluicegate against nginx and HAProxy: `cargo bench --bench race -- --help`.
//!
//! The proxy has one core, and the load generator and the upstream share another. The measure is
//! the proxy's CPU time for each request, so it does not matter which core is the bottleneck.
//! With `--redis`, Sluicegate races itself, with its limits in memory and in Redis.

mod configs;
mod contender;
mod cpu;
mod load;
#[path = "../support/peers.rs"]
mod peers;
mod process;
mod report;
mod shared;
mod track;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, value_parser};

use contender::Contender;
use load::{CONNECTIONS, Load};
use track::Track;
use workload::Workload;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const WARM_UP_REQUESTS: u32 = 2048;

/// Races Sluicegate against nginx and HAProxy on loopback, and prints a Markdown table.
#[derive(Parser)]
struct Options {
    /// Only the workloads whose names contain one of these: {plain,tls,h2}-{forwarded,refused}
    filters: Vec<String>,
    /// Measurements of each proxy under each workload
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=100))]
    rounds: u32,
    /// Requests in each measurement. With few, the noise of the TLS handshakes swamps them
    #[arg(long, default_value_t = 30_000)]
    #[arg(value_parser = value_parser!(u32).range(1000..=1_000_000))]
    requests: u32,
    /// The binary to race
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_sluicegate"))]
    sluicegate: PathBuf,
    /// Another build of nginx to race as well; may be repeated
    #[arg(long, value_name = "PATH")]
    extra_nginx: Vec<PathBuf>,
    /// Race limits in Redis against limits in memory instead, and measure Redis's memory a key
    #[arg(long, conflicts_with_all = ["filters", "extra_nginx"])]
    redis: bool,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = if options.redis { shared::race(&options) } else { race(&options) };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn race(options: &Options) -> Result<()> {
    let workloads = Workload::matching(&options.filters)?;
    process::check_programs(&["nginx", "haproxy", "h2load", "curl", "timeout"])?;
    let contenders = Contender::all(&options.sluicegate, &options.extra_nginx)?;
    let track = Track::new()?;

    let mut times = vec![vec![Vec::new(); contenders.len()]; workloads.len()];
    for round in 0..options.rounds as usize {
        eprintln!("round {} of {}", round + 1, options.rounds);
        for (workload, times) in workloads.iter().zip(&mut times) {
            // Each round starts with another proxy, so that none always follows the same one.
            for turn in (0..contenders.len()).map(|turn| (turn + round) % contenders.len()) {
                let contender = &contenders[turn];
                let time = measure(&track, contender, *workload, options.requests)
                    .map_err(|error| format!("{}, {workload}: {error}", contender.name))?;
                times[turn].push(time);
            }
        }
    }
    report::print(options, &contenders, &workloads, &times);
    Ok(())
}

/// CPU microseconds a request, in a process started for this measurement alone.
fn measure(track: &Track, contender: &Contender, workload: Workload, requests: u32) -> Result<f64> {
    let proxy = contender.start(track, workload)?;
    let load = Load { track, workload, port: proxy.port, started: Instant::now() };
    load.check_sample()?;
    load.send(WARM_UP_REQUESTS)?;

    let cost_of = |requests| -> Result<f64> {
        let before = cpu::nanoseconds_used(proxy.id())?;
        load.send(requests)?;
        Ok(cpu::nanoseconds_used(proxy.id())?.saturating_sub(before) as f64)
    };
    // Handshakes differ far more between TLS libraries than requests do, so they are taken out.
    let connecting = cost_of(CONNECTIONS)?;
    Ok((cost_of(CONNECTIONS + requests)? - connecting) / f64::from(requests) / 1000.0)
}
