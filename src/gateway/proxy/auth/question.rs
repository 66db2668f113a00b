//! The request that an auth service gets.

use std::hash::{Hash, Hasher};

use http::header::{self, AUTHORIZATION, COOKIE, HeaderName};

use crate::gateway::telemetry::Trace;
use crate::gateway::upstream::Outbound;
use crate::http::is_hop_by_hop;
use crate::policy::{Attribute, AuthService, Escape, Source, Target, cookie_value, is_same_name};

const FORWARDED: [(HeaderName, Attribute); 4] = [
    (HeaderName::from_static("x-forwarded-method"), Attribute::Method),
    (HeaderName::from_static("x-forwarded-uri"), Attribute::Uri),
    (HeaderName::from_static("x-forwarded-proto"), Attribute::Scheme),
    (HeaderName::from_static("x-forwarded-for"), Attribute::Ip),
];
const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");

/// It owns its texts, since the call may outlive the client's request.
pub(super) struct Question {
    /// Never the client's choice, which could pick another site on the service's server.
    host: Option<String>,
    fields: Vec<(HeaderName, Vec<u8>)>,
    trace: Option<Trace>,
}

/// Without the trace, which differs between requests that can share a call.
impl Hash for Question {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.host, &self.fields).hash(state);
    }
}

impl Question {
    /// An answer that `is_cached` is kept under the key alone. So the service gets no other
    /// credentials, or their owner's answer would go to whoever sends that key.
    pub(super) fn new(
        target: &Target,
        settings: &AuthService,
        is_cached: bool,
        trace: Option<&Trace>,
    ) -> Self {
        let (request, edits) = (&target.request, &settings.request_headers);
        let (headers, sources) = (&request.head.headers, request.key_sources());
        let is_key = |name: &HeaderName| sources.iter().any(|it| it.header() == Some(name));
        // The service is often the upstream, and believes the headers that the route sets for that.
        let is_set = |name: &HeaderName| {
            let mut added = target.route.request_headers.added.iter();
            added.any(|(set, _)| is_same_name(name.as_str(), set.as_str()))
        };
        let passes = |name: &HeaderName| {
            name != COOKIE
                && (name != AUTHORIZATION || !is_cached || is_key(name))
                && (is_key(name) || !is_for_the_upstream(name))
                && (is_key(name) || name == AUTHORIZATION || !is_set(name))
                && target.policy.header_guard.passes(name, false)
        };
        let sent = headers.iter().filter(|(name, _)| passes(name));
        let mut fields: Vec<_> =
            sent.map(|(name, it)| (name.clone(), it.as_bytes().into())).collect();

        let lines = headers.get_all(COOKIE).iter().map(|line| line.as_bytes());
        let cookies: Vec<_> = if is_cached && !is_key(&COOKIE) {
            let holds_key = |pair: &&[u8]| {
                let is_in = |it: &Source| matches!(it, Source::Cookie(name) if cookie_value(pair, name).is_some());
                sources.iter().any(is_in)
            };
            let pairs = lines.flat_map(|line| line.split(|byte| *byte == b';'));
            pairs.map(<[u8]>::trim_ascii).filter(holds_key).collect()
        } else {
            lines.collect()
        };
        fields.extend((!cookies.is_empty()).then(|| (COOKIE, cookies.join(&b"; "[..]))));

        for (name, attribute) in FORWARDED {
            fields.extend(attribute.value(target.scope()).map(|value| (name, value.into())));
        }
        fields.push((X_FORWARDED_HOST, request.authority.into()));

        fields.retain(|(name, _)| {
            !edits.dropped.iter().any(|gone| is_same_name(name.as_str(), gone.as_str()))
        });
        let mut host = None;
        for (name, template) in &edits.added {
            match template.render(target.scope(), Escape::Line) {
                value if value.is_empty() => {}
                value if name == header::HOST => host = Some(value),
                value => fields.push((name.clone(), value.into())),
            }
        }
        let keeps_trace = edits.dropped.iter().all(|name| name != "traceparent");
        Self { host, fields, trace: trace.filter(|_| keeps_trace).cloned() }
    }

    pub(super) fn bytes(&self) -> usize {
        let of_field = |(name, value): &(HeaderName, Vec<u8>)| {
            size_of::<(HeaderName, Vec<u8>)>() + name.as_str().len() + value.len()
        };
        self.fields.iter().map(of_field).sum()
    }

    pub(super) fn outbound<'q>(&'q self, settings: &'q AuthService) -> Outbound<'q> {
        let mut fields = self.fields.iter().map(|(name, value)| (name, value.into())).collect();
        self.trace.iter().for_each(|trace| trace.pass_on(&mut fields));
        Outbound {
            fixed_host: self.host.clone(),
            fields,
            ..Outbound::new(settings.target.as_str().into())
        }
    }
}

/// These are about the connection, the body, or the response that the client wants. A service
/// might answer them with a 304, or with a body that another request cannot read.
fn is_for_the_upstream(name: &HeaderName) -> bool {
    is_hop_by_hop(name)
        || matches!(
            name.as_str(),
            "host"
                | "expect"
                | "http2-settings"
                | "trailer"
                | "content-length"
                | "content-encoding"
                | "accept-encoding"
                | "range"
                | "if-range"
                | "if-match"
                | "if-none-match"
                | "if-modified-since"
                | "if-unmodified-since"
        )
}
