//! The results, as an SVG with a panel of bars for each workload.

use super::report::figure;
use super::{Cell, Row};
use crate::contender::Contender;
use crate::statistics::median;

const COLUMNS: usize = 3;
const MARGIN: usize = 20;
const HEADING: usize = 64;
const PANEL_WIDTH: usize = 300;
const NAME_WIDTH: usize = 118;
const LONGEST_BAR: f64 = 96.0;
const LINE: usize = 17;

/// It brings its own background, as a page's theme need not be the one that the browser prefers.
const STYLE: &str = "
text { font: 11px system-ui, sans-serif; fill: #57606a }
.title, .heading { font-size: 13px; font-weight: 600; fill: #1f2328 }
.heading { font-size: 15px }
.name { text-anchor: end }
.page { fill: #fff; stroke: #d0d7de }
.peer { fill: #9aa4af }
.ours { fill: #0969da }
.defaults { fill: #79b8ff }
@media (prefers-color-scheme: dark) {
  text { fill: #9da7b1 }
  .title, .heading { fill: #e6edf3 }
  .page { fill: #0d1117; stroke: #30363d }
  .peer { fill: #636e7b }
  .ours { fill: #58a6ff }
  .defaults { fill: #2a62a8 }
}";

pub(super) fn draw(contenders: &[Contender], rows: &[Row]) -> String {
    // A line of panels holds one kind of work.
    let kind = |row: &Row| std::mem::discriminant(&row.workload.work);
    let lines: Vec<_> = rows.chunk_by(|a, b| kind(a) == kind(b)).collect();
    let panel_height = LINE * (contenders.len() + 2);
    let width = 2 * MARGIN + COLUMNS * PANEL_WIDTH;
    let height = HEADING + lines.len() * panel_height;

    let mut panels = String::new();
    for (down, line) in lines.iter().enumerate() {
        for (across, row) in line.iter().enumerate() {
            let (x, y) = (MARGIN + across * PANEL_WIDTH, HEADING + down * panel_height);
            let panel = panel(contenders, row);
            panels += &format!("<g transform=\"translate({x} {y})\">\n{panel}</g>\n");
        }
    }
    let (inner_width, inner_height) = (width - 1, height - 1);
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"
  viewBox="0 0 {width} {height}" role="img">
<title>Sluicegate beside nginx and HAProxy</title>
<style>{STYLE}
</style>
<rect class="page" x=".5" y=".5" width="{inner_width}" height="{inner_height}" rx="8"/>
<text class="heading" x="{MARGIN}" y="30">CPU microseconds a request: shorter is better</text>
<text x="{MARGIN}" y="48">p99 is latency in microseconds. Each panel has its own scale.
  In brackets, the best peer's figure over Sluicegate's, round by round.</text>
{panels}</svg>
"#
    )
}

fn panel(contenders: &[Contender], row: &Row) -> String {
    let longest = row.cells.iter().map(|cell| median(&cell.times)).fold(0.0, f64::max);
    let mut panel = format!("<text class=\"title\" y=\"14\">{}</text>\n", row.workload.title());
    for (place, (contender, cell)) in contenders.iter().zip(&row.cells).enumerate() {
        let class = match (contender.is_peer(), contender.paces()) {
            (true, _) => "peer",
            (false, false) => "ours",
            (false, true) => "defaults",
        };
        let length = (LONGEST_BAR * median(&cell.times) / longest).max(0.0);
        let (top, name_end) = (22 + place * LINE, NAME_WIDTH - 6);
        let (baseline, label_start) = (top + 10, NAME_WIDTH as f64 + length + 5.0);
        let (name, label) = (&contender.name, label(row, cell));
        panel += &format!(
            r#"<text class="name" x="{name_end}" y="{baseline}">{name}</text>
<rect class="{class}" x="{NAME_WIDTH}" y="{top}" width="{length:.1}" height="12" rx="2"/>
<text x="{label_start:.1}" y="{baseline}">{label}</text>
"#
        );
    }
    panel
}

fn label(row: &Row, cell: &Cell) -> String {
    match (row.lead(cell), cell.paced_to) {
        (Some(lead), _) => format!("{} ({:.2}x)", figure(cell), lead.median),
        (None, Some(_)) => format!("{} (paced)", figure(cell)),
        (None, None) => figure(cell),
    }
}
