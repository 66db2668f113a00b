//! The `--redis` race: what sharing a limit costs, beside keeping it in memory.

mod footprint;
mod gateway;
mod report;
mod row;
mod store;
mod traffic;

use crate::rounds::Effort;
use crate::track::Track;
use crate::{Options, Result, cpu, process};
use gateway::Bench;
use row::{ROWS, Row};
use store::Store;
use traffic::Traffic;

const EFFORT: Effort = Effort { rounds: 5, requests: 30_000 };
const WARM_UP_REQUESTS: u32 = 2048;

/// For one request. Times are CPU microseconds.
#[derive(Clone, Copy)]
struct Cost {
    gateway: f64,
    script_calls: f64,
    redis: f64,
}

pub(crate) fn race(options: &Options) -> Result<()> {
    process::check_programs(&["nginx", "redis-server"])?;
    let program = process::absolute(&options.sluicegate)?;
    let track = Track::new()?;
    let store = Store::start(&track).map_err(|error| format!("Redis: {error}"))?;
    let bench = Bench { track: &track, store: &store, program: &program };
    let effort = options.effort(EFFORT);

    let mut costs = vec![Vec::new(); ROWS.len()];
    for round in 0..effort.rounds as usize {
        eprintln!("round {} of {}", round + 1, effort.rounds);
        for turn in (0..ROWS.len()).map(|turn| (turn + round) % ROWS.len()) {
            let row = ROWS[turn];
            let cost = measure(&bench, row, effort.requests);
            costs[turn].push(cost.map_err(|error| format!("{row}: {error}"))?);
        }
    }
    report::print_costs(effort, &store.version()?, &costs);
    report::print_footprints(&footprint::of_each_algorithm(&bench)?);
    Ok(())
}

fn measure(bench: &Bench, row: Row, requests: u32) -> Result<Cost> {
    let store = bench.store;
    bench.with_gateway(row.is_shared(), &row.rules(bench.track.upstream.port), |gateway| {
        let mut traffic = Traffic::connect(bench.track, gateway.port, row.pattern)?;
        traffic.send(WARM_UP_REQUESTS)?;

        let used = || -> Result<_> {
            Ok([cpu::nanoseconds_used(gateway.id())?, cpu::nanoseconds_used(store.id())?])
        };
        let (calls_before, before) = (store.script_calls()?, used()?);
        traffic.send(requests)?;
        let (after, calls_after) = (used()?, store.script_calls()?);

        let each = |before: u64, after: u64| after.saturating_sub(before) as f64 / requests as f64;
        Ok(Cost {
            gateway: each(before[0], after[0]) / 1000.0,
            script_calls: each(calls_before, calls_after),
            redis: each(before[1], after[1]) / 1000.0,
        })
    })
}
