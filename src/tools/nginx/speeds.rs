//! `limit_rate` and its kin.

use super::conditions::Filter;
use super::directive::{Directive, Scope};
use super::ifs;
use super::lookup::Variables;
use super::toml::{Entries, Header, Section, Value, free_name};
use super::units;
use super::variables::{Cases, Outcome, Piece, always, constant, plain, refine, split};

/// Each becomes a limit of its own.
const MAX_SPEEDS: usize = 16;
/// In bytes a second, and in bytes. More than this is as good as no limit.
const MAX_RATE: u64 = 1 << 39;
/// A bucket has to refill within a hundred years.
const MAX_FREE_SECONDS: u64 = 1 << 30;

/// The limits that have been made so far.
#[derive(Default)]
pub(super) struct Speeds(Vec<Speed>);

struct Speed {
    name: String,
    rate: u64,
    /// How much is sent before the rate applies.
    free: u64,
    filter: Filter,
    comments: Vec<String>,
}

impl Speeds {
    /// The names of the limits for a route that forwards. `is_free` says if a name may be taken.
    pub(super) fn of_route(&mut self, scope: &Scope, is_free: impl Fn(&str) -> bool) -> Vec<Value> {
        let mut names = Vec::new();
        if let Some((directive, cases)) = client_speeds(scope) {
            let after = scope.one("limit_rate_after").map_or(0, |it| free_bytes(it, scope));
            names.extend(self.add(directive, &cases, after, &is_free));
        }
        // nginx heeds it only while it buffers the response.
        let is_buffered = || scope.one("proxy_buffering").is_none_or(|it| it.arg(0) != "off");
        if let Some(directive) = scope.one("proxy_limit_rate").filter(|_| is_buffered()) {
            names.extend(self.add(directive, &values(directive, scope), 0, &is_free));
        }
        names.dedup();
        names
    }

    fn add(
        &mut self,
        directive: &Directive,
        cases: &Cases,
        free: u64,
        is_free: &impl Fn(&str) -> bool,
    ) -> Vec<Value> {
        let mut rates: Vec<_> = cases.iter().filter_map(|(_, value)| rate(value)).collect();
        rates.sort_unstable();
        rates.dedup();
        let mut names = Vec::new();
        let has_too_many = rates.len() > MAX_SPEEDS;
        for own in rates.into_iter().take(if has_too_many { 1 } else { MAX_SPEEDS }) {
            let applies = |value| rate(value).is_some_and(|it| it == own || has_too_many);
            let answers: Vec<_> = cases.iter().map(|(case, it)| (case, applies(it))).collect();
            let Some((filter, is_exact)) = Filter::of_cases(&answers) else { continue };
            let mut comments = vec![directive.caption(), directive.remark(DIFFERENCES)];
            if has_too_many || !is_exact {
                let text = "`when` and `unless` cannot say who gets which speed, so some get less";
                comments.push(directive.remark(text));
            }
            let is_same = |it: &&Speed| (it.rate, it.free, &it.filter) == (own, free, &filter);
            if let Some(same) = self.0.iter().find(is_same) {
                names.push(Value::from(&same.name));
                continue;
            }
            let is_taken = |name: &str| !is_free(name) || self.0.iter().any(|it| it.name == name);
            let name = free_name(&format!("speed_{}", units::size_in_words(own)), is_taken);
            names.push(Value::from(&name));
            self.0.push(Speed { name, rate: own, free, filter, comments });
        }
        names
    }

    pub(super) fn has_name(&self, name: &str) -> bool {
        self.0.iter().any(|speed| speed.name == name)
    }

    pub(super) fn sections(&self) -> impl Iterator<Item = Section> {
        self.0.iter().map(Speed::section)
    }
}

const DIFFERENCES: &str = "nginx gives each request this speed, and the gateway each address and \
    path, so such downloads share it; it also slows WebSockets";

impl Speed {
    fn section(&self) -> Section {
        // nginx sends the first second's worth at once.
        let burst =
            self.rate + self.free.min(self.rate.saturating_mul(MAX_FREE_SECONDS)).min(MAX_RATE);
        let entries = Entries::default()
            .with("unit", "bytes")
            .with("direction", "download")
            .with("rate", &format!("{}/s", units::size_in_words(self.rate)))
            .with("burst", &units::size_in_words(burst))
            .with("key", Value::List(vec!["ip".into(), "path".into()]))
            .with("ipv6_prefix", 128);
        let mut comments = self.comments.clone();
        comments.push("With `key = \"ip\"`, all of a client's downloads share the speed.".into());
        let header = Header::Named("limits", self.name.clone());
        Section { comments, header, entries: self.filter.add_to(entries) }
    }
}

