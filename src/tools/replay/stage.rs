//! Makes a request of a logged entry.

use std::net::Ipv4Addr;
use std::sync::Arc;

use http::header::{HOST, REFERER, USER_AGENT};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Uri, Version};
use percent_encoding::{CONTROLS, percent_encode};

use crate::config::Config;
use crate::policy::{
    Approval, ClientCert, ConnectionInfo, Identity, Policy, Rejection, Scheme, Stated, Target,
};
use crate::tools::replay::log::{Entry, Field, Format};

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const MALFORMED: Rejection = Rejection::Malformed("the request line is malformed");

/// What to take for lines that do not say.
pub(crate) struct Assumed {
    pub(crate) host: Option<String>,
    pub(crate) scheme: Scheme,
}

/// One head and one peer, used again for every entry.
pub(super) struct Stage<'p> {
    config: &'p Config,
    assumed: &'p Assumed,
    head: Parts,
    peer: ConnectionInfo,
}

impl<'p> Stage<'p> {
    pub(super) fn new(config: &'p Config, assumed: &'p Assumed) -> Self {
        let (mut head, ()) = http::Request::new(()).into_parts();
        // The one version in which a request may have no host.
        head.version = Version::HTTP_10;
        Self {
            config,
            assumed,
            head,
            peer: ConnectionInfo::new(Ipv4Addr::UNSPECIFIED.into(), assumed.scheme, 0),
        }
    }

    pub(super) fn host<'e>(&self, entry: &'e Entry) -> &'e [u8]
    where
        'p: 'e,
    {
        match entry.get(Field::Host) {
            b"" => self.assumed.host.as_deref().unwrap_or_default().as_bytes(),
            logged => logged,
        }
    }

    pub(super) fn resolve(&mut self, entry: &Entry) -> Result<Target<'p, '_>, Rejection> {
        self.head.method = Method::from_bytes(entry.get(Field::Method)).map_err(|_| MALFORMED)?;
        self.head.uri = uri(entry.get(Field::Target)).ok_or(MALFORMED)?;
        let host = if self.head.uri.authority().is_some() { b"" } else { self.host(entry) };
        self.set(HOST, host);
        self.set(REFERER, entry.get(Field::Referer));
        self.set(USER_AGENT, entry.get(Field::UserAgent));
        self.set(X_FORWARDED_FOR, entry.get(Field::ForwardedFor));

        let text = |field| str::from_utf8(entry.get(field)).ok().filter(|text| !text.is_empty());
        let (consumer, plan) = (text(Field::Consumer), text(Field::Plan));

        self.peer.address = entry.client;
        self.peer.scheme = entry.scheme.unwrap_or(self.assumed.scheme);
        self.peer.local_port = self.config.port_for(self.peer.scheme, host);
        self.peer.dialect = self.config.dialect_on(self.peer.local_port);
        let logged = |field| Some(entry.get(field)).filter(|it| !it.is_empty()).map(Vec::from);
        **self.peer.stated.get_or_insert_default() = Stated {
            fingerprint: logged(Field::Fingerprint),
            // The order of the headers that were just set would mean nothing.
            header_order: logged(Field::HeaderOrder).or(Some(Vec::new())),
            asn: logged(Field::Asn),
            country: logged(Field::Country),
            passes_client_auth: entry.format != Format::Json,
        };
        let named = |name: &str| Box::new(ClientCert { name: name.into(), ..Default::default() });
        self.peer.client_cert = text(Field::ClientCert).map(named);
        let policy: &'p Policy = &self.config.policy;
        let request = policy.read(&self.head, &self.peer);
        // A log has a consumer's name, and not its key. A listed one gets the plan that it has now.
        if consumer.or(plan).is_some() {
            request.set_identity(Identity::named(policy.consumers.as_ref(), consumer, plan));
        }
        let target = policy.route(request)?;
        // The log is all that tells what an auth service said.
        if target.has_auth() {
            let (consumer, plan) = (consumer.map(Box::from), plan.map(Box::from));
            target.request.approve(Arc::new(Approval { consumer, plan, ..Approval::default() }));
        }
        Ok(target)
    }

    fn set(&mut self, name: HeaderName, value: &[u8]) {
        // Comparing two empty slices is very slow on some processors.
        let (headers, value) = (&mut self.head.headers, Some(value).filter(|it| !it.is_empty()));
        if headers.get(&name).map(HeaderValue::as_bytes) != value {
            match value.and_then(|value| HeaderValue::from_bytes(value).ok()) {
                Some(value) => headers.insert(name, value),
                None => headers.remove(name),
            };
        }
    }
}

/// Bytes beyond ASCII are encoded, so that a stray one does not lose a request its route.
fn uri(target: &[u8]) -> Option<Uri> {
    if target.is_ascii() {
        Uri::try_from(target).ok()
    } else {
        Uri::try_from(percent_encode(target, CONTROLS).to_string()).ok()
    }
}
