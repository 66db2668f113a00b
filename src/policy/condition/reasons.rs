//! Why a request does not meet its conditions, in words.

use super::{Condition, Filter};
use crate::policy::Request;
use crate::policy::view::View;

impl Filter {
    /// Why it does not apply, in words, if it does not.
    pub(in crate::policy) fn objection(&self, request: &Request) -> Option<String> {
        if self.applies(request, View::as_sent(request)) {
            return None;
        }
        let unmet = self.when.iter().map(|when| when.unmet(request));
        Some(match unmet.collect::<Option<Vec<_>>>().filter(|fields| !fields.is_empty()) {
            Some(mut fields) => {
                fields.dedup();
                format!("the request does not meet `when.{}`", fields.join("` or `when."))
            }
            None => "the request meets its `unless`".into(),
        })
    }
}

impl Condition {
    /// The first field that does not hold.
    fn unmet(&self, request: &Request) -> Option<&'static str> {
        let Self { ips, plans, methods, scheme, ports, path, headers } = self.clone();
        let fields = [
            ("ips", Self { ips, ..Self::default() }),
            ("plans", Self { plans, ..Self::default() }),
            ("methods", Self { methods, ..Self::default() }),
            ("scheme", Self { scheme, ..Self::default() }),
            ("port", Self { ports, ..Self::default() }),
            ("path_regex", Self { path, ..Self::default() }),
            ("headers", Self { headers, ..Self::default() }),
        ];
        let holds = |field: &Self| {
            field.holds_for_request(request, View::as_sent(request))
                && field.holds_for_client(request)
        };
        fields.into_iter().find(|(_, field)| !holds(field)).map(|(name, _)| name)
    }
}
