//! `[limits]`.

use std::ops::RangeInclusive;
use std::sync::Arc;

use aws_lc_rs::rand::{SystemRandom, generate};

use super::allowance::{AMOUNT, Allowance, Allowances, BURST_QUEUE, BurstAndQueue, read_rate};
use super::conditions::{self, CONDITION};
use super::edits::{self, REFUSAL};
use super::forms::{
    Algorithm, Choice, Either, Flag, List, Matching, Named, Nested, Number, Text, Time,
};
use super::keys::{self, Identities, KEY};
use super::known_clients;
use super::limit_scope::{self, LimitScope, SCOPE};
use super::metering::{self, UNIT};
use super::reader::{Read, Table, Value};
use super::redis::{self, Redis, STORE};
use super::report::Place;
use super::setting::{Declaration, section};
use super::terms::{Term, Terms};
use crate::limit::{BanRule, BanScope, Charging, Kind, Limit, Memory, Quota, Unit};
use crate::policy::{Filter, KeyRule, LimitPolicy};

section!(LIMIT + COUNTING + UNIT + AMOUNT + BURST_QUEUE + KEY + STORE + REFUSAL + SCOPE {
    when: List(&Nested(CONDITION.section)) => "The limit applies only if one of these [conditions](routing.md#conditions) holds.";
    unless: List(&Nested(CONDITION.section)) => "The limit does not apply if one of these conditions holds.";
    plans: Named(&Either(&Nested(PLAN.section), &UNLIMITED)) => "`plans.pro = { rate = \"1000/h\" }` (with `burst`, `max`, `queue`, `max_wait`), or `plans.internal = \"unlimited\"`. `check` warns of a plan that only some limits list; `plans.pro = {}` confirms this limit's own numbers.";
    max_keys: Number<usize>(1, 1_000_000_000) = 1000000 => "[Caps its memory](limits.md#keys), which is taken as keys arrive.";
    count_statuses: List(&Either(&STATUS, &Matching("[0-9][Xx][Xx]", &["4xx"]))), by_default("all") => "Only these responses are charged: `[401, 403]` or `\"2xx\"`.";
    remember_success: Time => "For this long after a success, that address is [spared others' failures](limits.md#sparing-an-accounts-owner) with the key. It needs `count_statuses`.";
    count_refused: Flag = false => "Charges a request that any limit refuses, or that leaves while it waits.";
    cost_header: Text => "A response header that states the real cost.";
    ban: Nested(BAN.section) => "Bans clients that keep being refused: `{ after = 10, duration = \"15min\" }`.";
    dry_run: Flag = false => "Only reports. It never delays, refuses or bans.";
    headers: Flag = true => "Whether the limit shows in the rate-limit headers.";
});
section!(COUNTING {
    algorithm: Algorithm = "token_bucket" => "[How requests are counted](algorithms.md).";
});
section!(PLAN + AMOUNT + BURST_QUEUE {});
section!(BAN {
    after: Number<u32>(1, 10_000), required("`after = 10`") => "This many refusals bring a ban.";
    within: Time = "1min" => "The time in which those refusals must fall.";
    duration: Time, required("`duration = \"15min\"`") => "How long the ban lasts. A repeat within a day doubles it.";
    max_duration: Time = "24h" => "The longest that repeats make it.";
    scope: Choice<BanScope>(&[("key", BanScope::Key), ("address", BanScope::Address)]) = "key" => "`key` bans the key wherever the limit applies. `address` bans the address on every route.";
});
const STATUS: Number<u16> = Number(100, 599);
pub(super) const UNLIMITED: Choice<()> = Choice(&[("unlimited", ())]);

pub(super) struct LimitEntry {
    pub(super) policy: LimitPolicy,
    pub(super) place: Place,
    pub(super) allowances: Allowances,
    pub(super) terms: Arc<Terms>,
    pub(super) scope: LimitScope,
    /// Where `max_wait` stands, if the limit itself gives it no queue to act on.
    pub(super) idle_max_wait: Option<Place>,
}

