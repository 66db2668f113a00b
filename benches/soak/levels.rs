//! The gateway's memory and descriptors over time. Reading them also polls the admin listener.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::Result;
use crate::gauges::{admin_page, resident_bytes};
use crate::statistics::{median, quantile};
use crate::time::CYCLE;

/// The readings of one cycle.
#[derive(Default)]
pub(crate) struct Levels {
    pub(crate) megabytes: Vec<f64>,
    pub(crate) descriptors: Vec<f64>,
}

pub(crate) fn descriptors(process: u32) -> Result<usize> {
    Ok(fs::read_dir(format!("/proc/{process}/fd"))?.count())
}

/// Prints each cycle as it ends.
pub(crate) fn watch(process: u32, admin: u16, start: Instant, cycles: u32) -> Result<Vec<Levels>> {
    println!("\n| Until second | Memory, MB | At most | Descriptors | At most |");
    println!("|--:|--:|--:|--:|--:|");
    let cycle = |number: u32| -> Result<Levels> {
        let mut levels = Levels::default();
        while start.elapsed() < CYCLE * number {
            sleep(Duration::from_secs(1));
            levels.megabytes.push(resident_bytes(process)? as f64 / 1e6);
            levels.descriptors.push(descriptors(process)? as f64);
            for page in ["/metrics", "/api/v1/status", "/api/v1/limits"] {
                admin_page(admin, page)?;
            }
        }
        let cells = |all: &[f64], digits: usize| {
            format!("{:.digits$} | {:.digits$}", median(all), quantile(all, 1.0))
        };
        let (memory, descriptors) = (cells(&levels.megabytes, 1), cells(&levels.descriptors, 0));
        println!("| {} | {memory} | {descriptors} |", (CYCLE * number).as_secs());
        Ok(levels)
    };
    (1..=cycles).map(cycle).collect()
}

/// The medians of the second and of the last third of the run. The first is for warming up.
pub(crate) fn thirds(cycles: &[Levels], part: fn(&Levels) -> &Vec<f64>) -> (f64, f64) {
    let third = cycles.len() / 3;
    let (earlier, later) = cycles[cycles.len() - 2 * third..].split_at(third);
    let middle = |cycles: &[Levels]| median(&Vec::from_iter(cycles.iter().flat_map(part).copied()));
    (middle(earlier), middle(later))
}
