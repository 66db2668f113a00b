//! What the policy makes of one request, section by section.

mod outcome;

use std::sync::Arc;

use http::header::HOST;
use http::request::Parts;

use crate::config::Config;
use crate::limit::Claim;
use crate::policy::{
    Action, Alias, Approval, Attribute, Basis, ConnectionInfo, LimitUse, Policy, Route, Target,
};

const MAX_LOSERS: usize = 8;

/// A label and its lines.
pub(crate) type Section = (&'static str, Vec<String>);

/// `supposed` stands for the answer of the route's auth service, which is not asked.
pub(crate) fn of(
    config: &Config,
    head: &Parts,
    peer: &ConnectionInfo,
    body: &[u8],
    supposed: Approval,
) -> Vec<Section> {
    let policy = &config.policy;
    let host = String::from_utf8_lossy(head.headers.get(HOST).map_or(b"", |host| host.as_bytes()));
    let (scheme, target) = (peer.scheme.name(), outcome::without_values(&head.uri.to_string()));
    let mut sections =
        vec![("Request", vec![format!("{} {scheme}://{host}{target}", head.method)])];
    match policy.resolve(head, peer) {
        Ok(target) => {
            let (is_supposed, has_auth) =
                (supposed.consumer.is_some() || supposed.plan.is_some(), asks_auth(&target));
            if has_auth {
                target.request.approve(Arc::new(supposed));
            }
            sections.push(("Client", client(&target)));
            sections.push(("Route", route(policy, &target)));
            if has_auth || is_supposed {
                sections.push(("Auth", auth(&target, is_supposed)));
            }
            sections.push(("Limits", limits(&target, body)));
            sections.push(("Outcome", outcome::of(config, &target, body)));
        }
        Err(rejection) => {
            let losers = losers(policy.losers(head, peer, None));
            sections.push(("Route", std::iter::once("none".into()).chain(losers).collect()));
            sections.push(("Outcome", vec![outcome::refusal(policy, rejection)]));
        }
    }
    sections
}

fn client(target: &Target) -> Vec<String> {
    let request = &target.request;
    let (client, peer, header) =
        (request.client, request.peer.address, &target.policy.trust.header);
    let mut lines = vec![match request.via_trusted_proxy {
        true if client != peer => {
            format!("{client}, named in {header} by the trusted proxy {peer}")
        }
        true => format!("{client}, a trusted proxy that names no other client in {header}"),
        false if request.head.headers.contains_key(header) => {
            format!("{client}; its {header} is not believed, as it is not in `trusted_proxies`")
        }
        false => client.to_string(),
    }];
    let shown = Attribute::OF_CLIENT
        .into_iter()
        .filter(|it| *it != Attribute::HeaderOrder || target.policy.uses_header_order);
    lines.extend(shown.filter_map(|attribute| {
        let value = attribute.value(target.scope())?;
        Some(format!("{attribute} {}", String::from_utf8_lossy(&value)))
    }));
    lines.extend(request.peer.client_cert.as_ref().map(|it| format!("client_cert {}", it.name)));
    let credentials = match request.approval() {
        Some(Approval { consumer: Some(_), .. }) => vec!["if the auth service says so".into()],
        _ => request.credentials_in_words(),
    };
    if !credentials.is_empty() {
        let who =
            request.consumer().map_or("no consumer".into(), |it| format!("the consumer {it}"));
        lines.push(format!("{who}, on the plan {}: {}", request.plan(), credentials.join("; ")));
    }
    lines
}

fn asks_auth(target: &Target) -> bool {
    target.has_auth() && !target.is_preflight
}

fn auth(target: &Target, is_supposed: bool) -> Vec<String> {
    if !asks_auth(target) {
        return vec!["none, so --consumer and --plan are not used".into()];
    }
    let names: Vec<_> = target.auth_services().map(|id| &*target.policy.auth[id].name).collect();
    let supposition = match is_supposed {
        true => "the rest supposes a 2xx that says what --consumer and --plan do",
        false => "the rest supposes a 2xx that names nobody; try --consumer NAME --plan NAME",
    };
    vec![
        format!("{} must admit it, and is not asked here", names.join(" and ")),
        supposition.into(),
    ]
}

fn route(policy: &Policy, target: &Target) -> Vec<String> {
    let (head, peer) = (target.request.head, target.request.peer);
    let mut lines = vec![target.route.title()];
    if !target.is_preflight {
        lines.extend(losers(policy.losers(head, peer, Some(target.route))));
    }
    lines.extend(target.aliases.iter().map(|Alias { route, method, path, .. }| {
        let title = route.title();
        if method == head.method {
            format!(
                "and the limits and address rules of {title}, since the lenient reading is {path}"
            )
        } else {
            format!("and the limits and address rules of {title}, since it asks for {method}")
        }
    }));
    lines
}

fn losers(all: Vec<(&Route, String)>) -> impl Iterator<Item = String> {
    let more = all.len().saturating_sub(MAX_LOSERS);
    let first = all.into_iter().take(MAX_LOSERS);
    let lines = first.map(|(route, reason)| format!("  not {}: {reason}", route.title()));
    lines.chain((more > 0).then(|| format!("  nor {more} more")))
}

fn limits<'p>(target: &Target<'p, '_>, body: &[u8]) -> Vec<String> {
    let policy = target.policy;
    let charging = target
        .routes()
        .filter(|route| !target.is_preflight && !matches!(route.action, Action::Usage));
    let charged = target.all_claims(body).unwrap_or_default();
    let mut entries: Vec<Vec<String>> = Vec::new();
    for (route, usage) in charging.flat_map(|route| route.limits.iter().map(move |it| (route, it)))
    {
        let describe = |own: &Claim| {
            // A count that several routes name is charged once, on the stricter terms.
            let is_same = |claim: &&Claim| claim.id == own.id && claim.key == own.key;
            claim(target, usage, charged.iter().find(is_same).unwrap_or(own), body)
        };
        let entry = match target.claims_or_reason(route, usage, body) {
            Ok(claims) => claims.iter().flat_map(describe).collect(),
            Err(reason) => vec![format!("{} {reason}", policy.limits[usage.id].limit.name)],
        };
        if !entries.contains(&entry) {
            entries.push(entry);
        }
    }
    if entries.is_empty() { vec!["none".into()] } else { entries.concat() }
}

fn claim(target: &Target, usage: &LimitUse, claim: &Claim, body: &[u8]) -> Vec<String> {
    let (policy, plan) = (&target.policy.limits[claim.id], target.request.plan());
    let on_plan = match target.rule_in(&usage.rules).0 {
        Basis::Limit => String::new(),
        Basis::Plan => format!(", on the plan {plan}"),
        Basis::OwnTerms => ", on the consumer's own terms".into(),
    };
    let stand_in = match target.missing_parts(claim.id, body) {
        missing if missing.is_empty() => missing,
        missing => format!(" (the address, as the request has no {missing})"),
    };
    let cost = claim.cost.max(claim.is_metered.into());
    vec![
        format!("{}{on_plan}: {}", policy.limit.name, policy.rule_in_words(claim.rule, cost)),
        format!("  key {}{stand_in}", target.key_label(claim, body)),
    ]
}
