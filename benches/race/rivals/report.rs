//! The results, as Markdown.

use super::{Cell, Row, handshakes, latency, paced};
use crate::contender::Contender;
use crate::load::{self, CIPHER, CONNECTIONS, LARGE_SHAPE, LARGE_WEIGHT, STREAMS};
use crate::rounds::{Effort, spread};
use crate::statistics::median;
use crate::workload::Work;

pub(super) fn print_head(contenders: &[Contender]) {
    let names: Vec<_> = contenders.iter().map(|contender| &*contender.name).collect();
    println!("\n| Workload | {} | Spread |", names.join(" | "));
    println!("|---|{}", "--:|".repeat(names.len() + 1));
}

pub(super) fn print_row(row: &Row) {
    let cell = |cell: &Cell| match (row.lead(cell), cell.paced_to) {
        (Some(lead), _) => format!("{} ({lead})", figure(cell)),
        (None, Some(rate)) => format!("{} (paced to {rate:.0}/s)", figure(cell)),
        (None, None) => figure(cell),
    };
    let cells: Vec<_> = row.cells.iter().map(cell).collect();
    let spread = row.cells.iter().map(|cell| spread(&cell.times)).fold(0.0, f64::max);
    println!("| {} | {} | {:.0}% |", row.workload.title(), cells.join(" | "), 100.0 * spread);
}

pub(super) fn figure(cell: &Cell) -> String {
    let time = median(&cell.times);
    format!("{time:.*}", usize::from(time < 100.0))
}

pub(super) fn print_legend(rows: &[Row], effort: Effort, uses_h2load: bool) {
    let Effort { rounds, requests } = if uses_h2load { load::effort(effort) } else { effort };
    println!(
        "\nCPU microseconds a request: the median of {rounds} rounds of {requests} requests, over \
         {CONNECTIONS} connections ({STREAMS} streams each on HTTP/2; {CIPHER}; handshakes left \
         out). In brackets, the best peer's figure over Sluicegate's: the median of the rounds' \
         ratios, with its 95% margin from six rounds on. Sluicegate's defaults add rate-limit \
         headers and pacing, which the peers lack. Spread is the median distance of a round from \
         the median, for the row's least steady proxy.\n"
    );
    let mut methods: Vec<_> = rows.iter().filter_map(|row| method(row, effort)).collect();
    methods.dedup();
    methods.iter().for_each(|method| println!("- {method}"));
    for row in rows {
        row.note.iter().for_each(|note| println!("- {}: {note}", row.workload.title()));
    }
}

/// How a row differs from the usual.
fn method(row: &Row, effort: Effort) -> Option<String> {
    Some(match row.workload.work {
        Work::Forwarded => return None,
        Work::Refused => format!(
            "A paced refusal waits for up to a second, so those cells are from a few waves of {} \
             requests at once, on a connection or stream each, and have no ratio. They include \
             all that the gateway does while it waits.",
            paced::AT_ONCE
        ),
        Work::Large => format!(
            "1 MB responses: {} rounds of {}, from h2load over {} connections ({} streams each on \
             HTTP/2). The peers have 64 KiB buffers; nginx does not spool to disk, and \
             HAProxy does not splice.",
            load::effort(effort).rounds,
            load::effort(effort).requests.div_ceil(LARGE_WEIGHT),
            LARGE_SHAPE.0,
            LARGE_SHAPE.1
        ),
        Work::Handshake { .. } => format!(
            "Connections: {} a round, {} at once, each with a handshake, one request and a close. \
             Each is checked for X25519, for being full or resumed, and for a new ticket. The \
             certificate is P-256.",
            handshakes::connections(effort),
            handshakes::AT_ONCE
        ),
        Work::Latency => {
            let Effort { rounds, requests } = latency::effort(effort);
            format!(
                "p99 is in microseconds on the clock: the median of {rounds} rounds of {requests} \
                 requests, each timed from when it was due. All get the same even rate, half of \
                 what the best peer served flat out. The client and the upstream share a core, \
                 which may be what bounds that, and their delays are in every figure."
            )
        }
    })
}
