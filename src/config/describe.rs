//! Says in plain words what each route allows.

use super::Config;
use super::routes::matching;
use crate::config::words::{amount, length_in_full, plural};
use crate::limit::{BanScope, Kind, Limit, Period, Rule, Unit};
use crate::policy::{Action, Attribute, Direction, LimitPolicy, OnMissing, Route, Rules, Source};

/// For each route, a line on what it does and a line for each of its rules.
pub(crate) fn describe(config: &Config) -> Vec<(String, Vec<String>)> {
    let describe = |route| (heading(route, config), rules(route, config));
    config.policy.routes.iter().map(describe).collect()
}

impl LimitPolicy {
    /// The limit as a route with no terms of its own has it.
    pub(crate) fn in_words(&self) -> String {
        terms(self, &self.rules, 1)
    }

    /// The limit as one request meets it: on one route, and on one plan.
    pub(crate) fn rule_in_words(&self, rule: Rule, cost: u32) -> String {
        terms(self, &Rules { own: rule, plans: Vec::new(), terms: None }, cost)
    }
}

impl Route {
    /// Its name, and what it matches if the name does not say.
    pub(crate) fn title(&self) -> String {
        match matching(self) {
            matching if self.name.starts_with(&matching) => self.name.clone(),
            matching => format!("{} ({matching})", self.name),
        }
    }
}

fn heading(route: &Route, config: &Config) -> String {
    let action = match &route.action {
        Action::Forward(upstream) => {
            let servers = &config.upstreams[*upstream].servers;
            let urls: Vec<_> = servers.iter().map(ToString::to_string).collect();
            format!("goes to {}", urls.join(", "))
        }
        Action::Respond { status, .. } => format!("answers {status}"),
        Action::Redirect { status, .. } => format!("redirects with {status}"),
        Action::Usage => "reports the client's usage".into(),
        Action::Admit => "is left to the proxy that asks".into(),
    };
    let condition = if route.filter.is_empty() { "" } else { ", if its conditions hold," };
    format!("{}{condition} {action}", route.title())
}

fn rules(route: &Route, config: &Config) -> Vec<String> {
    let mut lines = Vec::new();
    if !matches!(route.action, Action::Usage) {
        lines.extend(route.limits.iter().map(|usage| {
            let policy = &config.policy.limits[usage.id];
            format!("{}: {}", policy.limit.name, terms(policy, &usage.rules, usage.cost))
        }));
    }
    if lines.is_empty() {
        lines.push("no limits".into());
    }
    lines.extend(route.auth.map(|id| {
        let service = &config.policy.auth[id];
        let kept = service.cache.map(|time| format!(", which holds for {}", length_in_full(time)));
        format!(
            "only with a yes from the auth service {}{}",
            service.name,
            kept.unwrap_or_default()
        )
    }));
    lines.extend(route.allow_ips.as_ref().map(|_| "only from `allow_ips`".into()));
    lines.extend(route.deny_ips.first().map(|_| "not from `deny_ips`".into()));
    lines.extend(route.client_cert.as_ref().map(|rule| {
        let which = if rule.names.is_some() {
            "one of `allow_client_certs`"
        } else {
            "a client certificate"
        };
        if rule.is_required {
            format!("only with {which}")
        } else {
            "not with every client certificate".into()
        }
    }));
    lines.extend(route.max_body.map(|most| format!("bodies up to {}", bytesize::ByteSize(most))));
    lines.extend(route.compress.then(|| "responses are compressed".into()));
    lines
}

