//! The results, as Markdown.

use crate::Options;
use crate::contender::Contender;
use crate::load::{CIPHER, CONNECTIONS, STREAMS};
use crate::workload::Workload;

/// `times` is indexed by workload, contender and round.
pub(crate) fn print(
    options: &Options,
    contenders: &[Contender],
    workloads: &[Workload],
    times: &[Vec<Vec<f64>>],
) {
    let names: Vec<_> = contenders.iter().map(|contender| &*contender.name).collect();
    println!("\n| Workload | {} | Spread |", names.join(" | "));
    println!("|---|{}", "--:|".repeat(names.len() + 1));
    for (workload, times) in workloads.iter().zip(times) {
        let medians = || contenders.iter().zip(times.iter().map(|rounds| median(rounds)));
        let peers = medians().filter(|(contender, _)| contender.is_peer());
        let best_peer = peers.map(|(_, time)| time).fold(f64::INFINITY, f64::min);
        let cell = |(contender, time): (&Contender, f64)| match contender.is_peer() {
            true => format!("{time:.2}"),
            false => format!("{time:.2} ({:.2}x)", best_peer / time),
        };
        let cells: Vec<_> = medians().map(cell).collect();
        let spread = times.iter().map(|rounds| spread(rounds)).fold(0.0, f64::max);
        println!("| {workload} | {} | {:.0}% |", cells.join(" | "), 100.0 * spread);
    }
    let Options { rounds, requests, .. } = options;
    println!(
        "\nCPU microseconds a request: the median of {rounds} rounds of {requests} requests, over \
         {CONNECTIONS} connections\n({STREAMS} streams each on HTTP/2; {CIPHER}; handshakes left \
         out). In brackets, requests per CPU second\nover the best peer's. Sluicegate's defaults \
         add rate-limit headers, which the peers do not send.\nSpread is the median distance of \
         a round from the median, for the row's least steady proxy."
    );
}

pub(crate) fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

pub(crate) fn spread(values: &[f64]) -> f64 {
    let middle = median(values);
    median(&values.iter().map(|value| (value / middle - 1.0).abs()).collect::<Vec<_>>())
}
