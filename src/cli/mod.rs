//! The command line.

mod check;
mod demo;
mod drill;
mod health;
mod import;
mod log;
mod run;
mod sample_api;

use std::io::{IsTerminal, Write, stderr};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::config::Report;
use crate::server::{self, StartError};

const DEFAULT_FILE: &str = "gateway.toml";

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
    /// Rehearse floods against a private copy of the configuration, on loopback
    Drill(drill::Arguments),
    /// Ask a running gateway whether it is ready, as a container's health check
    Health(health::Arguments),
    /// Translate another proxy's configuration
    Import(import::Arguments),
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let arguments = CommandLine::parse();

    match arguments.command.unwrap_or(Command::Run(arguments.run)) {
        Command::Run(arguments) => run::run(arguments),
        Command::Demo(arguments) => demo::run(&arguments),
        Command::Check(arguments) => check::run(arguments),
        Command::Drill(arguments) => drill::run(arguments),
        Command::Health(arguments) => health::run(arguments),
        Command::Import(arguments) => import::run(arguments),
    }
}

fn serve(options: server::Options) -> ExitCode {
    log::start();
    match server::run(options) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(StartError::Mistakes(report)) => show(&report),
        Err(StartError::System(error)) => complain(&error),
    }
    ExitCode::FAILURE
}

fn wants_colour() -> bool {
    stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()
}

fn show(report: &Report) {
    write!(stderr(), "{}", report.render(wants_colour())).ok();
}

fn complain(error: &dyn std::fmt::Display) {
    writeln!(stderr(), "error: {error}").ok();
}

fn parse_address(text: &str) -> Result<std::net::SocketAddr, &'static str> {
    crate::config::parse_address(text)
        .ok_or("write an IP address and a port, such as 127.0.0.1:8080")
}
