//! What a drill is asked to do, and on which configuration.

use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderMap, Method};

use super::credentials::Credentials;
use super::scenario::Scenario;
use crate::config::Config;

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
    pub(super) options: Options,
    /// As the file has it, but for who the drill's clients are taken to be.
    pub(super) config: Config,
    pub(super) credentials: Credentials,
    /// The routes that have `allow_ips` in the file.
    pub(super) restricted: Vec<bool>,
}
