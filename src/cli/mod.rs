//! The command line.

mod check;
mod completions;
mod demo;
mod drill;
mod explain;
mod health;
mod import;
mod replay;
mod run;
mod sample_api;
mod schema;

use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write, stderr, stdout};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use http::{HeaderName, HeaderValue, Method};

use crate::config::{Config, Origin, Report};
use crate::server::{self, StartError};
use crate::telemetry::main_log;
use crate::terminal::Palette;

const DEFAULT_FILE: &str = "gateway.toml";
/// The exit status, as clap has it.
const WRONG_ARGUMENTS: u8 = 2;

/// A rate-limiting reverse proxy.
#[derive(Parser)]
#[command(name = "sluicegate", version, args_conflicts_with_subcommands = true)]
struct CommandLine {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: run::Arguments,
}

#[derive(Subcommand)]
enum Command {
    /// Serve (the default command). SIGHUP reloads; SIGTERM and SIGINT drain
    Run(run::Arguments),
    /// Serve the shipped gateway.toml in front of a sample API, and print what to try
    Demo(demo::Arguments),
    /// Report every mistake in the file, then say what each route allows
    Check(check::Arguments),
    /// Say which route, limits, keys and plan a request would get, and why
    Explain(explain::Arguments),
    /// Run access logs through the limits, and report who would have been refused
    Replay(replay::Arguments),
    /// Rehearse floods against a private copy of the configuration, on loopback
    Drill(drill::Arguments),
    /// Ask a running gateway whether it is ready, as a container's health check
    Health(health::Arguments),
    /// Translate another proxy's configuration
    Import(import::Arguments),
    /// Write the JSON Schema of the configuration file, for editors
    Schema,
    /// Write a shell's completions for these commands
    Completions(completions::Arguments),
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let arguments = CommandLine::parse();

    match arguments.command.unwrap_or(Command::Run(arguments.run)) {
        Command::Run(arguments) => run::run(arguments),
        Command::Demo(arguments) => demo::run(&arguments),
        Command::Check(arguments) => check::run(arguments),
        Command::Explain(arguments) => explain::run(arguments),
        Command::Replay(arguments) => replay::run(arguments),
        Command::Drill(arguments) => drill::run(arguments),
        Command::Health(arguments) => health::run(arguments),
        Command::Import(arguments) => import::run(arguments),
        Command::Schema => schema::run(),
        Command::Completions(arguments) => completions::run(&arguments),
    }
}

fn serve(options: server::Options) -> ExitCode {
    main_log::start(takes_colour(&stderr()));
    serve_without_log(options)
}

fn serve_without_log(options: server::Options) -> ExitCode {
    match server::run(options) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(StartError::Mistakes(report)) => show(&report),
        Err(StartError::System(error)) => complain(&error),
    }
    ExitCode::FAILURE
}

/// The configuration, or else its mistakes are shown. Its warnings are left to `check`.
fn load(origin: &Origin, report: &Report) -> Option<Config> {
    let config = origin.load(report).filter(|_| !report.has_mistakes());
    if config.is_none() {
        show(report);
    }
    config
}

/// Writes a command's result to standard output.
fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> ExitCode {
    let mut out = BufWriter::new(stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        // A reader that has closed the pipe, as `head` does, has what it wanted.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            complain(&format!("cannot write the output: {error}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn takes_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none()
}

/// For standard output.
fn palette() -> Palette {
    if takes_colour(&stdout()) { Palette::COLOURED } else { Palette::default() }
}

fn show(report: &Report) {
    write!(stderr(), "{}", report.render(takes_colour(&stderr()))).ok();
}

fn complain(error: &dyn std::fmt::Display) {
    writeln!(stderr(), "error: {error}").ok();
}

fn parse_method(text: &str) -> Result<Method, &'static str> {
    text.to_uppercase().parse().map_err(|_| "write one method, such as POST")
}

fn parse_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    Some((name.trim().parse().ok()?, HeaderValue::from_bytes(value.trim().as_bytes()).ok()?))
}

fn parse_address(text: &str) -> Result<std::net::SocketAddr, &'static str> {
    crate::config::parse_address(text)
        .ok_or("write an IP address and a port, such as 127.0.0.1:8080")
}
