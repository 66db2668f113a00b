//! `sluicegate upgrade`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use crate::gateway::server::ask_to_upgrade;
use crate::tools::terminal::printable;

const LONGEST_LINE: usize = 500;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The configuration file, by the path that the gateway was started with
    #[arg(short, long, value_name = "FILE", default_value = super::arguments::DEFAULT_FILE)]
    config: PathBuf,
}

pub(super) fn run(Arguments { config }: &Arguments) -> Result<ExitCode, String> {
    if !cfg!(target_os = "linux") {
        return Err("this command needs Linux; send the gateway SIGUSR2 instead".into());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let (mut gateways, mut status) = (0, ExitCode::SUCCESS);
    runtime.map_err(|error| error.to_string())?.block_on(ask_to_upgrade(config, |outcome| {
        gateways += 1;
        match outcome {
            Ok(what) => drop(writeln!(stdout(), "{}", shown(&what))),
            Err(why) => {
                super::output::complain(&shown(&why));
                status = ExitCode::FAILURE;
            }
        }
    }));
    if gateways == 0 {
        let path = std::path::absolute(config).unwrap_or_else(|_| config.clone());
        let help = "give `-c` the path that it was started with";
        return Err(format!("no gateway runs from {}; {help}", path.display()));
    }
    Ok(status)
}

/// Any user's program can answer.
fn shown(answer: &str) -> String {
    answer.lines().map(|line| printable(line, LONGEST_LINE)).collect::<Vec<_>>().join("\n")
}
