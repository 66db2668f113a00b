//! What becomes of a request whose limits have room: the refusal, the answer or the forwarding.

use http::header::HOST;

use crate::config::{Config, Upstream};
use crate::policy::{
    Action, Escape, Policy, Rejection, Target, Template, Verdict, start_of_secret,
};

pub(super) fn of(config: &Config, target: &Target, body: &[u8]) -> Vec<String> {
    passage(config, target, body).unwrap_or_else(|it| vec![refusal(&config.policy, it)])
}

fn passage(config: &Config, target: &Target, body: &[u8]) -> Result<Vec<String>, Rejection> {
    let (Verdict::Admitted(path), claims) = target.decide_offline(body, |_| true)? else {
        return Ok(vec!["204 No Content: the gateway answers this preflight itself".into()]);
    };
    let is_limited = claims.iter().any(|it| !it.limit.charging.dry_run && it.cost > 0);
    if target.has_auth() {
        target.request.api_key()?;
    }
    let proviso = match (target.has_auth(), is_limited) {
        (true, true) => ", if the auth service admits it and its limits have room",
        (true, false) => ", if the auth service admits it",
        (false, true) => ", if its limits have room",
        (false, false) => "",
    };
    Ok(match target.action() {
        Action::Forward(upstream) => {
            forwarding(&config.upstreams[*upstream], target, &path, proviso)
        }
        Action::Respond { status, .. } => vec![format!("{status}, from the route itself{proviso}")],
        Action::Redirect { status, to } => {
            let to = without_values(&to.render(target.scope(), Escape::Url));
            vec![format!("{status} to {to}{proviso}")]
        }
        Action::Admit => vec![format!("200 OK, and the proxy that asks goes on{proviso}")],
        Action::Usage => {
            let claims = target.usage_claims()?;
            let names: Vec<_> = claims.iter().map(|claim| &*claim.limit.name).collect();
            let names = if names.is_empty() { "no limit".into() } else { names.join(", ") };
            vec![format!(
                "200 OK, with the client's usage of {names}{}",
                if target.has_auth() { proviso } else { "" }
            )]
        }
    })
}

pub(super) fn refusal(policy: &Policy, rejection: Rejection) -> String {
    match rejection {
        Rejection::Malformed(detail) => format!("400 Bad Request: {detail}"),
        Rejection::Unsupported(detail) => format!("415 Unsupported Media Type: {detail}"),
        Rejection::MissingKey(id) => {
            format!("401 Unauthorized: {} requires its key", policy.limits[id].limit.name)
        }
        Rejection::Forbidden => {
            "403 Forbidden: `allow_ips` or `deny_ips` keeps this address out".into()
        }
        Rejection::ClientCert(detail) => format!("403 Forbidden: {detail}"),
        Rejection::BodyTooLarge => "413 Payload Too Large: the body is over `max_body`, or over the 16 MiB that a limit reads".into(),
        Rejection::NoRoute => "404 Not Found: no route matches".into(),
    }
}

fn forwarding(upstream: &Upstream, target: &Target, path: &str, proviso: &str) -> Vec<String> {
    let (request, edits) = (&target.request, &target.route.request_headers);
    let servers: Vec<_> = upstream.servers.iter().map(ToString::to_string).collect();
    let place = match servers.join(", ") {
        urls if urls.is_empty() || upstream.name.contains(':') => upstream.name.clone(),
        urls => format!("{} ({urls})", upstream.name),
    };
    let mut lines = vec![
        format!("goes to {place}{proviso}"),
        format!("  {} {}", request.head.method, without_values(path)),
    ];
    if !edits.added.iter().any(|(name, _)| name == HOST) {
        let own = upstream.servers.first().map(|server| &server.endpoint);
        let own =
            own.filter(|it| upstream.preserve_host.map_or(it.expects_own_host(), |keep| !keep));
        lines.push(format!("  host: {}", own.map_or(request.authority, |it| &it.authority)));
    }
    for (name, template) in &edits.added {
        let value = template.render(target.scope(), Escape::Line);
        if !value.is_empty() {
            let shown = if name == HOST { value } else { unless_secret(template, value) };
            lines.push(format!("  {name}: {shown}"));
        }
    }
    let removed =
        edits.dropped.iter().filter(|name| edits.added.iter().all(|(set, _)| set != *name));
    lines.extend(removed.map(|name| format!("  no {name}")));
    lines
}

/// Text that the file spells out is often the upstream's own key. A lone placeholder never is.
fn unless_secret(template: &Template, value: String) -> String {
    if template.sample() == "1" {
        without_values(&value)
    } else {
        start_of_secret(value.as_bytes())
    }
}

/// A URL with only the start of each value in its query, since any of them may be a key.
pub(super) fn without_values(url: &str) -> String {
    let Some((path, query)) = url.split_once('?') else { return url.into() };
    let pairs = query.split('&').map(|pair| match pair.split_once('=') {
        Some((name, value)) if !value.is_empty() => {
            format!("{name}={}", start_of_secret(value.as_bytes()))
        }
        _ => pair.into(),
    });
    format!("{path}?{}", pairs.collect::<Vec<_>>().join("&"))
}
