//! The ways in which a replay may have differed from the real thing.

use std::collections::BTreeSet;

use super::Options;
use super::judge::Findings;
use crate::config::words::{plural, share};
use crate::policy::{Attribute, Filter, LimitUse, Policy, Source};
use crate::tools::replay::log::Format;

pub(super) fn of(policy: &Policy, findings: &Findings, options: &Options) -> Vec<String> {
    let Findings { totals, details, ledgers, .. } = findings;
    let mut warnings = Vec::new();
    let requests =
        |count| format!("{} ({})", plural(count, "request"), share(count, totals.requests));

    let a_host = policy.routes.iter().find_map(|route| route.hosts.first());
    let missed = totals.rejected.no_route;
    if let Some(host) = a_host.filter(|_| details.iter().any(|detail| !detail.has_host)) {
        let host = host.to_string().replace('*', "www");
        let loss = match missed {
            0 => "routes with `hosts` were never met".into(),
            _ => format!("{} matched no route", requests(missed)),
        };
        warnings.push(format!("The log names no host, so {loss}. Give one: --host {host}"));
    } else if missed > totals.requests / 10 {
        let missed = requests(missed);
        warnings.push(format!("{missed} matched no route. `sluicegate explain URL` says why."));
    }
    if totals.from_proxies > 0 {
        let from = requests(totals.from_proxies);
        warnings.push(format!("{from} came from a trusted proxy and count as its own: the log names no client behind it."));
    }
    if totals.behind_auth > 0 {
        let behind = requests(totals.behind_auth);
        warnings.push(format!("{behind} needed an auth service, which is not asked. Each is taken as admitted, with the consumer and plan that its line has."));
    }
    if totals.overloaded > 0 {
        let over = requests(totals.overloaded);
        warnings.push(format!("{over} would get 503, since `max_waiting` others were waiting."));
    }
    if totals.logged_429 > 0 {
        let refused = requests(totals.logged_429);
        warnings.push(format!("{refused} had already got 429, and are replayed like the rest."));
    }

    let is_query = |part: &Attribute| matches!(part, Attribute::Sent(Source::Query(_)));
    for ledger in ledgers.iter().filter(|ledger| ledger.unjudged == 0 && !totals.has_queries) {
        if ledger.policy.key.parts.iter().any(is_query) {
            let name = &ledger.policy.limit.name;
            warnings.push(format!(
                "No line has a query, so `{name}` never found its key. Some logs leave queries out."
            ));
        }
    }
    let of_limits = policy.limits.iter().map(|limit| &limit.filter);
    let mut filters = of_limits.chain(policy.routes.iter().map(|route| &route.filter));
    let asks_how = |it: &Filter| it.reads(&Attribute::Scheme) || it.reads(&Attribute::Port);
    if details.iter().any(|detail| detail.format != Format::Json) && filters.any(asks_how) {
        let scheme = options.assumed.scheme.name();
        warnings.push(format!("The log names no scheme, so {scheme} was taken. See --scheme."));
    }
    let supposed = policy.routes.iter().flat_map(|route| {
        details.iter().flat_map(|detail| detail.suppositions(&route.filter, false))
    });
    for as_if in supposed.collect::<BTreeSet<_>>() {
        warnings.push(format!("Routes were picked as if {as_if}."));
    }
    for route in &policy.routes {
        let has_own_burst = |usage: &&LimitUse| {
            let limit = &policy.limits[usage.id];
            ledgers[usage.id].requests > 0
                && usage.rules.own.quota.capacity != limit.rules.own.quota.capacity
        };
        for usage in route.limits.iter().filter(has_own_burst) {
            let (route, limit) = (&route.name, &policy.limits[usage.id].limit.name);
            warnings.push(format!(
                "The route `{route}` gives `{limit}` a `burst` of its own, which the suggestion replaces."
            ));
        }
    }
    warnings
}
