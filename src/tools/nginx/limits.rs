//! `limit_req` and `limit_conn`, and the names that they share with the limits of speed.

use super::directive::{Directive, Scope};
use super::harm::Harm;
use super::keys::{self, Key};
use super::speeds::Speeds;
use super::toml::{Entries, Header, Section, Value, free_name};
use super::units;

const USUAL_STATUS: i64 = 503;
const MAX_COUNT: i64 = 10_000_000;

#[derive(Default)]
pub(super) struct Limits(Vec<Limit>, Speeds);

struct Limit {
    name: String,
    zone: String,
    key: Key,
    terms: Terms,
    /// Those of its first use. Other routes say how theirs differ.
    choices: Choices,
    comments: Vec<String>,
}

/// What is the same on all routes. nginx lets each location choose its dry run.
#[derive(Clone, PartialEq)]
struct Terms {
    /// None for requests in progress.
    rate: Option<String>,
    dry_run: bool,
}

/// What each route may choose.
#[derive(Clone, Copy, PartialEq)]
struct Choices {
    /// For requests in progress, their `max`.
    burst: i64,
    queue: i64,
    status: i64,
}

impl Limits {
    /// The entries of a route's `limits`. A request that passes through several locations gets
    /// each kind of limit from the first that has it.
    pub(super) fn along(&mut self, scopes: &[&Scope]) -> Vec<Value> {
        let (mut entries, mut waiting) = (Vec::new(), 0);
        for kind in ["limit_req", "limit_conn"] {
            let mut lists = scopes.iter().map(|scope| (scope, scope.list(&[kind])));
            let Some((scope, uses)) = lists.find(|(_, uses)| !uses.is_empty()) else { continue };
            let added = uses.iter().filter_map(|usage| self.add_use(usage, scope, waiting));
            entries.extend(added.flatten());
            waiting = queue_places(scope);
        }
        entries
    }

    /// The further entries of a route that forwards.
    pub(super) fn speeds(&mut self, scope: &Scope) -> Vec<Value> {
        self.1.of_route(scope, |name| self.0.iter().all(|limit| limit.name != name))
    }

    /// The entries for one `limit_req` or `limit_conn`. `waiting` is how many requests the route's
    /// queues hold, which the gateway counts as in progress and nginx does not.
    pub(super) fn add_use(
        &mut self,
        usage: &Directive,
        scope: &Scope,
        waiting: i64,
    ) -> Option<Vec<Value>> {
        let (kind, is_rate) = (&usage.name, usage.name == "limit_req");
        let name = usage.require(zone_name(usage), usage.arg(0), "`zone=NAME`")?;
        let zone = zone_of(usage, scope);
        let (rate, (burst, queue)) = if is_rate {
            let text = zone.and_then(|zone| zone.option("rate")).unwrap_or("1r/s");
            let form = "a rate such as `10r/s` or `30r/m`";
            let rate = zone.unwrap_or(usage).require(units::rate(text), text, form)?;
            (Some(rate), read_depth(usage)?)
        } else {
            let max = MAX_COUNT.min(count(usage, usage.arg(1), 1)? + waiting);
            if waiting > 0 {
                usage.warn(format!(
                    "the gateway counts the {waiting} requests that `limit_req` may delay as in \
                     progress, so `max` is {max} there, and a slow upstream may get that many"
                ));
            }
            (None, (max, 0))
        };
        let dry_run = scope.is_on(&format!("{kind}_dry_run"));
        let terms = Terms { rate, dry_run };
        let choices = Choices { burst, queue, status: read_status(kind, scope)? };
        let keys = zone.map(|zone| keys::read(zone, scope)).unwrap_or_else(|| {
            let guess = if is_rate { "1/s per address" } else { "counting by address" };
            let text = format!("no file here defines the zone `{name}`, so {guess} stands in");
            vec![Key::by_address(vec![usage.blocker(Harm::Limits, &text)])]
        });

        let mut entries = Vec::new();
        for key in keys {
            let is_sibling = |limit: &Limit| limit.zone == name && limit.key.value == key.value;
            let same = self.0.iter().find(|limit| {
                is_sibling(limit) && limit.terms == terms && limit.key.filter == key.filter
            });
            if let Some(limit) = same {
                entries.push(limit.entry(choices));
                continue;
            }
            let mut comments = vec![zone.unwrap_or(usage).caption()];
            if self.0.iter().any(is_sibling) {
                let text = format!(
                    "the zone `{name}` has another dry run or exemption here, \
                     so it becomes a second limit that counts apart"
                );
                comments.push(usage.remark(&text));
            }
            let free = free_name(name, |name| {
                self.1.has_name(name) || self.0.iter().any(|limit| limit.name == name)
            });
            entries.push(Value::from(&free));
            let (zone, terms) = (name.into(), terms.clone());
            self.0.push(Limit { name: free, zone, key, terms, choices, comments });
        }
        Some(entries)
    }

