//! `when` and `unless`.

use std::sync::Arc;

use http::Method;
use regex::bytes::Regex;

use super::view::View;
use super::{AddressSet, Attribute, PathRegex, Request, Scope};

#[derive(Clone, Default)]
pub(crate) struct Filter {
    /// One of these must hold, if there are any.
    pub(crate) when: Vec<Condition>,
    /// None of these may hold.
    pub(crate) unless: Vec<Condition>,
}

/// Holds when all its tests do.
pub(crate) type Condition = Vec<Test>;

#[derive(Clone)]
pub(crate) struct Test {
    /// The setting that it comes from.
    pub(crate) field: &'static str,
    pub(crate) attribute: Attribute,
    pub(crate) matcher: Matcher,
}

#[derive(Clone)]
pub(crate) enum Matcher {
    OneOf(Vec<String>),
    Regex(Regex),
    // These are for the attributes that are more than a text.
    Networks(Arc<AddressSet>),
    Methods(Vec<Method>),
    Path(PathRegex),
}

impl Filter {
    pub(crate) fn is_empty(&self) -> bool {
        self.when.is_empty() && self.unless.is_empty()
    }

    pub(crate) fn tests(&self) -> impl Iterator<Item = &Test> {
        self.when.iter().chain(&self.unless).flatten()
    }

    pub(crate) fn reads(&self, attribute: &Attribute) -> bool {
        self.tests().any(|test| test.attribute == *attribute)
    }

    pub(super) fn applies(&self, request: &Request, view: View) -> bool {
        let holds = |tests: &Condition, view| tests.iter().all(|test| test.holds(request, view));
        // An exception for `\.css$` must not be lost with the suffix.
        let whole = if view.is_loose { View::lenient(request, view.method) } else { view };
        (self.when.is_empty() || self.when.iter().any(|when| holds(when, view)))
            && !self.unless.iter().any(|unless| holds(unless, whole))
    }

    /// Whether it could apply to some request of this client, for a report of its usage.
    pub(super) fn may_apply_to_client(&self, request: &Request) -> bool {
        use Attribute::{Asn, ClientCert, Country, Ip, Plan};
        let is_of_client =
            |test: &Test| matches!(test.attribute, Ip | Plan | Asn | Country | ClientCert(_));
        self.may_apply(is_of_client, |test| test.holds(request, View::as_sent(request)))
    }

    /// Whether it could apply to some request that comes to this port.
    pub(crate) fn may_apply_on_port(&self, port: u16) -> bool {
        let is_of_port = |test: &Test| test.attribute == Attribute::Port;
        let holds = |test: &Test| matches!(&test.matcher, Matcher::OneOf(all) if all.contains(&port.to_string()));
        self.may_apply(is_of_port, holds)
    }

    /// Whether it could apply, when only the tests that are `known` can be told.
    fn may_apply(&self, known: impl Fn(&Test) -> bool, holds: impl Fn(&Test) -> bool) -> bool {
        let may_hold = |tests: &Condition| tests.iter().all(|it| !known(it) || holds(it));
        let must_hold = |tests: &Condition| tests.iter().all(|it| known(it) && holds(it));
        (self.when.is_empty() || self.when.iter().any(may_hold))
            && !self.unless.iter().any(must_hold)
    }

    /// Why it does not apply, in words, if it does not.
    pub(super) fn objection(&self, request: &Request) -> Option<String> {
        let view = View::as_sent(request);
        if self.applies(request, view) {
            return None;
        }
        let unmet = |when: &Condition| Some(when.iter().find(|it| !it.holds(request, view))?.field);
        let unmet: Option<Vec<_>> = self.when.iter().map(unmet).collect();
        Some(match unmet.filter(|fields| !fields.is_empty()) {
            Some(mut fields) => {
                fields.dedup();
                format!("the request does not meet `when.{}`", fields.join("` or `when."))
            }
            None => "the request meets its `unless`".into(),
        })
    }
}

impl Test {
    pub(super) fn networks(&self) -> Option<&AddressSet> {
        if let Matcher::Networks(set) = &self.matcher { Some(set) } else { None }
    }

    fn holds(&self, request: &Request, view: View) -> bool {
        let values = || self.attribute.values(Scope { request, route: None });
        match &self.matcher {
            Matcher::OneOf(all) => {
                values().iter().any(|value| all.iter().any(|it| it.as_bytes() == &**value))
            }
            Matcher::Regex(regex) => {
                let values = values();
                let size = values.iter().map(|value| value.len()).sum();
                request.memo.holds(self, size, || values.iter().any(|it| regex.is_match(it)))
            }
            Matcher::Networks(networks) => networks.contains(request.client),
            Matcher::Methods(methods) => lists_method(methods, view.method),
            Matcher::Path(regex) => regex.matches(view.path, view.reading),
        }
    }
}

/// An empty list takes all. GET takes HEAD, since servers do the same work for both, and letter
/// case is ignored, since some servers ignore it.
pub(super) fn lists_method(methods: &[Method], method: &Method) -> bool {
    let is = |name: &str| method.as_str().eq_ignore_ascii_case(name);
    methods.is_empty()
        || methods.iter().any(|listed| is(listed.as_str()) || (listed == Method::GET && is("HEAD")))
}
