//! One worker against two, with every request on one key.
//!
//! The gateway may use both cores, but the load needs its share of them too. So besides forwarded
//! requests there are pipelined ones that the gateway answers itself: they cost the client least,
//! and contend for the key most.

use std::fs;
use std::time::Instant;

use super::gateway::{Gateway, PIPELINE};
use super::setup::Setup;
use crate::contender::microseconds_of;
use crate::dial::Protocol;
use crate::load::CONNECTIONS;
use crate::rounds::{Effort, Ratio, interleave};
use crate::statistics::median;
use crate::track::Track;
use crate::{Result, process};

/// So many pipelined requests take about as long as one that is forwarded.
const PIPELINED_WEIGHT: u32 = 8;

pub(super) fn race(track: &Track, usual: &Setup, effort: Effort) -> Result<()> {
    println!(
        "\n| Traffic | Connections | Requests a second, one worker | Two | CPU µs a request, one \
         worker | Two | Busier worker's share |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    let rounds = effort.rounds.div_ceil(6);
    // The scheduler can then give the client whichever core is free.
    process::pin_self(track.both_cores())?;
    for (name, is_pipelined) in [("TLS, forwarded", false), ("TLS, pipelined", true)] {
        for connections in [2, 4, CONNECTIONS] {
            let setups = [1, 2].map(|workers| Setup {
                protocol: Protocol::Tls,
                connections,
                workers,
                ..usual.clone()
            });
            let cells = compare(track, &setups, is_pipelined, Effort { rounds, ..effort });
            let cells = cells.map_err(|error| format!("workers, {name}: {error}"))?;
            println!("| {name} | {connections} | {cells} |");
        }
    }
    println!(
        "\nThe median of {rounds} interleaved rounds, on one key. The client and the upstream run \
         on the same two cores as the gateway, so a second worker cannot double its throughput \
         here. Pipelined requests come {PIPELINE} at a time, and the gateway answers them itself. \
         The share is of the two workers' CPU time."
    );
    process::pin_self(track.load_core)
}

fn compare(track: &Track, setups: &[Setup], is_pipelined: bool, effort: Effort) -> Result<String> {
    let gateways = setups.iter().map(|setup| {
        Gateway::start(track, setup, process::pinned(track.both_cores(), &setup.program))
    });
    let mut gateways = gateways.collect::<Result<Vec<_>>>()?;
    let requests = effort.requests * if is_pipelined { PIPELINED_WEIGHT } else { 1 };
    let results = interleave(&mut gateways, effort.rounds, |gateway| {
        let (id, mut seconds) = (gateway.server.id(), 0.0);
        let before = worker_times(id)?;
        let time = microseconds_of(id, || {
            let started = Instant::now();
            match is_pipelined {
                true => gateway.send_direct(requests)?,
                false => gateway.send_forwarded(requests)?,
            }
            seconds = started.elapsed().as_secs_f64();
            Ok(())
        })?;
        let used: Vec<_> = worker_times(id)?.iter().zip(before).map(|(a, b)| a - b).collect();
        let share = used.iter().copied().fold(0.0, f64::max) / used.iter().sum::<f64>();
        Ok([f64::from(requests) / seconds, time / f64::from(requests), 100.0 * share])
    })?;
    let column = |setup: usize, part: usize| -> Vec<f64> {
        results[setup].iter().map(|round| round[part]).collect()
    };
    let pair = |part, digits: usize| {
        let (one, two) = (column(0, part), column(1, part));
        format!("{:.digits$} | {:.digits$} ({})", median(&one), median(&two), Ratio::of(&two, &one))
    };
    Ok(format!("{} | {} | {:.0}%", pair(0, 0), pair(1, 2), median(&column(1, 2))))
}

/// The CPU nanoseconds of each worker's thread so far.
fn worker_times(process: u32) -> Result<Vec<f64>> {
    let mut times = Vec::new();
    for thread in fs::read_dir(format!("/proc/{process}/task"))?.flatten() {
        let read = |name| fs::read_to_string(thread.path().join(name));
        if read("comm").is_ok_and(|name| name.starts_with("worker-")) {
            times.push(read("schedstat")?.split(' ').next().unwrap_or_default().parse()?);
        }
    }
    if times.is_empty() { Err("no thread is named as a worker".into()) } else { Ok(times) }
}
