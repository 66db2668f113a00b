//! A route's `limits`.

use std::collections::HashMap;

use http::StatusCode;

use crate::config::allowance::{BURST_QUEUE, BurstAndQueue};
use crate::config::forms::{Number, Status, Text};
use crate::config::limits::LimitEntry;
use crate::config::reader::Value;
use crate::config::report::{Located, Place, Report, suggest};
use crate::config::setting::section;
use crate::limit::{Kind, Unit};
use crate::policy::{Attribute, LimitUse, PathPattern};

section!(LIMIT_USE + BURST_QUEUE {
    name: Text, required("`name = \"per_ip\"`") => "The limit. Its count is the same on every route.";
    cost: Number<u32>(0, MAX_COST), by_default("the route's `cost`") => "Units charged in this limit.";
    max: Number<u32>(1, u32::MAX), by_default("the limit's") => "For `concurrency`: this route admits a request while fewer than this many are in progress.";
    status: Status(400, 599), by_default("the limit's") => "The status of this limit's refusals on this route.";
});
section!(COST {
    cost: Number<u32>(0, MAX_COST) = 1 => "What a request counts as in each rate limit of requests. `0` charges nothing in any limit.";
});
const MAX_COST: u32 = 1_000_000_000;

#[derive(Clone)]
pub(super) struct LimitRef {
    pub(super) id: usize,
    place: Place,
    burst_queue: BurstAndQueue,
    cost: Option<Located<u32>>,
    status: Option<StatusCode>,
}

/// The limits that a route can name.
pub(super) struct Known<'a> {
    limits: &'a [LimitEntry],
    ids: HashMap<&'a str, usize>,
}

impl<'a> Known<'a> {
    pub(super) fn new(limits: &'a [LimitEntry]) -> Self {
        Self { limits, ids: limits.iter().map(|it| &*it.policy.limit.name).zip(0..).collect() }
    }
}

pub(super) fn read(entry: Value, known: &Known) -> Option<LimitRef> {
    let limits = known.limits;
    if !entry.is_table() {
        let id = find(entry, known)?;
        return Some(LimitRef {
            id,
            place: entry.place(),
            burst_queue: BurstAndQueue::default(),
            cost: None,
            status: None,
        });
    }
    let table = entry.table(LIMIT_USE.section)?;
    let cost = table.located(&LIMIT_USE.cost);
    let id = table.get(&LIMIT_USE.name).and_then(|name| find(name, known));
    let own = id.map(|id| limits[id].allowances.own);
    let (kind, unit) = own.map_or((Kind::TokenBucket, Unit::Requests), |own| (own.kind, own.unit));
    let mut burst_queue = BurstAndQueue::read(&table, kind, unit);
    if kind == Kind::Concurrency {
        burst_queue.burst = table.read(&LIMIT_USE.max).map(u64::from);
    } else if let Some(max) = table.get(&LIMIT_USE.max) {
        max.mistake(
            format!("`max` is for `concurrency`, not for `{}`", kind.name()),
            "leave it out",
        );
    }
    let status = table.read(&LIMIT_USE.status);
    if let Some(cost) = cost.as_ref().filter(|cost| cost.value > 1 && unit != Unit::Requests) {
        let cause = format!("a request costs the {} that it uses", unit.name());
        table.report().mistake(cost.place, cause, "leave out `cost`, or write 0 to charge nothing");
    }
    let allowances = limits[id?].allowances.with_overrides(burst_queue);
    allowances.check_refill(&table);
    if let Some(wait) =
        table.get(&BURST_QUEUE.max_wait).filter(|_| allowances.all().all(|it| !it.can_wait()))
    {
        wait.mistake("nothing waits without a `queue`", "add `queue = 100`, or leave it out");
    }
    Some(LimitRef { id: id?, place: entry.place(), burst_queue, cost, status })
}

fn find(name: Value, Known { limits, ids }: &Known) -> Option<usize> {
    let text = name.text()?;
    let names = || limits.iter().map(|limit| &*limit.policy.limit.name);
    let id = ids.get(&*text).copied();
    id.or_else(|| name.reject(format!("no limit is named `{text}`"), suggest(&text, names())))
}

impl LimitRef {
    pub(super) fn on_route(
        &self,
        limits: &[LimitEntry],
        path: &PathPattern,
        route_cost: Option<&Located<u32>>,
        report: &Report,
    ) -> LimitUse {
        let entry = &limits[self.id];
        let name = &entry.policy.limit.name;
        for part in &entry.policy.key.parts {
            if matches!(part, Attribute::Param(param) if !path.has_param(param)) {
                let cause = format!("`{name}` counts by `{part}`, which `{}` lacks", path.text());
                report.mistake(self.place, cause, "name a part of the path, as in `/users/{id}`");
            }
        }
        let allowances = entry.allowances.with_overrides(self.burst_queue);
        // One request in progress is one, whatever it costs. So is a token or a byte.
        let is_weighed =
            allowances.own.kind != Kind::Concurrency && allowances.own.unit == Unit::Requests;
        let cost = self.cost.as_ref().or(route_cost.filter(|cost| is_weighed || cost.value == 0));
        let least =
            allowances.all().map(|allowance| allowance.capacity()).min().unwrap_or(u64::MAX);
        if let Some(cost) = cost.filter(|cost| u64::from(cost.value) > least) {
            let cause =
                format!("a cost of {} never fits `{name}`, which holds {least}", cost.value);
            report.mistake(cost.place, cause, "lower the cost, or raise the limit or its `burst`");
        }
        entry.terms.check_on_route(&entry.allowances, self.burst_queue, cost, report);
        let cost =
            cost.map_or_else(|| if is_weighed { COST.cost.default() } else { 1 }, |it| it.value);
        let rules = entry.terms.rules(&entry.allowances, self.burst_queue, cost);
        LimitUse { id: self.id, cost, status: self.status, is_from_scope: false, rules }
    }
}

/// What a usage route that names no limits reports: all that depend on the client alone.
pub(super) fn per_client(limits: &[LimitEntry]) -> Vec<LimitUse> {
    let of_client = |part: &Attribute| {
        matches!(part, Attribute::Ip | Attribute::Consumer | Attribute::Jwt(_) | Attribute::Sent(_))
    };
    let policies = limits.iter().map(|entry| &entry.policy).enumerate();
    policies
        .filter(|(_, limit)| limit.in_headers && limit.key.parts.iter().all(of_client))
        .map(|(id, limit)| LimitUse {
            id,
            cost: 1,
            status: None,
            is_from_scope: false,
            rules: limit.rules.clone(),
        })
        .collect()
}
