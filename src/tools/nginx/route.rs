//! A route of the output.

use super::addresses::Addresses;
use super::conditions::{Condition, Filter, Subject};
use super::expressions;
use super::notes::BLOCKER;
use super::toml::{Entries, Value};
use crate::policy::PathPattern;

/// As nginx means it: a prefix is any text, not whole segments.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Pattern {
    Exact(String),
    Regex(String),
    Prefix(String),
}

#[derive(Clone, PartialEq)]
pub(super) enum Action {
    Forward(String),
    /// For a listener that only decides.
    Admit,
    Respond(Entries),
    Redirect {
        to: String,
        status: i64,
    },
}

/// The requests that a route takes, unless one that nginx tries earlier does.
#[derive(Clone)]
pub(super) struct Reach {
    pub(super) pattern: Pattern,
    pub(super) filter: Filter,
}

#[derive(Clone)]
pub(super) struct Route {
    pub(super) comments: Vec<String>,
    pub(super) hosts: Vec<String>,
    pub(super) reach: Reach,
    pub(super) priority: i64,
    pub(super) action: Action,
    /// `replace_prefix` or `rewrite`, and its value.
    pub(super) new_path: Option<(&'static str, String)>,
    pub(super) limits: Vec<Value>,
    pub(super) admitted: Addresses,
    pub(super) client_auth: Entries,
    /// The name of an auth service, or `false`.
    pub(super) auth: Option<Value>,
    pub(super) max_body: Option<Value>,
    pub(super) request_headers: Option<Value>,
    pub(super) response_headers: Option<Value>,
    pub(super) success_headers: Option<Value>,
    pub(super) compress: Option<Value>,
}

impl Pattern {
    pub(super) fn expression(&self) -> String {
        match self {
            Self::Exact(path) => expressions::exactly(path),
            Self::Regex(expression) => expression.clone(),
            Self::Prefix(path) => expressions::starting(path),
        }
    }

    /// Whether the gateway would read something else into the text, so that it takes an expression.
    pub(super) fn needs_expression(&self) -> bool {
        let (Self::Exact(path) | Self::Prefix(path)) = self else { return true };
        path.contains(['*', '{', '%', ';', '\\', '$'])
            || path.contains("//")
            || path.trim() != path
            || PathPattern::fault_in(path, false).is_some()
    }

    pub(super) fn matches(&self, path: &str) -> bool {
        match self {
            Self::Exact(own) => path == own,
            Self::Regex(expression) => expressions::matches(expression, path),
            Self::Prefix(own) => path.starts_with(own),
        }
    }

    pub(super) fn takes_all(&self) -> bool {
        matches!(self, Self::Prefix(path) if path == "/")
    }

    fn setting(&self) -> (&'static str, String) {
        match self {
            Self::Exact(path) if !self.needs_expression() => ("path_exact", path.clone()),
            Self::Prefix(path) if !self.needs_expression() => {
                ("path", format!("{path}{}", if path.ends_with('/') { "" } else { "*" }))
            }
            _ => ("path_regex", self.expression()),
        }
    }
}

impl Reach {
    pub(super) fn of(pattern: Pattern) -> Self {
        Self { pattern, filter: Filter::default() }
    }

    pub(super) fn everything() -> Self {
        Self::of(Pattern::Prefix("/".into()))
    }

    /// The part that also matches `expression`, whose groups the route can then use.
    pub(super) fn narrowed(&self, expression: String) -> Option<Self> {
        let is_implied = self.pattern.takes_all()
            || self.pattern == Pattern::Regex(expression.clone())
            || matches!(&self.pattern, Pattern::Prefix(path) if expressions::start(&expression).starts_with(path));
        let filter = match is_implied {
            true => self.filter.clone(),
            false => self.filter.and(&Filter::when(Condition::path(self.pattern.expression())))?,
        };
        Some(Self { pattern: Pattern::Regex(expression), filter })
    }
}

impl Action {
    pub(super) fn status(status: i64) -> Self {
        Self::Respond(Entries::default().with("status", status))
    }
}

impl Route {
    pub(super) fn new(reach: &Reach, action: Action) -> Self {
        Self {
            comments: Vec::new(),
            hosts: Vec::new(),
            reach: reach.clone(),
            priority: 0,
            action,
            new_path: None,
            limits: Vec::new(),
            admitted: Addresses::all(),
            client_auth: Entries::default(),
            auth: None,
            max_body: None,
            request_headers: None,
            response_headers: None,
            success_headers: None,
            compress: None,
        }
    }

    pub(super) fn answering(reach: &Reach, status: i64, comment: String) -> Self {
        Self { comments: vec![comment], ..Self::new(reach, Action::status(status)) }
    }

    pub(super) fn refusing(reach: &Reach, comments: Vec<String>) -> Self {
        // Address rules also hold for other spellings of the path, which a response does not.
        let mut tested = reach.filter.when.iter().flat_map(|when| &when.expressions);
        let has_spellings =
            !reach.pattern.takes_all() || tested.any(|(on, _)| *on == Subject::Path);
        let admitted = if has_spellings { Addresses::default() } else { Addresses::all() };
        Self { comments, admitted, ..Self::new(reach, Action::status(403)) }
    }

    pub(super) fn forwards(&self) -> bool {
        matches!(self.action, Action::Forward(_))
    }

    /// Whether it turns requests away by its answer alone, which other spellings do not get.
    pub(super) fn only_answers_no(&self) -> bool {
        let Action::Respond(Entries(response)) = &self.action else { return false };
        matches!(response.first(), Some((_, Value::Number(400..=499)))) && !self.admitted.is_empty()
    }

    pub(super) fn entries(&self) -> Entries {
        let entries = self.matching();
        let mut entries = match &self.action {
            Action::Forward(upstream) => entries.with("upstream", upstream),
            Action::Admit => entries,
            Action::Respond(response) => entries.with("respond", response.clone()),
            Action::Redirect { to, status } => {
                entries.with("redirect", Entries::default().with("to", to).with("status", *status))
            }
        };
        if let Some((setting, path)) = &self.new_path {
            entries = entries.with(setting, path);
        }
        entries = entries.with_some("limits", Value::list(self.limits.clone()));
        let denied = self.admitted.others();
        if !denied.is_empty() {
            entries = match self.admitted.networks().len() <= denied.networks().len() {
                true => entries.with("allow_ips", self.admitted.to_toml()),
                false => entries.with("deny_ips", denied.to_toml()),
            };
        }
        entries.0.extend(self.client_auth.0.clone());
        entries
            .with_some("auth", self.auth.clone())
            .with_some("max_body", self.max_body.clone())
            .with_some("request_headers", self.request_headers.clone())
            .with_some("response_headers", self.response_headers.clone())
            .with_some("success_headers", self.success_headers.clone())
            .with_some("compress", self.compress.clone())
            .with_some("unfinished", self.unfinished())
    }

    /// Why it serves nobody, if that is for want of something that nginx did.
    pub(super) fn unfinished(&self) -> Option<&str> {
        let serves = !matches!(self.action, Action::Respond(_)) && !self.admitted.is_empty();
        self.comments.iter().find_map(|comment| comment.strip_prefix(BLOCKER)).filter(|_| !serves)
    }

    /// The settings that say which requests it takes.
    pub(super) fn matching(&self) -> Entries {
        let (kind, path) = self.reach.pattern.setting();
        let entries =
            Entries::default().with_some("hosts", Value::list(&self.hosts)).with(kind, &path);
        (self.reach.filter.add_to(entries))
            .with_some("priority", Some(self.priority).filter(|priority| *priority != 0))
    }
}
