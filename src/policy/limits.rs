//! A limit as configured, and a route's use of it.

use std::net::IpAddr;
use std::sync::Arc;

use http::{HeaderName, StatusCode};

use super::key::Tag;
use super::{Attribute, Content, Filter, KeyRule};
use crate::limit::{BanScope, Key, KeyHasher, Limit, Rule, Unit};

pub(crate) struct LimitPolicy {
    pub(crate) limit: Limit,
    /// Name, algorithm, key and window length. Counts carry over while this stays the same.
    pub(crate) identity: String,
    pub(crate) key: KeyRule,
    pub(crate) filter: Filter,
    pub(crate) rules: Rules,
    pub(crate) known_clients: Option<Box<KnownClients>>,
    pub(crate) cost_header: Option<HeaderName>,
    pub(crate) metering: Metering,
    pub(crate) in_headers: bool,
    pub(crate) status: StatusCode,
    pub(crate) body: Option<Content>,
}

/// The settings for units other than requests.
pub(crate) struct Metering {
    pub(crate) max_output: u32,
    pub(crate) includes_usage: bool,
    /// None for both.
    pub(crate) direction: Option<Direction>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Upload,
    Download,
}

/// Which addresses have lately succeeded with which keys. A mark is a bucket of one that is
/// emptied by a success, so marks are kept, capped and shared as any limit's counts are.
pub(crate) struct KnownClients {
    pub(crate) marks: Limit,
    pub(crate) identity: String,
    pub(crate) rule: Rule,
}

#[derive(Clone)]
pub(crate) struct Rules {
    pub(crate) own: Rule,
    /// A plan with no rule is unlimited.
    pub(crate) plans: Vec<(String, Option<Rule>)>,
    /// If any consumer has terms of its own.
    pub(crate) terms: Option<Arc<dyn OwnTerms>>,
}

/// Consumers' own terms for one limit. A consumer is its position in the list. The rules are worked
/// out when asked for, as there may be too many to keep for each route and plan.
pub(crate) trait OwnTerms: Send + Sync {
    /// `None` if the consumer has no terms, and `Some(None)` if they are unlimited.
    fn rule(&self, consumer: usize, plan: &str) -> Option<Option<Rule>>;
    /// Every rule that they can come to.
    fn all(&self) -> Box<dyn Iterator<Item = Rule> + '_>;
    /// How many consumers have them.
    fn count(&self) -> usize;
}

/// Whose numbers a request gets from a limit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Basis {
    Limit,
    Plan,
    OwnTerms,
}

impl Rules {
    /// The rule for a client, unless it is unlimited. Nobody is identified if all get the same.
    pub(super) fn pick<'r>(
        &self,
        consumer: impl FnOnce() -> Option<usize>,
        plan: impl Fn() -> &'r str,
    ) -> (Basis, Option<Rule>) {
        if let Some(rule) = self.terms.as_ref().and_then(|terms| terms.rule(consumer()?, plan())) {
            return (Basis::OwnTerms, rule);
        }
        let listed = self.plans.iter().find(|(name, _)| name == plan());
        listed.map_or((Basis::Limit, Some(self.own)), |(_, rule)| (Basis::Plan, *rule))
    }

    /// The limit's own, the plans' and the consumers'.
    pub(crate) fn all(&self) -> impl Iterator<Item = Rule> {
        let of_plans = self.plans.iter().filter_map(|(_, rule)| *rule);
        let of_consumers = self.terms.iter().flat_map(|terms| terms.all());
        std::iter::once(self.own).chain(of_plans).chain(of_consumers)
    }
}

/// The same counts as everywhere else, at this route's cost and depth.
#[derive(Clone)]
pub(crate) struct LimitUse {
    pub(crate) id: usize,
    pub(crate) cost: u32,
    /// In place of the limit's own.
    pub(crate) status: Option<StatusCode>,
    /// The limit's own `upstreams` or `routes` put it on the route.
    pub(crate) is_from_scope: bool,
    pub(crate) rules: Rules,
}

impl LimitPolicy {
    pub(super) fn bans_addresses(&self) -> bool {
        self.limit.ban.is_some_and(|ban| ban.scope == BanScope::Address)
    }

    /// All the known clients of a key share one count, so they at most double what it allows.
    pub(super) fn key_of_known(&self, key: Key) -> Key {
        let mut hasher = self.limit.hasher();
        hasher.part(Tag::KnownClients as u8, &key.to_bits().to_le_bytes());
        hasher.finish()
    }

    /// Its own counts, and its marks of known clients, each with its identity and its rule.
    pub(crate) fn tables(&self) -> impl Iterator<Item = (&str, &Limit, &Rule)> {
        let marks = self.known_clients.iter().map(|it| (&*it.identity, &it.marks, &it.rule));
        std::iter::once((&*self.identity, &self.limit, &self.rules.own)).chain(marks)
    }

    pub(crate) fn tables_mut(&mut self) -> impl Iterator<Item = (&str, &mut Limit, &Rule)> {
        let marks =
            self.known_clients.iter_mut().map(|it| (&*it.identity, &mut it.marks, &it.rule));
        std::iter::once((&*self.identity, &mut self.limit, &self.rules.own)).chain(marks)
    }

    pub(super) fn has_key_in_body(&self) -> bool {
        self.key.parts.iter().any(Attribute::is_in_body)
    }

    pub(super) fn needs_body(&self) -> bool {
        self.has_key_in_body() || self.limit.counts(Unit::LlmTokens)
    }

    pub(super) fn needs_identity(&self) -> bool {
        let tested = self.filter.tests().map(|test| &test.attribute);
        !self.rules.plans.is_empty()
            || self.rules.terms.is_some()
            || self.key.parts.iter().chain(tested).any(Attribute::needs_identity)
    }

    /// What a ban of this address falls on.
    pub(super) fn address_key(&self, address: IpAddr) -> Key {
        let mut hasher = self.limit.hasher();
        self.key.hash_address(&mut hasher, address);
        hasher.finish()
    }

    /// Where a key begins. Clients with different numbers have different counts.
    pub(super) fn hasher_on<'r>(
        &self,
        basis: Basis,
        consumer: impl FnOnce() -> Option<&'r str>,
        plan: impl FnOnce() -> &'r str,
    ) -> KeyHasher {
        let mut hasher = self.limit.hasher();
        match basis {
            Basis::Plan if self.counts_plans_apart() => {
                hasher.part(Tag::Plan as u8, plan().as_bytes());
            }
            Basis::OwnTerms if self.counts_plans_apart() => {
                hasher.part(Tag::OwnTerms as u8, consumer().unwrap_or_default().as_bytes());
            }
            _ => {}
        }
        hasher
    }

    /// Clients on different plans can share an address, but not one count. A key that names its
    /// owner has one plan at a time, and keeps its count when that changes.
    pub(crate) fn counts_plans_apart(&self) -> bool {
        !self.key.parts.iter().any(|part| matches!(part, Attribute::Consumer | Attribute::Jwt(_)))
    }
}
