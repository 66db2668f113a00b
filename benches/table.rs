//! What the key table costs: resident memory for each key, and the longest pause in a flood.
//!
//! Each measurement runs in a fresh process, so that none inherits pages from another.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod support;

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Instant;

use clap::{Parser, ValueEnum, value_parser};
use sluicegate::bench::Gateway;

use support::{ALGORITHMS, DAY, START, daily_allowance, gateway};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures the key table's memory and pauses.
#[derive(Parser)]
struct Options {
    /// Only the algorithms whose names contain this
    #[arg(default_value = "")]
    filter: String,
    /// Only this measurement
    #[arg(long)]
    only: Option<Measurement>,
    /// The table's `max_keys`. Memory is also measured at a half and a quarter of it
    #[arg(long, default_value_t = 1_000_000)]
    #[arg(value_parser = value_parser!(u32).range(8..=100_000_000))]
    keys: u32,
    /// Distinct keys in a flood
    #[arg(long, default_value_t = 10_000_000, value_parser = value_parser!(u32).range(1..))]
    flood: u32,
    /// Identical floods, over which each decision's shortest time is taken
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    repeats: u32,
    /// Makes this process take one measurement, for the process that started it.
    #[arg(long, hide = true)]
    child: Option<Measurement>,
    #[arg(long, hide = true, default_value = "in-use")]
    residents: Residents,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Measurement {
    Memory,
    Pauses,
}

/// The state of the keys that a newcomer finds, which decides how far eviction has to look.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Residents {
    InUse,
    Exhausted,
    /// All come to rest each time the table has filled.
    Idle,
}

fn main() {
    let options = Options::parse();
    let output = match options.child {
        Some(Measurement::Memory) => measure_memory(&options),
        Some(Measurement::Pauses) => measure_pauses(&options),
        None => return report(&options),
    };
    let bytes: Vec<u8> = output.into_iter().flat_map(u32::to_le_bytes).collect();
    std::io::stdout().write_all(&bytes).unwrap();
}

fn report(options: &Options) {
    let algorithms: Vec<_> =
        ALGORITHMS.into_iter().filter(|name| name.contains(&options.filter)).collect();
    if options.only != Some(Measurement::Pauses) {
        report_memory(options, &algorithms);
    }
    if options.only != Some(Measurement::Memory) {
        report_pauses(options, &algorithms);
    }
}

fn report_memory(options: &Options, algorithms: &[&str]) {
    let caps = [options.keys / 4, options.keys / 2, options.keys];
    println!("Resident bytes a key, after one request from each\n");
    println!("| Algorithm | max_keys | Worst from half full | Full | Worst in churn |");
    println!("|---|--:|--:|--:|--:|");
    for algorithm in algorithms {
        for cap in caps {
            let samples = in_child(&format!("{algorithm} --child memory --keys {cap}"));
            let (filling, churn) = samples.split_at(FILLING_SAMPLES);
            let cells = [filling.iter().max(), filling.last(), churn.iter().max()].map(|tenths| {
                tenths.map_or("-".into(), |tenths| format!("{:.1}", f64::from(*tenths) / 10.0))
            });
            println!("| {algorithm} | {cap} | {} |", cells.join(" | "));
        }
    }
    println!();
}

