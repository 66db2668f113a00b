//! Why a limit does or does not apply to a request, in words.

use crate::limit::Claims;
use crate::policy::{Attribute, Basis, LimitUse, Rejection, Route, Target};

impl<'p> Target<'p, '_> {
    /// The claims that a route's use of a limit makes, or why it makes none.
    pub(crate) fn claims_or_reason(
        &self,
        route: &Route,
        usage: &'p LimitUse,
        body: &[u8],
    ) -> Result<Claims<'p>, String> {
        let (limit, plan) = (&self.policy.limits[usage.id], self.request.plan());
        if !self.is_subject_to(limit) {
            let objection = limit.filter.objection(&self.request);
            return Err(format!("does not apply: {}", objection.unwrap_or_default()));
        }
        let lacks = || format!("the request has no {}", self.missing_parts(usage.id, body));
        let mut claims = Claims::new();
        match self.add_claims(route, usage, body, &mut claims) {
            Ok(()) if !claims.is_empty() => Ok(claims),
            Ok(()) => Err(match self.rule_in(&usage.rules) {
                (Basis::Plan, None) => format!("does not apply: the plan {plan} is unlimited"),
                (_, None) => "does not apply: the consumer's own terms are unlimited".into(),
                _ => format!("does not apply: {}", lacks()),
            }),
            Err(Rejection::Malformed(detail) | Rejection::Unsupported(detail)) => {
                Err(format!("refuses it: {detail}"))
            }
            Err(_) => Err(format!("refuses it: {}", lacks())),
        }
    }

    /// The parts of a limit's key that the request lacks. Empty if it has them all.
    pub(crate) fn missing_parts(&self, id: usize, body: &[u8]) -> String {
        let rule = &self.policy.limits[id].key;
        let route = self.route_with(id);
        let is_missing = |part: &&Attribute| {
            **part != Attribute::Ip
                && rule.values(part, self, route, body).unwrap_or_default().is_empty()
        };
        let names = rule.parts.iter().filter(is_missing).map(|part| format!("`{part}`"));
        names.collect::<Vec<_>>().join(" or ")
    }
}