fn terms(policy: &LimitPolicy, rules: &Rules, cost: u32) -> String {
    let (limit, charging) = (&policy.limit, &policy.limit.charging);
    let mut words = vec![format!("{}, {}", allowance(limit, &rules.own), subject(policy))];
    words.extend(rules.plans.iter().map(|(plan, rule)| match rule {
        Some(rule) => format!("on the plan {plan}, {}", allowance(limit, rule)),
        None => format!("the plan {plan} is unlimited"),
    }));
    let holders = rules.terms.iter().map(|terms| plural(terms.count() as u64, "consumer"));
    words.extend(holders.map(|holders| format!("own terms for {holders}")));
    if cost != 1 {
        let verb = if cost > 0 && limit.counts(Unit::LlmTokens) { "reserves" } else { "costs" };
        words.push(format!("a request {verb} {cost}"));
    }
    words.extend(policy.metering.direction.map(|direction| match direction {
        Direction::Upload => "only uploads count".into(),
        Direction::Download => "only downloads count".into(),
    }));
    words
        .extend(policy.cost_header.iter().map(|name| format!("the response's {name} is the cost")));
    if !charging.statuses.is_empty() {
        let statuses = charging.statuses.iter().map(|range| match range.len() {
            1 => range.start().to_string(),
            _ => format!("{}xx", range.start() / 100),
        });
        words.push(format!("only {} responses count", statuses.collect::<Vec<_>>().join(" and ")));
    }
    words.extend(charging.refused_too.then(|| "refused requests count too".into()));
    words.extend((!policy.filter.is_empty()).then(|| "only where its conditions hold".into()));
    words.extend(limit.ban.map(|ban| {
        let whom = if ban.scope == BanScope::Address { "address" } else { "key" };
        let (within, duration) = (length_in_full(ban.within), length_in_full(ban.duration));
        format!("{} refusals in {within} ban the {whom} for {duration}", ban.after)
    }));
    words.extend(limit.redis.as_ref().map(|redis| match redis.lease {
        0 => "shared through Redis".into(),
        lease => format!("shared through Redis, {lease} at a time"),
    }));
    words.extend(charging.dry_run.then(|| "a dry run, which only reports".into()));
    words.join("; ")
}

fn allowance(limit: &Limit, rule: &Rule) -> String {
    let [count, capacity] =
        [rule.quota.rate.count, rule.quota.capacity].map(|it| amount(it, limit.charging.unit));
    let period = match rule.quota.rate.period {
        Period::Month => "calendar month".into(),
        period => length_in_full(period.length()).trim_start_matches("1 ").to_owned(),
    };
    let allowed = match limit.kind {
        Kind::LeakyBucket if rule.quota.capacity == 1 => {
            format!("{count} per {period}, evenly spaced")
        }
        Kind::TokenBucket | Kind::LeakyBucket => {
            format!("{count} per {period}, {capacity} at once")
        }
        Kind::FixedWindow => format!("{count} in each {period} (UTC)"),
        Kind::SlidingLog => format!("{count} in any {period}"),
        Kind::SlidingCounter => format!("{count} per sliding {period}"),
        Kind::Concurrency => format!("{capacity} in progress at once"),
    };
    match rule.queue.places {
        0 => allowed,
        _ if limit.paces() && limit.counts(Unit::Bytes) => {
            format!("{allowed}, more are slowed down")
        }
        _ if limit.paces() => {
            format!("{allowed}, more wait up to {}", length_in_full(rule.queue.max_wait))
        }
        places => {
            format!("{allowed}, {places} more wait up to {}", length_in_full(rule.queue.max_wait))
        }
    }
}

fn subject(policy: &LimitPolicy) -> String {
    let parts = policy.key.parts.iter().filter_map(|part| match part {
        Attribute::Global => None,
        Attribute::Ip => Some("address".into()),
        Attribute::Sent(Source::Header(name)) => Some(format!("{name} header")),
        other => Some(other.to_string()),
    });
    let parts: Vec<_> = parts.collect();
    let without = match policy.key.on_missing {
        _ if !policy.key.parts.iter().any(Attribute::can_be_missing) => "",
        OnMissing::Ip => " (by address without one)",
        OnMissing::Skip => " (no limit without one)",
        OnMissing::Reject => " (401 without one)",
    };
    if parts.is_empty() {
        "for all clients together".into()
    } else {
        format!("for each {}{without}", parts.join(" and "))
    }
}
