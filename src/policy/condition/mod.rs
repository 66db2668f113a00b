//! `when` and `unless`.

mod reasons;

use std::sync::Arc;

use http::{HeaderName, Method};
use regex::bytes::Regex;

use super::path::Reading;
use super::route::lists_method;
use super::{AddressSet, PathRegex, Request, Scheme, host};

#[derive(Clone, Default)]
pub(crate) struct Filter {
    /// One of these must hold, if there are any.
    pub(crate) when: Vec<Condition>,
    /// None of these may hold.
    pub(crate) unless: Vec<Condition>,
}

/// Holds when all the fields that are given hold.
#[derive(Clone, Default)]
pub(crate) struct Condition {
    pub(crate) ips: Option<Arc<AddressSet>>,
    pub(crate) plans: Vec<String>,
    pub(crate) methods: Vec<Method>,
    pub(crate) scheme: Option<Scheme>,
    pub(crate) ports: Vec<u16>,
    pub(crate) path: Option<PathRegex>,
    pub(crate) headers: Vec<(HeaderName, Regex)>,
}

impl Filter {
    pub(crate) fn is_empty(&self) -> bool {
        self.when.is_empty() && self.unless.is_empty()
    }

    pub(super) fn applies(&self, request: &Request, method: &Method, reading: Reading) -> bool {
        let holds = |condition: &Condition| {
            condition.holds_for_request(request, method, reading)
                && condition.holds_for_client(request)
        };
        (self.when.is_empty() || self.when.iter().any(holds)) && !self.unless.iter().any(holds)
    }

    /// Whether it could apply to some request of this client, for a report of its usage.
    pub(super) fn may_apply_to_client(&self, request: &Request) -> bool {
        let holds = |condition: &Condition| condition.holds_for_client(request);
        (self.when.is_empty() || self.when.iter().any(holds))
            && !self.unless.iter().any(|unless| unless.is_about_client_alone() && holds(unless))
    }
}

impl Condition {
    fn holds_for_client(&self, request: &Request) -> bool {
        self.ips.as_ref().is_none_or(|ips| ips.contains(request.client))
            && (self.plans.is_empty() || self.plans.iter().any(|plan| plan == request.plan()))
    }

    fn holds_for_request(&self, request: &Request, method: &Method, reading: Reading) -> bool {
        let has_header = |(name, regex): &(HeaderName, Regex)| {
            host::header_lines(request.head, name).any(|line| regex.is_match(line))
        };
        lists_method(&self.methods, method)
            && self.scheme.is_none_or(|scheme| scheme == request.scheme)
            && (self.ports.is_empty() || self.ports.contains(&request.peer.local_port))
            && (self.path.as_ref())
                .is_none_or(|regex| regex.matches(request.path.as_read(reading), reading))
            && self.headers.iter().all(has_header)
    }

    fn is_about_client_alone(&self) -> bool {
        self.methods.is_empty()
            && self.scheme.is_none()
            && self.ports.is_empty()
            && self.path.is_none()
            && self.headers.is_empty()
    }
}
