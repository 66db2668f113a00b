//! The configuration file: text in, checked values out.
//!
//! Reading never stops at a mistake. It notes it in the [`Report`], carries on with a stand-in
//! value, and so finds them all in one go. A configuration whose report has mistakes is not used.

mod addresses;
mod admin;
mod conditions;
mod consumers;
mod cors;
mod describe;
mod edits;
mod endpoint;
mod header_styles;
mod jwt;
mod keys;
mod known_clients;
mod limits;
mod lints;
mod listeners;
mod log;
mod reader;
mod redis;
mod report;
mod routes;
pub(crate) mod schema;
mod secrets;
mod server;
mod shape;
mod shield;
#[cfg(test)]
mod tests;
mod units;
mod upstreams;
pub(crate) mod words;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::policy::Policy;
use reader::{Document, Table};

pub(crate) use self::redis::{Redis, RedisLayout};
pub(crate) use admin::Admin;
pub(crate) use describe::describe;
pub(crate) use endpoint::{Address, Endpoint, Protocol};
pub(crate) use header_styles::HeaderStyles;
pub(crate) use jwt::Jwks;
pub(crate) use listeners::{CertificateFiles, Listener, ListenerTls, parse_address};
pub(crate) use log::{AccessFormat, Destination, Log};
pub(crate) use report::{Located, Report};
pub(crate) use server::{Server, StatePath};
pub(crate) use units::{parse_duration, parse_rate};
pub(crate) use upstreams::{Balance, HealthCheck, Upstream};

pub(crate) struct Config {
    pub(crate) server: Server,
    pub(crate) listeners: Vec<Listener>,
    pub(crate) upstreams: Vec<Upstream>,
    pub(crate) header_styles: HeaderStyles,
    pub(crate) jwks: Option<Jwks>,
    pub(crate) redis: Option<Redis>,
    pub(crate) admin: Option<Admin>,
    pub(crate) log: Log,
    pub(crate) policy: Policy,
}

/// Where a configuration comes from.
#[derive(Clone)]
pub(crate) enum Origin {
    File(PathBuf),
    /// Made by a command. `name` stands for the path in messages.
    Text {
        name: &'static str,
        text: String,
    },
    /// A file, changed by a command once it has been read.
    Adapted(PathBuf, Arc<dyn Fn(&mut Config) + Send + Sync>),
}

impl Origin {
    /// The configuration, unless its file cannot be read or is not TOML.
    pub(crate) fn load(&self, report: &Report) -> Option<Config> {
        match self {
            Self::Text { name, text } => Document::read(Path::new(name), text, report, read),
            Self::File(path) => {
                let text = report.read_file(path, None)?;
                Document::read(path, &text, report, read)
            }
            Self::Adapted(path, adapt) => {
                let mut config = Self::File(path.clone()).load(report)?;
                adapt(&mut config);
                Some(config)
            }
        }
    }
}

fn read(root: &Table) -> Config {
    let (server, trust) = server::read(root);
    let listeners = listeners::read(root, &trust);
    let admin = admin::read(root, &listeners);
    let log = log::read(root);
    let mut upstreams = upstreams::read(root);
    let consumers = root.get("consumers").and_then(consumers::read);
    let (jwt, jwks) = root.get("jwt").and_then(jwt::read).unzip();
    let identities = keys::Identities::given(root, consumers.as_ref(), jwt.as_ref());
    for (plan, _) in upstreams.iter().flat_map(|upstream| &upstream.plan_weights) {
        identities.check_plan(&plan.value, plan.place, root.report());
    }
    let redis = root.get("redis").and_then(redis::read);
    let limits = limits::read(root, &identities, redis.as_ref());
    let routes = routes::read(root, &limits, &identities, &mut upstreams);
    let header_styles = header_styles::read(root);

    let notes = lints::Notes::take(&limits, &routes);
    let limits = limits.into_iter().map(|limit| limit.policy).collect();
    let routes = routes.into_iter().map(|route| route.route).collect();
    let mut policy = Policy::new(trust, consumers, jwt, limits, routes);
    let weighted = upstreams.iter().flat_map(|upstream| &upstream.plan_weights);
    policy.named_plans.extend(weighted.map(|(plan, _)| plan.value.clone()));
    notes.warn(&policy, &upstreams, root.report());
    let jwks = jwks.flatten();
    Config { server, listeners, upstreams, header_styles, jwks, redis, admin, log, policy }
}
