//! Works out what a request needs from each limit that applies to it.

mod reasons;

use super::key::Tag;
use super::path::Reading;
use super::{Action, KeyPart, LimitPolicy, LimitUse, OnMissing, Rejection, Route, Target};
use crate::limit::{Claim, Claims};

impl<'p> Target<'p, '_> {
    /// Whether a key lies in the body, which must then be read before the limits are asked.
    pub(crate) fn needs_body(&self) -> bool {
        self.request.policy.has_body_keys
            && self.routes().flat_map(|route| &route.limits).any(|usage| {
                let limit = &self.request.policy.limits[usage.id];
                limit.key.parts.iter().any(KeyPart::is_in_body) && self.is_subject_to(limit)
            })
    }

    /// A limit applies if it does under either reading, so no spelling slips past a condition.
    fn is_subject_to(&self, limit: &LimitPolicy) -> bool {
        let applies =
            |reading| limit.filter.applies(&self.request, &self.request.head.method, reading);
        limit.filter.is_empty() || applies(Reading::Plain) || applies(Reading::Lenient)
    }

    /// What the request is charged.
    pub(crate) fn claims(&self, body: &[u8]) -> Result<Claims<'p>, Rejection> {
        self.claims_among(body, |_| true)
    }

    /// What the request is charged by the limits whose ids are `wanted`.
    pub(crate) fn claims_among(
        &self,
        body: &[u8],
        wanted: impl Fn(usize) -> bool,
    ) -> Result<Claims<'p>, Rejection> {
        let policy = self.request.policy;
        let mut claims = Claims::new();
        for route in self.routes().filter(|route| !matches!(route.action, Action::Usage)) {
            for usage in route.limits.iter().filter(|usage| wanted(usage.id)) {
                if self.is_subject_to(&policy.limits[usage.id])
                    && let Some(claim) = self.claim(route, usage, body)?
                {
                    add_once(&mut claims, claim);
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
            let limit = &self.request.policy.limits[usage.id];
            if !limit.limit.charging.dry_run && limit.filter.may_apply_to_client(&self.request) {
                match self.claim(self.route, usage, &[]) {
                    Err(rejection @ Rejection::MissingKey(_)) => missing = Some(rejection),
                    claim => claims.extend(claim?),
                }
            }
        }
        missing.filter(|_| claims.is_empty()).map_or(Ok(claims), Err)
    }

    fn claim(
        &self,
        route: &Route,
        usage: &'p LimitUse,
        body: &[u8],
    ) -> Result<Option<Claim<'p>>, Rejection> {
        let limit = &self.request.policy.limits[usage.id];
        let mut hasher = limit.limit.hasher();
        let listed = usage.rules.plans.iter().find(|(plan, _)| plan == self.request.plan());
        let rule = match listed {
            None => &usage.rules.own,
            Some((_, None)) => return Ok(None),
            Some((plan, Some(rule))) => {
                if limit.counts_plans_apart() {
                    hasher.part(Tag::Plan as u8, plan.as_bytes());
                }
                rule
            }
        };
        match limit.key.hash(&mut hasher, self, route, body) {
            Ok(true) => {}
            _ if limit.limit.charging.dry_run => return Ok(None),
            Ok(false) if limit.key.on_missing == OnMissing::Skip => return Ok(None),
            Ok(false) => return Err(Rejection::MissingKey(usage.id)),
            Err(rejection) => return Err(rejection),
        }
        let mut claim = Claim::new(&limit.limit, usage.id, rule, hasher.finish(), usage.cost);
        claim.shared = limit.key.is_shared();
        if limit.bans_addresses() {
            claim.ban_key = Some(limit.address_key(self.request.client));
        }
        Ok(Some(claim))
    }
}

/// When both readings' routes name one count, it is charged once, on the stricter terms.
fn add_once<'p>(claims: &mut Claims<'p>, claim: Claim<'p>) {
    let strictness = |claim: &Claim| (claim.cost, std::cmp::Reverse(claim.rule.quota.capacity));
    match claims.iter_mut().find(|other| other.id == claim.id && other.key == claim.key) {
        Some(other) if strictness(&claim) > strictness(other) => *other = claim,
        Some(_) => {}
        None => claims.push(claim),
    }
}
