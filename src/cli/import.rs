//! `sluicegate import`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::config::{Origin, Report};
use crate::tools::nginx::{self, Files, Goal};

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    source: Source,
}

#[derive(clap::Subcommand)]
enum Source {
    /// Write the equivalent TOML to standard output, and what differs and a verdict to standard error
    Nginx {
        /// An nginx.conf, a site's fragment, or the saved output of `nginx -T`
        file: PathBuf,
        /// Keep nginx and move only its limits; say which of its lines to add and remove
        #[arg(long)]
        keep: bool,
    },
}

pub(super) fn run(arguments: Arguments) -> Result<ExitCode, String> {
    let Source::Nginx { file, keep } = arguments.source;
    let goal = if keep { Goal::Keep } else { Goal::Replace };
    let text = read_text(&file).map_err(|why| format!("cannot read {}: {why}", file.display()))?;
    let translation = match nginx::translate(&file, &text, &Disk, goal) {
        Ok(translation) => translation,
        Err(mistakes) => {
            mistakes.iter().for_each(|mistake| super::output::complain(mistake));
            return Ok(ExitCode::FAILURE);
        }
    };
    let printed = super::output::print(|out| out.write_all(translation.toml.as_bytes()));
    // nginx takes some values that the gateway does not, and success must mean a file that loads.
    let result = Origin::Text { name: "the result", text: translation.toml };
    if super::output::load(&result, &Report::default()).is_none() {
        let advice = if keep { "" } else { ", or move only the limits with `--keep`" };
        return Err(format!("the gateway does not accept the result: mend it by hand{advice}"));
    }
    write!(io::stderr(), "{}", translation.report).ok();
    Ok(printed)
}

/// nginx reads bytes, so a comment may be in any encoding.
fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(nginx::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.contains(&0) {
        return Err(io::Error::other("it is not text in UTF-8"));
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}

struct Disk;

impl Files for Disk {
    fn read(&self, path: &Path) -> io::Result<String> {
        // Opening a pipe could wait for ever.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        read_text(path)
    }

    fn matching(&self, pattern: &str, options: glob::MatchOptions) -> Vec<PathBuf> {
        glob::glob_with(pattern, options).into_iter().flatten().flatten().collect()
    }
}
