//! The course of one row: a quiet spell, and then its loads.

use std::collections::BTreeMap;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::gateway::Gateway;
use super::{Row, visits};
use crate::loads::{Counts, Load, Running, Upstreams};
use crate::polite::{Polite, Service};
use crate::wire::Dialler;
use crate::{Result, cpu, gauges};

const WARM_UP: Duration = Duration::from_millis(250);
const QUIET: Duration = Duration::from_millis(800);
const WATCH_EVERY: Duration = Duration::from_millis(50);
/// The loads are stopped here, before the machine suffers.
const MOST_MEMORY: u64 = 3_000_000_000;

pub(super) struct Figures {
    pub(super) watch: Watch,
    /// For each load, unless the row was cut short.
    pub(super) counts: Vec<Counts>,
    pub(super) polite: Vec<Clients>,
    pub(super) admin: Service,
    /// The gateway's own count of requests, if it still gives one.
    pub(super) outcomes: BTreeMap<String, u64>,
    /// And of what its shield has done.
    pub(super) actions: BTreeMap<String, u64>,
    /// Asked only of a gateway whose logs are in trouble.
    pub(super) has_stopped: Option<bool>,
}

pub(super) struct Clients {
    pub(super) name: String,
    pub(super) quiet: Service,
    pub(super) loaded: Service,
}

#[derive(Default)]
pub(super) struct Watch {
    pub(super) elapsed: Duration,
    pub(super) peak_memory: u64,
    /// In cores.
    pub(super) cpu: Option<f64>,
    /// Why the row was cut short.
    pub(super) mishap: Option<String>,
}

pub(super) fn measure(row: &Row, program: &Path, duration: Duration) -> Result<Figures> {
    let upstreams = Upstreams::start()?;
    let mut gateway = Gateway::start(program, row, &upstreams.ports)?;
    let start = |port, habit| Polite::start(Dialler { port, tls: None }, habit);
    let admin = start(gateway.admin_port, visits::admin())?;
    let mut groups = Vec::new();
    for (name, habit) in visits::polite(row) {
        groups.push((name, start(gateway.port, habit)?));
    }

    sleep(WARM_UP);
    let quiet_from = Instant::now();
    sleep(QUIET);
    let quiet = quiet_from..Instant::now();
    for (name, group) in &groups {
        if group.service(quiet.clone())?.share() < 1.0 {
            return Err(format!("polite clients ({name}) failed even before the load").into());
        }
    }

    let quiet_memory = gateway.peak_memory().unwrap_or_default();
    if row.has(Load::Failures) {
        gateway.fill_stderr()?;
    }
    if row.has(Load::Requests) {
        gateway.limit_access_log()?;
    }
    let running = row.loads.iter().map(|load| Running::start(*load, gateway.port, 1, duration));
    let mut running = running.collect::<Result<Vec<_>>>()?;
    let from = Instant::now();
    let mut watch = watch(&mut gateway, duration)?;
    let loaded = from..from + watch.elapsed;
    if watch.mishap.is_some() {
        running.clear();
    }
    let counts = running.into_iter().map(Running::finish).collect::<Result<_>>()?;

    let mut polite = Vec::new();
    for (name, group) in groups {
        let (quiet, loaded) = (group.service(quiet.clone())?, group.service(loaded.clone())?);
        polite.push(Clients { name, quiet, loaded });
    }
    let admin = { admin }.service(loaded)?;
    let metrics = gauges::admin_page(gateway.admin_port, "/metrics").unwrap_or_default();
    let outcomes = totals(&metrics, "sluicegate_requests_total", "outcome");
    let actions = totals(&metrics, "sluicegate_shield_actions_total", "action");
    watch.peak_memory = gateway.peak_memory().unwrap_or(watch.peak_memory.max(quiet_memory));
    let has_stopped = (row.has(Load::Failures) || row.has(Load::Requests)).then(|| gateway.stop());
    Ok(Figures { watch, counts, polite, admin, outcomes, actions, has_stopped })
}

fn watch(gateway: &mut Gateway, duration: Duration) -> Result<Watch> {
    let (from, cpu_before) = (Instant::now(), cpu::nanoseconds_used(gateway.id())?);
    let mut watch = Watch::default();
    while watch.elapsed < duration && watch.mishap.is_none() {
        sleep(WATCH_EVERY);
        watch.elapsed = from.elapsed();
        watch.peak_memory = gateway.peak_memory().unwrap_or(watch.peak_memory);
        if let Some(status) = gateway.exit() {
            return Ok(Watch { mishap: Some(format!("it ended with {status}")), ..watch });
        }
        if watch.peak_memory > MOST_MEMORY {
            watch.mishap = Some(format!("stopped after {:.1?}", watch.elapsed));
        }
    }
    let used = cpu::nanoseconds_used(gateway.id())?.saturating_sub(cpu_before);
    Ok(Watch { cpu: Some(used as f64 / watch.elapsed.as_nanos() as f64), ..watch })
}

/// A counter's sum for each value of one label.
fn totals(metrics: &str, counter: &str, label: &str) -> BTreeMap<String, u64> {
    let (mut all, label) = (BTreeMap::new(), format!("{label}=\""));
    for line in metrics.lines().filter(|line| line.starts_with(counter)) {
        let name = line.split(&label).nth(1).and_then(|rest| rest.split('"').next());
        if let (Some(name), count @ 1..) = (name, gauges::metric(line, "") as u64) {
            *all.entry(name.into()).or_default() += count;
        }
    }
    all
}
