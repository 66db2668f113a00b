//! Starts the gateway for a command.

use std::io::stderr;
use std::process::ExitCode;

use super::output::{complain, show, takes_colour};
use crate::gateway::server::{self, StartError};
use crate::gateway::telemetry::main_log;

pub(super) fn serve(options: server::Options) -> ExitCode {
    main_log::start(takes_colour(&stderr()));
    serve_without_log(options)
}

pub(super) fn serve_without_log(options: server::Options) -> ExitCode {
    match server::run(options) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(StartError::Mistakes(report)) => show(&report),
        Err(StartError::System(error)) => complain(&error),
    }
    ExitCode::FAILURE
}
