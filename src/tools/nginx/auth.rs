//! `auth_request`, and the headers that `auth_request_set` takes from its answer.

use http::HeaderName;

use super::directive::{Directive, Scope};
use super::toml::{Entries, Header, Section, Value, free_name};
use super::variables;

/// The sections of the output, each with its name.
#[derive(Default)]
pub(super) struct Services(Vec<(String, Entries)>);

impl Services {
    /// What a route's `auth` says. `target` is nginx's own path for the subrequest.
    pub(super) fn add(&mut self, target: &str, entries: Entries) -> String {
        if let Some((name, _)) = self.0.iter().find(|(_, known)| *known == entries) {
            return name.clone();
        }
        let is_used = |name: &str| self.0.iter().any(|(known, _)| known == name);
        let name = free_name(target.trim_matches(['/', '_']), is_used);
        self.0.push((name.clone(), entries));
        name
    }

    pub(super) fn sections(&self) -> impl Iterator<Item = Section> {
        self.0.iter().map(|(name, entries)| Section {
            comments: Vec::new(),
            header: Header::Named("auth", name.clone()),
            entries: entries.clone(),
        })
    }
}

pub(super) fn request_in<'c>(scope: &Scope<'c>) -> Option<&'c Directive> {
    scope.one("auth_request").filter(|request| request.arg(0) != "off")
}

/// The header of the auth service's answer that `text` stands for, if it is just that.
pub(super) fn answered_header(text: &str, scope: &Scope) -> Option<String> {
    request_in(scope)?;
    let setters = scope.list(&["auth_request_set"]);
    let setter = setters.iter().rfind(|set| set.arg(0).eq_ignore_ascii_case(text))?;
    variables::header_name(setter.arg(1).strip_prefix("$upstream_")?)
}

/// The same for a `proxy_set_header`, if `copy_headers` can do as it does.
pub(super) fn copied_header(directive: &Directive, scope: &Scope) -> Option<String> {
    directive.arg(0).parse::<HeaderName>().ok().filter(crate::config::can_be_copied)?;
    answered_header(directive.arg(1), scope)
}

/// `copy_headers`, as a list unless a header changes its name.
pub(super) fn copies(module: &str, scope: &Scope) -> Option<Value> {
    let mut copies: Vec<(String, String)> = Vec::new();
    for directive in scope.list(&[&format!("{module}_set_header")]) {
        let (name, answered) = (directive.arg(0), copied_header(directive, scope));
        match answered {
            Some(_) if copies.iter().any(|(known, _)| known.eq_ignore_ascii_case(name)) => {
                directive.left_out("a header is copied only once");
            }
            answered => copies.extend(answered.map(|answered| (name.into(), answered))),
        }
    }
    if copies.iter().all(|(name, answered)| name.eq_ignore_ascii_case(answered)) {
        return Value::list(copies.iter().map(|(name, _)| name));
    }
    Some(Entries(copies.into_iter().map(|(name, it)| (name, Value::Text(it))).collect()).into())
}
