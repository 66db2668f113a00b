//! All that is settled before a scenario is played.

use http::header::{HOST, USER_AGENT};

use super::client::{Client, Role};
use super::credentials::Credentials;
use super::manners::Manners;
use super::rounds::{LARGEST_CAPACITY, Rounds};
use super::routes::{self, Way};
use super::{Drill, Scenario, Verdict, http2};
use crate::config::MaxInFlight;
use crate::http::MAX_KEPT;
use crate::limit::{Claim, Kind};
use crate::policy::{Action, Attribute, Policy, Route};

const USUAL_CAPACITY: usize = 32;
const MAX_CONNECTIONS: usize = 2048;
/// `max_connections` in the copy that slow connections try to fill.
const FEW_CONNECTIONS: usize = 256;
const SPARE_DESCRIPTORS: usize = 96;
/// More than the gateway reads by itself before it forwards a request.
const LARGE_BODY: u64 = 1 << 20;
/// Routes that are tried before the drill gives up.
const MAX_TRIES: usize = 50;

pub(super) struct Plan {
    pub(super) scenario: Scenario,
    pub(super) way: Way,
    pub(super) route_name: String,
    pub(super) credentials: Credentials,
    pub(super) manners: Manners,
    /// How many requests the stand-in works on at once.
    pub(super) capacity: usize,
    /// The same for the user's upstream. A botnet's stand-in may be smaller.
    pub(super) real_capacity: usize,
    /// The copy's `max_in_flight`, where it is lowered along with the capacity.
    pub(super) lowered_slots: Option<usize>,
    /// For a botnet, unless the route takes no strangers.
    pub(super) rounds: Option<Rounds>,
    /// How many the flood has open at once, and on how many connections.
    pub(super) at_once: usize,
    pub(super) connections: usize,
    /// What a slow body claims to have. It is at least 1.
    pub(super) body_length: u64,
    /// The copy's `max_connections`.
    pub(super) max_connections: Option<usize>,
    /// The status that means success, on a route that the gateway answers itself.
    pub(super) own_status: Option<u16>,
    /// The stand-in's status for a wrong password.
    pub(super) failure: u16,
    pub(super) guards: Guards,
    pub(super) notes: Vec<String>,
}

/// What stands in the flood's way. It tells a flood that was held from one that was too weak.
#[derive(Default)]
pub(super) struct Guards {
    /// The statuses with which the route's limits refuse.
    pub(super) statuses: Vec<u16>,
    /// A limit counts all requests of the flood's one address together, or they lack a key.
    pub(super) counts_address: bool,
    /// The limits under which the flood and the polite clients have one count.
    pub(super) shared: Vec<usize>,
    /// One of those should tell clients apart, but the drill could not make them differ.
    pub(super) mistakes_clients: bool,
    /// Requests may be held back without being refused.
    pub(super) has_queue: bool,
    pub(super) paces_handshakes: bool,
    /// The upstream's `max_in_flight` is no more than it can take.
    pub(super) has_fitting_cap: bool,
    /// Something caps the requests that the flood can have in progress, however long it goes on.
    pub(super) caps_in_progress: bool,
}

