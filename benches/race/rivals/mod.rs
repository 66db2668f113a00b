//! The race against nginx and HAProxy.

mod chart;
mod handshakes;
mod latency;
mod paced;
mod report;
mod requests;

use std::fs;
use std::time::Instant;

use crate::contender::{Contender, Entrant};
use crate::load::{self, Load};
use crate::rounds::{Effort, Ratio, interleave};
use crate::statistics::median;
use crate::track::Track;
use crate::workload::{Work, Workload};
use crate::{Options, Result, process};

const EFFORT: Effort = Effort { rounds: 30, requests: 3000 };

/// One workload's results, with a cell for each contender.
struct Row {
    workload: Workload,
    cells: Vec<Cell>,
    /// What else was found, for the legend.
    note: Option<String>,
}

struct Cell {
    is_peer: bool,
    /// Microseconds, by round.
    times: Vec<f64>,
    /// Refusals a second, if they were paced. Such rounds are not beside the others'.
    paced_to: Option<f64>,
}

impl Row {
    /// `times` is by entrant and round.
    fn new(workload: Workload, entrants: &[Entrant], times: Vec<Vec<f64>>) -> Self {
        let cell = |(entrant, times): (&Entrant, _)| Cell {
            is_peer: entrant.contender.is_peer(),
            times,
            paced_to: None,
        };
        Self { workload, cells: entrants.iter().zip(times).map(cell).collect(), note: None }
    }

    /// How many times better than the best peer a cell of Sluicegate's is.
    fn lead(&self, cell: &Cell) -> Option<Ratio> {
        let peers = self.cells.iter().filter(|cell| cell.is_peer);
        let best = peers.min_by(|a, b| median(&a.times).total_cmp(&median(&b.times)))?;
        (!cell.is_peer && cell.paced_to.is_none()).then(|| Ratio::of(&best.times, &cell.times))
    }
}

pub(crate) fn race(options: &Options) -> Result<()> {
    let workloads = options.choose(Workload::all(), Workload::to_string)?;
    process::check_programs(&["nginx", "haproxy", "h2load", "curl", "timeout"])?;
    let contenders = match &options.baseline {
        Some(baseline) => Contender::builds(&options.sluicegate, baseline)?,
        None => Contender::all(&options.sluicegate, &options.extra_nginx)?,
    };
    let (track, effort) = (Track::new()?, options.effort(EFFORT));

    let mut rows = Vec::new();
    report::print_head(&contenders);
    for workload in workloads {
        let row = run(&track, &contenders, workload, effort, options.h2load);
        let row = row.map_err(|error| format!("{workload}: {error}"))?;
        report::print_row(&row);
        rows.push(row);
    }
    report::print_legend(&rows, effort, options.h2load);
    if let Some(file) = &options.chart {
        let written = fs::write(file, chart::draw(&contenders, &rows));
        written.map_err(|error| format!("{}: {error}", file.display()))?;
    }
    Ok(())
}

fn run(
    track: &Track,
    contenders: &[Contender],
    workload: Workload,
    effort: Effort,
    uses_h2load: bool,
) -> Result<Row> {
    let started = Instant::now();
    let entrants = contenders.iter().map(|contender| contender.start(track, workload));
    let mut entrants = entrants.collect::<Result<Vec<_>>>()?;
    let load = Load { track, workload, started };
    for entrant in &entrants {
        entrant.named(load.check_sample(entrant.server.port))?;
    }
    match workload.work {
        Work::Latency => return latency::run(workload, &entrants, effort),
        Work::Handshake { is_resumed } => {
            let times = handshakes::run(&entrants, is_resumed, effort)?;
            return Ok(Row::new(workload, &entrants, times));
        }
        Work::Forwarded | Work::Refused | Work::Large => {}
    }

    let pacer = entrants.pop_if(|last| workload.is_refused() && last.contender.paces());
    // First, while the sample has the minute's one request used up.
    let paced = pacer.map(|pacer| pacer.named(paced::measure(&pacer, effort))).transpose()?;
    let times = match uses_h2load || workload.work == Work::Large {
        true => {
            let Effort { rounds, requests } = load::effort(effort);
            let cost = |entrant: &Entrant, count| entrant.named(load.cost(&entrant.server, count));
            entrants.iter().try_for_each(|entrant| cost(entrant, requests / 4).map(drop))?;
            interleave(&mut entrants, rounds, |entrant| cost(entrant, requests))?
        }
        false => requests::run(workload, &entrants, effort, started)?,
    };
    let mut row = Row::new(workload, &entrants, times);
    row.cells.extend(paced);
    Ok(row)
}
