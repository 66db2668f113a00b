//! `sluicegate health`.

use std::process::ExitCode;

#[derive(clap::Args)]
pub(super) struct Arguments {}

pub(super) fn run(_: Arguments) -> ExitCode {
    super::complain(&"this command is not built yet");
    ExitCode::FAILURE
}
