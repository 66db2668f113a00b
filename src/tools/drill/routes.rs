//! Chooses a route for a scenario, and finds a request that reaches it.

use std::net::Ipv4Addr;

use http::header::HOST;
use http::{HeaderMap, Method};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::client::{Client, POLITE_CLIENTS};
use super::copy::Listener;
use super::request::{Form, OWN_VALUE};
use super::{Drill, Scenario, sample};
use crate::limit::Claims;
use crate::policy::{
    Action, Attribute, Condition, ConnectionInfo, HostPattern, LimitPolicy, Matcher, PathPattern,
    Policy, Rejection, Route, Source,
};

const NOT_IN_PATHS: &AsciiSet = &CONTROLS.remove(1).add(b' ').add(b'"').add(b'<').add(b'>');
const LOGIN_WORDS: [&str; 10] = [
    "login",
    "logon",
    "signin",
    "session",
    "sessions",
    "auth",
    "authenticate",
    "token",
    "password",
    "otp",
];

/// A way to reach one route.
pub(super) struct Way {
    pub(super) route: usize,
    pub(super) listener: Listener,
    pub(super) form: Form,
}

impl Way {
    /// What the gateway would charge this client, if it lets the request as far as the limits.
    pub(super) fn claims<'p>(&self, policy: &'p Policy, client: &Client) -> Option<Claims<'p>> {
        let (head, body) = self.form.fill(client)?;
        let [b, c, d] = client.host;
        let address = Ipv4Addr::new(127, b, c, d).into();
        let peer = ConnectionInfo::new(address, self.listener.scheme(), self.listener.port);
        let target = policy.resolve(&head, &peer).ok()?;
        let is_ours = std::ptr::eq(target.route, &policy.routes[self.route]);
        let mut claims = match target.all_claims(&body) {
            _ if !is_ours => return None,
            // The drill then reports the 413, where another method would hide it.
            Err(Rejection::BodyTooLarge) => Claims::new(),
            claims => claims.ok()?,
        };
        claims.retain(|claim| claim.cost > 0 && !claim.is_metered && !claim.limit.charging.dry_run);
        Some(claims)
    }
}

pub(super) fn check_choice(drill: &Drill) -> Result<(), String> {
    let Some(choice) = &drill.options.route else { return Ok(()) };
    let routes = &drill.config.policy.routes;
    if chosen(drill, Scenario::NoisyAddress).is_empty() {
        let names: Vec<_> = routes.iter().take(20).map(|r| format!("`{}`", r.name)).collect();
        return Err(format!("no route is named `{choice}` or serves it; try {}", names.join(", ")));
    }
    Ok(())
}

/// The routes that the scenario could be played on, best first.
pub(super) fn suited(drill: &Drill, scenario: Scenario) -> Vec<usize> {
    let policy = &drill.config.policy;
    let is_insisted_on = drill.options.route.is_some() && drill.options.scenario.is_some();
    let mut found = chosen(drill, scenario);
    found.retain(|position| {
        let route = &policy.routes[*position];
        match scenario {
            _ if !forwards(route) => !scenario.sends_requests(),
            Scenario::RotatingKeys if drill.options.route.is_some() => {
                keys(policy, route).any(|key| is_api_key(key) || is_made_up(key))
            }
            Scenario::RotatingKeys => keys(policy, route).any(is_api_key),
            Scenario::LoginGuessing => is_insisted_on || login_signs(policy, route) > 0,
            _ => true,
        }
    });
    found.sort_by_cached_key(|position| {
        let route = &policy.routes[*position];
        let signs = login_signs(policy, route);
        let fit = if scenario == Scenario::LoginGuessing { -signs } else { signs };
        let depth = route.path.text().split('/').filter(|part| !part.is_empty()).count();
        let is_narrow = !matches!(route.path, PathPattern::Prefix(_)) || !route.filter.is_empty();
        (!forwards(route), drill.restricted[*position], fit, is_narrow, depth)
    });
    found
}