impl Plan {
    pub(super) fn new(drill: &Drill, scenario: Scenario) -> Result<Self, (Verdict, String)> {
        let (config, options) = (&drill.config, &drill.options);
        let unjudged = |reason: &str| (Verdict::Unjudged, reason.to_owned());
        let way = find_way(drill, scenario)?;
        let route = &config.policy.routes[way.route];
        let (upstream, own_status) = match route.action {
            Action::Forward(upstream) => (Some(&config.upstreams[upstream]), None),
            Action::Respond { status, .. } | Action::Redirect { status, .. } => {
                (None, Some(status.as_u16()))
            }
            Action::Usage | Action::Admit => (None, Some(200)),
        };
        let cap = upstream.and_then(|upstream| upstream.max_in_flight.slots());
        let real_capacity = options.capacity.or(cap).unwrap_or(USUAL_CAPACITY);
        let has_rounds = scenario == Scenario::Botnet && !way.form.needs_proof;
        let capacity = if has_rounds { real_capacity.min(LARGEST_CAPACITY) } else { real_capacity };
        let lowered_slots = (cap.filter(|_| capacity < real_capacity))
            .map(|cap| (cap * capacity).div_ceil(real_capacity));
        let cap = lowered_slots.or(cap);
        let rounds = has_rounds.then(|| {
            let has_queue = upstream.is_some_and(|it| it.max_in_flight != MaxInFlight::Off);
            let slots = has_queue.then_some(cap.unwrap_or(capacity));
            Rounds::new(&config.policy, &way, capacity, slots, options.duration)
        });

        // Each of the flood's connections may bring one to the stand-in.
        let descriptors = rlimit::increase_nofile_limit(u64::MAX).unwrap_or(256).min(1 << 20);
        let affordable = (descriptors as usize).saturating_sub(SPARE_DESCRIPTORS) / 2;
        let mut max_connections = config.server.max_connections;
        let (wanted, least) = match scenario {
            // They come at a set rate, and this many wait if none is answered.
            Scenario::Botnet if has_rounds => (64 * capacity, 8 * capacity),
            Scenario::LoginGuessing => (16, 16),
            Scenario::AbandonedHandshakes => (128, 64),
            Scenario::SlowConnections => {
                let few = max_connections
                    .unwrap_or(FEW_CONNECTIONS)
                    .min(FEW_CONNECTIONS)
                    .min(affordable / 2)
                    .max(1);
                max_connections = Some(few);
                (2 * few, 2)
            }
            Scenario::Http2Streams => {
                (capacity.saturating_mul(8).max(128), capacity.saturating_mul(2))
            }
            Scenario::SlowBodies => {
                (capacity.saturating_mul(2).max(16), capacity.saturating_mul(2))
            }
            _ => (capacity.saturating_mul(8).max(32), capacity.saturating_mul(2)),
        };
        let at_once = wanted.min(MAX_CONNECTIONS).min(affordable);
        if at_once < least {
            return Err(unjudged(&format!(
                "The flood needs {least} connections and can have {at_once}. \
                 Lower `--capacity`, or raise `ulimit -n`."
            )));
        }

        let each = if scenario == Scenario::Http2Streams { http2::STREAMS } else { 1 };

        // The polite clients must not be a flood themselves.
        let most_clients = (capacity / 2).min(max_connections.unwrap_or(usize::MAX) / 8);
        let span = rounds.as_ref().map_or(options.duration, Rounds::length);
        let manners = Manners::fit(&config.policy, &way, most_clients, span)
            .ok_or_else(|| unjudged("No polite client fits the route's limits."))?;

        let mut guards = guards(drill, scenario, &way);
        guards.has_queue |= cap.is_some();
        guards.has_fitting_cap = cap.is_some_and(|cap| cap <= capacity);
        guards.caps_in_progress |= guards.has_fitting_cap;
        let mut plan = Self {
            route_name: route.name.clone(),
            credentials: drill.credentials.clone(),
            failure: failure_status(&config.policy, route),
            notes: Vec::new(),
            connections: at_once.div_ceil(each),
            body_length: body_length(route, &way),
            scenario,
            way,
            manners,
            capacity,
            real_capacity,
            lowered_slots,
            rounds,
            at_once,
            max_connections,
            own_status,
            guards,
        };
        plan.notes = plan.take_notes(drill);
        Ok(plan)
    }

    /// Whether the flood can take all of the copy's connections.
    pub(super) fn can_fill_gateway(&self) -> bool {
        self.max_connections.is_some_and(|most| most <= self.connections + 16)
    }

    /// The method and URL, without the keys that the query may hold.
    pub(super) fn request(&self) -> String {
        let Some((head, _)) = self.way.form.fill(&Client::polite(0, 0)) else { return "".into() };
        let host = head.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        format!("{} {}://{host}{}", head.method, self.way.listener.scheme().name(), head.uri.path())
    }

    /// Where the rehearsal differs from the real thing in a way that bears on its verdict.
    fn take_notes(&self, drill: &Drill) -> Vec<String> {
        let (config, mut notes) = (&drill.config, Vec::new());
        if drill.restricted[self.way.route] {
            notes.push("The flood comes from inside the route's `allow_ips`.".into());
        }
        if self.way.form.needs_proof && self.scenario.sends_requests() {
            let (plan, flood) = (&self.credentials.plan, flood_sample(self.scenario, 0));
            let has_none = self.way.claims(&config.policy, &flood).is_none();
            let who = if has_none { "Only the polite" } else { "All" };
            notes.push(format!("{who} clients have valid keys or tokens, on the plan `{plan}`."));
        }
        if self.scenario == Scenario::Botnet && self.rounds.is_none() {
            notes.push("The route takes no strangers, so no newcomers are played.".into());
        }
        if self.rounds.is_some() && self.way.form.sets(&USER_AGENT) {
            notes.push("`User-Agent` is set, so the bots that differ in it are left out.".into());
        }
        if self.capacity < self.real_capacity {
            let (from, to) = (self.real_capacity, self.capacity);
            let slots = self.lowered_slots.map(|slots| format!(", and `max_in_flight` to {slots}"));
            let slots = slots.unwrap_or_default();
            notes.push(format!(
                "The upstream's capacity is scaled down from {from} to {to}{slots}."
            ));
        }
        if let Some(max_connections) =
            self.max_connections.filter(|_| self.max_connections != config.server.max_connections)
        {
            notes.push(format!("The copy's `max_connections` is lowered to {max_connections}."));
        }
        let has_proxy_protocol = config.listeners[self.way.listener.index].proxy_protocol;
        if !self.scenario.sends_requests()
            && !config.policy.trust.proxies.is_empty()
            && !has_proxy_protocol
        {
            notes.push("The flood connects directly. `[shield]` skips `trusted_proxies`.".into());
        }
        let shield = &config.server.shield;
        if self.scenario == Scenario::Http2Streams
            && (shield.connections_per_ip.is_some() || shield.connection_rate.is_some())
        {
            notes.push("`[shield]` counts an address's connections, not their streams.".into());
        }
        if self.scenario == Scenario::SlowBodies
            && !self.guards.caps_in_progress
            && !self.guards.statuses.is_empty()
        {
            notes.push(
                "A rate limit only slows this flood: the bodies that it lets in add up over time. \
                 A `concurrency` limit by address caps them."
                    .into(),
            );
        }
        if matches!(self.scenario, Scenario::NoisyAddress | Scenario::Http2Streams)
            && !shield.pace_refusals
        {
            notes.push("With `pace_refusals = false`, a real flood can keep a core busy.".into());
        }
        notes
    }
}

