//! The command line.

mod arguments;
mod check;
mod completions;
mod demo;
mod drill;
mod explain;
mod health;
mod import;
mod output;
mod replay;
mod run;
mod schema;
mod serve;
mod upgrade;
mod usage;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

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
    /// Serve (the default command). SIGHUP reloads; SIGUSR2 upgrades; SIGTERM and SIGINT drain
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
    /// Print what each consumer has used, from the ledger of [usage]
    Usage(usage::Arguments),
    /// Ask a running gateway whether it is ready, as a container's health check
    Health(health::Arguments),
    /// Have a running gateway hand over to the binary that is now installed, with no downtime
    Upgrade(upgrade::Arguments),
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
    run(arguments.command.unwrap_or(Command::Run(arguments.run))).unwrap_or_else(|error| {
        output::complain(&error);
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> Result<ExitCode, String> {
    Ok(match command {
        Command::Run(arguments) => run::run(arguments),
        Command::Demo(arguments) => demo::run(&arguments)?,
        Command::Check(arguments) => check::run(arguments),
        Command::Explain(arguments) => explain::run(arguments),
        Command::Replay(arguments) => replay::run(arguments),
        Command::Drill(arguments) => drill::run(arguments),
        Command::Usage(arguments) => usage::run(&arguments)?,
        Command::Health(arguments) => health::run(arguments)?,
        Command::Upgrade(arguments) => upgrade::run(&arguments)?,
        Command::Import(arguments) => import::run(arguments)?,
        Command::Schema => schema::run(),
        Command::Completions(arguments) => completions::run(&arguments, CommandLine::command()),
    })
}
