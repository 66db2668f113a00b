//! The facts of one request that routes, conditions and keys refer to.

mod reasons;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::net::IpAddr;

use http::Method;
use http::request::Parts;
use serde_json::Value;

use super::path::Path;
use super::{
    ANONYMOUS_PLAN, Consumer, DEFAULT_PLAN, Peer, Policy, Rejection, Scheme, client, host,
};

const LONGEST_REQUEST_ID: usize = 128;

pub(crate) struct Request<'p, 'h> {
    pub(crate) policy: &'p Policy,
    pub(crate) head: &'h Parts,
    pub(crate) peer: &'h Peer,
    pub(crate) via_trusted_proxy: bool,
    pub(crate) client: IpAddr,
    pub(crate) scheme: Scheme,
    /// The host and port as sent.
    pub(crate) authority: &'h str,
    pub(super) host: Cow<'h, str>,
    pub(super) path: Path<'h>,
    /// Found on first use, since a signature costs more than all the rest of a request.
    identity: OnceCell<Result<Identity<'p>, Rejection>>,
    id: OnceCell<Box<str>>,
}

pub(super) struct Identity<'p> {
    /// The owner of the API key.
    pub(super) consumer: Option<&'p Consumer>,
    /// The claims of a verified token.
    pub(super) claims: Option<Box<Value>>,
    /// The token's owner and plan, where the configuration names claims for them.
    pub(super) token_owner: Option<Box<str>>,
    token_plan: Option<Box<str>>,
}

/// A consumer and plan that are known without a key. No client can set a head's extensions.
#[derive(Clone)]
struct Attribution {
    consumer: Option<Box<str>>,
    plan: Option<Box<str>>,
}

impl<'p, 'h> Request<'p, 'h> {
    /// Says whose request `head` is, for a log that has the name but not the key.
    pub(crate) fn attribute(head: &mut Parts, consumer: Option<&str>, plan: Option<&str>) {
        if consumer.or(plan).is_some() {
            let (consumer, plan) = (consumer.map(Box::from), plan.map(Box::from));
            head.extensions.insert(Attribution { consumer, plan });
        } else {
            head.extensions.remove::<Attribution>();
        }
    }

    pub(super) fn read(
        policy: &'p Policy,
        head: &'h Parts,
        peer: &'h Peer,
    ) -> Result<Self, Rejection> {
        if head.method == Method::CONNECT {
            return Err(Rejection::Malformed("CONNECT is not supported"));
        }
        let authority = host::authority(head)?;
        let via_trusted_proxy = policy.trust.proxies.contains(peer.address);
        let (mut client, mut scheme) = (peer.address, peer.scheme);
        if via_trusted_proxy {
            client = policy.trust.client_behind(peer.address, &head.headers);
            scheme = client::forwarded_scheme(&head.headers).unwrap_or(scheme);
        }
        Ok(Self {
            host: host::name_in(authority).ok_or(host::INVALID)?,
            path: Path::read(head.uri.path())?,
            identity: OnceCell::new(),
            id: OnceCell::new(),
            policy,
            head,
            peer,
            via_trusted_proxy,
            client,
            scheme,
            authority,
        })
    }

    pub(super) fn identity(&self) -> Result<&Identity<'p>, Rejection> {
        self.identity.get_or_init(|| self.identify()).as_ref().map_err(|rejection| *rejection)
    }

    pub(super) fn is_identified(&self) -> bool {
        self.identity.get().is_some()
    }

    fn identify(&self) -> Result<Identity<'p>, Rejection> {
        if let Some(Attribution { consumer, plan }) = self.head.extensions.get().cloned() {
            return Ok(Identity {
                consumer: None,
                claims: None,
                token_owner: consumer,
                token_plan: plan,
            });
        }
        let consumers = self.policy.consumers.as_ref();
        let consumer = consumers.map(|known| known.owner(self.head)).transpose()?.flatten();
        let mut identity = Identity { consumer, claims: None, token_owner: None, token_plan: None };
        if let Some(jwt) = &self.policy.jwt
            && let Some(claims) = jwt.verified_claims(self.head)?
        {
            let text = |name: &Option<String>| {
                super::jwt::claim_text(&claims, name.as_ref()?).map(Box::from)
            };
            identity.token_owner = text(&jwt.consumer_claim);
            identity.token_plan = text(&jwt.plan_claim);
            identity.claims = Some(Box::new(claims));
        }
        Ok(identity)
    }

    pub(crate) fn consumer(&self) -> Option<&str> {
        let identity = self.identity().ok()?;
        identity.consumer.map(|consumer| &*consumer.name).or(identity.token_owner.as_deref())
    }

    pub(crate) fn plan(&self) -> &str {
        match self.identity() {
            Ok(Identity { consumer: Some(consumer), .. }) => &consumer.plan,
            Ok(Identity { token_plan: Some(plan), .. }) => plan,
            Ok(Identity { token_owner: Some(_), .. }) => DEFAULT_PLAN,
            _ => ANONYMOUS_PLAN,
        }
    }

    /// The id that a trusted proxy gave the request, or else a random one.
    pub(super) fn id(&self) -> &str {
        self.id.get_or_init(|| {
            let given = self.head.headers.get("x-request-id").and_then(|id| id.to_str().ok());
            given
                .filter(|id| self.via_trusted_proxy && (1..=LONGEST_REQUEST_ID).contains(&id.len()))
                .map_or_else(|| format!("{:032x}", fastrand::u128(..)).into(), Box::from)
        })
    }
}
