//! A request's consumer and plan: as an auth service says, or else as its own credentials do.

use std::borrow::Cow;
use std::sync::Arc;

use super::Request;
use crate::policy::identity::{Credentials, Identity};
use crate::policy::{ANONYMOUS_PLAN, Approval, Consumer, DEFAULT_PLAN, Rejection, Source, source};

impl<'a> Request<'a> {
    /// The places that `[consumers] from` names.
    pub(crate) fn key_sources(&self) -> &'a [Source] {
        self.credentials.consumers.map_or(&[], |known| &known.from)
    }

    /// What it has in those places. Of several cookies, none is the key.
    pub(crate) fn api_key(&self) -> Result<Option<Cow<'a, [u8]>>, Rejection> {
        let sent = source::first_sent(self.key_sources(), self.head)?;
        Ok(sent.and_then(|(_, mut values)| values.pop().filter(|_| values.is_empty())))
    }

    /// Notes that an auth service has admitted it. The first approval stands.
    pub(crate) fn approve(&self, approval: Arc<Approval>) {
        let named = self.credentials.consumers.zip(approval.consumer.as_deref());
        let listed = named.and_then(|(known, name)| known.named(name));
        self.approval.get_or_init(|| (approval, listed));
    }

    pub(crate) fn approval(&self) -> Option<&Approval> {
        self.approval.get().map(|(approval, _)| &**approval)
    }

    /// The consumer that an auth service has named.
    pub(crate) fn approved_consumer(&self) -> Option<&str> {
        self.approval()?.consumer.as_deref()
    }

    /// Whether it has a consumer. From now on no token's signature is checked just to tell.
    pub(crate) fn has_known_consumer(&self) -> bool {
        let credentials = Credentials { jwt: None, ..self.credentials };
        self.approved_consumer().is_some()
            || (self.identity.get().is_some() || credentials.consumers.is_some())
                && self.identity_by(credentials).is_ok_and(|identity| identity.name().is_some())
    }

    pub(crate) fn consumer(&self) -> Option<&str> {
        self.approved_consumer().or_else(|| self.identity().ok()?.name())
    }

    /// Empty for nobody. Whoever can choose their name in a token must not run up a listed
    /// consumer's bill.
    pub(crate) fn billed_name(&self) -> Cow<'_, str> {
        let name = self.consumer().unwrap_or_default();
        let is_listed = || self.credentials.consumers.is_some_and(|it| it.named(name).is_some());
        let is_namesake =
            self.credentials.jwt.is_some() && self.listed_consumer().is_none() && is_listed();
        if is_namesake { format!("jwt:{name}").into() } else { name.into() }
    }

    pub(crate) fn plan(&self) -> &str {
        match self.approval() {
            Some(Approval { plan: Some(plan), .. }) => plan,
            Some(Approval { consumer: Some(_), .. }) => {
                self.listed_consumer().map_or(DEFAULT_PLAN, |listed| &listed.plan)
            }
            _ => self.identity().map_or(ANONYMOUS_PLAN, Identity::plan),
        }
    }

    /// Its consumer's entry in the list. A token's owner has none, whatever its name.
    pub(in crate::policy) fn listed_consumer(&self) -> Option<&'a Consumer> {
        match self.approval.get() {
            Some((approval, listed)) if approval.consumer.is_some() => *listed,
            _ => self.identity().ok()?.consumer,
        }
    }

    /// What is wrong with its credentials, if anything has needed them.
    pub(in crate::policy) fn fault_in_credentials(&self) -> Option<Rejection> {
        self.identity.get()?.as_ref().err().copied()
    }
}
