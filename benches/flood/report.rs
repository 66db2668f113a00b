//! The results and Sluicegate's targets, as Markdown.

use crate::contender::{Contender, Kind};
use crate::measure::{BUILD_UP, Figures};
use crate::polite::{CLIENTS, EACH_A_SECOND, PATIENCE};
use crate::row::{CAP, CROWD_A_SECOND, HANDSHAKES_A_SECOND, Row};

/// Memory counts as bounded if the second half of the flood adds no more than this share.
const MOST_GROWTH: f64 = 0.1;
/// A flood with a set rate proves nothing below this share of it.
pub(crate) const LEAST_PACE: f64 = 0.9;

type Results<'a> = [(&'a Contender, Figures)];

pub(crate) struct Target {
    row: Row,
    wanted: String,
    measured: String,
    verdict: &'static str,
}

fn figures_of<'a>(results: &'a Results, kind: Kind) -> Option<&'a Figures> {
    results.iter().find(|(contender, _)| contender.kind == kind).map(|(_, figures)| figures)
}

fn cpu_over_nginx(results: &Results, figures: &Figures) -> Option<f64> {
    Some(figures.cpu / figures_of(results, Kind::Nginx { is_tuned: false })?.cpu)
}

fn slowdown(figures: &Figures) -> Option<f64> {
    Some(figures.flooded.milliseconds(50)? / figures.quiet.milliseconds(50)?)
}

pub(crate) fn cell(value: Option<f64>, decimals: usize, unit: &str) -> String {
    value.map_or_else(|| "-".into(), |value| format!("{value:.decimals$}{unit}"))
}

fn served(figures: &Figures) -> String {
    format!("{} of {}", figures.flooded.waits.len(), figures.flooded.sent)
}

pub(crate) fn print_row(row: Row, results: &Results) {
    println!("\n### {}\n", row.title());
    println!(
        "| Gateway | Flood a second | CPU | Over nginx's | Polite served | Quiet median, ms \
         | Median, ms | Over quiet | 99th, ms | Upstream's peak | MiB, quiet | MiB, flooded |"
    );
    println!("|---|{}", "--:|".repeat(11));
    for (contender, figures) in results {
        let [quiet_memory, half_way, at_end] = figures.memory;
        let cells = [
            format!("{:.0}", figures.flood_a_second),
            format!("{:.1}%", 100.0 * figures.cpu),
            cell(cpu_over_nginx(results, figures), 2, "x"),
            format!("{:.1}%", 100.0 * figures.flooded.share()),
            cell(figures.quiet.milliseconds(50), 2, ""),
            cell(figures.flooded.milliseconds(50), 2, ""),
            cell(slowdown(figures), 1, "x"),
            cell(figures.flooded.milliseconds(99), 1, ""),
            figures.upstream_peak.to_string(),
            format!("{quiet_memory:.0}"),
            format!("{:.0}", half_way.max(at_end)),
        ];
        println!("| {} | {} |", contender.name, cells.join(" | "));
        figures.flooded.print_failures(&contender.name);
    }
}

pub(crate) fn targets(row: Row, results: &Results) -> Vec<Target> {
    let Some(own) = figures_of(results, Kind::Sluicegate) else { return Vec::new() };
    let rate = match row {
        Row::Handshakes => HANDSHAKES_A_SECOND,
        Row::Crowd => CROWD_A_SECOND,
        Row::Refusals | Row::Reconnects | Row::Slow => 0,
    };
    let is_weak = own.flood_a_second < LEAST_PACE * f64::from(rate);
    let target = |wanted: &str, measured, is_met| {
        let verdict = match is_met {
            None => "not measured",
            Some(false) => "**missed**",
            Some(true) if is_weak => "unproven: the flood fell behind",
            Some(true) => "met",
        };
        Target { row, wanted: wanted.into(), measured, verdict }
    };
    let cpu = |wanted, most| {
        let ratio = cpu_over_nginx(results, own);
        target(wanted, cell(ratio, 3, "x"), ratio.map(|ratio| ratio <= most))
    };
    let share = |wanted, least| target(wanted, served(own), Some(own.flooded.share() >= least));
    let median = |most: f64| {
        let is_met = slowdown(own).is_some_and(|slowdown| slowdown <= most);
        let wanted = format!("Polite median within {most}x of quiet");
        target(&wanted, cell(slowdown(own), 2, "x"), Some(is_met))
    };
    let [_, half_way, at_end] = own.memory;
    match row {
        Row::Refusals => vec![
            cpu("At most a tenth of plain nginx's CPU", 0.1),
            share("All polite requests served", 1.0),
            median(2.0),
        ],
        Row::Reconnects => {
            let slowest = own.flooded.milliseconds(99);
            vec![
                target(
                    "At most 8% of a core",
                    format!("{:.1}%", 100.0 * own.cpu),
                    Some(own.cpu <= 0.08),
                ),
                share("All polite requests served", 1.0),
                target(
                    "Polite 99th within 2 ms",
                    cell(slowest, 1, " ms"),
                    slowest.map(|it| it <= 2.0),
                ),
            ]
        }
        Row::Handshakes => vec![
            cpu("At most a third of plain nginx's CPU", 1.0 / 3.0),
            share("All polite requests served", 1.0),
            median(2.0),
        ],
        Row::Crowd => vec![
            target(
                &format!("The upstream never sees more than {CAP}"),
                own.upstream_peak.to_string(),
                Some(own.upstream_peak <= CAP),
            ),
            share("99% of established clients' requests served", 0.99),
            median(3.0),
        ],
        Row::Slow => vec![
            target(
                &format!("Memory grows at most {}% in the second half", 100.0 * MOST_GROWTH),
                format!("{half_way:.1} to {at_end:.1} MiB"),
                Some(at_end <= half_way * (1.0 + MOST_GROWTH)),
            ),
            share("All new clients served", 1.0),
        ],
    }
}

pub(crate) fn print_targets(targets: &[Target], seconds: u64) {
    println!("\n### Sluicegate's targets\n");
    println!("| Flood | Target | Measured | Verdict |\n|---|---|--:|---|");
    for Target { row, wanted, measured, verdict } in targets {
        println!("| {} | {wanted} | {measured} | {verdict} |", row.name());
    }
    println!(
        "\nCPU is the share of one core over {seconds}s, once the flood has had {BUILD_UP:?} to build \
         up. The polite clients and the\nupstream are watched from its start. {CLIENTS} polite \
         clients send {EACH_A_SECOND} requests a second each and wait up to {PATIENCE:?};\ntheir \
         times are of those served."
    );
}
