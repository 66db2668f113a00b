//! `sluicegate demo`.

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::process::ExitCode;
use std::sync::OnceLock;

use crate::config::Origin;
use crate::gateway::server::Options;
use crate::tools::demo::{FOR_DASHBOARD, sample_api, traffic};

const SHIPPED: &str = include_str!("../../gateway.toml");

/// Where the dashboard is, if it was asked for. `on_ready` is told only of the listeners.
static DASHBOARD: OnceLock<SocketAddr> = OnceLock::new();

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Where to serve HTTP
    #[arg(long, value_name = "ADDR", value_parser = super::arguments::parse_address)]
    #[arg(default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Where to serve HTTPS
    #[arg(long, value_name = "ADDR", value_parser = super::arguments::parse_address)]
    #[arg(default_value = "127.0.0.1:8443")]
    listen_tls: SocketAddr,
    /// Serve the dashboard too, and play sample traffic for it to show
    #[arg(long)]
    dashboard: bool,
    /// With --dashboard: where on loopback to serve it
    #[arg(long, value_name = "ADDR", value_parser = parse_loopback, requires = "dashboard")]
    #[arg(default_value = "127.0.0.1:9090")]
    listen_admin: SocketAddr,
}

fn parse_loopback(text: &str) -> Result<SocketAddr, &'static str> {
    Some(super::arguments::parse_address(text)?)
        .filter(|address| address.ip().is_loopback())
        .ok_or("the demo's dashboard has no token, so use loopback, such as 127.0.0.1:9090")
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode, String> {
    let api =
        sample_api::start().map_err(|error| format!("cannot start the sample API: {error}"))?;
    let mut text = SHIPPED
        .replace("${LISTEN_IP:-127.0.0.1}:8080", &arguments.listen.to_string())
        .replace("${LISTEN_IP:-127.0.0.1}:8443", &arguments.listen_tls.to_string())
        .replace("${UPSTREAM:-http://127.0.0.1:3000}", &format!("http://{api}"));
    if arguments.dashboard {
        let wanted = arguments.listen_admin;
        // Trying it first turns port 0 into one that can be printed, and lets an error name the flag.
        let address = TcpListener::bind(wanted).and_then(|trial| trial.local_addr());
        let help = "choose another address with `--listen-admin`";
        let address =
            address.map_err(|error| format!("cannot listen on {wanted}: {error}; {help}"))?;
        DASHBOARD.get_or_init(|| address);
        text += &FOR_DASHBOARD.replace("127.0.0.1:9090", &address.to_string());
    }
    Ok(super::serve::serve(Options {
        origin: Origin::Text { name: super::arguments::DEFAULT_FILE, text },
        watch: false,
        address_flags: &["--listen", "--listen-tls"],
        can_upgrade: false,
        on_ready,
    }))
}

fn on_ready(addresses: &[SocketAddr]) {
    let &[http, https] = addresses else { return };
    let dashboard = match DASHBOARD.get() {
        None => "To watch the limits at work in a browser, run it with --dashboard.".into(),
        Some(address) => {
            if let Err(error) = traffic::start(http) {
                super::output::complain(&format!("cannot play the sample traffic: {error}"));
            }
            format!("Made-up clients are calling it too. Watch them at http://{address}/")
        }
    };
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

{dashboard}
Ctrl-C stops it.
"#
    );
    writeln!(std::io::stdout(), "{suggestions}").ok();
}
