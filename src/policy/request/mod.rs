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
    ANONYMOUS_PLAN, ConnectionInfo, Consumer, DEFAULT_PLAN, Policy, Rejection, Scheme, Source,
    host, jwt, method_override, source,
};

const LONGEST_REQUEST_ID: usize = 128;

pub(crate) struct Request<'p, 'h> {
    pub(crate) policy: &'p Policy,
    pub(crate) head: &'h Parts,
    pub(crate) peer: &'h ConnectionInfo,
    pub(crate) via_trusted_proxy: bool,
    pub(crate) client: IpAddr,
    pub(crate) scheme: Scheme,
    /// The host and port as sent.
    pub(crate) authority: &'h str,
    pub(super) host: Cow<'h, str>,
    pub(super) path: Path<'h>,
    /// The methods that the head asks the upstream to act on, in place of its own.
    pub(super) overrides: Vec<Method>,
    /// Those that its form asks for, once that has been read.
    pub(super) form_overrides: OnceCell<Vec<Method>>,
    /// Found on first use, since a signature costs more than all the rest of a request.
    identity: OnceCell<Result<Identity<'p>, Rejection>>,
    id: OnceCell<Box<str>>,
}

#[derive(Default)]
pub(super) struct Identity<'p> {
    /// The owner of the API key.
    pub(super) consumer: Option<&'p Consumer>,
    /// The claims of a verified token.
    pub(super) claims: Option<Box<Value>>,
    /// The token's owner and plan, where the configuration names claims for them.
    pub(super) token_owner: Option<Box<str>>,
    token_plan: Option<Box<str>>,
    /// The name of each cookie that came with several values, and the one that was taken.
    cookies: Vec<(&'p str, Vec<u8>)>,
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
        peer: &'h ConnectionInfo,
    ) -> Result<Self, Rejection> {
        if head.method == Method::CONNECT {
            return Err(Rejection::Malformed("CONNECT is not supported"));
        }
        let authority = host::authority(head)?;
        let via_trusted_proxy = policy.trust.proxies.contains(peer.address);
        let (mut client, mut scheme) = (peer.address, peer.scheme);
        if via_trusted_proxy {
            client = policy.trust.client_behind(peer.address, &head.headers);
            scheme = policy.trust.scheme_behind(&head.headers).unwrap_or(scheme);
        }
        Ok(Self {
            host: host::name_in(authority).ok_or(host::INVALID)?,
            path: Path::read(head.uri.path())?,
            overrides: match &policy.methods[..] {
                [] => Vec::new(),
                known => method_override::in_head(head, known),
            },
            form_overrides: OnceCell::new(),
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

    pub(super) fn methods(&self) -> impl Iterator<Item = &Method> {
        let in_form = self.form_overrides.get().into_iter().flatten();
        std::iter::once(&self.head.method).chain(&self.overrides).chain(in_form)
    }

    pub(super) fn identity(&self) -> Result<&Identity<'p>, Rejection> {
        self.identity.get_or_init(|| self.identify()).as_ref().map_err(|rejection| *rejection)
    }

    pub(super) fn is_identified(&self) -> bool {
        self.identity.get().is_some()
    }

    fn identify(&self) -> Result<Identity<'p>, Rejection> {
        if let Some(Attribution { consumer, plan }) = self.head.extensions.get().cloned() {
            return Ok(Identity { token_owner: consumer, token_plan: plan, ..Identity::default() });
        }
        let mut identity = Identity::default();
        if let Some(known) = &self.policy.consumers {
            identity.consumer =
                self.first_valid(&known.from, &mut identity.cookies, |key| known.owner(key))?;
        }
        if let Some(jwt) = &self.policy.jwt
            && let Some(claims) =
                self.first_valid(&jwt.from, &mut identity.cookies, |token| jwt.verify(token))?
        {
            let owner = jwt.consumer_claim.as_ref().and_then(|it| jwt::claim_text(&claims, it));
            let plans = jwt.plan_claim.iter().flat_map(|it| jwt::claim_texts(&claims, it));
            // A list of roles has more than the plan in it.
            let plan = plans.min_by_key(|plan| !self.policy.named_plans.contains(&**plan));
            (identity.token_owner, identity.token_plan) =
                (owner.map(Box::from), plan.map(Box::from));
            identity.claims = Some(Box::new(claims));
        }
        Ok(identity)
    }

    /// What `check` makes of the first value that it accepts. A choice among cookies is noted.
    fn first_valid<T>(
        &self,
        from: &'p Source,
        chosen: &mut Vec<(&'p str, Vec<u8>)>,
        check: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Option<T>, Rejection> {
        let values = from.values(self.head)?;
        let found = values.iter().find_map(|value| Some((value, check(value)?)));
        if let (Source::Cookie(name), Some((value, _)), 2..) = (from, &found, values.len()) {
            chosen.push((name, value.to_vec()));
        }
        Ok(found.map(|(_, valid)| valid))
    }

    /// The `Cookie` line without the credentials that were passed over, if it has any. The
    /// upstream might serve their owner at the cost of the one who is counted.
    pub(crate) fn without_unused_credentials(&self, line: &[u8]) -> Option<Vec<u8>> {
        let chosen =
            &self.identity.get()?.as_ref().ok().filter(|it| !it.cookies.is_empty())?.cookies;
        let is_used = |pair: &&[u8]| {
            chosen
                .iter()
                .all(|(name, used)| source::cookie_value(pair, name).is_none_or(|it| it == *used))
        };
        let kept = line.split(|byte| *byte == b';').map(<[u8]>::trim_ascii).filter(is_used);
        Some(kept.collect::<Vec<_>>().join(&b"; "[..]))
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
