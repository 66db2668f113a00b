//! The facts of one request that its attributes are read from.

mod client_facts;
mod consumer;
mod reasons;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::net::IpAddr;
use std::sync::Arc;

use http::Method;
use http::request::Parts;

use super::identity::{Credentials, Identity};
use super::llm::Prompt;
use super::memo::Memo;
use super::path::Path;
use super::{
    Approval, ConnectionInfo, Consumer, Geo, Rejection, Scheme, Trust, host, method_override,
};

const LONGEST_REQUEST_ID: usize = 128;

pub(crate) struct Request<'a> {
    pub(crate) head: &'a Parts,
    pub(crate) peer: &'a ConnectionInfo,
    pub(crate) via_trusted_proxy: bool,
    pub(crate) client: IpAddr,
    pub(crate) scheme: Scheme,
    /// The host and port as sent.
    pub(crate) authority: &'a str,
    pub(crate) host: Cow<'a, str>,
    pub(super) path: Path<'a>,
    /// What is wrong with it. The host or the path is then empty, and it can only be logged.
    pub(super) fault: Option<Rejection>,
    /// The methods that the head asks the upstream to act on, in place of its own.
    pub(super) overrides: Vec<Method>,
    /// Those that its form asks for, once that has been read.
    pub(super) form_overrides: OnceCell<Vec<Method>>,
    /// What it asks of a model, once that has been read for a limit of tokens.
    pub(super) prompt: OnceCell<Box<Prompt>>,
    pub(super) memo: Memo,
    trust: &'a Trust,
    geo: &'a Geo,
    asn: OnceCell<Option<u32>>,
    country: OnceCell<Option<[u8; 2]>>,
    credentials: Credentials<'a>,
    /// Found when it is first needed, since a signature costs more than all the rest of a request.
    identity: OnceCell<Result<Identity<'a>, Rejection>>,
    /// With the listed consumer that it names.
    approval: OnceCell<(Arc<Approval>, Option<&'a Consumer>)>,
    id: OnceCell<Box<str>>,
}

impl<'a> Request<'a> {
    /// `methods` are those that an override can name.
    pub(super) fn read(
        head: &'a Parts,
        peer: &'a ConnectionInfo,
        trust: &'a Trust,
        geo: &'a Geo,
        credentials: Credentials<'a>,
        methods: &[Method],
    ) -> Self {
        let via_trusted_proxy = trust.proxies.contains(peer.address);
        let (mut client, mut scheme) = (peer.address, peer.scheme);
        if via_trusted_proxy {
            client = trust.client_behind(peer.address, &head.headers);
            scheme = trust.scheme_behind(&head.headers).unwrap_or(scheme);
        }
        let is_connect = head.method == Method::CONNECT;
        let mut fault = is_connect.then_some(Rejection::Malformed("CONNECT is not supported"));
        let authority = or_note(host::authority(head), &mut fault);
        let host = or_note(host::name_in(authority).ok_or(host::INVALID), &mut fault);
        let path = or_note(Path::read(head.uri.path()), &mut fault);
        // Another proxy may forward the dots as they are, to a server that reads them otherwise.
        if peer.dialect.is_some() && path.raw != head.uri.path() {
            fault.get_or_insert(Rejection::Malformed("the path has a dot segment"));
        }
        Self {
            host,
            path,
            overrides: match methods {
                [] => Vec::new(),
                known => method_override::in_head(head, known),
            },
            form_overrides: OnceCell::new(),
            prompt: OnceCell::new(),
            memo: Memo::default(),
            identity: OnceCell::new(),
            approval: OnceCell::new(),
            id: OnceCell::new(),
            asn: OnceCell::new(),
            country: OnceCell::new(),
            trust,
            geo,
            fault,
            credentials,
            head,
            peer,
            via_trusted_proxy,
            client,
            scheme,
            authority,
        }
    }

    pub(super) fn methods(&self) -> impl Iterator<Item = &Method> {
        let in_form = self.form_overrides.get().into_iter().flatten();
        std::iter::once(&self.head.method).chain(&self.overrides).chain(in_form)
    }

    /// Says who it is, in place of its credentials.
    pub(crate) fn set_identity(&self, identity: Identity<'a>) {
        self.identity.get_or_init(|| Ok(identity));
    }

    pub(crate) fn identity(&self) -> Result<&Identity<'a>, Rejection> {
        self.identity_by(self.credentials)
    }

    fn identity_by(&self, credentials: Credentials<'a>) -> Result<&Identity<'a>, Rejection> {
        let found = self.identity.get_or_init(|| {
            let mut identity = credentials.identify(self.head)?;
            // A key says more than a certificate, which a whole connection shares.
            identity.consumer = identity.consumer.or_else(|| self.cert_owner());
            Ok(identity)
        });
        found.as_ref().map_err(|rejection| *rejection)
    }

    fn cert_owner(&self) -> Option<&'a Consumer> {
        self.credentials.consumers?.cert_owner(&self.peer.client_cert.as_ref()?.name)
    }

    /// The identity, if anything has needed it.
    pub(crate) fn identity_in_use(&self) -> Option<&Identity<'a>> {
        self.identity.get()?.as_ref().ok()
    }

    /// The id that a trusted proxy gave the request, or else a random one.
    pub(super) fn id(&self) -> &str {
        self.id.get_or_init(|| {
            let given = self.head.headers.get("x-request-id").and_then(|id| id.to_str().ok());
            given
                .filter(|id| self.via_trusted_proxy && (1..=LONGEST_REQUEST_ID).contains(&id.len()))
                .map_or_else(random_id, Box::from)
        })
    }
}

/// The access log needs one for each request, which is too often for `format!`.
fn random_id() -> Box<str> {
    let mut digits = [0; 32];
    hex::encode_to_slice(fastrand::u128(..).to_le_bytes(), &mut digits).ok();
    str::from_utf8(&digits).unwrap_or_default().into()
}

/// The first fault stands.
fn or_note<T: Default>(read: Result<T, Rejection>, fault: &mut Option<Rejection>) -> T {
    read.inspect_err(|rejection| _ = fault.get_or_insert(*rejection)).unwrap_or_default()
}
