//! A route: what it matches, and what it does.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use http::{HeaderName, HeaderValue, Method, StatusCode};

use super::path::{self, Reading};
use super::{
    AddressSet, Cors, Escape, Filter, HostPattern, LimitUse, PathPattern, Rejection, Target,
    Template,
};

pub(crate) struct Route {
    pub(crate) name: String,
    pub(crate) hosts: Vec<HostPattern>,
    pub(crate) path: PathPattern,
    pub(crate) methods: Vec<Method>,
    pub(crate) filter: Filter,
    pub(crate) priority: i64,

    pub(crate) allow_ips: Option<Arc<AddressSet>>,
    pub(crate) deny_ips: Vec<Arc<AddressSet>>,
    pub(crate) limits: Vec<LimitUse>,
    pub(crate) max_body: Option<u64>,

    pub(crate) action: Action,
    pub(crate) rewrite: Option<Rewrite>,
    pub(crate) cors: Option<Cors>,
    pub(crate) request_headers: HeaderEdits,
    pub(crate) response_headers: HeaderEdits,
}

#[derive(Clone)]
pub(crate) enum Action {
    /// Forward to the upstream at this position in the configuration.
    Forward(usize),
    Respond {
        status: StatusCode,
        content: Content,
    },
    Redirect {
        status: StatusCode,
        to: Template,
    },
    /// Report the client's standing in the route's limits, and charge nothing.
    Usage,
}

/// A body that the configuration spells out.
#[derive(Clone)]
pub(crate) struct Content {
    pub(crate) text: Template,
    pub(crate) media_type: HeaderValue,
    pub(crate) escape: Escape,
}

#[derive(Clone)]
pub(crate) enum Rewrite {
    ReplacePrefix(String),
    Whole(Template),
}

#[derive(Clone, Default)]
pub(crate) struct HeaderEdits {
    /// Every name that is set or removed.
    pub(crate) dropped: Vec<HeaderName>,
    pub(crate) added: Vec<(HeaderName, Template)>,
}

impl Route {
    pub(crate) fn takes_method(&self, method: &Method) -> bool {
        lists_method(&self.methods, method)
    }

    pub(super) fn has_one_reading(&self) -> bool {
        !matches!(self.path, PathPattern::Regex(_))
            && self.path.segments(Reading::Plain) == self.path.segments(Reading::Lenient)
            && self.filter.conditions().all(|condition| condition.path.is_none())
    }

    /// It answers every request with an error, to keep it from the upstream.
    pub(super) fn is_closed(&self) -> bool {
        matches!(self.action, Action::Respond { status, .. } if status.as_u16() >= 400)
    }

    pub(super) fn admits_address(&self, address: IpAddr) -> bool {
        self.allow_ips.as_ref().is_none_or(|allowed| allowed.contains(address))
            && !self.deny_ips.iter().any(|denied| denied.contains(address))
    }
}

/// An empty list takes all. GET takes HEAD, since servers do the same work for both, and letter
/// case is ignored, since some servers ignore it.
pub(super) fn lists_method(methods: &[Method], method: &Method) -> bool {
    let is = |name: &str| method.as_str().eq_ignore_ascii_case(name);
    methods.is_empty()
        || methods.iter().any(|listed| is(listed.as_str()) || (listed == Method::GET && is("HEAD")))
}

impl Target<'_, '_> {
    /// The path and query that the upstream gets.
    pub(crate) fn upstream_target(&self) -> Result<Cow<'_, str>, Rejection> {
        let (uri, path) = (&self.request.head.uri, &self.request.path);
        let mut target = match (&self.route.rewrite, &path.raw, uri.path_and_query()) {
            (None, Cow::Borrowed(_), Some(sent)) if sent.as_str().starts_with('/') => {
                return Ok(sent.as_str().into());
            }
            (None, raw, _) => raw.to_string(),
            (Some(Rewrite::ReplacePrefix(prefix)), ..) => self.with_prefix(prefix),
            (Some(Rewrite::Whole(template)), ..) => template.render(self, Escape::Url),
        };
        let new_path = target.split_once('?').map_or(&*target, |(path, _)| path);
        if path::has_dot_segment(new_path) {
            return Err(path::HIDDEN_DOTS);
        }
        if let Some(query) = uri.query() {
            target.push(if target.contains('?') { '&' } else { '?' });
            target.push_str(query);
        }
        Ok(target.into())
    }

    fn with_prefix(&self, prefix: &str) -> String {
        let plain = self.request.path.as_read(Reading::Plain);
        let rest = self.request.path.raw_part(self.route.path.matched_length(plain)..plain.len());
        let prefix = if rest.starts_with('/') { prefix.trim_end_matches('/') } else { prefix };
        format!("{prefix}{rest}")
    }
}