pub(super) fn read(
    value: Value,
    identities: &Identities,
    redis: Option<&Redis>,
) -> Option<LimitEntry> {
    let (name, table) = (value.name, value.table(LIMIT.section)?);
    // The name goes into headers and JSON as it is.
    let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if name.is_empty() || !name.bytes().all(in_name) {
        table.mistake("a limit cannot have this name", "use letters, digits, `_`, `-` and `.`");
    }
    // After a mistake in `algorithm`, a stand-in that draws no further complaints.
    let meant_concurrency = table.has(&COUNTING.algorithm) && table.has(&AMOUNT.max);
    let kind = table.read(&COUNTING.algorithm).or(meant_concurrency.then_some(Kind::Concurrency));
    let unit = table.value(&UNIT.unit);
    let kind = kind.or_else(|| metering::algorithm_for(&table, unit));
    let kind = kind.unwrap_or_else(|| COUNTING.algorithm.default());
    check_unit(&table, kind, unit);

    let cost_header = table.get(&LIMIT.cost_header).and_then(Value::header_name);
    let charging = read_charging(&table, kind, unit);
    let allowances = read_allowances(&table, kind, &charging, identities);
    let ban = table.nested(&LIMIT.ban).and_then(|ban| read_ban(&ban));
    let key = keys::read(&table, identities, ban.is_some_and(|b| b.scope == BanScope::Address));
    if let Some(ban) = table.get(&LIMIT.ban).filter(|_| key.is_aggregate()) {
        let cause = "all clients share this key, so one of them could get the others banned";
        ban.mistake(cause, "put the ban on a limit that counts by `ip` or `consumer`");
    }
    let Ok(seed) = generate(&SystemRandom::new()) else {
        return value.reject("the system gives no random numbers", "check /dev/urandom");
    };
    let memory = Arc::new(Memory::new(kind, allowances.own.max_keys, seed.expose()));
    let identity = identity(name, &allowances.own, &key);
    let redis = redis::read_sharing(&table, redis, lease_hindrance(&table, kind), name, &identity);
    let mut policy = LimitPolicy {
        known_clients: None,
        identity,
        limit: Limit { name: name.into(), kind, charging, ban, memory, redis },
        key,
        filter: Filter {
            when: conditions::read(table.get(&LIMIT.when), identities).unwrap_or_default(),
            unless: conditions::read(table.get(&LIMIT.unless), identities).unwrap_or_default(),
        },
        rules: allowances.rules(1),
        cost_header,
        metering: metering::read(&table, unit),
        in_headers: table.value(&LIMIT.headers),
        status: table.value(&REFUSAL.status),
        body: edits::read_refusal_body(&table),
    };
    let remembered = table.get(&LIMIT.remember_success);
    policy.known_clients = remembered.and_then(|time| known_clients::read(time, &policy));
    let has_queue = allowances.all().any(Allowance::can_wait);
    let idle_max_wait = table.get(&BURST_QUEUE.max_wait).filter(|_| !has_queue).map(Value::place);
    let scope = limit_scope::read(&table);
    let terms = Arc::default();
    Some(LimitEntry { policy, place: table.place, allowances, terms, scope, idle_max_wait })
}

/// Names the algorithms and settings that make no sense with this unit.
fn check_unit(table: &Table, kind: Kind, unit: Unit) {
    let Some(given) = table.get(&UNIT.unit).filter(|_| unit != Unit::Requests) else { return };
    match (kind, unit) {
        (Kind::Concurrency, _) => {
            given.mistake("`concurrency` counts only requests", "use an algorithm with a `rate`")
        }
        (Kind::SlidingLog, Unit::Bytes) => given.mistake(
            "`sliding_log` would keep a record of every piece of a body",
            "use `fixed_window` or `sliding_counter`",
        ),
        _ => {}
    }
    let mut idle: Vec<&Declaration> =
        vec![&LIMIT.count_statuses, &LIMIT.count_refused, &LIMIT.cost_header, &STORE.lease];
    idle.extend(unit.is_paced_by(kind).then_some(&*LIMIT.ban));
    for setting in table.given(&idle) {
        let cause = format!("`{}` has no meaning for this limit of {}", setting.name, unit.name());
        setting.mistake(cause, "leave it out, or put it on a limit of requests");
    }
}

/// What needs Redis to see each request.
fn lease_hindrance(table: &Table, kind: Kind) -> Option<&'static str> {
    let LIMIT { count_statuses, count_refused, cost_header, ban, dry_run, .. } = &LIMIT;
    let settings: [&Declaration; _] =
        [count_statuses, count_refused, cost_header, ban, dry_run, &AMOUNT.max];
    let first = settings.into_iter().find(|setting| table.has(setting))?;
    Some(if kind == Kind::Concurrency { kind.name() } else { first.name })
}

/// The state file and Redis find a limit by this text, so its form must not change.
fn identity(name: &str, allowance: &Allowance, key: &KeyRule) -> String {
    let window = match allowance.rate.period {
        _ if allowance.kind.is_bucket() || allowance.kind == Kind::Concurrency => "none".into(),
        crate::limit::Period::Month => "month".into(),
        crate::limit::Period::Seconds(seconds) => seconds.to_string(),
    };
    let parts: Vec<_> = key.parts.iter().map(ToString::to_string).collect();
    let unit = match allowance.unit {
        Unit::Requests => String::new(),
        unit => format!(" unit={}", unit.name()),
    };
    format!("{name} {}{unit} window={window} key={}", allowance.kind.name(), parts.join("+"))
}

