//! `sluicegate schema`.

use std::process::ExitCode;

use crate::config::schema::schema;

pub(super) fn run() -> ExitCode {
    super::output::print(|out| writeln!(out, "{:#}", schema()))
}
