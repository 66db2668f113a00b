//! The checks, printed as Markdown.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use jiff::Timestamp;
use serde_json::Value;

use crate::Result;
use crate::audit::{Closest, Ledger};
use crate::config::{ACCESS_LOG, STATE_FILE};
use crate::gauges::metric;
use crate::levels::thirds;
use crate::limits::{Limit, Outages};
use crate::loads::MOST_MEGABYTES;
use crate::rig::{MAIN_LOG, Rig};
use crate::run::Run;
use crate::tally::{Excuse, Failure};
use crate::time::Span;
use crate::upstream::LEDGER;

/// Seconds around a change of Redis's state in which a request may be decided either way.
const CHANGEOVER: f64 = 1.0;
/// Seconds in which an upstream is restarted, and its ejection and health check run their course.
const RECOVERY: f64 = 4.0;
/// How far a level may rise between the last two thirds: this share, and a little for noise.
const GROWTH: f64 = 0.05;

/// Each must have been counted by the gateway.
const SIGNS: [(&str, &str); 15] = [
    ("queued", "sluicegate_requests_queued_total"),
    ("evicted keys", "sluicegate_limit_evictions_total"),
    ("abandoned", "outcome=\"abandoned\""),
    ("upstream errors", "outcome=\"upstream_error\""),
    ("refused for want of Redis", "outcome=\"store_unavailable\""),
    ("failed attempts at upstreams", "sluicegate_upstream_server_failures_total"),
    ("failed calls to Redis", "sluicegate_redis_failures_total"),
    ("paced refusals", "action=\"paced_refusal\""),
    ("paced handshakes", "action=\"paced_handshake\""),
    ("rested connections", "action=\"rested\""),
    ("exported spans", "sluicegate_spans_exported_total"),
    ("cached lookups", "result=\"cached\""),
    ("calls to the auth service", "sluicegate_auth_calls_total"),
    ("bytes", "sluicegate_units_used_total{unit=\"bytes\""),
    ("tokens", "sluicegate_units_used_total{unit=\"llm_tokens\""),
];

