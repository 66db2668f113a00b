//! `sluicegate schema`.

use std::process::ExitCode;

use crate::config::schema::schema;

pub(super) fn run() -> ExitCode {
    super::print(|out| writeln!(out, "{:#}", schema()))
}
