//! Starts the gateway for a command.

use std::io::{Write, stderr};
use std::process::ExitCode;

use super::output::{complain, takes_colour};
use crate::gateway::server::{self, StartError};
use crate::gateway::telemetry::main_log;

pub(super) fn serve(options: server::Options) -> ExitCode {
    match main_log::start(takes_colour(&stderr())) {
        Ok(_flushes_at_end) => serve_and_tell(options, main_log::Writer),
        Err(error) => {
            complain(&format!("cannot start the log: {error}"));
            ExitCode::FAILURE
        }
    }
}

pub(super) fn serve_without_log(options: server::Options) -> ExitCode {
    serve_and_tell(options, stderr())
}

fn serve_and_tell(options: server::Options, mut errors: impl Write) -> ExitCode {
    let text = match server::run(options) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(StartError::Mistakes(report)) => report.render(takes_colour(&stderr())),
        Err(StartError::Told) => return ExitCode::FAILURE,
        Err(StartError::System(error)) => format!("error: {error}\n"),
    };
    errors.write_all(text.as_bytes()).ok();
    ExitCode::FAILURE
}
