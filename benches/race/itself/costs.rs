//! The cost of a forwarded request under settings that differ in one thing.

use super::gateway::Gateway;
use super::instructions;
use super::setup::Setup;
use crate::load::CONNECTIONS;
use crate::rounds::{Effort, Ratio, interleave};
use crate::statistics::median;
use crate::track::Track;
use crate::{Result, cpu, process};

/// The ledger and the spans are written once a second, which the median of short rounds would leave out.
const LONGER_WITH_WRITES: u32 = 30;

pub(super) fn race(
    track: &Track,
    groups: &[&[(String, Setup)]],
    effort: Effort,
    counts_instructions: bool,
) -> Result<()> {
    if groups.is_empty() {
        return Ok(());
    }
    let Effort { rounds, requests } = effort;
    let (unit, digits, method) = match counts_instructions {
        true => ("Instructions", 0, format!("Instructions outside the kernel over {requests}")),
        false => ("CPU µs", 2, format!("The median of {rounds} interleaved rounds of {requests}")),
    };
    println!("\n| Settings | {unit} a request | Over the first |\n|---|--:|--:|");
    for group in groups {
        let costs = match counts_instructions {
            true => (group.iter())
                .map(|(_, setup)| Ok(vec![instructions::count(track, setup, requests)?]))
                .collect(),
            false => times(track, group, effort),
        };
        let costs = costs.map_err(|error| format!("beside \"{}\": {error}", group[0].0))?;
        for (place, ((name, _), rounds)) in group.iter().zip(&costs).enumerate() {
            let ratio = (place > 0).then(|| format!("{:.3}", Ratio::of(rounds, &costs[0])));
            println!("| {name} | {:.digits$} | {} |", median(rounds), ratio.unwrap_or_default());
        }
    }
    println!(
        "\n{method} plain forwarded requests on {CONNECTIONS} connections, in all threads, with \
         default settings and one token bucket by address, or in the rows of keys by a query \
         parameter. Requests are spread over all routes and keys. A ratio is the median of the \
         rounds' own, with its 95% margin from six rounds on; the control shows what two like \
         processes differ by. The admin listener is asked for its metrics and heaviest keys once \
         a round. Both are counted with or without it, so that row is the cost of reading them. \
         The rows of the usage ledger and of tracing have a fifth of the rounds, each \
         {LONGER_WITH_WRITES} times as long. In those of decisions nothing is forwarded."
    );
    Ok(())
}

/// CPU microseconds a request, by setup and round.
fn times(track: &Track, group: &[(String, Setup)], mut effort: Effort) -> Result<Vec<Vec<f64>>> {
    if group.iter().any(|(_, setup)| setup.has_ledger || setup.sample.is_some()) {
        (effort.requests, effort.rounds) =
            (effort.requests * LONGER_WITH_WRITES, effort.rounds.div_ceil(5));
    }
    let gateways = group.iter().map(|(_, setup)| {
        Gateway::start(track, setup, process::pinned(track.proxy_core, &setup.program))
    });
    let mut gateways = gateways.collect::<Result<Vec<_>>>()?;
    // A round lasts until the gateway's next begins, as its log is written after its answers.
    let readings = interleave(&mut gateways, effort.rounds + 1, |gateway| {
        let used = cpu::nanoseconds_used(gateway.server.id())?;
        gateway.send_forwarded(effort.requests)?;
        Ok(used as f64 / 1000.0 / f64::from(effort.requests))
    })?;
    gateways.into_iter().try_for_each(|gateway| gateway.finish(track))?;
    let steps = |used: &Vec<f64>| used.windows(2).map(|pair| pair[1] - pair[0]).collect();
    Ok(readings.iter().map(steps).collect())
}
