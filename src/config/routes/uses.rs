//! A route's `limits`.

use crate::config::limits::LimitEntry;
use crate::config::reader::Value;
use crate::config::report::{Located, Place, Report, suggest};
use crate::config::shape::Depth;
use crate::policy::{Attribute, LimitUse, PathPattern};

#[derive(Clone)]
pub(super) struct LimitRef {
    pub(super) id: usize,
    place: Place,
    depth: Depth,
    cost: Option<Located<u32>>,
}

pub(super) fn read_cost(value: Value) -> Option<Located<u32>> {
    Some(value.located(value.number(0..=1_000_000_000)?))
}

pub(super) fn read(entry: Value, limits: &[LimitEntry]) -> Option<LimitRef> {
    if !entry.is_table() {
        let id = find(entry, limits)?;
        return Some(LimitRef { id, place: entry.place(), depth: Depth::default(), cost: None });
    }
    let table = entry.table()?;
    let cost = table.get("cost").and_then(read_cost);
    let id = table.require("name", "`name = \"per_ip\"`").and_then(|name| find(name, limits));
    let kind = id.map_or(crate::limit::Kind::TokenBucket, |id| limits[id].policy.limit.kind);
    let depth = Depth::read(&table, kind);
    let shapes = limits[id?].shapes.at_depth(depth);
    shapes.check_depth(&table);
    if let Some(wait) = table.get("max_wait").filter(|_| shapes.all().all(|s| s.places() == 0)) {
        wait.mistake("nothing waits without a `queue`", "add `queue = 100`, or leave it out");
    }
    Some(LimitRef { id: id?, place: entry.place(), depth, cost })
}

fn find(name: Value, limits: &[LimitEntry]) -> Option<usize> {
    let text = name.text()?;
    let names = || limits.iter().map(|limit| &*limit.policy.limit.name);
    let id = names().position(|known| known == text);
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
        let shapes = entry.shapes.at_depth(self.depth);
        let is_slot = entry.policy.limit.kind == crate::limit::Kind::Concurrency;
        // One request in progress is one, whatever it costs.
        let cost = self.cost.as_ref().or(route_cost.filter(|cost| !is_slot || cost.value == 0));
        let least = shapes.all().map(|shape| shape.capacity()).min().unwrap_or(u64::MAX);
        if let Some(cost) = cost.filter(|cost| u64::from(cost.value) > least) {
            let cause =
                format!("a cost of {} never fits `{name}`, which holds {least}", cost.value);
            report.mistake(cost.place, cause, "lower the cost, or raise the limit or its `burst`");
        }
        let cost = cost.map_or(1, |cost| cost.value);
        LimitUse { id: self.id, cost, rules: shapes.rules(cost) }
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
        .map(|(id, limit)| LimitUse { id, cost: 1, rules: limit.rules.clone() })
        .collect()
}
