//! Why a client is refused right now, in sentences, each with what would lift it.

use std::collections::HashSet;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::search::{Client, Refusal};
use super::standing::{LimitBan, Standing, State};
use crate::config::words;
use crate::gateway::admin::bans;
use crate::gateway::proxy::Snapshot;
use crate::gateway::shield::{Action, Shield};
use crate::gateway::store::bans::{Ban, Bans};
use crate::gateway::telemetry::Cause;
use crate::limit::{BanScope, Key, Kind, MINUTE, Nanos, OnFailure, SECOND};
use crate::policy::{LimitPolicy, Route, Subject};

const MAX_ROUTES_NAMED: usize = 5;

pub(super) struct Reason<'p> {
    cause: Cause,
    pub(super) detail: String,
    /// If not, it has refused the client lately, or does so only in some cases.
    pub(super) is_certain: bool,
    pub(super) remedy: Option<Remedy<'p>>,
    /// The id by which it can be lifted alone.
    ban: Option<String>,
}

/// What Unblock does about a reason.
pub(super) enum Remedy<'p> {
    Reset(&'p LimitPolicy, Subject<'p>),
    Pardon(&'p LimitPolicy, Key),
    Lift(String),
    /// What the shield has against an address.
    Forget(IpAddr),
}

impl<'p> Reason<'p> {
    fn new(cause: Cause, detail: String) -> Self {
        Self { cause, detail, is_certain: true, remedy: None, ban: None }
    }

    fn possible(cause: Cause, detail: String) -> Self {
        Self { is_certain: false, ..Self::new(cause, detail) }
    }

    pub(super) fn describe(&self) -> Value {
        json!({
            "cause": self.cause.name(),
            "detail": self.detail,
            "certain": self.is_certain,
            "clears": self.remedy.is_some(),
            "ban": self.ban,
        })
    }
}

/// In the order in which a request meets them.
pub(super) fn all<'p>(
    client: &Client<'p>,
    (standings, limit_bans): (&[Standing<'_, 'p>], &[LimitBan<'p>]),
    (snapshot, shield): (&'p Snapshot, &Shield),
    now: Nanos,
) -> Vec<Reason<'p>> {
    let mut all = operators_bans(client, snapshot, now);
    for address in &client.addresses {
        all.extend(of_shield(*address, snapshot, shield));
        all.extend(address_rules(*address, client, snapshot));
    }
    all.extend(limit_bans.iter().map(|ban| limit_ban(ban, now)));
    all.extend(standings.iter().filter_map(|standing| of_limit(standing, now)));
    for refusal in client.refusals.iter().filter(|refusal| refusal.ago < MINUTE) {
        let new = lately(refusal, snapshot).filter(|new| {
            new.cause == Cause::Limit || all.iter().all(|known| known.cause != new.cause)
        });
        all.extend(new);
    }
    let mut told = HashSet::new();
    all.retain(|reason| reason.remedy.is_some() || told.insert(reason.detail.clone()));
    all
}

fn time_until(end: Nanos, now: Nanos) -> String {
    words::length(end.saturating_sub(now).next_multiple_of(SECOND))
}

fn operators_bans<'p>(client: &Client, snapshot: &Snapshot, now: Nanos) -> Vec<Reason<'p>> {
    let addresses = client.addresses.iter().map(|address| IpNet::from(*address));
    let networks: Vec<_> = client.network.into_iter().chain(addresses).collect();
    let reason = |(network, ban): (IpNet, Ban)| {
        let why = ban.note.map(|note| format!(" ({note})")).unwrap_or_default();
        let shown = if network.prefix_len() == network.max_prefix_len() {
            network.addr().to_string()
        } else {
            network.to_string()
        };
        let detail =
            format!("an operator has banned {shown} for {} more{why}", time_until(ban.until, now));
        // A wider ban is on others too, and one on an address that a key came from may be.
        let is_its_own = client.network.is_some_and(|named| named.contains(&network));
        let remedy = is_its_own.then(|| Remedy::Lift(network.to_string()));
        let ban = Some(bans::id_of(&network.to_string()));
        Reason { remedy, ban, ..Reason::new(Cause::Banned, detail) }
    };
    bans::covering(snapshot, &networks).into_iter().map(reason).collect()
}

fn of_shield<'p>(address: IpAddr, snapshot: &Snapshot, shield: &Shield) -> Vec<Reason<'p>> {
    let objections = shield.objections(shield.source(address, &snapshot.server), &snapshot.server);
    let reason = |action| {
        let cause = Cause::of_action(action)?;
        let detail = format!("new connections from {address} are refused {}", cause.why());
        let is_behaviour = matches!(action, Action::ConnectionRate | Action::HandshakePaced);
        let remedy = is_behaviour.then_some(Remedy::Forget(address));
        Some(Reason { remedy, ..Reason::new(cause, detail) })
    };
    objections.into_iter().filter_map(reason).collect()
}

fn address_rules<'p>(address: IpAddr, client: &Client, snapshot: &Snapshot) -> Vec<Reason<'p>> {
    let routes = &snapshot.policy.routes;
    let is_denied = |route: &&Route| route.deny_ips.iter().any(|set| set.contains(address));
    let is_unlisted =
        |route: &&Route| route.allow_ips.as_ref().is_some_and(|it| !it.contains(address));
    // Most addresses are rightly missing from most `allow_ips`.
    let has_tried = |route: &&Route| {
        let mut rows = client.refusals.iter().map(|refusal| &refusal.row);
        routes.iter().all(|route| is_unlisted(&route))
            || rows.any(|it| {
                it.cause == Cause::Forbidden.name() && it.route.as_ref() == Some(&route.name)
            })
    };
    let rules: [(_, Vec<_>); 2] = [
        ("is in `deny_ips`", routes.iter().filter(is_denied).collect()),
        ("is not in `allow_ips`", routes.iter().filter(is_unlisted).filter(has_tried).collect()),
    ];
    let reason = |(rule, some): (&str, Vec<&Route>)| {
        let names: Vec<_> = some.iter().take(MAX_ROUTES_NAMED).map(|route| &*route.name).collect();
        let place = match some.len() {
            all if all == routes.len() => " on every route".into(),
            ..=MAX_ROUTES_NAMED => on_routes(&names),
            many => format!(" on {many} routes"),
        };
        let detail = format!("{address} {rule}{place}, which only the configuration can change");
        Reason::new(Cause::Forbidden, detail)
    };
    rules.into_iter().filter(|(_, some)| !some.is_empty()).map(reason).collect()
}

fn on_routes(names: &[&str]) -> String {
    match names {
        [] => String::new(),
        [one] => format!(" on the route `{one}`"),
        _ => format!(" on the routes `{}`", names.join("`, `")),
    }
}

fn limit_ban<'p>(&LimitBan { limit, key, until }: &LimitBan<'p>, now: Nanos) -> Reason<'p> {
    let is_on_address = limit.limit.ban.is_some_and(|ban| ban.scope == BanScope::Address);
    let whom = if is_on_address { "its address on every route" } else { "it" };
    let (name, length) = (&limit.limit.name, time_until(until, now));
    let detail = format!("the limit `{name}` has banned {whom} for {length} more");
    let (remedy, ban) =
        (Some(Remedy::Pardon(limit, key)), Some(Bans::offender_id(&limit.limit, key)));
    Reason { remedy, ban, ..Reason::new(Cause::Limit, detail) }
}

