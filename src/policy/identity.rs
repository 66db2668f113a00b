//! Who a request is: the owner of its API key or of its token, and the plan that they have.

use std::collections::HashSet;

use http::request::Parts;
use serde_json::Value;

use super::{
    ANONYMOUS_PLAN, Consumer, Consumers, DEFAULT_PLAN, Jwt, Rejection, Source, jwt, source,
};

/// The configuration's ways of telling.
#[derive(Clone, Copy)]
pub(super) struct Credentials<'p> {
    pub(super) consumers: Option<&'p Consumers>,
    pub(super) jwt: Option<&'p Jwt>,
    pub(super) named_plans: &'p HashSet<String>,
}

#[derive(Default)]
pub(crate) struct Identity<'p> {
    /// The owner of the API key.
    pub(super) consumer: Option<&'p Consumer>,
    /// The claims of a verified token.
    pub(super) claims: Option<Box<Value>>,
    /// An owner and a plan that are not in the list of consumers, such as a token's.
    owner: Option<Box<str>>,
    plan: Option<Box<str>>,
    /// The name of each cookie that came with several values, and the one that was taken.
    cookies: Vec<(&'p str, Vec<u8>)>,
}

impl<'p> Credentials<'p> {
    pub(super) fn identify(self, head: &Parts) -> Result<Identity<'p>, Rejection> {
        let mut identity = Identity::default();
        if let Some(known) = self.consumers {
            identity.consumer = identity.first_valid(&known.from, head, |key| known.owner(key))?;
        }
        if let Some(jwt) = self.jwt
            && let from = std::slice::from_ref(&jwt.from)
            && let Some(claims) = identity.first_valid(from, head, |it| jwt.verify(it))?
        {
            let owner = jwt.consumer_claim.as_ref().and_then(|it| jwt::claim_text(&claims, it));
            let plans = jwt.plan_claim.iter().flat_map(|it| jwt::claim_texts(&claims, it));
            // A list of roles has more than the plan in it.
            let plan = plans.min_by_key(|plan| !self.named_plans.contains(&**plan));
            (identity.owner, identity.plan) = (owner.map(Box::from), plan.map(Box::from));
            identity.claims = Some(Box::new(claims));
        }
        Ok(identity)
    }
}

impl<'p> Identity<'p> {
    /// As something other than the request's own credentials says it is.
    pub(crate) fn named(
        known: Option<&'p Consumers>,
        owner: Option<&str>,
        plan: Option<&str>,
    ) -> Self {
        let consumer = known.zip(owner).and_then(|(known, name)| known.named(name));
        Self { consumer, owner: owner.map(Box::from), plan: plan.map(Box::from), ..Self::default() }
    }

    pub(super) fn name(&self) -> Option<&str> {
        self.consumer.map(|consumer| &*consumer.name).or(self.owner.as_deref())
    }

    pub(super) fn plan(&self) -> &str {
        match self {
            Self { consumer: Some(consumer), .. } => &consumer.plan,
            Self { plan: Some(plan), .. } => plan,
            Self { owner: Some(_), .. } => DEFAULT_PLAN,
            _ => ANONYMOUS_PLAN,
        }
    }

    /// What `check` makes of the first value that it accepts. A choice among cookies is noted.
    fn first_valid<T>(
        &mut self,
        places: &'p [Source],
        head: &Parts,
        check: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Option<T>, Rejection> {
        let Some((from, values)) = source::first_sent(places, head)? else { return Ok(None) };
        let found = values.iter().find_map(|value| Some((value, check(value)?)));
        if let (Source::Cookie(name), Some((value, _)), 2..) = (from, &found, values.len()) {
            self.cookies.push((name, value.to_vec()));
        }
        Ok(found.map(|(_, valid)| valid))
    }

    /// The `Cookie` line without the credentials that were passed over, if it has any. The
    /// upstream might serve their owner at the cost of the one who is counted.
    pub(crate) fn without_unused_credentials(&self, line: &[u8]) -> Option<Vec<u8>> {
        let is_used = |pair: &&[u8]| {
            let mut chosen = self.cookies.iter();
            chosen.all(|(name, used)| source::cookie_value(pair, name).is_none_or(|it| it == *used))
        };
        let kept = line.split(|byte| *byte == b';').map(<[u8]>::trim_ascii).filter(is_used);
        (!self.cookies.is_empty()).then(|| kept.collect::<Vec<_>>().join(&b"; "[..]))
    }
}