/// None is no limit. nginx takes a variable's value for that unless it is a size.
fn rate(value: &[Piece]) -> Option<u64> {
    units::bytes(constant(value)?).filter(|rate| (1..=MAX_RATE).contains(rate))
}

/// The speeds of `limit_rate`, with the directive that gives the usual one.
fn client_speeds<'c>(scope: &Scope<'c>) -> Option<(&'c Directive, Cases)> {
    let mut found = scope.one("limit_rate").map(|it| (it, values(it, scope)));
    let [location, server] = scope.scripts();
    // `set $limit_rate` wins over the directive, wherever that stands.
    for name in ["limit_rate", "set"] {
        let sets = |it: &&Directive| it.name == name && ifs::sets_speed(it);
        for step in server.iter().chain(location) {
            if step.name == "set" && sets(&step) {
                found = Some((step, values(step.take(), scope)));
            } else if ifs::only_sets_speed(step)
                && let Some(inner) = step.children().iter().rfind(sets)
            {
                let (first, before) = found.unwrap_or((inner, always(Vec::new())));
                found = Some((first, under_condition(step.take(), inner.take(), before, scope)));
            }
        }
    }
    found
}

/// The speeds after an `if` that sets one.
fn under_condition<'c>(
    branch: &'c Directive,
    inner: &Directive,
    before: Cases,
    scope: &Scope<'c>,
) -> Cases {
    let own = values(inner, scope);
    let chosen = Variables::in_scope(&scope.at(branch)).holds(branch).and_then(|cases| {
        refine(cases, |holds| Ok(if holds.is_empty() { before.clone() } else { own.clone() }))
    });
    chosen.unwrap_or_else(|why| {
        branch.warn(format!("{why}, so every request gets the lowest of the speeds"));
        let lowest = before.iter().chain(&own).filter_map(|(_, value)| rate(value)).min();
        always(plain(&lowest.unwrap_or(0).to_string()))
    })
}

/// The sizes that a directive's last argument can come to.
fn sizes(directive: &Directive, scope: &Scope) -> Outcome {
    let text = directive.args.last().map_or("", String::as_str);
    if !text.contains('$') && directive.name != "set" {
        directive.require(units::bytes(text), text, "a size such as `500k`");
    }
    let cases = Variables::in_scope(scope).cases(&split(text))?;
    let is_known = cases.iter().all(|(_, value)| constant(value).is_some());
    is_known.then_some(cases).ok_or("the request or the response gives its value".into())
}

fn values(directive: &Directive, scope: &Scope) -> Cases {
    sizes(directive, scope).unwrap_or_else(|why| {
        let lowest = lowest_in_map(directive, scope);
        match lowest {
            Some(_) => directive.warn(format!("{why}, so every request gets the lowest speed")),
            None => drop(directive.left_out(&format!("{why}, so downloads are not slowed"))),
        }
        always(plain(&lowest.unwrap_or(0).to_string()))
    })
}

/// Of the `map` or `geo` that defines a directive's argument.
fn lowest_in_map(directive: &Directive, scope: &Scope) -> Option<u64> {
    let defines = |it: &&Directive| {
        ["map", "geo"].contains(&&*it.name) && it.args.last() == directive.args.last()
    };
    let entries = scope.http().iter().rfind(defines)?.children();
    entries.iter().filter_map(|entry| rate(&plain(entry.arg(0)))).min()
}

fn free_bytes(directive: &Directive, scope: &Scope) -> u64 {
    let size = |(_, value): &(_, Vec<Piece>)| constant(value).and_then(units::bytes).unwrap_or(0);
    let all: Vec<_> = sizes(directive, scope).unwrap_or_default().iter().map(size).collect();
    let least = all.iter().copied().min();
    if least.is_none() || least != all.iter().copied().max() {
        directive.warn("`limit_rate_after` cannot vary, so the least that is known holds for all");
    }
    if least.is_some_and(|least| least > 0) {
        directive
            .warn("`limit_rate_after` becomes `burst`, which refills only at the limit's speed");
    }
    least.unwrap_or(0)
}
