//! The head of a request on its way to an upstream.

use std::borrow::Cow;
use std::cell::Cell;
use std::rc::Rc;

use http::{HeaderName, HeaderValue, Method, header};

use super::{OnHint, Owner, UpstreamPermit, affinity};
use crate::config::Endpoint;
use crate::http::response::Fields;
use crate::http::{Buffered, tokens};
use crate::limit::Key;

/// How far a request has got, kept up to date while its response is awaited.
#[derive(Default)]
pub(crate) struct SendProgress {
    /// A server has the whole request.
    pub(crate) is_sent: Cell<bool>,
    /// The server has all of the body that the client has sent, and more is to come.
    pub(crate) awaits_client: Cell<bool>,
}

/// It borrows from the client's request, so that forwarding copies each byte once.
pub(crate) struct Outbound<'a> {
    pub(crate) method: &'a Method,
    /// The path and query.
    pub(crate) target: Cow<'a, str>,
    /// The host that the client asked for, if it named one.
    pub(crate) client_host: &'a str,
    /// The host that the route sets.
    pub(crate) fixed_host: Option<String>,
    /// All but `Host` and the fields that belong to one connection.
    pub(crate) fields: Vec<(&'a HeaderName, Cow<'a, [u8]>)>,
    pub(crate) upgrade: Option<&'a HeaderValue>,
    pub(crate) takes_trailers: bool,
    /// The client sent `Content-Length`, so it goes on even if it is zero.
    pub(crate) states_length: bool,
    /// Its place under `max_in_flight`.
    pub(crate) slot: Option<&'a Rc<UpstreamPermit>>,
    /// Who gets the connection to itself, should the request sign it in.
    pub(crate) owner: Option<Owner<'a>>,
    pub(crate) on_hint: OnHint<'a>,
    pub(crate) progress: Option<&'a SendProgress>,
    /// A request of the gateway's own has no client, and needs no share of the descriptors.
    pub(crate) client: Option<Key>,
    pub(crate) buffered: Buffered,
}

impl<'a> Outbound<'a> {
    /// A GET with no fields.
    pub(crate) fn new(target: Cow<'a, str>) -> Self {
        Self {
            method: &Method::GET,
            target,
            client_host: "",
            fixed_host: None,
            fields: Vec::new(),
            upgrade: None,
            takes_trailers: false,
            states_length: false,
            slot: None,
            owner: None,
            on_hint: None,
            progress: None,
            client: None,
            buffered: Buffered::default(),
        }
    }

    /// A request of the gateway's own.
    pub(crate) fn get(target: &'a str) -> Self {
        static USER_AGENT: HeaderName = header::USER_AGENT;
        Self { fields: vec![(&USER_AGENT, b"sluicegate".into())], ..Self::new(target.into()) }
    }

    pub(crate) fn host<'s>(&'s self, endpoint: &'s Endpoint, preserve: Option<bool>) -> &'s str {
        let preserve = preserve.unwrap_or_else(|| !endpoint.expects_own_host());
        match &self.fixed_host {
            Some(host) => host,
            None if preserve && !self.client_host.is_empty() => self.client_host,
            None => &endpoint.authority,
        }
    }

    /// Whether it signs in the connection that carries it.
    pub(super) fn signs_in(&self) -> bool {
        self.values(header::AUTHORIZATION).any(affinity::names_scheme)
    }

    pub(super) fn values(&self, name: HeaderName) -> impl Iterator<Item = &[u8]> {
        self.fields.iter().filter(move |(own, _)| **own == name).map(|(_, value)| &**value)
    }

    /// Whether a 101 with these headers takes up this request's offer. A server that merely echoes
    /// a status still speaks HTTP, and a tunnel to it would lead past every limit.
    pub(super) fn offers(&self, response: &Fields) -> bool {
        fn names(value: &[u8]) -> impl Iterator<Item = &[u8]> {
            tokens(value).filter_map(|token| token.split(|byte| *byte == b'/').next())
        }
        let is_offered = |name: &[u8]| {
            self.upgrade
                .into_iter()
                .flat_map(|offer| names(offer.as_bytes()))
                .any(|ours| ours.eq_ignore_ascii_case(name))
        };
        let mut chosen = response.get_all("upgrade").flat_map(names).peekable();
        chosen.peek().is_some() && chosen.all(is_offered)
    }

    /// The `Content-Length` to send with a body of this length.
    pub(super) fn stated_length(&self, length: Option<u64>) -> Option<u64> {
        let expects_body = [Method::POST, Method::PUT, Method::PATCH].contains(self.method);
        length.filter(|length| *length > 0 || self.states_length || expects_body)
    }
}