fn find_way(drill: &Drill, scenario: Scenario) -> Result<Way, (Verdict, String)> {
    let skipped = |reason: &str| Err((Verdict::Skipped, reason.to_owned()));
    if drill.config.listeners.iter().all(|listener| listener.decide.is_some()) {
        return skipped("Every listener only decides, so floods meet the proxy in front.");
    }
    let has_tls = drill.config.listeners.iter().any(|listener| listener.tls.is_some());
    if scenario == Scenario::AbandonedHandshakes && !has_tls {
        return skipped("No listener has TLS.");
    }
    let suited = routes::suited(drill, scenario);
    let Some(best) = suited.first() else {
        let none = if drill.options.route.is_some() { "No chosen route" } else { "No route" };
        return skipped(&match scenario {
            Scenario::RotatingKeys => format!("{none} to an upstream counts by a key."),
            Scenario::LoginGuessing => format!(
                "{none} looks like a login. Name one with `drill login-guessing --route NAME`."
            ),
            Scenario::AbandonedHandshakes => format!("{none} is served over TLS."),
            _ => format!("{none} goes to an upstream."),
        });
    };
    let way = suited.iter().take(MAX_TRIES).find_map(|r| routes::way_to(drill, *r, scenario));
    way.ok_or_else(|| {
        let name = &drill.config.policy.routes[*best].name;
        let help = "Give one with `--route PATH`, `-X` and `-H`.";
        (Verdict::Unjudged, format!("The drill found no request for the route `{name}`. {help}"))
    })
}

/// The longest that the route takes, up to `LARGE_BODY`.
fn body_length(route: &Route, way: &Way) -> u64 {
    let is_read_for_a_key = way.form.keys.iter().any(Attribute::is_in_body);
    let most = if is_read_for_a_key { MAX_KEPT as u64 } else { LARGE_BODY };
    route.max_body.unwrap_or(most).clamp(1, most)
}

/// 401, unless the route's limits show that the application says it another way.
fn failure_status(policy: &Policy, route: &Route) -> u16 {
    let limits = route.limits.iter().map(|usage| &policy.limits[usage.id].limit);
    let charged = limits.flat_map(|limit| limit.charging.statuses.iter().cloned().flatten());
    let failures = charged.filter(|status| (400..500).contains(status));
    failures.min_by_key(|status| *status != 401).unwrap_or(401)
}

fn flood_sample(scenario: Scenario, number: u32) -> Client {
    let role = if scenario == Scenario::Botnet { Role::Crowd } else { Role::Lone };
    Client::flooding(scenario, role, number)
}

fn guards(drill: &Drill, scenario: Scenario, way: &Way) -> Guards {
    let (policy, shield) = (&drill.config.policy, &drill.config.server.shield);
    let claims = |client| way.claims(policy, &client);
    let polite = claims(Client::polite(0, 0)).unwrap_or_default();
    let (first, second) = (claims(flood_sample(scenario, 0)), claims(flood_sample(scenario, 1)));
    let mut guards = Guards {
        counts_address: first.is_none(),
        paces_handshakes: shield.pace_handshakes || shield.connection_rate.is_some(),
        caps_in_progress: shield.connections_per_ip.is_some(),
        ..Guards::default()
    };
    for claim in first.iter().flatten() {
        let is_same = |other: &Claim| (other.id, other.key) == (claim.id, claim.key);
        guards.statuses.push(policy.limits[claim.id].status.as_u16());
        let uses = policy.routes.iter().flat_map(|it| &it.limits).filter(|it| it.id == claim.id);
        guards.statuses.extend(uses.filter_map(|it| Some(it.status?.as_u16())));
        guards.has_queue |= claim.rule.queue.places > 0;
        guards.caps_in_progress |= claim.limit.kind == Kind::Concurrency;
        if polite.iter().any(is_same) {
            guards.shared.push(claim.id);
            guards.mistakes_clients |= !claim.is_aggregate;
        } else {
            guards.counts_address |= second.iter().flatten().any(is_same);
        }
    }
    guards
}
