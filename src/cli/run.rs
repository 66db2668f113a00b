//! `sluicegate run`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use crate::config::{Endpoint, Origin, parse_rate};
use crate::gateway::server::Options;
use crate::limit::Period;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The configuration file
    #[arg(short, long, value_name = "FILE", default_value = super::arguments::DEFAULT_FILE)]
    config: PathBuf,
    /// Reload when the file, or any file that it names, changes
    #[arg(long)]
    watch: bool,
    /// Serve with no file, in front of this server
    #[arg(long, value_name = "URL", value_parser = Endpoint::parse, requires = "limit")]
    #[arg(conflicts_with_all = ["config", "watch"])]
    upstream: Option<Endpoint>,
    /// With --upstream: what each address may send, such as 100/min
    #[arg(long, value_name = "RATE", value_parser = check_rate, requires = "upstream")]
    limit: Option<String>,
    /// With --upstream: where to listen
    #[arg(long, value_name = "ADDR", value_parser = super::arguments::parse_address, requires = "upstream")]
    #[arg(default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
}

fn check_rate(text: &str) -> Result<String, &'static str> {
    match parse_rate(text)?.period {
        Period::Month => Err("a monthly quota needs a file, with `algorithm = \"fixed_window\"`"),
        Period::Seconds(_) => Ok(text.into()),
    }
}

pub(super) fn run(arguments: Arguments) -> ExitCode {
    let Arguments { config, watch, upstream, limit, listen } = arguments;
    let (origin, address_flags): (_, &[_]) = match upstream.zip(limit) {
        None => (Origin::File(config), &[]),
        Some((upstream, rate)) => {
            // A JSON string is a TOML string too.
            let [upstream, rate] = [upstream.to_string(), rate].map(serde_json::Value::from);
            let text = format!(
                "listeners = [{{ address = \"{listen}\" }}]\n\
                 limits.per_ip = {{ rate = {rate} }}\n\
                 routes = [{{ path = \"/\", upstream = {upstream}, limits = [\"per_ip\"] }}]\n"
            );
            (Origin::Text { name: "the command line", text }, &["--listen"])
        }
    };
    super::serve::serve(Options {
        origin,
        watch,
        address_flags,
        can_upgrade: true,
        on_ready: |_| {},
    })
}
