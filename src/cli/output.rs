//! What the commands print, and how.

use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write, stderr, stdout};
use std::process::ExitCode;

use crate::config::{Config, Origin, Report};
use crate::tools::terminal::Palette;

/// The configuration, or else its mistakes are shown. Its warnings are left to `check`.
pub(super) fn load(origin: &Origin, report: &Report) -> Option<Config> {
    let config = origin.load(report).filter(|_| !report.has_mistakes());
    if config.is_none() {
        show(report);
    }
    config
}

/// Writes a command's result to standard output.
pub(super) fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> ExitCode {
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

pub(super) fn takes_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none()
}

/// For standard output.
pub(super) fn palette() -> Palette {
    if takes_colour(&stdout()) { Palette::COLOURED } else { Palette::default() }
}

pub(super) fn show(report: &Report) {
    write!(stderr(), "{}", report.render(takes_colour(&stderr()))).ok();
}

pub(super) fn complain(error: &dyn std::fmt::Display) {
    writeln!(stderr(), "error: {error}").ok();
}
