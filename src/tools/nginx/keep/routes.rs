//! The routes by which the gateway finds the limits of the block that asks.
//!
//! Most go by the URL, as a person would write them and as `explain` and `replay` need them. Where
//! the URL does not tell which block nginx has chosen, the block names its route.

use std::collections::{BTreeSet, HashMap};

use super::blocks::{Block, Fate};
use super::jumps::Jumps;
use super::lines::{ROUTE_HEADER, question_path};
use crate::policy::HostPattern;
use crate::tools::nginx::conditions::{Condition, Filter, Subject};
use crate::tools::nginx::directive::Directive;
use crate::tools::nginx::route::{Action, Reach, Route};
use crate::tools::nginx::toml::{Entries, Header, Section, Value, free_name};
use crate::tools::nginx::{expressions, locations, precedence};

/// How the gateway knows that a request is one server's.
#[derive(Clone, PartialEq)]
enum Known {
    ByHosts(Vec<String>),
    /// Its requests are those with none of the others' hosts.
    AsTheRest,
    Not,
}

/// Also tells each block which route to name, if any.
pub(super) fn sections(servers: &mut [Vec<Block>]) -> Vec<Section> {
    let known = tell_apart(servers);
    let has_rest = known.contains(&Some(Known::AsTheRest));
    let (mut routes, mut named) = (Vec::new(), Vec::<(String, Vec<Value>, Vec<String>)>::new());
    // A block that several servers include has one text, so it names its route in all or in none.
    let text_of = |block: &Block| (block.directive.at.clone(), block.directive.written());
    let mut unsure = BTreeSet::new();
    for (blocks, known) in servers.iter().zip(known) {
        let Some(known) = known else { continue };
        let (own, is_sure) = by_url(blocks, &known, has_rest);
        routes.extend(own);
        let asking = blocks.iter().zip(is_sure).filter(|(it, sure)| it.fate == Fate::Asks && !sure);
        unsure.extend(asking.map(|(block, _)| text_of(block)));
    }
    for block in servers.iter_mut().flatten() {
        if block.fate == Fate::Asks && unsure.contains(&text_of(block)) {
            let position = named.iter().position(|(_, limits, _)| *limits == block.limits);
            let position = position.unwrap_or_else(|| {
                let zone = block.uses.first().and_then(|it| it.option("zone")).unwrap_or_default();
                let name = free_name(zone, |name| named.iter().any(|(known, ..)| known == name));
                named.push((name, block.limits.clone(), Vec::new()));
                named.len() - 1
            });
            let (captions, caption) = (&mut named[position].2, block.directive.caption());
            captions.extend((!captions.contains(&caption)).then_some(caption));
            block.route = Some(named[position].0.clone());
        }
    }

    let top = routes.iter().map(|route| route.priority).max().unwrap_or(0) + 1;
    let by_name = named.into_iter().map(|(name, limits, mut comments)| {
        let subject = Subject::Header(ROUTE_HEADER.into());
        let when = Condition::matching(subject, expressions::exactly(&question_path(Some(&name))));
        let reach = Reach { filter: Filter::when(when), ..Reach::everything() };
        comments.insert(
            0,
            "nginx names this route, since the URL may not tell that it has chosen:".into(),
        );
        (Some(name), Route { comments, limits, priority: top, ..Route::new(&reach, Action::Admit) })
    });
    let mut all = Vec::from_iter(routes.into_iter().map(|route| (None, route)).chain(by_name));
    if all.is_empty() {
        all.push((None, Route::new(&Reach::everything(), Action::Admit)));
    }
    let section = |(name, route): (Option<String>, Route)| {
        let mut entries = Entries::default().with_some("name", name.as_ref());
        entries.0.extend(route.entries().0);
        // It tells `check` that this was as loose in nginx.
        let is_meant = name.is_some() || route.limits.is_empty();
        let entries = entries.with_some("inherit_limits", is_meant.then_some(Value::Flag(false)));
        Section { comments: route.comments, header: Header::Listed("routes"), entries }
    };
    all.into_iter().map(section).collect()
}

