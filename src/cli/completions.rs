//! `sluicegate completions`.

use std::process::ExitCode;

use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "For example:\n  source <(sluicegate completions bash)\n  \
                        sluicegate completions fish > ~/.config/fish/completions/sluicegate.fish")]
pub(super) struct Arguments {
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(super) fn run(arguments: &Arguments, mut command: clap::Command) -> ExitCode {
    // The generator panics if a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut command, "sluicegate", &mut script);
    super::output::print(|out| out.write_all(&script))
}
