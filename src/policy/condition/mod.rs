//! `when` and `unless`.

mod reasons;

use std::sync::Arc;

use http::{HeaderName, Method};
use regex::bytes::Regex;

use super::route::lists_method;
use super::view::View;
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

    pub(super) fn applies(&self, request: &Request, view: View) -> bool {
        let holds = |condition: &Condition, view| {
            condition.holds_for_request(request, view) && condition.holds_for_client(request)
        };
        // An exception for `\.css$` must not be lost with the suffix.
        let whole = if view.is_loose { View::lenient(request, view.method) } else { view };
        (self.when.is_empty() || self.when.iter().any(|when| holds(when, view)))
            && !self.unless.iter().any(|unless| holds(unless, whole))
    }

    pub(crate) fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.when.iter().chain(&self.unless)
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

    fn holds_for_request(&self, request: &Request, view: View) -> bool {
        let has_header = |(name, regex): &(HeaderName, Regex)| {
            host::header_lines(request.head, name).any(|line| regex.is_match(line))
        };
        lists_method(&self.methods, view.method)
            && self.scheme.is_none_or(|scheme| scheme == request.scheme)
            && (self.ports.is_empty() || self.ports.contains(&request.peer.local_port))
            && (self.path.as_ref()).is_none_or(|regex| regex.matches(view.path, view.reading))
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
