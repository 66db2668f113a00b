//! `limit_req` and `limit_conn`, and the names that they share with the limits of speed.

use super::directive::{Directive, Scope};
use super::keys::{self, Key};
use super::speeds::Speeds;
use super::toml::{Entries, Header, Section, Value, free_name};
use super::units;

const USUAL_STATUS: i64 = 503;

#[derive(Default)]
pub(super) struct Limits(Vec<Limit>, Speeds);

struct Limit {
    name: String,
    zone: String,
    key: Key,
    terms: Terms,
    /// That of its first use. Other routes say how theirs differs.
    depth: Depth,
    comments: Vec<String>,
}

/// What nginx lets each location choose, but the gateway only each limit.
#[derive(Clone, PartialEq)]
struct Terms {
    allowance: Allowance,
    status: i64,
    dry_run: bool,
}

#[derive(Clone, PartialEq)]
enum Allowance {
    Rate(String),
    InProgress(i64),
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Depth {
    burst: i64,
    queue: i64,
}

impl Limits {
    /// The entries of a route's `limits`. A request that passes through several locations gets
    /// each kind of limit from the first that has it.
    pub(super) fn along(&mut self, scopes: &[&Scope]) -> Vec<Value> {
        let mut entries = Vec::new();
        for kind in ["limit_req", "limit_conn"] {
            let mut lists = scopes.iter().map(|scope| (scope, scope.list(&[kind])));
            let Some((scope, uses)) = lists.find(|(_, uses)| !uses.is_empty()) else { continue };
            entries.extend(uses.iter().filter_map(|usage| self.add_use(usage, scope)).flatten());
        }
        entries
    }

    /// The further entries of a route that forwards.
    pub(super) fn speeds(&mut self, scope: &Scope) -> Vec<Value> {
        self.1.of_route(scope, |name| self.0.iter().all(|limit| limit.name != name))
    }

    fn add_use(&mut self, usage: &Directive, scope: &Scope) -> Option<Vec<Value>> {
        let (kind, is_rate) = (&usage.name, usage.name == "limit_req");
        let name = if is_rate { usage.option("zone") } else { Some(usage.arg(0)) };
        let name = usage.require(name, usage.arg(0), "`zone=NAME`")?;
        let zone = scope.http().iter().find(|zone| {
            zone.name.strip_suffix("_zone") == Some(kind)
                && zone.option("zone").and_then(|sized| sized.split(':').next()) == Some(name)
        });
        let (allowance, depth) = if is_rate {
            let text = zone.and_then(|zone| zone.option("rate")).unwrap_or("1r/s");
            let form = "a rate such as `10r/s` or `30r/m`";
            let rate = zone.unwrap_or(usage).require(units::rate(text), text, form)?;
            (Allowance::Rate(rate), read_depth(usage)?)
        } else {
            (Allowance::InProgress(count(usage, usage.arg(1), 1)?), Depth::default())
        };
        let dry_run = scope.is_on(&format!("{kind}_dry_run"));
        let terms = Terms { allowance, status: read_status(kind, scope)?, dry_run };
        let keys = zone.map(|zone| keys::read(zone, scope)).unwrap_or_else(|| {
            let guess = if is_rate { "1/s per address" } else { "counting by address" };
            let text = format!("no file here defines the zone `{name}`, so {guess} stands in");
            vec![Key::by_address(vec![usage.remark(&text)])]
        });

        let mut entries = Vec::new();
        for key in keys {
            let is_sibling = |limit: &Limit| limit.zone == name && limit.key.value == key.value;
            let same = self.0.iter().find(|limit| {
                is_sibling(limit) && limit.terms == terms && limit.key.filter == key.filter
            });
            if let Some(limit) = same {
                entries.push(limit.entry(depth));
                continue;
            }
            let mut comments = vec![zone.unwrap_or(usage).caption()];
            if self.0.iter().any(is_sibling) {
                let text = format!(
                    "the zone `{name}` has another status, dry run, maximum or exemption here, \
                     so it becomes a second limit that counts apart"
                );
                comments.push(usage.remark(&text));
            }
            let free = free_name(name, |name| {
                self.1.has_name(name) || self.0.iter().any(|limit| limit.name == name)
            });
            entries.push(Value::from(&free));
            let (zone, terms) = (name.into(), terms.clone());
            self.0.push(Limit { name: free, zone, key, terms, depth, comments });
        }
        Some(entries)
    }

    pub(super) fn sections(&self) -> impl Iterator<Item = Section> {
        self.0.iter().map(Limit::section).chain(self.1.sections())
    }
}

fn count(directive: &Directive, text: &str, least: i64) -> Option<i64> {
    let number = text.parse().ok().filter(|number| (least..=10_000_000).contains(number));
    directive.require(number, text, &format!("a number from {least} to 10000000"))
}

fn read_depth(usage: &Directive) -> Option<Depth> {
    for arg in &usage.args {
        let name = arg.split_inclusive('=').next().unwrap_or_default();
        let known = ["zone=", "burst=", "delay=", "nodelay"].contains(&name).then_some(());
        usage.require(known, arg, "`zone=`, `burst=`, `delay=` or `nodelay`")?;
    }
    let number = |name| count(usage, usage.option(name).unwrap_or("0"), 0);
    let excess = number("burst")?;
    let undelayed = if usage.has("nodelay") { excess } else { number("delay")?.min(excess) };
    // nginx counts the requests beyond the first.
    Some(Depth { burst: undelayed + 1, queue: excess - undelayed })
}

fn read_status(kind: &str, scope: &Scope) -> Option<i64> {
    let Some(given) = scope.one(&format!("{kind}_status")) else { return Some(USUAL_STATUS) };
    let status = given.arg(0).parse().ok().filter(|status| (400..=599).contains(status));
    if status == Some(444) {
        given.warn("the gateway answers 444 where nginx closes the connection");
    }
    given.require(status, given.arg(0), "a status from 400 to 599")
}

impl Limit {
    fn entry(&self, depth: Depth) -> Value {
        if depth == self.depth {
            return Value::from(&self.name);
        }
        let entries = Entries::default()
            .with("name", &self.name)
            .with_some("burst", Some(depth.burst).filter(|burst| *burst != self.depth.burst))
            .with_some("queue", Some(depth.queue).filter(|queue| *queue != self.depth.queue));
        entries.into()
    }

    fn section(&self) -> Section {
        let queue = Some(self.depth.queue).filter(|queue| *queue > 0);
        let mut entries = match &self.terms.allowance {
            Allowance::Rate(rate) => Entries::default()
                .with_some("algorithm", queue.map(|_| "leaky_bucket"))
                .with("rate", rate)
                .with("burst", self.depth.burst)
                .with_some("queue", queue),
            Allowance::InProgress(max) => {
                Entries::default().with("algorithm", "concurrency").with("max", *max)
            }
        };
        entries.0.extend(self.key.settings.0.clone());
        let entries = (self.key.filter.add_to(entries))
            .with_some("status", Some(self.terms.status).filter(|status| *status != 429))
            .with_some("dry_run", self.terms.dry_run.then_some(Value::Flag(true)));
        let mut comments = [&self.comments[..], &self.key.comments].concat();
        if self.terms.status == USUAL_STATUS {
            comments.push(
                "503 is nginx's status. Remove it to send 429, which tells clients to slow down."
                    .into(),
            );
        }
        Section { comments, header: Header::Named("limits", self.name.clone()), entries }
    }
}
