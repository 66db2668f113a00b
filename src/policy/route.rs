//! A route: what it matches, and what it does.

use std::net::IpAddr;
use std::sync::Arc;

use http::{HeaderName, Method, StatusCode};

use super::condition::lists_method;
use super::path::Reading;
use super::template::Content;
use super::{
    AddressSet, Attribute, CertRule, ConnectionInfo, Cors, Filter, HostPattern, LimitUse,
    PathPattern, Rejection, Template,
};
use crate::limit::Key;

pub(crate) struct Route {
    pub(crate) name: String,
    /// Stands for the name.
    pub(crate) key: Key,
    pub(crate) hosts: Vec<HostPattern>,
    pub(crate) path: PathPattern,
    pub(crate) methods: Vec<Method>,
    pub(crate) filter: Filter,
    pub(crate) priority: i64,

    pub(crate) allow_ips: Option<Arc<AddressSet>>,
    pub(crate) deny_ips: Vec<Arc<AddressSet>>,
    pub(crate) client_cert: Option<Box<CertRule>>,
    /// The position of its auth service.
    pub(crate) auth: Option<usize>,
    pub(crate) limits: Vec<LimitUse>,
    pub(crate) max_body: Option<u64>,

    pub(crate) action: Action,
    pub(crate) rewrite: Option<Rewrite>,
    pub(crate) compress: bool,
    pub(crate) cors: Option<Cors>,
    pub(crate) request_headers: HeaderEdits,
    pub(crate) response_headers: HeaderEdits,
    pub(crate) success_headers: HeaderEdits,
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
    /// Tell the proxy that asked to go on with the request.
    Admit,
}

impl Action {
    /// Whether a proxy that asks for a decision would take its response for a yes.
    pub(crate) fn is_success(&self) -> bool {
        match self {
            Self::Forward(_) | Self::Usage | Self::Admit => true,
            Self::Respond { status, .. } | Self::Redirect { status, .. } => status.is_success(),
        }
    }

    /// Whether the request goes on to an application, by way of this proxy or another.
    pub(crate) fn passes_on(&self) -> bool {
        matches!(self, Self::Forward(_) | Self::Admit)
    }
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
            && !self.filter.reads(&Attribute::Path)
    }

    /// It answers every request with an error, to keep it from the upstream.
    pub(super) fn is_closed(&self) -> bool {
        matches!(self.action, Action::Respond { status, .. } if status.as_u16() >= 400)
    }

    pub(super) fn check_client_cert(&self, peer: &ConnectionInfo) -> Result<(), Rejection> {
        match &self.client_cert {
            Some(rule) if !peer.stated.as_ref().is_some_and(|it| it.passes_client_auth) => {
                rule.check(peer.client_cert.as_deref())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn admits_address(&self, address: IpAddr) -> bool {
        self.allow_ips.as_ref().is_none_or(|allowed| allowed.contains(address))
            && !self.deny_ips.iter().any(|denied| denied.contains(address))
    }
}
