//! `sluicegate demo`.

use std::io::Write;
use std::net::SocketAddr;
use std::process::ExitCode;

use super::sample_api;
use crate::config::Origin;
use crate::server::Options;

const SHIPPED: &str = include_str!("../../gateway.toml");

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Where to serve HTTP
    #[arg(long, value_name = "ADDR", value_parser = super::parse_address)]
    #[arg(default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Where to serve HTTPS
    #[arg(long, value_name = "ADDR", value_parser = super::parse_address)]
    #[arg(default_value = "127.0.0.1:8443")]
    listen_tls: SocketAddr,
}

pub(super) fn run(arguments: &Arguments) -> ExitCode {
    let api = match sample_api::start() {
        Ok(address) => address,
        Err(error) => {
            super::complain(&format!("cannot start the sample API: {error}"));
            return ExitCode::FAILURE;
        }
    };
    let text = SHIPPED
        .replace("${LISTEN_IP:-127.0.0.1}:8080", &arguments.listen.to_string())
        .replace("${LISTEN_IP:-127.0.0.1}:8443", &arguments.listen_tls.to_string())
        .replace("${UPSTREAM:-http://127.0.0.1:3000}", &format!("http://{api}"));
    super::serve(Options {
        origin: Origin::Text { name: super::DEFAULT_FILE, text },
        watch: false,
        address_flags: &["--listen", "--listen-tls"],
        on_ready: print_suggestions,
    })
}

fn print_suggestions(addresses: &[SocketAddr]) {
    let [http, https] = addresses else { return };
    let suggestions = format!(
        r#"
Sluicegate is in front of a sample API. In another terminal, try:

  # One request, with the headers that say what is left
  curl -i http://{http}/

  # Ten at once are allowed, then 429; over HTTPS it is the same count
  curl -s -o /dev/null -w '%{{http_code}}\n' 'http://{http}/?[1-12]'
  curl -ki https://{https}/

  # Only failed logins count: five 401s, then 429
  curl -s -o /dev/null -w '%{{http_code}}\n' -d password=guess 'http://{http}/login?[1-6]'

  # Each API key has an allowance of its own
  curl -i -H 'X-Api-Key: alice' http://{http}/v1/items

  # Reports wait in a queue, and leave two a second
  curl -s -o /dev/null -w '%{{http_code}} %{{time_total}}s\n' 'http://{http}/reports?[1-5]'

Ctrl-C stops it.
"#
    );
    writeln!(std::io::stdout(), "{suggestions}").ok();
}
