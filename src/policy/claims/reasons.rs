//! Why a limit does or does not apply to a request, in words.

use crate::limit::Claim;
use crate::policy::path::Reading;
use crate::policy::{KeyPart, LimitUse, OnMissing, Rejection, Route, Target};

impl<'p> Target<'p, '_> {
    /// The claim that a route's use of a limit makes, or why it makes none.
    pub(crate) fn claim_or_reason(
        &self,
        route: &Route,
        usage: &'p LimitUse,
        body: &[u8],
    ) -> Result<Claim<'p>, String> {
        let (limit, plan) = (&self.request.policy.limits[usage.id], self.request.plan());
        if !self.is_subject_to(limit) {
            let objection = limit.filter.objection(&self.request, Reading::Plain);
            return Err(format!("does not apply: {}", objection.unwrap_or_default()));
        }
        let lacks = || format!("the request has no {}", self.missing_parts(usage.id, body));
        match self.claim(route, usage, body) {
            Ok(Some(claim)) => Ok(claim),
            Ok(None) if usage.rules.plans.iter().any(|it| it.0 == plan && it.1.is_none()) => {
                Err(format!("does not apply: the plan {plan} is unlimited"))
            }
            Ok(None) => Err(format!("does not apply: {}", lacks())),
            Err(Rejection::Malformed(detail)) => Err(format!("refuses it: {detail}")),
            Err(_) => Err(format!("refuses it: {}", lacks())),
        }
    }

    /// The parts of a limit's key that the request lacks. Empty if it has them all.
    pub(crate) fn missing_parts(&self, id: usize, body: &[u8]) -> String {
        let rule = &self.request.policy.limits[id].key;
        let route = self.route_with(id);
        let is_missing = |part: &&KeyPart| {
            let mut alone = rule.clone();
            (alone.parts, alone.on_missing) = (vec![(*part).clone()], OnMissing::Skip);
            let mut hasher = self.request.policy.limits[id].limit.hasher();
            alone.hash(&mut hasher, self, route, body) != Ok(true)
        };
        let names = rule.parts.iter().filter(is_missing).map(|part| format!("`{part}`"));
        names.collect::<Vec<_>>().join(" or ")
    }
}
