//! Why a limit does or does not apply to a request, in words.

use ipnet::IpNet;

use crate::limit::Claim;
use crate::policy::path::Reading;
use crate::policy::{KeyPart, LimitUse, OnMissing, Rejection, Route, Target, body_fields};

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

    fn route_with(&self, id: usize) -> &'p Route {
        self.routes().find(|route| route.limits.iter().any(|it| it.id == id)).unwrap_or(self.route)
    }

    /// A limit's key for this request, with only the start of what may be a secret.
    pub(crate) fn key_in_words(&self, id: usize, body: &[u8]) -> String {
        let (request, route) = (&self.request, self.route_with(id));
        let (rule, path) = (&request.policy.limits[id].key, request.path.as_read(Reading::Lenient));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let value = |part: &KeyPart| match part {
            KeyPart::Ip => None,
            KeyPart::Global => Some("global".into()),
            KeyPart::Route => Some(route.name.clone()),
            KeyPart::Host => Some(request.host.to_string()),
            KeyPart::Method => Some(request.head.method.to_string()),
            KeyPart::Path => Some(path.into()),
            KeyPart::Param(name) => {
                path.get(route.path.param(name, path, Reading::Lenient)?).map(String::from)
            }
            KeyPart::Consumer => request.consumer().map(String::from),
            KeyPart::Jwt(name) => {
                let claims = request.identity().ok()?.claims.as_ref()?;
                crate::policy::jwt::claim_text(claims, name).map(String::from)
            }
            KeyPart::Json(field) => {
                Some(text(&body_fields::json(request.head, body, field).ok()??))
            }
            KeyPart::Form(field) => {
                Some(text(&body_fields::form(request.head, body, field).ok()??))
            }
            KeyPart::Sent(source) => {
                let secret = source.value(request.head).ok()??;
                Some(text(&secret[..(secret.len() / 3).min(6)]) + "…")
            }
        };
        let prefix = if request.client.is_ipv4() { rule.ipv4_prefix } else { rule.ipv6_prefix };
        let address = || match IpNet::new(request.client, prefix) {
            Ok(network) if prefix < network.max_prefix_len() => network.trunc().to_string(),
            _ => request.client.to_string(),
        };
        rule.parts
            .iter()
            .map(|part| value(part).unwrap_or_else(address))
            .collect::<Vec<_>>()
            .join(" ")
    }
}