    pub(super) fn sections(&self) -> impl Iterator<Item = Section> {
        self.0.iter().map(Limit::section).chain(self.1.sections())
    }
}

fn zone_name(usage: &Directive) -> Option<&str> {
    if usage.name == "limit_req" { usage.option("zone") } else { Some(usage.arg(0)) }
}

/// The directive that defines the zone of a `limit_req` or a `limit_conn`.
pub(super) fn zone_of<'c>(usage: &Directive, scope: &Scope<'c>) -> Option<&'c Directive> {
    let name = zone_name(usage)?;
    scope.http().iter().find(|zone| {
        zone.name.strip_suffix("_zone") == Some(&usage.name) && name_of_zone(zone) == Some(name)
    })
}

pub(super) fn name_of_zone(zone: &Directive) -> Option<&str> {
    zone.option("zone")?.split(':').next()
}

/// The seconds that a request can spend in the queue of a `limit_req`.
pub(super) fn longest_wait(usage: &Directive, scope: &Scope) -> u64 {
    let rate = zone_of(usage, scope).and_then(|zone| units::requests(zone.option("rate")?));
    let wait = |((_, queue), (count, seconds)): ((i64, i64), (u64, u64))| {
        (queue.unsigned_abs() * seconds).div_ceil(count)
    };
    read_depth(usage).zip(rate).map_or(0, wait)
}

/// How many of a client's requests a block's `limit_req`s can delay at once.
pub(super) fn queue_places(scope: &Scope) -> i64 {
    let depths = scope.list(&["limit_req"]).into_iter().filter_map(read_depth);
    if scope.is_on("limit_req_dry_run") { 0 } else { depths.map(|(_, queue)| queue).sum() }
}

fn count(directive: &Directive, text: &str, least: i64) -> Option<i64> {
    let number = text.parse().ok().filter(|number| (least..=MAX_COUNT).contains(number));
    directive.require(number, text, &format!("a number from {least} to {MAX_COUNT}"))
}

/// The gateway's `burst` and `queue`.
fn read_depth(usage: &Directive) -> Option<(i64, i64)> {
    for arg in &usage.args {
        let name = arg.split_inclusive('=').next().unwrap_or_default();
        let known = ["zone=", "burst=", "delay=", "nodelay"].contains(&name).then_some(());
        usage.require(known, arg, "`zone=`, `burst=`, `delay=` or `nodelay`")?;
    }
    let number = |name| count(usage, usage.option(name).unwrap_or("0"), 0);
    let excess = number("burst")?;
    let undelayed = if usage.has("nodelay") { excess } else { number("delay")?.min(excess) };
    // nginx counts the requests beyond the first.
    Some((undelayed + 1, excess - undelayed))
}

pub(super) fn read_status(kind: &str, scope: &Scope) -> Option<i64> {
    let Some(given) = scope.one(&format!("{kind}_status")) else { return Some(USUAL_STATUS) };
    let status = given.arg(0).parse().ok().filter(|status| (400..=599).contains(status));
    if status == Some(444) {
        given.warn("the gateway answers 444 where nginx closes the connection");
    }
    given.require(status, given.arg(0), "a status from 400 to 599")
}

impl Limit {
    fn entry(&self, choices: Choices) -> Value {
        if choices == self.choices {
            return Value::from(&self.name);
        }
        let own = |of: fn(Choices) -> i64| Some(of(choices)).filter(|it| *it != of(self.choices));
        let entries = Entries::default()
            .with("name", &self.name)
            .with_some(if self.terms.rate.is_some() { "burst" } else { "max" }, own(|it| it.burst))
            .with_some("queue", own(|it| it.queue))
            .with_some("status", own(|it| it.status));
        entries.into()
    }

    fn section(&self) -> Section {
        let queue = Some(self.choices.queue).filter(|queue| *queue > 0);
        let mut entries = match &self.terms.rate {
            Some(rate) => Entries::default()
                .with_some("algorithm", queue.map(|_| "leaky_bucket"))
                .with("rate", rate)
                .with("burst", self.choices.burst)
                .with_some("queue", queue),
            None => {
                Entries::default().with("algorithm", "concurrency").with("max", self.choices.burst)
            }
        };
        entries.0.extend(self.key.settings.0.clone());
        let entries = (self.key.filter.add_to(entries))
            .with_some("status", Some(self.choices.status).filter(|status| *status != 429))
            .with_some("dry_run", self.terms.dry_run.then_some(Value::Flag(true)));
        let mut comments = [&self.comments[..], &self.key.comments].concat();
        if self.choices.status == USUAL_STATUS {
            comments.push(
                "503 is nginx's status. Remove it to send 429, which tells clients to slow down."
                    .into(),
            );
        }
        Section { comments, header: Header::Named("limits", self.name.clone()), entries }
    }
}
