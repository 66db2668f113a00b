//! `sluicegate check`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use crate::config::{self, Config, Origin, Report};
use crate::gateway::server;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The configuration file
    #[arg(short, long, value_name = "FILE", default_value = super::arguments::DEFAULT_FILE)]
    config: PathBuf,
}

pub(super) fn run(arguments: Arguments) -> ExitCode {
    let report = Report::default();
    let config = server::check(&Origin::File(arguments.config.clone()), &report);
    super::output::show(&report);
    let Some(config) = config.filter(|_| !report.has_mistakes()) else { return ExitCode::FAILURE };
    super::output::print(|out| describe(out, &arguments, &config))
}

fn describe(out: &mut dyn Write, arguments: &Arguments, config: &Config) -> io::Result<()> {
    writeln!(out, "{} is valid.\n", arguments.config.display())?;
    for listener in &config.listeners {
        let scheme = if listener.tls.is_some() { "https" } else { "http" };
        let role = listener.decide.as_ref().map_or("", |_| ", and only decides");
        writeln!(out, "Listens on {scheme}://{}{role}", listener.address.value)?;
    }
    if let Some(acme) = &config.acme {
        let (ca, names) = (acme.authority(), acme.names.join(", "));
        writeln!(out, "Orders certificates from {ca} (not tried now) for {names}")?;
    }
    for source in &config.address_urls {
        let outcome = if source.is_essential { "does not start" } else { "starts with it empty" };
        writeln!(out, "Fetches {source} (not tried now), and {outcome} if that fails")?;
    }
    for (route, rules) in config::describe(config) {
        writeln!(out, "\n{route}\n  {}", rules.join("\n  "))?;
    }
    Ok(())
}