/// All routes, or the one that the user's name or path picks.
fn chosen(drill: &Drill, scenario: Scenario) -> Vec<usize> {
    let routes = &drill.config.policy.routes;
    let Some(choice) = &drill.options.route else { return (0..routes.len()).collect() };
    let named = routes.iter().position(|route| route.name == *choice);
    let serving = || {
        let reached = (0..routes.len())
            .filter(|route| choice.starts_with('/') && way_to(drill, *route, scenario).is_some());
        reached.min_by_key(|route| std::cmp::Reverse(routes[*route].path.text().len()))
    };
    named.or_else(serving).into_iter().collect()
}

fn forwards(route: &Route) -> bool {
    matches!(route.action, Action::Forward(_))
}

fn limits<'p>(policy: &'p Policy, route: &'p Route) -> impl Iterator<Item = &'p LimitPolicy> {
    route.limits.iter().map(|usage| &policy.limits[usage.id])
}

fn keys<'p>(policy: &'p Policy, route: &'p Route) -> impl Iterator<Item = &'p Attribute> {
    limits(policy, route).flat_map(|limit| &limit.key.parts)
}

fn is_api_key(part: &Attribute) -> bool {
    matches!(part, Attribute::Sent(_) | Attribute::Consumer | Attribute::Jwt(_))
}

fn is_made_up(part: &Attribute) -> bool {
    part.is_client_chosen() && !part.is_aggregate()
}

/// How much the route looks like a login: by its words, and by a limit on failures alone.
fn login_signs(policy: &Policy, route: &Route) -> i32 {
    let text = format!("{} {}", route.name, route.path.text()).to_lowercase();
    let text = text.replace("sign-in", "signin").replace("sign_in", "signin");
    let words: Vec<_> = text.split(|letter: char| !letter.is_ascii_alphabetic()).collect();
    let counts_failures = limits(policy, route).any(|policy| {
        let charges = |status| policy.limit.charging.statuses.iter().any(|s| s.contains(&status));
        (charges(401) || charges(403)) && !charges(200)
    });
    let best_word = LOGIN_WORDS.iter().rev().rposition(|word| words.contains(word));
    best_word.map_or(0, |rank| 1 + rank as i32) + 5 * i32::from(counts_failures)
}

/// Tries likely requests on the configuration's own router until one gets there.
pub(super) fn way_to(drill: &Drill, position: usize, scenario: Scenario) -> Option<Way> {
    let policy = &drill.config.policy;
    let route = &policy.routes[position];
    let (always, polite) = (Condition::default(), Client::polite(0, 0));
    let mut form = Form {
        method: Method::GET,
        path: String::new(),
        headers: HeaderMap::new(),
        given: drill.options.headers.clone(),
        keys: Vec::new(),
        proofs: proofs(drill, route),
        needs_proof: false,
        is_login: scenario == Scenario::LoginGuessing,
    };
    for key in keys(policy, route) {
        if !form.keys.contains(key) {
            form.keys.push(key.clone());
        }
    }
    let has_body = matches!(scenario, Scenario::LoginGuessing | Scenario::SlowBodies)
        || form.keys.iter().any(Attribute::is_in_body);
    for condition in route.filter.when.iter().chain([&always]) {
        form.headers = headers(route, condition);
        for path in paths(drill, route, condition, &form.keys) {
            form.path = utf8_percent_encode(&path, NOT_IN_PATHS).to_string();
            for method in methods(drill, route, condition, has_body) {
                let tries = listeners(drill, scenario).into_iter();
                for (listener, needs_proof) in tries.flat_map(|e| [(e, false), (e, true)]) {
                    let form = Form { method: method.clone(), needs_proof, ..form.clone() };
                    let way = Way { route: position, listener, form };
                    if way.claims(policy, &polite).is_some() {
                        return Some(way);
                    }
                }
            }
        }
    }
    None
}

/// Plain listeners first, which ask less of this machine.
fn listeners(drill: &Drill, scenario: Scenario) -> Vec<Listener> {
    let is_behind_proxy = !drill.config.policy.trust.proxies.is_empty();
    let mut all = Vec::new();
    let numbered = drill.config.listeners.iter().enumerate();
    for (index, settings) in numbered.filter(|(_, it)| it.decide.is_none()) {
        let (port, has_tls) = (settings.address.value.port(), settings.tls.is_some());
        all.push(Listener { index, port, has_tls, is_https: has_tls });
        if is_behind_proxy && !has_tls {
            all.push(Listener { index, port, has_tls, is_https: true });
        }
    }
    all.retain(|listener| listener.has_tls || scenario != Scenario::AbandonedHandshakes);
    all.sort_by_key(|listener| listener.has_tls);
    all
}