/// A server's routes, and for each block whether they are sure to give its requests its limits.
fn by_url(blocks: &[Block], known: &Known, has_rest: bool) -> (Vec<Route>, Vec<bool>) {
    let mut is_sure = vec![false; blocks.len()];
    if *known == Known::Not {
        return (Vec::new(), is_sure);
    }
    let positions: HashMap<_, _> =
        blocks.iter().map(|it| std::ptr::from_ref(it.directive)).zip(0..).collect();
    let all = locations::in_order(&blocks[0].scope);
    let clear = all.iter().filter(|location| location.doubt.is_none());
    let mut found = Vec::from_iter(clear.filter_map(|it| {
        Some((*positions.get(&std::ptr::from_ref(it.directive))?, it.reach.clone()))
    }));
    let has_catch_all = found.iter().any(|(_, reach)| reach.pattern.takes_all());
    found.extend((!has_catch_all).then(|| (0, Reach::everything())));

    let jumps = Jumps::of(blocks);
    let is_uniform = found.iter().all(|(at, _)| blocks[*at].limits == blocks[found[0].0].limits);
    for (at, reach) in &found {
        is_sure[*at] =
            !jumps.may_lead_to(&reach.pattern) && blocks[*at].scope.one("internal").is_none();
    }
    for location in all.iter().filter(|location| location.doubt.is_some()) {
        positions.get(&std::ptr::from_ref(location.directive)).inspect(|at| is_sure[**at] = false);
    }
    is_sure[0] |= has_catch_all;
    for (block, is_sure) in blocks.iter().zip(&mut is_sure) {
        *is_sure |= is_uniform && block.limits == blocks[found[0].0].limits;
    }

    let hosts = if let Known::ByHosts(hosts) = known { hosts.clone() } else { Vec::new() };
    let mut routes: Vec<Route> = Vec::new();
    for (at, reach) in found.into_iter().rev() {
        let (block, own) = (&blocks[at], reach.pattern.expression());
        // A route without limits is needed only to keep its requests from one that has some.
        let is_needed = !block.limits.is_empty()
            || (has_rest && !hosts.is_empty() && reach.pattern.takes_all())
            || routes.iter().any(|it| {
                !it.limits.is_empty()
                    && expressions::may_overlap(&own, &it.reach.pattern.expression())
            });
        let mut comments = vec![block.directive.caption()];
        if block.fate == Fate::Asks && !is_sure[at] {
            comments.push(
                "nginx names its route below. This one is for `explain` and `replay`.".into(),
            );
        }
        let (hosts, limits) = (hosts.clone(), block.limits.clone());
        routes.extend(is_needed.then(|| Route {
            comments,
            hosts,
            limits,
            ..Route::new(&reach, Action::Admit)
        }));
    }
    routes.reverse();
    precedence::assign(&mut routes);
    // Priority outranks the host.
    let top = routes.iter().map(|route| route.priority).max().unwrap_or(0);
    if hosts.is_empty() {
        routes.iter_mut().for_each(|route| route.priority -= top);
    }
    (routes, is_sure)
}

/// None for a server that never asks. The gateway is told a request's host, but not its port.
fn tell_apart(servers: &[Vec<Block>]) -> Vec<Option<Known>> {
    let all = Vec::from_iter(servers.iter().map(|blocks| blocks[0].directive));
    let asks = |at: &usize| servers[*at].iter().any(|block| block.fate == Fate::Asks);
    let asking = Vec::from_iter((0..all.len()).filter(asks));
    let (names, listens): (Vec<_>, Vec<_>) = all.iter().map(|it| (names(it), listens(it))).unzip();
    let is_default = |at: usize| {
        listens[at].iter().any(|(address, is_marked)| {
            let is_there = |own: &Vec<(String, bool)>| own.iter().any(|(it, _)| it == address);
            let has_marked = listens.iter().flatten().any(|(it, marked)| it == address && *marked);
            *is_marked || (!has_marked && !listens[..at].iter().any(is_there))
        })
    };
    let overlap = |one: &str, other: &str| {
        let covers =
            |wide: &str, name: &str| wide.strip_prefix('*').is_some_and(|it| name.ends_with(it));
        one == other || covers(one, other) || covers(other, one)
    };
    let by_hosts = |at: usize| {
        let own = names[at].clone().filter(|own| !own.is_empty() && !is_default(at))?;
        let mut others =
            asking.iter().filter(|it| **it != at).flat_map(|it| names[*it].iter().flatten());
        (!others.any(|other| own.iter().any(|name| overlap(name, other)))).then_some(own)
    };

    let mut known = vec![None; all.len()];
    for at in &asking {
        let hosts = by_hosts(*at).filter(|_| asking.len() > 1);
        known[*at] = Some(hosts.map_or(Known::Not, Known::ByHosts));
    }
    // On an address where another server is not, that one's names can lead here.
    let is_rest = |at: &&usize| {
        let shares = |other: &usize| {
            listens[**at].iter().all(|(own, _)| listens[*other].iter().any(|(it, _)| it == own))
        };
        known[**at] == Some(Known::Not)
            && asking.iter().all(|other| known[*other] == Some(Known::Not) || shares(other))
    };
    if let Some(at) = asking.iter().find(is_rest) {
        known[*at] = Some(Known::AsTheRest);
    }
    known
}

/// None if the gateway cannot match them all.
fn names(server: &Directive) -> Option<Vec<String>> {
    let given =
        server.children().iter().filter(|it| it.name == "server_name").flat_map(|it| &it.args);
    let spellings = given.flat_map(|name| match name.strip_prefix('.') {
        Some(domain) => vec![domain.to_owned(), format!("*{name}")],
        None => vec![name.clone()],
    });
    spellings.map(|name| HostPattern::parse(&name).map(|host| host.to_string())).collect()
}

/// Each address, and whether it is marked as the default there.
fn listens(server: &Directive) -> Vec<(String, bool)> {
    let read = |listen: &Directive| {
        let address = listen.arg(0).trim_start_matches("*:").trim_start_matches("0.0.0.0:");
        (address.to_owned(), listen.has("default_server") || listen.has("default"))
    };
    let given = Vec::from_iter(server.children().iter().filter(|it| it.name == "listen").map(read));
    if given.is_empty() { vec![("80".into(), false)] } else { given }
}
