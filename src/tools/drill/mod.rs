//! Rehearses floods against a private copy of a configuration.
//!
//! Each scenario gets a `plan` made from the user's routes, a fresh `copy` of the gateway in a
//! `child` process, and a `stand_in` for the upstream. `play` runs the `flood` and the `polite`
//! clients against them, and the counts decide the `verdict`. For `botnet`, the flood is a `crowd`
//! of bots and newcomers, in `rounds`. Nothing leaves loopback.

mod advice;
mod botnet;
mod child;
mod client;
mod copy;
mod credentials;
mod crowd;
mod drip;
mod findings;
mod flood;
mod http2;
mod manners;
mod plan;
mod play;
mod polite;
mod report;
mod request;
mod rounds;
mod routes;
mod sample;
mod scenario;
mod setup;
mod stage;
mod stand_in;
mod tally;
mod verdict;
mod wire;

use std::io;

use crate::config::Config;
use credentials::Credentials;
use plan::Plan;

pub(crate) use child::{announce, await_orders};
pub(crate) use report::{Outcome, Printer, json};
pub(crate) use scenario::Scenario;
pub(crate) use setup::{Drill, Options};
pub(crate) use verdict::Verdict;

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
        let findings = findings::find(&plan, &counts);
        let (verdict, reason) = findings::judge(&plan, &counts, &findings);
        let advice = match verdict {
            Verdict::Failed => advice::give(&self.config, &plan, &counts, &findings),
            _ => Vec::new(),
        };
        Ok(Outcome::played(&plan, counts, verdict, reason, advice))
    }
}
