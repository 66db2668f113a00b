//! A limit as configured, and a route's use of it.

use http::{HeaderName, StatusCode};

use super::{Content, Filter, KeyRule};
use crate::limit::{Limit, Rule};

pub(crate) struct LimitPolicy {
    pub(crate) limit: Limit,
    /// Name, algorithm, key and window length. Counts carry over while this stays the same.
    pub(crate) identity: String,
    pub(crate) key: KeyRule,
    pub(crate) filter: Filter,
    pub(crate) rules: Rules,
    pub(crate) cost_header: Option<HeaderName>,
    pub(crate) in_headers: bool,
    pub(crate) status: StatusCode,
    pub(crate) body: Option<Content>,
}

#[derive(Clone)]
pub(crate) struct Rules {
    pub(crate) own: Rule,
    /// A plan with no rule is unlimited.
    pub(crate) plans: Vec<(String, Option<Rule>)>,
    /// One gateway's share of each, where several share the limit.
    pub(crate) alone: Option<Box<Rules>>,
}

/// The same counts as everywhere else, at this route's cost and depth.
#[derive(Clone)]
pub(crate) struct LimitUse {
    pub(crate) id: usize,
    pub(crate) cost: u32,
    pub(crate) rules: Rules,
}
