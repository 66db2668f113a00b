//! `[limits]`.

use std::ops::RangeInclusive;
use std::sync::Arc;

use aws_lc_rs::rand::{SystemRandom, generate};
use http::StatusCode;

use super::keys::{self, Identities};
use super::reader::{Table, Value};
use super::report::Place;
use super::shape::{Depth, Shape, read_rate};
use super::{Redis, conditions, edits, known_clients, redis};
use crate::limit::{BanRule, BanScope, Charging, DAY, Kind, Limit, MINUTE, Memory, Quota};
use crate::policy::{Filter, KeyRule, LimitPolicy, Rules};

pub(super) struct LimitEntry {
    pub(super) policy: LimitPolicy,
    pub(super) place: Place,
    pub(super) shapes: Shapes,
    /// Where `max_wait` stands, if the limit itself gives it no queue to act on.
    pub(super) idle_max_wait: Option<Place>,
}

pub(super) struct Shapes {
    pub(super) own: Shape,
    plans: Vec<(String, Option<Shape>)>,
}

impl Shapes {
    /// The limit's own shape and each plan's, with a route's choices laid over them.
    pub(super) fn at_depth(&self, depth: Depth) -> Self {
        let deepen = |shape: Shape| Shape { depth: depth.or(shape.depth), ..shape };
        let plans = self.plans.iter().map(|(plan, shape)| (plan.clone(), shape.map(deepen)));
        Self { own: deepen(self.own), plans: plans.collect() }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Shape> {
        std::iter::once(&self.own).chain(self.plans.iter().filter_map(|(_, shape)| shape.as_ref()))
    }

    pub(super) fn rules(&self, cost: u32) -> Rules {
        let rule = |shape: Shape| shape.rule(cost);
        let plans = self.plans.iter().map(|(plan, shape)| (plan.clone(), shape.map(rule)));
        Rules { own: rule(self.own), plans: plans.collect() }
    }

    pub(super) fn check_depth(&self, table: &Table) {
        if self.all().any(Shape::is_too_deep) {
            table.mistake("this bucket would take over 100 years to refill", "lower its `burst`");
        }
    }
}

pub(super) fn read(
    root: &Table,
    identities: &Identities,
    redis: Option<&Redis>,
) -> Vec<LimitEntry> {
    let named = root.get("limits").map(Value::named_entries).unwrap_or_default();
    named.into_iter().filter_map(|value| read_one(value, identities, redis)).collect()
}

fn read_one(value: Value, identities: &Identities, redis: Option<&Redis>) -> Option<LimitEntry> {
    let (name, table) = (value.name, value.table()?);
    // The name goes into headers and JSON as it is.
    let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if name.is_empty() || !name.bytes().all(in_name) {
        table.mistake("a limit cannot have this name", "use letters, digits, `_`, `-` and `.`");
    }
    let kinds = Kind::ALL.map(|kind| (kind.name(), kind));
    let usual = if table.get("max").is_some() { Kind::Concurrency } else { Kind::TokenBucket };
    let kind = table.get("algorithm").map(|algorithm| algorithm.choice(&kinds).unwrap_or(usual));
    let kind = kind.unwrap_or(Kind::TokenBucket);

    let cost_header = table.get("cost_header").and_then(Value::header_name);
    let charging = read_charging(&table, kind);
    let shapes = read_shapes(&table, kind, charging.dry_run, identities);
    let ban = table.get("ban").and_then(read_ban);
    let key = keys::read(&table, identities, ban.is_some_and(|b| b.scope == BanScope::Address));
    if let Some(ban) = table.get("ban").filter(|_| key.is_aggregate()) {
        let cause = "all clients share this key, so one of them could get the others banned";
        ban.mistake(cause, "put the ban on a limit that counts by `ip` or `consumer`");
    }
    let Ok(seed) = generate(&SystemRandom::new()) else {
        return value.reject("the system gives no random numbers", "check /dev/urandom");
    };
    let memory = Arc::new(Memory::new(kind, shapes.own.max_keys, seed.expose()));
    let identity = identity(name, &shapes.own, &key);
    let sharing = redis::read_sharing(&table, redis, kind, name, &identity);
    let limit = Limit { name: name.into(), kind, charging, ban, memory, sharing };
    let policy = LimitPolicy {
        known_clients: known_clients::read(&table, &limit, &identity, &key, shapes.own.max_keys),
        identity,
        limit,
        key,
        filter: Filter {
            when: conditions::read(&table, "when", identities).unwrap_or_default(),
            unless: conditions::read(&table, "unless", identities).unwrap_or_default(),
        },
        rules: shapes.rules(1),
        cost_header,
        in_headers: table.flag("headers").unwrap_or(true),
        status: (table.get("status").and_then(|status| status.status(400..=599)))
            .unwrap_or(StatusCode::TOO_MANY_REQUESTS),
        body: edits::read_refusal_body(&table),
    };
    let has_queue = shapes.all().any(|shape| shape.places() > 0);
    let idle_max_wait = table.get("max_wait").filter(|_| !has_queue).map(Value::place);
    Some(LimitEntry { policy, place: table.place, shapes, idle_max_wait })
}

/// The state file and Redis find a limit by this text, so its form must not change.
fn identity(name: &str, shape: &Shape, key: &KeyRule) -> String {
    let window = match shape.rate.period {
        _ if shape.kind.is_bucket() || shape.kind == Kind::Concurrency => "none".into(),
        crate::limit::Period::Month => "month".into(),
        crate::limit::Period::Seconds(seconds) => seconds.to_string(),
    };
    let parts: Vec<_> = key.parts.iter().map(ToString::to_string).collect();
    format!("{name} {} window={window} key={}", shape.kind.name(), parts.join("+"))
}

fn read_shapes(table: &Table, kind: Kind, dry_run: bool, identities: &Identities) -> Shapes {
    if table.get("rate").is_none() && table.get("max").is_none() {
        match kind {
            Kind::Concurrency => table.require("max", "`max = 10`"),
            _ => table.require("rate", "`rate = \"100/min\"`"),
        };
    }
    let max_keys = table.get("max_keys").and_then(|most| most.number(1..=1_000_000_000));
    let own = Shape {
        kind,
        // A stand-in that any cost fits, so that one mistake makes no others.
        rate: read_rate(table, kind).unwrap_or(Quota::slots(1_000_000_000).rate),
        depth: Depth::read(table, kind),
        max_keys: max_keys.unwrap_or(1_000_000),
        dry_run,
    };
    let named = table.get("plans").map(Value::named_entries).unwrap_or_default();
    let plans = named.into_iter().map(|plan| {
        identities.check_plan(plan.name, plan.place(), plan.report());
        (plan.name.to_owned(), read_plan(plan, own))
    });
    let shapes = Shapes { own, plans: plans.collect() };
    shapes.check_depth(table);
    shapes
}

/// A plan's `rate` replaces the limit's rate and burst together. Its queue stays unless given.
fn read_plan(value: Value, own: Shape) -> Option<Shape> {
    if !value.is_table() {
        let help = "write `\"unlimited\"`, or a table such as `{ rate = \"1000/h\" }`";
        value.parsed("a plan", help, |text| text.eq_ignore_ascii_case("unlimited").then_some(()));
        return None;
    }
    let table = value.table()?;
    let (rate, depth) = (read_rate(&table, own.kind), Depth::read(&table, own.kind));
    let inherited = if rate.is_some() { Depth { burst: None, ..own.depth } } else { own.depth };
    Some(Shape { rate: rate.unwrap_or(own.rate), depth: depth.or(inherited), ..own })
}

fn read_charging(table: &Table, kind: Kind) -> Charging {
    if kind == Kind::Concurrency {
        let settings = ["count_statuses", "count_refused", "cost_header"];
        for setting in settings.into_iter().filter_map(|name| table.get(name)) {
            let cause = format!("`concurrency` charges nothing, so it has no `{}`", setting.name);
            setting.mistake(cause, "leave it out, or put it on a limit with a rate");
        }
    }
    let statuses = table.get("count_statuses").map(|list| list.some_items(read_statuses));
    Charging {
        statuses: statuses.unwrap_or_default(),
        reported_cost: table.get("cost_header").is_some(),
        refused_too: table.flag("count_refused").unwrap_or(false),
        dry_run: table.flag("dry_run").unwrap_or(false),
    }
}

fn read_statuses(value: Value) -> Option<RangeInclusive<u16>> {
    if !value.is_text() {
        return value.number(100..=599).map(|status| status..=status);
    }
    value.parsed("a status or a class of them", "write `401` or `\"4xx\"`", |text| {
        let text = text.to_lowercase();
        let (first, last) = (text.replace("xx", "00"), text.replace("xx", "99"));
        Some(first.parse().ok()?..=last.parse().ok()?)
            .filter(|all| (100..600).contains(all.start()))
    })
}

fn read_ban(value: Value) -> Option<BanRule> {
    let table = value.table()?;
    let after = table.require("after", "`after = 10`").and_then(|n| n.number(1..=10_000));
    let within = table.get("within").and_then(Value::nanos).unwrap_or(MINUTE);
    let duration = table.require("duration", "`duration = \"15min\"`").and_then(Value::nanos);
    let max_duration = table.get("max_duration").and_then(|most| match most.nanos()? {
        length if Some(length) < duration => {
            most.reject("`max_duration` is shorter than `duration`", "make it at least as long")
        }
        length => Some(length),
    });
    let scopes = [("key", BanScope::Key), ("address", BanScope::Address)];
    let scope = table.get("scope").and_then(|scope| scope.choice(&scopes)).unwrap_or(BanScope::Key);
    let max_duration = max_duration.unwrap_or(DAY);
    Some(BanRule { after: after?, within, duration: duration?, max_duration, scope })
}
