//! Runs a gateway for one measurement, and sees that it did not fall back on its own memory.

use std::fs;
use std::path::Path;

use super::store::Store;
use crate::Result;
use crate::process::{self, Server};
use crate::track::Track;

pub(super) struct Bench<'a> {
    pub(super) track: &'a Track,
    pub(super) store: &'a Store,
    pub(super) program: &'a Path,
}

impl Bench<'_> {
    /// Both the gateway and Redis start empty. `rules` has the limits and routes.
    pub(super) fn with_gateway<T>(
        &self,
        is_shared: bool,
        rules: &str,
        work: impl FnOnce(&Server) -> Result<T>,
    ) -> Result<T> {
        self.store.clear()?;
        let port = process::free_port()?;
        let redis = match is_shared {
            // Redis shares its core with the load, and may be kept waiting.
            true => format!("[redis]\nurl = \"{}\"\ntimeout = \"2s\"", self.store.url()),
            false => String::new(),
        };
        let config = format!(
            r#"
[server]
workers = 1

[[listeners]]
address = "127.0.0.1:{port}"

# A paced flood would take a second for each refusal.
[shield]
pace_refusals = false

{redis}
{rules}"#
        );
        let file = self.track.file("proxy.conf");
        let mut command = process::pinned(self.track.proxy_core, self.program);
        let gateway = Server::start(command.args(["run", "-c"]), &file, &config, port)?;
        let outcome = work(&gateway);
        drop(gateway);

        let log = fs::read_to_string(file.with_extension("log"))?;
        let says = |state| log.lines().any(|line| line.contains("Redis") && line.contains(state));
        // Requiring the line for up keeps a change of wording from silencing this check.
        if says(" is down") || (is_shared && !says(" is up")) {
            return Err(format!("Redis was not up throughout:\n{log}").into());
        }
        outcome
    }
}
