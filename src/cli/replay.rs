//! `sluicegate replay`.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::config::{Config, Origin, Report, parse_duration};
use crate::limit::Nanos;
use crate::policy::{HostPattern, Scheme};
use crate::tools::replay::{self, Assumed, LogError, Options, Source, Summary};
use crate::tools::terminal::printable;

const STANDARD_INPUT: &str = "-";

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The configuration file
    #[arg(short, long, value_name = "FILE", default_value = super::arguments::DEFAULT_FILE)]
    config: PathBuf,
    /// Write the report as JSON
    #[arg(long)]
    json: bool,
    /// The host of lines that name none, for routes with `hosts`
    #[arg(long, value_name = "NAME", value_parser = parse_host)]
    host: Option<String>,
    /// The scheme of lines that name none [default: https if a listener has TLS]
    #[arg(long, value_parser = ["http", "https"], ignore_case = true)]
    scheme: Option<String>,
    /// How far out of order a line may be. Later ones are counted and skipped
    #[arg(long, value_name = "DURATION", value_parser = parse_window, default_value = "10min")]
    window: Nanos,
    /// Logs in the common, combined or Sluicegate's JSON format, plain or gzipped, in any order.
    /// `-` is standard input
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<PathBuf>,
}

fn parse_host(text: &str) -> Result<String, &'static str> {
    let is_name = matches!(HostPattern::parse(text), Some(HostPattern::Exact(_)));
    is_name.then(|| text.into()).ok_or("write a name such as api.example.com, with no scheme")
}

fn parse_window(text: &str) -> Result<Nanos, &'static str> {
    parse_duration(text).ok_or("write a number and a unit, such as 30s, 10min or 1h")
}

pub(super) fn run(arguments: Arguments) -> ExitCode {
    let origin = Origin::File(arguments.config.clone());
    let Some(written) = super::output::load(&origin, &Report::for_advice(None)) else {
        return ExitCode::FAILURE;
    };
    let enforcing = Report::for_advice(Some("dry_run"));
    let Some(config) = super::output::load(&origin, &enforcing) else { return ExitCode::FAILURE };

    match replay(&arguments, &written, config) {
        Ok(summary) if arguments.json => super::output::print(|out| {
            serde_json::to_writer_pretty(&mut *out, &summary)?;
            writeln!(out)
        }),
        Ok(summary) => super::output::print(|out| summary.write(out, super::output::palette())),
        Err(error) => {
            super::output::complain(&error);
            ExitCode::FAILURE
        }
    }
}

fn replay(arguments: &Arguments, written: &Config, config: Config) -> Result<Summary, LogError> {
    let has_tls = config.listeners.iter().any(|listener| listener.tls.is_some());
    let usual = if has_tls { Scheme::Https } else { Scheme::Http };
    let scheme = arguments.scheme.as_deref().and_then(Scheme::named).unwrap_or(usual);
    let limits = written.policy.limits.iter().enumerate();
    let options = Options {
        window: arguments.window,
        assumed: Assumed { host: arguments.host.clone(), scheme },
        dry_runs: limits.filter(|(_, it)| it.limit.charging.dry_run).map(|(id, _)| id).collect(),
    };
    // Overlapping patterns name a file twice, and their order should not settle ties.
    let mut paths = arguments.logs.clone();
    paths.sort();
    let mut seen = HashSet::new();
    paths.retain(|path| seen.insert(fs::canonicalize(path).unwrap_or_else(|_| path.clone())));
    let progress = progress(&paths);
    let sources = paths.iter().map(|path| open(path, &progress)).collect::<Result<_, _>>()?;
    replay::run(config, sources, &options)
}

/// It draws only on a terminal, and is wiped when the last log is dropped.
fn progress(paths: &[PathBuf]) -> ProgressBar {
    let size = |path| fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|file| file.len());
    let (bar, template) = match paths.iter().map(size).sum() {
        Some(total) => (ProgressBar::new(total), "Replaying {wide_bar} {percent}%, {eta} left"),
        None => (ProgressBar::no_length(), "Replaying {spinner} {bytes}"),
    };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| bar.style());
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

fn open(path: &Path, progress: &ProgressBar) -> Result<Source, LogError> {
    if path == STANDARD_INPUT {
        return Source::new("standard input".into(), progress.wrap_read(io::stdin()));
    }
    let name = printable(&path.to_string_lossy(), 200);
    let file = File::open(path).map_err(|error| LogError::Read(name.clone(), error))?;
    Source::new(name, progress.wrap_read(file))
}