#[derive(Default)]
struct Checks(Vec<(&'static str, bool, String)>);

impl Checks {
    fn add(&mut self, name: &'static str, holds: bool, evidence: String) {
        self.0.push((name, holds, evidence));
    }
}

pub(crate) fn judge(rig: &Rig, run: &Run) -> Result<()> {
    let log = fs::read_to_string(rig.file(MAIN_LOG))?;
    let outages = Outages { caused: run.faults.redis.clone(), logged: spells_without_redis(&log)? };
    let mut checks = Checks::default();
    check_levels(run, &mut checks);
    check_limits(&Ledger::parse(&fs::read_to_string(rig.file(LEDGER))?)?, &outages, &mut checks);
    check_clients(run, &outages, &mut checks);
    check_events(run, &outages, &mut checks);
    check_ending(rig, run, &log, &mut checks)?;

    println!("\n| Check | Verdict | Evidence |\n|---|---|---|");
    for (name, holds, evidence) in &checks.0 {
        println!("| {name} | {} | {evidence} |", if *holds { "ok" } else { "FAILED" });
    }
    match checks.0.iter().filter(|(_, holds, _)| !holds).count() {
        0 => println!("\nThe soak passed."),
        failed => return Err(format!("{failed} of the checks failed").into()),
    }
    Ok(())
}

fn spells_without_redis(log: &str) -> Result<Vec<Span>> {
    let mut spells = Vec::<Span>::new();
    for line in log.lines().filter(|line| line.contains("Redis at ")) {
        let entry: Value = serde_json::from_str(line)?;
        let time: Timestamp = entry["timestamp"].as_str().unwrap_or_default().parse()?;
        let time = time.as_duration().as_secs_f64();
        match spells.last_mut().filter(|spell| spell.to.is_infinite()) {
            Some(spell) if line.contains(" is up") => spell.to = time,
            None if line.contains(" is down") => {
                spells.push(Span { from: time, to: f64::INFINITY })
            }
            _ => {}
        }
    }
    Ok(spells.iter().map(|spell| spell.widened(CHANGEOVER, CHANGEOVER)).collect())
}

fn check_levels(run: &Run, checks: &mut Checks) {
    let mut level = |name, (earlier, later): (f64, f64), noise: f64, unit| {
        let most = earlier * (1.0 + GROWTH) + noise;
        let evidence = format!("{earlier:.1}{unit} in the middle third, then {later:.1}");
        checks.add(name, later <= most, format!("{evidence}; {most:.1} is allowed"));
    };
    level("Memory levels off", thirds(&run.levels, |all| &all.megabytes), 1.0, " MB");
    level("Descriptors level off", thirds(&run.levels, |all| &all.descriptors), 10.0, "");
    let peak = run.levels.iter().flat_map(|cycle| &cycle.megabytes).copied().fold(0.0, f64::max);
    let evidence = format!("{peak:.1} MB at most; under {MOST_MEGABYTES} is allowed");
    checks.add("Memory is bounded", peak < MOST_MEGABYTES, evidence);
    let (before, after) = run.idle_descriptors;
    let gauges = ["connections", "requests_waiting", "upstream_in_flight", "limit_queue_depth"];
    let left: f64 =
        gauges.iter().map(|name| metric(&run.metrics, &format!("sluicegate_{name}"))).sum();
    checks.add(
        "Nothing is left at rest",
        // Each worker has connected to Redis since, and health checks come and go.
        after <= before + 8 && left == 0.0,
        format!("{before} descriptors before and {after} after; {left} connections or requests"),
    );
}

fn check_limits(ledger: &Ledger, outages: &Outages, checks: &mut Checks) {
    println!("\n| Limit | Arrived | Closest call | Its bound | Seconds | From |");
    println!("|---|--:|--:|--:|--:|---|");
    let (mut total, mut broken) = (0, Vec::new());
    for limit in Limit::all() {
        let (name, (arrived, closest)) = (limit.name(), ledger.audit(limit, outages));
        if let Some(Closest { count, most, span }) = closest {
            let (seconds, from) = (span.seconds(), clock_time(span.from));
            println!("| `{name}` | {arrived} | {count} | {most} | {seconds:.2} | {from} |");
        }
        total += arrived;
        broken.extend(closest.is_none_or(|call| call.count > call.most).then_some(name));
    }
    let evidence =
        format!("{total} requests at the upstreams{}", listing("over or unseen", &broken));
    checks.add("No limit is exceeded", broken.is_empty(), evidence);
}

fn check_clients(run: &Run, outages: &Outages, checks: &mut Checks) {
    println!("\n| Traffic | Done | Refused | Failed |\n|---|--:|--:|--:|");
    let (limits, mut missing) = (Vec::from_iter(Limit::all().into_iter().map(Limit::name)), vec![]);
    let counts = run.tally.counts.borrow();
    for (kind, counts) in counts.iter() {
        println!("| {kind} | {} | {} | {} |", counts.done, counts.refused, counts.failed);
        if counts.done == 0 || (limits.contains(kind) && counts.refused == 0) {
            missing.push(kind.clone());
        }
    }
    let evidence = format!("{} kinds{}", counts.len(), listing("missing", &missing));
    checks.add("All traffic ran, and every limit refused", missing.is_empty(), evidence);

    let is_excused = |failure: &&Failure| {
        let touches = |span: Span| span.overlap(failure.span).is_some();
        // A fault is noted just after it begins.
        let upstream = run.faults.upstreams.iter().any(|span| touches(span.widened(0.5, RECOVERY)));
        match failure.excuse {
            Excuse::None => false,
            Excuse::UpstreamFault => upstream,
            Excuse::AnyFault => upstream || outages.logged.iter().copied().any(touches),
        }
    };
    let failures = run.tally.failures.borrow();
    let odd: Vec<_> = failures.iter().filter(|failure| !is_excused(failure)).collect();
    let describe =
        |failure: &&Failure| format!("{} at {}", failure.what, clock_time(failure.span.to));
    let first = listing("the first", &Vec::from_iter(odd.iter().take(5).map(describe)));
    let evidence = format!("{} failures, {} unexplained{first}", failures.len(), odd.len());
    checks.add("Requests fail only in a fault", odd.is_empty(), evidence);
}

fn check_events(run: &Run, outages: &Outages, checks: &mut Checks) {
    let count = |sign: &str| {
        let lines: Vec<_> = run.metrics.lines().filter(|line| line.contains(sign)).collect();
        metric(&lines.join("\n"), "sluicegate_")
    };
    let seen = SIGNS.map(|(name, sign)| format!("{} {name}", count(sign))).join(", ");
    checks.add("The gateway felt it", SIGNS.iter().all(|(_, sign)| count(sign) > 0.0), seen);

    let (good, bad) = (run.faults.reloads, run.faults.bad_reloads);
    let [taken, failed] = ["taken", "failed"]
        .map(|result| count(&format!("sluicegate_reloads_total{{result=\"{result}\"")));
    let evidence =
        format!("{taken} of {good} good files taken, {failed} of {bad} bad ones refused");
    checks.add("Reloads", (taken, failed) == (good.into(), bad.into()), evidence);

    let is_followed = |outage: &&Span| {
        let is_its = |spell: &Span| spell.overlap(**outage).is_some();
        outages
            .logged
            .iter()
            .any(|spell| is_its(spell) && spell.to <= outage.to + RECOVERY + CHANGEOVER)
    };
    let (caused, followed) =
        (outages.caused.len(), outages.caused.iter().filter(is_followed).count());
    let evidence =
        format!("{followed} of {caused} faults; {} outages in the log", outages.logged.len());
    checks.add("Redis is missed, and used again", followed == caused, evidence);
}

fn check_ending(rig: &Rig, run: &Run, log: &str, checks: &mut Checks) -> Result<()> {
    let panics = log.matches("panicked").count();
    checks.add("Nothing panics", panics == 0, format!("{panics} in {} lines", log.lines().count()));

    let exit = run.exit.map_or("still running".into(), |status| status.to_string());
    let is_saved =
        fs::read(rig.file(STATE_FILE)).is_ok_and(|s| s.starts_with(b"sluicegate state "));
    let is_served = run.was_last_request_served;
    checks.add(
        "It drains",
        run.exit.is_some_and(|status| status.success()) && is_served && is_saved,
        format!("{exit}; last request answered: {is_served}; state file written: {is_saved}"),
    );

    let lines = BufReader::new(File::open(rig.file(ACCESS_LOG))?).split(b'\n').count() as f64;
    // The drain's request came after the metrics were read.
    let requests = metric(&run.metrics, "sluicegate_requests_total") + 1.0;
    let evidence = format!("{lines} lines for {requests} requests");
    checks.add("The access log is whole", lines == requests, evidence);
    Ok(())
}

fn listing(label: &str, items: &[String]) -> String {
    if items.is_empty() { String::new() } else { format!("; {label}: {}", items.join(", ")) }
}

/// As the logs have it.
fn clock_time(seconds: f64) -> String {
    let time = Timestamp::from_millisecond((seconds * 1000.0) as i64).unwrap_or_default();
    time.strftime("%H:%M:%S%.3f").to_string()
}
