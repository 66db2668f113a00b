//! The figures and the verdict of each row, as Markdown.

use std::collections::BTreeMap;

use super::Row;
use super::gateway::DESCRIPTORS;
use super::measure::{Clients, Figures};
use crate::loads::{HUNG_A_SECOND, Load, MOST_MEGABYTES};
use crate::polite::{EACH_A_SECOND, PATIENCE};
use crate::report::{LEAST_PACE, cell};

const MOST_ADDED_MILLISECONDS: f64 = 5.0;

pub(super) fn print_heading() {
    println!("\n### One client or one upstream against the whole gateway\n");
    println!(
        "| Load | Sent | Peak MB | CPU | Polite served | Quiet median, ms | Median, ms \
         | 99th percentile over quiet median, ms | Admin answered | Verdict | The gateway's count | The shield's |"
    );
    println!("|---|{}---|---|---|", "--:|".repeat(8));
}

/// Whether the row met every target.
pub(super) fn print_row(row: &Row, figures: &Figures) -> bool {
    let Figures { watch, counts, polite, admin, outcomes, actions, .. } = figures;
    let slowest = polite.iter().max_by(|a, b| added_wait(a, 50).total_cmp(&added_wait(b, 50)));
    let served: usize = polite.iter().map(|clients| clients.loaded.waits.len()).sum();
    let asked: usize = polite.iter().map(|clients| clients.loaded.sent).sum();
    let sent = counts.iter().map(|counts| counts.sent.get() as f64).reduce(|a, b| a + b);
    let misses = misses(row, figures);
    let cells = [
        cell(sent, 0, ""),
        format!("{:.0}", megabytes(figures)),
        cell(watch.cpu.map(|cores| 100.0 * cores), 0, "%"),
        format!("{served} of {asked}"),
        cell(slowest.and_then(|clients| clients.quiet.milliseconds(50)), 2, ""),
        cell(slowest.and_then(|clients| clients.loaded.milliseconds(50)), 2, ""),
        cell(polite.iter().map(|clients| added_wait(clients, 99)).reduce(f64::max), 1, ""),
        format!("{} of {}", admin.waits.len(), admin.sent),
        match &misses[..] {
            [] if is_weak(row, figures) => "unproven: the load fell behind".into(),
            [] => "met".into(),
            misses => format!("**missed**: {}", misses.join("; ")),
        },
        list(outcomes),
        list(actions),
    ];
    println!("| {} | {} |", row.name, cells.join(" | "));
    polite.iter().for_each(|clients| clients.loaded.print_failures(&clients.name));
    admin.print_failures("admin");
    misses.is_empty()
}

pub(super) fn print_legend() {
    println!(
        "\nThe targets: under {MOST_MEGABYTES} MB resident, every polite request served within \
         {PATIENCE:?}, each kind of polite\nclient's median within {MOST_ADDED_MILLISECONDS} ms of \
         its quiet one, and `/readyz` answered. The times shown are of the\nkind that lost most. \
         A polite client sends {EACH_A_SECOND} requests a second. The gateway has two workers and\n\
         {DESCRIPTORS} descriptors, and 100% of CPU is one core."
    );
}

fn list(counts: &BTreeMap<String, u64>) -> String {
    Vec::from_iter(counts.iter().map(|(name, count)| format!("{count} {name}"))).join(", ")
}

fn megabytes(figures: &Figures) -> f64 {
    figures.watch.peak_memory as f64 / 1e6
}

/// In milliseconds, over the quiet median.
fn added_wait(clients: &Clients, percentile: usize) -> f64 {
    let waits = clients.loaded.milliseconds(percentile).zip(clients.quiet.milliseconds(50));
    waits.map_or(f64::INFINITY, |(loaded, quiet)| loaded - quiet)
}

fn misses(row: &Row, figures: &Figures) -> Vec<String> {
    let mut misses = Vec::from_iter(figures.watch.mishap.clone());
    misses.extend((megabytes(figures) >= MOST_MEGABYTES).then(|| "memory".into()));
    let mut name_those = |target: &str, has_missed: fn(&Clients) -> bool| {
        let those = figures.polite.iter().filter(|clients| has_missed(clients));
        let names = Vec::from_iter(those.map(|clients| &*clients.name));
        misses.extend((!names.is_empty()).then(|| format!("{target} ({})", names.join(", "))));
    };
    name_those("served", |clients| clients.loaded.waits.len() < clients.loaded.sent);
    name_those("median", |clients| added_wait(clients, 50) > MOST_ADDED_MILLISECONDS);
    misses.extend((figures.admin.waits.len() < figures.admin.sent).then(|| "admin".into()));
    misses.extend((figures.has_stopped == Some(false)).then(|| "SIGTERM".into()));
    // Among other loads, a connection may rightly be closed to make room.
    if let ([load], [counts]) = (&row.loads[..], &figures.counts[..]) {
        misses.extend(counts.fault(*load));
    }
    misses
}

/// Whether a load sent nothing, or one with a set rate fell behind with the machine to itself.
fn is_weak(row: &Row, figures: &Figures) -> bool {
    let least = match row.loads[..] {
        // The first second is for building up.
        [Load::HungHttp1 | Load::HungHttp2(_)] => {
            LEAST_PACE * f64::from(HUNG_A_SECOND) * (figures.watch.elapsed.as_secs_f64() - 1.0)
        }
        _ => 1.0,
    };
    figures.counts.iter().any(|counts| (counts.sent.get() as f64) < least)
}
