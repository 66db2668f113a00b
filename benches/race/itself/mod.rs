//! The `--self` race: what more routes, keys, logs and workers cost, and an idle connection.

mod costs;
mod gateway;
mod idle;
mod instructions;
mod setup;
mod workers;

use crate::contender::Contender;
use crate::rounds::Effort;
use crate::track::Track;
use crate::{Options, Result, process};
use setup::{Question, Setup};

const EFFORT: Effort = Effort { rounds: 100, requests: 3000 };

enum Part {
    /// The others are compared with the first.
    Costs(Vec<(String, Setup)>),
    Workers,
    Idle,
}

pub(crate) fn race(options: &Options) -> Result<()> {
    let usual = Setup::usual(process::absolute(&options.sluicegate)?);
    let parts = options.choose(parts(options, &usual)?, |(name, _)| name.to_string())?;
    process::check_programs(if options.instructions {
        &["nginx", "valgrind"]
    } else {
        &["nginx"]
    })?;
    let (track, effort) = (Track::new()?, options.effort(EFFORT));

    let groups = parts.iter().filter_map(|(_, part)| match part {
        Part::Costs(group) => Some(&group[..]),
        Part::Workers | Part::Idle => None,
    });
    costs::race(&track, &groups.collect::<Vec<_>>(), effort, options.instructions)?;
    for (_, part) in &parts {
        match part {
            Part::Costs(_) => {}
            Part::Workers => workers::race(&track, &usual, effort)?,
            Part::Idle => {
                process::check_programs(&["haproxy"])?;
                idle::race(&track, &Contender::all(&options.sluicegate, &options.extra_nginx)?)?;
            }
        }
    }
    Ok(())
}

fn parts(options: &Options, usual: &Setup) -> Result<Vec<(&'static str, Part)>> {
    let with = |name: &str, change: &dyn Fn(&mut Setup)| {
        let mut setup = usual.clone();
        change(&mut setup);
        (name.to_owned(), setup)
    };
    let same = |name| with(name, &|_| {});
    let routes = |count| with(&format!("{count} routes"), &|setup| setup.routes = count);
    // The admin listener is there to confirm that the table is full.
    let keys = |name: &str, count| {
        with(name, &|setup| (setup.key, setup.keys, setup.has_admin) = ("query:k", count, true))
    };
    let log = |name, format| with(name, &|setup| setup.log_format = Some(format));
    let admin = with("Admin listener, polled", &|setup| {
        (setup.has_admin, setup.is_polled) = (true, true);
    });

    let off = with("`max_in_flight = \"off\"`", &|setup| setup.has_overload_control = false);
    // The admin listener is there to confirm that only one lookup was not from the cache.
    let auth = |name, has_auth| with(name, &|it| (it.has_auth, it.has_admin) = (has_auth, true));
    let many_keys = keys(&format!("{} keys", options.keys), options.keys);
    let logs =
        vec![same("No access log"), log("JSON log", "json"), log("Combined log", "combined")];
    let ledger = |name: &str, key, count| {
        let (_, mut off) = keys(name, count);
        (off.key, off.consumers) = (key, count);
        let on = Setup { has_ledger: true, ..off.clone() };
        ("usage", vec![(name.to_owned(), off), ("The same with the usage ledger".into(), on)])
    };
    let question =
        |name, dialect, status| with(name, &|it| it.question = Some(Question { dialect, status }));
    let decisions = vec![
        question("A refusal", None, 429),
        question("A decision: yes", Some("nginx"), 200),
        question("A decision: no", Some("forward_auth"), 429),
        question("A decision: no, for nginx", Some("nginx"), 403),
    ];
    // The admin listener is there to confirm that the spans arrive.
    let tracing = |name, sample| with(name, &|it| (it.sample, it.has_admin) = (sample, true));
    let mut groups = vec![
        ("control", vec![same("Control"), same("The same again")]),
        ("routes", vec![routes(10), routes(10_000)]),
        ("keys", vec![keys("One key", 1), many_keys]),
        ("admin", vec![same("No admin listener"), admin]),
        ("auto", vec![off, same("`max_in_flight = \"auto\"`")]),
        ("log", logs),
        ("auth", vec![auth("No auth service", false), auth("A cached lookup", true)]),
        ("decide", decisions),
        ("tracing", vec![tracing("No tracing", None), tracing("Tracing at 1%", Some(0.01))]),
        ledger("One consumer", "consumer", 1),
        ledger("1000 consumers", "consumer", 1000),
        ledger("100000 consumers", "consumer", 100_000),
        ledger("One consumer, whom no limit asks for", "ip", 1),
    ];
    if let Some(program) = &options.baseline {
        let baseline = Setup::usual(process::absolute(program)?);
        groups.push(("builds", vec![("The baseline build".into(), baseline), same("This build")]));
    }
    let mut parts: Vec<_> =
        groups.into_iter().map(|(name, group)| (name, Part::Costs(group))).collect();
    if !options.instructions {
        parts.extend([("workers", Part::Workers), ("idle", Part::Idle)]);
    }
    Ok(parts)
}