fn of_limit<'p>(standing: &Standing<'_, 'p>, now: Nanos) -> Option<Reason<'p>> {
    let Standing { count, subject, state, .. } = standing;
    let (limit, name) = (&count.limit.limit, &count.limit.limit.name);
    if limit.charging.dry_run {
        return None;
    }
    if standing.without_redis == Some(OnFailure::Reject) {
        let detail = format!("Redis is away, and the limit `{name}` then answers 503 to everyone");
        return Some(Reason::new(Cause::StoreUnavailable, detail));
    }
    let is_of_slots = limit.kind == Kind::Concurrency;
    let news = match state {
        State::HasRoom | State::Unlimited | State::Unknown => return None,
        State::Queueing => {
            "has no room now, so requests wait, and are refused if its queue is full".into()
        }
        _ if is_of_slots => {
            "is full of requests in progress, which keep their places until they end".into()
        }
        State::AtLimit => "is used up as fast as it refills".into(),
        State::UsedUp if standing.left.is_some_and(|(left, _)| left > 0) => {
            "has too little left".into()
        }
        State::UsedUp => {
            format!("is used up, and has room again in {}", time_until(standing.next_at, now))
        }
    };
    let plan = match (count.limit.rules.plans.is_empty(), count.is_plan_known) {
        (true, _) => String::new(),
        (false, true) => format!("on the plan `{}`, ", subject.plan),
        (false, false) => format!("if its plan is `{}`, ", subject.plan),
    };
    let is_everyones = count.limit.key.is_aggregate();
    let whose = match &count.text {
        _ if is_everyones => ", which it shares with other clients,".into(),
        Some(key) if !count.is_named => format!(" for {key}"),
        _ => String::new(),
    };
    let routes = on_routes(&standing.refused_routes);
    let detail = format!("{plan}the limit `{name}`{whose}{routes} {news}");
    let can_be_reset = !is_of_slots && (count.is_named || !is_everyones);
    Some(Reason {
        is_certain: count.is_plan_known && !count.is_doubtful() && *state != State::Queueing,
        remedy: can_be_reset.then(|| Remedy::Reset(count.limit, subject.clone())),
        ..Reason::new(Cause::Limit, detail)
    })
}

/// A refusal for a cause that cannot be looked up from here.
fn lately<'p>(Refusal { row, gateway, ago }: &Refusal, snapshot: &Snapshot) -> Option<Reason<'p>> {
    let (cause, ago) = (Cause::named(&row.cause)?, time_until(*ago, 0));
    let by = gateway.as_ref().map_or("it was refused".into(), |name| format!("{name} refused it"));
    let is_in_redis = |name: &String| {
        snapshot.policy.limits.iter().any(|it| it.limit.name == *name && it.limit.redis.is_some())
    };
    let detail = match (cause, &row.limit) {
        (Cause::Limit, Some(name)) if gateway.is_some() && !is_in_redis(name) => {
            format!("{by} {ago} ago by the limit `{name}`, which only that gateway can reset")
        }
        (Cause::Limit | Cause::Banned | Cause::NoRoute, _) => return None,
        (Cause::ConnectionRate | Cause::HandshakePaced, _) if gateway.is_none() => return None,
        _ => format!("{by} {ago} ago {}", cause.why()),
    };
    Some(Reason::possible(cause, detail))
}