fn headers(route: &Route, condition: &Condition) -> HeaderMap {
    let host = match route.hosts.first() {
        Some(HostPattern::Exact(name)) => name.clone(),
        Some(HostPattern::Below(domain)) => format!("drill{domain}"),
        None => "localhost".into(),
    };
    let asked_for =
        condition.iter().filter_map(|test| match (test.attribute.header(), &test.matcher) {
            (Some(name), Matcher::Regex(it)) => {
                Some((name.clone(), sample::matching(it.as_str(), &|_| None)))
            }
            _ => None,
        });
    let all = [(HOST, host)].into_iter().chain(asked_for);
    all.filter_map(|(name, value)| Some((name, value.try_into().ok()?))).collect()
}

fn methods(drill: &Drill, route: &Route, condition: &Condition, has_body: bool) -> Vec<Method> {
    if let Some(method) = &drill.options.method {
        return vec![method.clone()];
    }
    let usual = if has_body { [Method::POST, Method::GET] } else { [Method::GET, Method::POST] };
    let asked_for = condition.iter().find_map(|test| match &test.matcher {
        Matcher::Methods(methods) => Some(&methods[..]),
        _ => None,
    });
    [&usual[..], &route.methods, asked_for.unwrap_or_default()].concat()
}

fn paths(drill: &Drill, route: &Route, condition: &Condition, keys: &[Attribute]) -> Vec<String> {
    let is_a_name = |choice| drill.config.policy.routes.iter().any(|route| route.name == choice);
    if let Some(path) = drill.options.route.as_deref().filter(|choice| !is_a_name(*choice)) {
        return vec![path.into()];
    }
    let own = |name: &str| keys.contains(&Attribute::Param(name.into())).then(|| OWN_VALUE.into());
    let mut paths = Vec::new();
    let asked_for = condition.iter().find_map(|test| match &test.matcher {
        Matcher::Path(regex) => Some(PathPattern::Regex(regex.clone())),
        _ => None,
    });
    for pattern in [&route.path].into_iter().chain(&asked_for) {
        if let PathPattern::Regex(_) = pattern {
            for text in [&own as &dyn Fn(&str) -> _, &|_| None] {
                let text = sample::matching(pattern.text(), text);
                let path = if text.starts_with('/') { text } else { format!("/drill{text}") };
                paths.extend([path.clone(), format!("{path}drill")]);
            }
            continue;
        }
        let segments = pattern.text().split('/').map(|segment| {
            match segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
                Some(name) => own(name).unwrap_or_else(|| "1".into()),
                None => segment.replace('*', "drill"),
            }
        });
        let path = segments.collect::<Vec<_>>().join("/");
        // Another route may have taken the prefix itself.
        paths.extend([path.clone(), format!("{}/drill", path.trim_end_matches('/'))]);
    }
    paths
}

fn proofs(drill: &Drill, route: &Route) -> Vec<(Source, Vec<String>)> {
    let (policy, credentials) = (&drill.config.policy, &drill.credentials);
    let api_keys = policy.consumers.as_ref().and_then(|consumers| {
        let keys = (0..=POLITE_CLIENTS).map(|n| credentials.api_key(n));
        Some((consumers.from.first()?.clone(), keys.collect()))
    });
    let tokens = policy.jwt.as_ref().map(|jwt| {
        let tokens = (0..=POLITE_CLIENTS).filter_map(|n| credentials.token(policy, n));
        (jwt.from.clone(), tokens.collect())
    });
    let wants_token = keys(policy, route).any(|key| matches!(key, Attribute::Jwt(_)));
    let in_order = if wants_token { [tokens, api_keys] } else { [api_keys, tokens] };
    let mut proofs: Vec<_> = in_order.into_iter().flatten().collect();
    proofs.dedup_by(|one, other| one.0 == other.0);
    proofs
}
