//! The results, as Markdown.

use super::Cost;
use super::footprint::KEYS;
use super::row::ROWS;
use super::traffic::MANY_KEYS;
use crate::load::CONNECTIONS;
use crate::rounds::{Effort, spread};
use crate::statistics::median;

/// `costs` is indexed by row and round.
pub(super) fn print_costs(effort: Effort, server: &str, costs: &[Vec<Cost>]) {
    println!("\n| Traffic | Gateway CPU | Over memory | Script calls | Redis CPU | Spread |");
    println!("|---|--:|--:|--:|--:|--:|");
    let mut in_memory = f64::NAN;
    for (row, rounds) in ROWS.iter().zip(costs) {
        let column = |part: fn(&Cost) -> f64| rounds.iter().map(part).collect::<Vec<_>>();
        let times = column(|cost| cost.gateway);
        let (time, spread) = (median(&times), 100.0 * spread(&times));
        let comparison = if row.is_shared() {
            let calls = median(&column(|cost| cost.script_calls));
            let redis = median(&column(|cost| cost.redis));
            format!("{:.2}x | {calls:.5} | {redis:.2}", time / in_memory)
        } else {
            in_memory = time;
            "| |".into()
        };
        println!("| {row} | {time:.2} | {comparison} | {spread:.0}% |");
    }
    let Effort { rounds, requests } = effort;
    println!(
        "\nCPU microseconds and script calls a request: the median of {rounds} rounds of \
         {requests} requests, over\n{CONNECTIONS} plain HTTP/1.1 connections, with a token bucket \
         and {server}. Many keys are {MANY_KEYS}, taken in turn.\nOne script call carries all the \
         requests that came during the last one. Spread is the median distance of\na round's \
         gateway CPU from the median."
    );
}

pub(super) fn print_footprints(footprints: &[(&str, f64)]) {
    println!("\n| Algorithm | Bytes a key |\n|---|--:|");
    for (algorithm, bytes) in footprints {
        println!("| `{algorithm}` | {bytes:.0} |");
    }
    println!(
        "\nThe growth of Redis's `used_memory` over {KEYS} live keys, each with one request. A \
         sliding log grows\nwith each charge that it keeps, and a concurrency key with each \
         request in progress."
    );
}