/// The table does the same work at the same step in each repeat, and the scheduler does not.
fn report_pauses(options: &Options, algorithms: &[&str]) {
    let Options { keys, flood, repeats, .. } = *options;
    println!("{flood} distinct keys into a table of {keys}, from empty; best of {repeats}\n");
    println!(
        "| Algorithm | Keys are | Mean, ns | Longest growing, µs | Longest full, µs \
         | Longest with noise, µs |"
    );
    println!("|---|---|--:|--:|--:|--:|");
    for algorithm in algorithms {
        // Eviction is one piece of code for all algorithms, so one of them shows its other paths.
        let states = if *algorithm == ALGORITHMS[0] { 3 } else { 1 };
        for residents in &["in-use", "exhausted", "idle"][..states] {
            let arguments = format!(
                "{algorithm} --child pauses --keys {keys} --flood {flood} --residents {residents}"
            );
            let mut shortest = in_child(&arguments);
            let mut noisiest = shortest.iter().copied().max();
            for _ in 1..repeats {
                for (shortest, time) in shortest.iter_mut().zip(in_child(&arguments)) {
                    *shortest = time.min(*shortest);
                    noisiest = noisiest.max(Some(time));
                }
            }
            let mean = shortest.iter().copied().map(u64::from).sum::<u64>() / shortest.len() as u64;
            let (growing, full) = shortest.split_at(shortest.len().min(keys as usize));
            let cells = [growing.iter().max(), full.iter().max(), noisiest.as_ref()]
                .map(|nanos| nanos.map_or("-".into(), |nanos| nanos.div_ceil(1000).to_string()));
            println!("| {algorithm} | {residents} | {mean} | {} |", cells.join(" | "));
        }
    }
}

fn in_child(arguments: &str) -> Vec<u32> {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.args(arguments.split(' ')).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "the measurement `{arguments}` failed");
    output.stdout.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
}

/// An empty table, and the number of distinct keys to send it out of those `wanted`.
fn table(options: &Options, wanted: u32) -> (Gateway, u32) {
    let (algorithm, keys) = (&options.filter, options.keys);
    let allowance = if options.residents == Residents::Exhausted { 1 } else { 10 };
    let settings = format!("{}\nmax_keys = {keys}", daily_allowance(algorithm, allowance));
    // Its keys are requests in progress, which are never evicted, so it has no churn.
    let count = if algorithm == "concurrency" { wanted.min(keys) } else { wanted };
    (gateway(algorithm, &settings), count)
}

const SAMPLES_PER_FILL: u32 = 32;
const FILLING_SAMPLES: usize = SAMPLES_PER_FILL as usize / 2 + 1;

/// Tenths of a byte a key, at even steps from half full until the keys were replaced twice over.
fn measure_memory(options: &Options) -> Vec<u32> {
    let (gateway, count) = table(options, 3 * options.keys);
    let before = resident_bytes();
    let (mut samples, mut sent) = (Vec::new(), 0);
    for sample in u64::from(SAMPLES_PER_FILL / 2).. {
        let goal = (sample * u64::from(options.keys) / u64::from(SAMPLES_PER_FILL)) as u32;
        if goal > count {
            break;
        }
        (sent..goal).for_each(|client| assert!(gateway.decide(client, START, false)));
        sent = goal;
        let grown = resident_bytes().saturating_sub(before);
        samples.push((10 * grown).div_ceil(sent.min(options.keys).into()) as u32);
    }
    samples
}

/// Without the program's own code, which is paged in as it first runs.
fn resident_bytes() -> u64 {
    let text = std::fs::read_to_string("/proc/self/smaps_rollup").expect("this needs Linux");
    let line = text.lines().find_map(|line| line.strip_prefix("Anonymous:")).unwrap();
    1024 * line.trim_end_matches("kB").trim().parse::<u64>().unwrap()
}

/// The nanoseconds that each decision took, one reading of the clock included.
fn measure_pauses(options: &Options) -> Vec<u32> {
    let (gateway, count) = table(options, options.flood);
    // Written to now, so that its page faults are not taken for the table's.
    let mut times = vec![u32::MAX; count as usize];
    let mut last = Instant::now();
    for (client, time) in (0..).zip(&mut times) {
        let days = if options.residents == Residents::Idle { client / options.keys } else { 0 };
        assert!(gateway.decide(client, START + u64::from(days) * DAY, false));
        let now = Instant::now();
        *time = (now - last).as_nanos().try_into().unwrap_or(u32::MAX);
        last = now;
    }
    times
}
