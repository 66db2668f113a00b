//! Works out what a request needs from each limit that applies to it.

mod cost;
mod reasons;

use http::Method;

use super::view::View;
use super::{
    Action, Alias, Attribute, Basis, LimitPolicy, LimitUse, OnMissing, Rejection, Route, Rules,
    Target, fields, method_override,
};
use crate::limit::{Claim, Claims, KeyHasher, Rule, Unit};

/// How much of a request's body must be read before its limits are asked.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BodyNeed {
    None,
    /// It is a form, and may name a method with other rules.
    Start,
    /// Only a dry run needs all of it, so one that is over the cap goes on unread.
    UpToCap,
    /// A key or a prompt lies in it.
    Whole,
}

impl<'p> Target<'p, '_> {
    /// Whether one of its limits needs a body read or a token verified.
    pub(super) fn has_late_limits(&self) -> bool {
        self.routes().flat_map(|route| &route.limits).any(|usage| self.policy.is_late[usage.id])
    }

    pub(crate) fn needs_identity(&self) -> bool {
        let mut uses = self.routes().flat_map(|route| &route.limits);
        uses.any(|usage| self.policy.limits[usage.id].needs_identity())
    }

    pub(super) fn body_need(&self) -> BodyNeed {
        let limits = self.routes().flat_map(|it| &it.limits).map(|it| &self.policy.limits[it.id]);
        let of_keys = limits.filter(|limit| limit.has_key_in_body() && self.is_subject_to(limit));
        let need = |limit: &LimitPolicy| match limit.limit.charging.dry_run {
            true => BodyNeed::UpToCap,
            false => BodyNeed::Whole,
        };
        if let Some(need) = of_keys.chain(self.limits_of(Unit::LlmTokens)).map(need).max() {
            need
        } else if self.may_name_method() {
            BodyNeed::Start
        } else {
            BodyNeed::None
        }
    }

    pub(super) fn may_name_method(&self) -> bool {
        self.is_form_post() && self.policy.methods.iter().any(|method| self.minds(method))
    }

    fn is_form_post(&self) -> bool {
        let (head, methods) = (self.request.head, &self.policy.methods);
        !methods.is_empty() && head.method == Method::POST && fields::is_form(head)
    }

    /// Whether this method would bring the request under a route or a limit that it is not under.
    fn minds(&self, method: &Method) -> bool {
        let is_new = |usage: &LimitUse| {
            let limit = &self.policy.limits[usage.id];
            limit.key.parts.contains(&Attribute::Method)
                || (!self.is_subject_to(limit) && self.is_subject_as(method, limit))
        };
        !self.further_aliases(std::slice::from_ref(method)).is_ok_and(|new| new.is_empty())
            || self.routes().flat_map(|route| &route.limits).any(is_new)
    }

    /// The routes that these methods add to the request's.
    fn further_aliases(&self, methods: &[Method]) -> Result<Vec<Alias<'p>>, Rejection> {
        let mut aliases = Vec::new();
        for method in methods {
            self.policy.add_method(&self.request, method, &mut aliases)?;
        }
        aliases.retain(|alias| self.routes().all(|route| !std::ptr::eq(route, alias.route)));
        Ok(aliases)
    }

    /// A limit applies if it does in any view, so no spelling slips past a condition.
    pub(super) fn is_subject_to(&self, limit: &LimitPolicy) -> bool {
        limit.filter.is_empty() || self.request.methods().any(|it| self.is_subject_as(it, limit))
    }

    fn is_subject_as(&self, method: &Method, limit: &LimitPolicy) -> bool {
        View::all(&self.request, method).any(|view| limit.filter.applies(&self.request, view))
    }

    /// What the request is charged by the limits whose ids are `wanted`.
    pub(super) fn claims(
        &self,
        body: &[u8],
        wanted: impl Fn(usize) -> bool,
    ) -> Result<Claims<'p>, Rejection> {
        let policy = self.policy;
        let mut further = Vec::new();
        if !body.is_empty() && self.is_form_post() {
            let read = || method_override::in_form(self.request.head, body, &policy.methods);
            further = self.further_aliases(self.request.form_overrides.get_or_init(read))?;
        }
        // The body is read after the auth services have been asked, so it is too late for another.
        let is_barred = |Alias { route, takes_over, .. }: &Alias| {
            *takes_over
                || !route.admits_address(self.request.client)
                || route.auth.is_some_and(|id| self.auth_services().all(|asked| asked != id))
        };
        if further.iter().any(is_barred) {
            return Err(Rejection::Forbidden);
        }
        further.iter().try_for_each(|it| it.route.check_client_cert(self.request.peer))?;
        let mut claims = Claims::with_capacity(self.route.limits.len());
        let routes = self.routes().chain(further.iter().map(|alias| alias.route));
        for route in routes.filter(|route| !matches!(route.action, Action::Usage)) {
            for usage in route.limits.iter().filter(|usage| wanted(usage.id)) {
                let limit = &policy.limits[usage.id];
                if self.is_subject_to(limit) {
                    self.add_claims(route, usage, body, &mut claims)?;
                }
                // With two keys it would pass for anonymous, and escape its plan's limits.
                if let Some(fault) = self.request.fault_in_credentials()
                    && limit.needs_identity()
                    && !limit.limit.charging.dry_run
                {
                    return Err(fault);
                }
            }
        }
        for id in &policy.address_bans {
            if !claims.iter().any(|claim| claim.id == *id) {
                claims.push(policy.address_claim(*id, self.request.client));
            }
        }
        Ok(claims)
    }

    /// What a usage route reports on. A limit whose key the request lacks is left out, unless it
    /// is all that there is to report.
    pub(crate) fn usage_claims(&self) -> Result<Claims<'p>, Rejection> {
        let mut claims = Claims::new();
        let mut missing = None;
        for usage in &self.route.limits {
            let limit = &self.policy.limits[usage.id];
            if !limit.limit.charging.dry_run && limit.filter.may_apply_to_client(&self.request) {
                match self.add_claims(self.route, usage, &[], &mut claims) {
                    Err(rejection @ Rejection::MissingKey(_)) => missing = Some(rejection),
                    added => added?,
                }
            }
        }
        missing.filter(|_| claims.is_empty()).map_or(Ok(claims), Err)
    }

    /// Where a key of this limit begins for this request.
    pub(super) fn hasher_for(&self, limit: &LimitPolicy) -> KeyHasher {
        self.hasher_on(self.rule_in(&limit.rules).0, limit)
    }

    fn hasher_on(&self, basis: Basis, limit: &LimitPolicy) -> KeyHasher {
        limit.hasher_on(basis, || self.request.consumer(), || self.request.plan())
    }

    /// Whether its consumer has terms of its own for the limit `id`.
    pub(crate) fn has_own_terms(&self, id: usize) -> bool {
        let rules = &self.policy.limits[id].rules;
        rules.terms.is_some() && self.rule_in(rules).0 == Basis::OwnTerms
    }

    /// Which of these rules the request gets, unless it is unlimited.
    pub(crate) fn rule_in(&self, rules: &Rules) -> (Basis, Option<Rule>) {
        let consumer = || self.policy.position_of(self.request.listed_consumer()?);
        rules.pick(consumer, || self.request.plan())
    }

    /// Adds a claim for each key that the request has under this limit.
    fn add_claims(
        &self,
        route: &Route,
        usage: &'p LimitUse,
        body: &[u8],
        claims: &mut Claims<'p>,
    ) -> Result<(), Rejection> {
        let limit = &self.policy.limits[usage.id];
        let (basis, Some(rule)) = self.rule_in(&usage.rules) else { return Ok(()) };
        let hashers = match limit.key.hash(self.hasher_on(basis, limit), self, route, body) {
            Ok(hashers) if !hashers.is_empty() => hashers,
            _ if limit.limit.charging.dry_run => return Ok(()),
            Ok(_) if limit.key.on_missing == OnMissing::Skip => return Ok(()),
            Ok(_) => return Err(Rejection::MissingKey(usage.id)),
            Err(rejection) => return Err(rejection),
        };
        for hasher in &hashers {
            let mut claim = Claim::new(&limit.limit, usage.id, &rule, hasher.finish(), usage.cost);
            if usage.cost > 0 && !limit.limit.counts(Unit::Requests) {
                self.meter(&mut claim);
            }
            claim.is_aggregate = limit.key.is_aggregate();
            if limit.bans_addresses() {
                claim.ban_key = Some(limit.address_key(self.request.client));
            }
            add_once(claims, claim);
        }
        Ok(())
    }
}

/// When several routes name one count, it is charged once, on the stricter terms.
fn add_once<'p>(claims: &mut Claims<'p>, claim: Claim<'p>) {
    let strictness = |claim: &Claim| {
        (claim.is_metered, claim.cost, std::cmp::Reverse(claim.rule.quota.capacity))
    };
    match claims.iter_mut().find(|other| other.id == claim.id && other.key == claim.key) {
        Some(other) if strictness(&claim) > strictness(other) => *other = claim,
        Some(_) => {}
        None => claims.push(claim),
    }
}