fn read_allowances(
    table: &Table,
    kind: Kind,
    &Charging { unit, dry_run, .. }: &Charging,
    identities: &Identities,
) -> Allowances {
    if !table.has(&AMOUNT.rate) && !table.has(&AMOUNT.max) {
        match kind {
            Kind::Concurrency => table.require(&AMOUNT.max, "`max = 10`"),
            _ => table.require(&AMOUNT.rate, "`rate = \"100/min\"`"),
        };
    }
    let own = Allowance {
        kind,
        unit,
        // A stand-in that any cost fits, so that one mistake makes no others.
        rate: read_rate(table, kind, unit).unwrap_or(Quota::slots(1_000_000_000).rate),
        burst_queue: BurstAndQueue::read(table, kind, unit),
        max_keys: table.value(&LIMIT.max_keys),
        dry_run,
    };
    let plans = table.named(&LIMIT.plans).into_iter().map(|plan| {
        identities.note_plan(plan.name, plan.place());
        (plan.name.to_owned(), read_term(plan, Some(&own)).and_then(|term| term.over(own)))
    });
    let allowances = Allowances { own, plans: plans.collect() };
    allowances.check_refill(table);
    allowances
}

/// A plan's numbers, or a consumer's own. Those for an unknown limit are read for their mistakes.
pub(super) fn read_term(value: Value, own: Option<&Allowance>) -> Option<Term> {
    if !value.is_table() {
        let help = "write `\"unlimited\"`, or a table such as `{ rate = \"1000/h\" }`";
        let is_known = |text: &str| UNLIMITED.0.iter().find(|it| it.0.eq_ignore_ascii_case(text));
        return value.parsed("a plan", help, is_known).map(|_| Term::Unlimited);
    }
    let table = value.table(PLAN.section)?;
    let (kind, unit) = match own {
        Some(own) => (own.kind, own.unit),
        None if table.has(&AMOUNT.max) => (Kind::Concurrency, Unit::Requests),
        None if table.has(&BURST_QUEUE.burst) => (Kind::TokenBucket, Unit::Requests),
        None => (Kind::FixedWindow, Unit::Requests),
    };
    Some(Term::Numbers(read_rate(&table, kind, unit), BurstAndQueue::read(&table, kind, unit)))
}

fn read_charging(table: &Table, kind: Kind, unit: Unit) -> Charging {
    if kind == Kind::Concurrency {
        for setting in
            table.given(&[&LIMIT.count_statuses, &LIMIT.count_refused, &LIMIT.cost_header])
        {
            let cause = format!("`concurrency` charges nothing, so it has no `{}`", setting.name);
            setting.mistake(cause, "leave it out, or put it on a limit with a rate");
        }
    }
    let statuses = table.get(&LIMIT.count_statuses).map(|list| list.some_items(read_statuses));
    Charging {
        unit,
        statuses: statuses.unwrap_or_default(),
        reported_cost: table.has(&LIMIT.cost_header),
        refused_too: table.value(&LIMIT.count_refused),
        dry_run: table.value(&LIMIT.dry_run),
    }
}

fn read_statuses(value: Value) -> Option<RangeInclusive<u16>> {
    if !value.is_text() {
        return STATUS.read(value).map(|status| status..=status);
    }
    value.parsed("a status or a class of them", "write `401` or `\"4xx\"`", |text| {
        let text = text.to_lowercase();
        let (first, last) = (text.replace("xx", "00"), text.replace("xx", "99"));
        Some(first.parse().ok()?..=last.parse().ok()?)
            .filter(|all| (STATUS.0..=STATUS.1).contains(all.start()))
    })
}

fn read_ban(table: &Table) -> Option<BanRule> {
    let (after, duration) = (table.read(&BAN.after), table.read(&BAN.duration));
    let max_duration = table.get(&BAN.max_duration).and_then(|most| match Time.read(most)? {
        length if Some(length) < duration => {
            most.reject("`max_duration` is shorter than `duration`", "make it at least as long")
        }
        length => Some(length),
    });
    let max_duration = max_duration.unwrap_or_else(|| BAN.max_duration.default());
    let (within, scope) = (table.value(&BAN.within), table.value(&BAN.scope));
    Some(BanRule { after: after?, within, duration: duration?, max_duration, scope })
}
