//! The part of a gateway's file that the loads need.

use serde::{Deserialize, Serialize};

use super::upstreams::Ports;
use crate::plain::Source;

/// To be listed in `trusted_proxies`.
pub(crate) const PROXY: Source = Source { group: 109, number: 1 };
pub(super) const MAX_BODY: usize = 16 * 1024;
/// The limit by address.
pub(super) const ALLOWED_A_SECOND: u32 = 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Route {
    Plain,
    Down,
    Json,
    Queue,
    Login,
    Upload,
    Hung,
    HungH2c,
    Trickle,
}

impl Route {
    pub(crate) fn path(self) -> &'static str {
        match self {
            Self::Plain => "/plain",
            Self::Down => "/down",
            Self::Json => "/json",
            Self::Queue => "/queue",
            Self::Login => "/login",
            Self::Upload => "/upload",
            Self::Hung => "/hung",
            Self::HungH2c => "/hung-h2c",
            Self::Trickle => "/trickle",
        }
    }

    fn table(self, ports: &Ports) -> String {
        let upstream = match self {
            Self::Plain | Self::Json | Self::Login | Self::Upload => "plain".into(),
            Self::Queue => "capped".into(),
            Self::Down => format!("http://127.0.0.1:{}", ports.down),
            Self::Hung => format!("http://127.0.0.1:{}", ports.hung),
            Self::HungH2c => format!("h2c://127.0.0.1:{}", ports.hung_h2c),
            Self::Trickle => format!("h2c://127.0.0.1:{}", ports.trickle),
        };
        let settings = match self {
            // A limit by address would refuse one client's bodies before they took any memory.
            Self::Json => r#"limits = ["per_user"]"#.into(),
            Self::Queue => String::new(),
            Self::Login => r#"limits = ["per_ip", "per_user"]"#.into(),
            Self::Upload => format!("limits = [\"per_ip\"]\nmax_body = {MAX_BODY}"),
            _ => r#"limits = ["per_ip"]"#.into(),
        };
        format!("\n[[routes]]\npath = \"{}\"\nupstream = \"{upstream}\"\n{settings}\n", self.path())
    }
}

/// These routes and `Route::Plain`, with their limits and upstreams.
pub(crate) fn config(routes: impl IntoIterator<Item = Route>, ports: &Ports) -> String {
    let routes = std::collections::BTreeSet::from_iter(routes.into_iter().chain([Route::Plain]));
    let servers = format!("servers = [\"http://127.0.0.1:{}\"]", ports.plain);
    let mut text = format!(
        "\n[limits.per_ip]\nrate = \"{ALLOWED_A_SECOND}/s\"\nburst = 20\n\n[upstreams.plain]\n{servers}\n"
    );
    if routes.contains(&Route::Json) || routes.contains(&Route::Login) {
        text += "\n[limits.per_user]\nrate = \"20/s\"\nkey = \"json:user\"\n";
    }
    if routes.contains(&Route::Queue) {
        text += &format!("\n[upstreams.capped]\n{servers}\nmax_in_flight = 64\n");
    }
    text + &String::from_iter(routes.iter().map(|route| route.table(ports)))
}
