//! Rehearses floods against a private copy of a configuration.
//!
//! Each scenario gets a `plan` made from the user's routes, a fresh `copy` of the gateway in a
//! `child` process, and a `stand_in` for the upstream. `play` runs the `flood` and the `polite`
//! clients against them, and the counts decide the `verdict`. Nothing leaves loopback.

mod advice;
mod child;
mod client;
mod copy;
mod credentials;
mod flood;
mod manners;
mod plan;
mod play;
mod polite;
mod report;
mod request;
mod routes;
mod sample;
mod scenario;
mod stand_in;
mod tally;
mod tls;
mod verdict;
mod wire;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderMap, Method};

use crate::config::Config;
use credentials::Credentials;
use plan::Plan;

pub(crate) use child::{announce, await_orders};
pub(crate) use report::{Outcome, Printer, json};
pub(crate) use scenario::Scenario;
pub(crate) use verdict::Verdict;

pub(crate) struct Options {
    pub(crate) file: PathBuf,
    /// The one scenario that the user named.
    pub(crate) scenario: Option<Scenario>,
    /// A route's name, or a path.
    pub(crate) route: Option<String>,
    pub(crate) method: Option<Method>,
    pub(crate) headers: HeaderMap,
    pub(crate) capacity: Option<usize>,
    pub(crate) duration: Duration,
    pub(crate) proxy_protocol: bool,
}

pub(crate) struct Drill {
    options: Options,
    /// As the file has it, but for who the drill's clients are taken to be.
    config: Config,
    credentials: Credentials,
    /// The routes that have `allow_ips` in the file.
    restricted: Vec<bool>,
}

impl Drill {
    /// The error says why the route that the user chose will not do.
    pub(crate) fn new(mut options: Options, mut config: Config) -> Result<Self, String> {
        options.proxy_protocol |= !wire::has_many_addresses();
        let restricted = config.policy.routes.iter().map(|r| r.allow_ips.is_some()).collect();
        let credentials = Credentials::new(&config.policy);
        copy::let_clients_in(&mut config.policy, &credentials);
        let drill = Self { options, config, credentials, restricted };
        routes::check_choice(&drill)?;
        Ok(drill)
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    pub(crate) fn scenarios(&self) -> Vec<Scenario> {
        self.options.scenario.map_or_else(|| Scenario::ALL.into(), |one| vec![one])
    }

    /// `progress` is told the share of the scenario that has been played.
    pub(crate) fn play(&self, scenario: Scenario, progress: &dyn Fn(f64)) -> io::Result<Outcome> {
        let plan = match Plan::new(self, scenario) {
            Ok(plan) => plan,
            Err((verdict, reason)) => return Ok(Outcome::unplayed(scenario, verdict, reason)),
        };
        let counts = play::play(&self.options, &plan, progress)?;
        let findings = verdict::find(&plan, &counts);
        let (verdict, reason) = verdict::judge(&plan, &counts, &findings);
        let advice = match verdict {
            Verdict::Failed => advice::give(&self.config, &plan, &findings),
            _ => Vec::new(),
        };
        Ok(Outcome::played(&plan, counts, verdict, reason, advice))
    }
}
