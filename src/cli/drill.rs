//! `sluicegate drill`.

use std::io::{self, Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::value_parser;
use http::header::{CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING};
use http::{HeaderName, HeaderValue, Method};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::config::{Origin, Report};
use crate::gateway::server;
use crate::tools::drill::{self, Drill, Options, Printer, Scenario, Verdict};

const STEPS: u64 = 100;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The one scenario to play; without it, all are played
    scenario: Option<Scenario>,
    /// The configuration file
    #[arg(short, long, value_name = "FILE", default_value = super::arguments::DEFAULT_FILE)]
    config: PathBuf,
    /// Report as JSON
    #[arg(long)]
    json: bool,
    /// The route to flood, by its name or by a path that it serves [default: one that suits]
    #[arg(long, value_name = "NAME|PATH")]
    route: Option<String>,
    /// The method of every request [default: one that the route takes]
    #[arg(short = 'X', long, value_parser = super::arguments::parse_method)]
    method: Option<Method>,
    /// A header for every request, such as 'Host: api.example'; may be repeated
    #[arg(short = 'H', long = "header", value_name = "HEADER", value_parser = parse_header)]
    headers: Vec<(HeaderName, HeaderValue)>,
    /// How many requests the upstream can work on at once [default: its max_in_flight, or 32]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1000))]
    capacity: Option<u16>,
    /// How long each flood lasts, from 1s to 60s. Each kind of botnet is judged for half of that
    #[arg(long, value_name = "SECONDS", default_value = "4s", value_parser = parse_duration)]
    duration: Duration,
    /// Name clients by the PROXY protocol, as is done where loopback has only one address
    #[arg(long)]
    proxy_protocol: bool,
    /// The drill starts its private copy of the gateway with this.
    #[arg(long, hide = true)]
    be_the_copy: bool,
}

fn parse_header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    match super::arguments::parse_header(text) {
        Some((CONTENT_LENGTH | TRANSFER_ENCODING | EXPECT, _)) => {
            Err("leave it out: the drill frames its own bodies")
        }
        header => header.ok_or("write a name and a value, such as 'Host: api.example'"),
    }
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.strip_suffix('s').unwrap_or(text).parse().ok();
    let seconds = seconds.filter(|seconds| (1..=60).contains(seconds));
    seconds.map(Duration::from_secs).ok_or("write whole seconds, from 1s to 60s")
}

pub(super) fn run(arguments: Arguments) -> ExitCode {
    if arguments.be_the_copy {
        return be_the_copy(arguments.config);
    }
    let origin = Origin::File(arguments.config.clone());
    let Some(config) = super::output::load(&origin, &Report::default()) else {
        return ExitCode::FAILURE;
    };
    let options = Options {
        file: arguments.config,
        scenario: arguments.scenario,
        route: arguments.route,
        method: arguments.method,
        headers: arguments.headers.into_iter().collect(),
        capacity: arguments.capacity.map(usize::from),
        duration: arguments.duration,
        proxy_protocol: arguments.proxy_protocol,
    };
    let drill = match Drill::new(options, config) {
        Ok(drill) => drill,
        Err(mistake) => {
            super::output::complain(&mistake);
            return super::arguments::WRONG_ARGUMENTS.into();
        }
    };
    match play(&drill, arguments.json).inspect_err(|error| super::output::complain(error)) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) | Err(_) => ExitCode::FAILURE,
    }
}

/// Whether every scenario that applies has held.
fn play(drill: &Drill, as_json: bool) -> io::Result<bool> {
    let printer = Printer { palette: super::output::palette() };
    // A reader that has closed the pipe may still want the exit status.
    let print =
        |text: String, is_json| _ = (is_json == as_json).then(|| write!(stdout(), "{text}"));

    print(printer.opening(drill.options()), false);
    let (scenarios, mut outcomes) = (drill.scenarios(), Vec::new());
    for (position, scenario) in scenarios.iter().enumerate() {
        let bar = bar(format!("{} ({} of {})", scenario.name(), position + 1, scenarios.len()));
        let outcome =
            drill.play(*scenario, &|done| bar.set_position((done * STEPS as f64) as u64))?;
        drop(bar);
        print(printer.outcome(&outcome), false);
        outcomes.push(outcome);
    }
    let has_held = outcomes.iter().all(|o| matches!(o.verdict, Verdict::Held | Verdict::Skipped));
    print(printer.closing(&outcomes), false);
    print(drill::json(drill.options(), &outcomes, has_held), true);
    Ok(has_held)
}

/// It is drawn only on a terminal.
fn bar(label: String) -> ProgressBar {
    let style = ProgressStyle::with_template("\n{spinner} {msg} {bar:32.cyan/dim}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("━╸─");
    ProgressBar::new(STEPS)
        .with_style(style)
        .with_message(label)
        .with_finish(ProgressFinish::AndClear)
}

/// Serves with no log, as the drill's report says all that there is to say.
fn be_the_copy(file: PathBuf) -> ExitCode {
    let origin = drill::await_orders(file).inspect_err(|error| super::output::complain(error));
    let Ok(origin) = origin else { return ExitCode::FAILURE };
    let on_ready = drill::announce;
    super::serve::serve_without_log(server::Options {
        origin,
        watch: false,
        address_flags: &[],
        can_upgrade: false,
        on_ready,
    })
}
