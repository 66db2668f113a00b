//! `/api/v1/bans`.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use http::StatusCode;
use ipnet::IpNet;
use serde_json::{Value, json};
use tracing::info;

use super::answer::{self, Outcome, Problem};
use super::counts::Counts;
use super::input::Fields;
use crate::config::parse_duration;
use crate::gateway::clock;
use crate::gateway::proxy::Snapshot;
use crate::gateway::store::bans::{Ban, Bans, MAX_BANNED_NETWORKS};
use crate::gateway::telemetry::Heavy;
use crate::limit::{BanScope, Key, Nanos, SECOND, whole_seconds};
use crate::policy::LimitPolicy;
use crate::policy::parse_network;

const LONGEST_REASON: usize = 200;
const LONGEST_ENTRY_SHOWN: usize = 60;
const MAX_LOGGED: usize = 10;
const MAX_LISTED_OF_A_LIMIT: usize = 1000;
const A_NETWORK: &str = "an address or a network, such as \"192.0.2.7\" or \"2001:db8::/32\"";

/// The operator's first, and then each limit's; the newest first among each.
pub(super) fn list(query: &Fields, snapshot: &Snapshot) -> Outcome {
    query.allow(&["ip"])?;
    if let Some(client) = query.optional("ip", A_NETWORK, network_in)? {
        let bans = describe_covering(snapshot, client);
        return answer::ok(&json!({ "total": bans.len(), "bans": bans }));
    }
    let now = clock::now();
    let mut networks = snapshot.bans.networks.live(now);
    networks.sort_by_key(|(_, ban)| Reverse(ban.changed_at));
    let mut bans: Vec<_> = networks.iter().map(|(id, ban)| describe_network(id, ban)).collect();
    let mut total = bans.len();
    for (id, limit) in snapshot.policy.limits.iter().enumerate() {
        // A flood can earn a million, and only those that end last are kept.
        let mut last = BinaryHeap::new();
        each_of_limit(snapshot, limit, now, |key, until| {
            total += 1;
            last.push(Reverse((until, key.to_bits())));
            if last.len() > MAX_LISTED_OF_A_LIMIT {
                last.pop();
            }
        });
        let heaviest = snapshot.meters.heaviest(id, now);
        for Reverse((until, key)) in last.into_sorted_vec() {
            bans.push(describe_offender(snapshot, limit, Key::from_bits(key), until, &heaviest));
        }
    }
    answer::ok(&json!({ "bans": bans, "total": total }))
}

fn network_in(field: &Value) -> Option<IpNet> {
    parse_network(field.as_str()?.trim())
}

/// The operators' bans that shut out all of one of these.
pub(super) fn covering(snapshot: &Snapshot, clients: &[IpNet]) -> Vec<(IpNet, Ban)> {
    if !clients.iter().any(|client| snapshot.bans.covers_all_of(*client)) {
        return Vec::new();
    }
    let live = snapshot.bans.networks.live(clock::now()).into_iter();
    let live = live.filter_map(|(id, ban)| Some((parse_network(&id)?, ban)));
    live.filter(|(network, _)| clients.iter().any(|client| network.contains(client))).collect()
}

fn describe_covering(snapshot: &Snapshot, client: IpNet) -> Vec<Value> {
    let all = covering(snapshot, &[client]);
    all.iter().map(|(network, ban)| describe_network(&network.to_string(), ban)).collect()
}

pub(super) fn id_of(network: &str) -> String {
    network.replace('/', "-")
}

pub(super) fn count_of_limit(snapshot: &Snapshot, limit: &LimitPolicy) -> u64 {
    let mut count = 0;
    each_of_limit(snapshot, limit, clock::now(), |_, _| count += 1);
    count
}

/// Calls `visit` with each key that the limit has banned, and the end of its ban.
fn each_of_limit(
    snapshot: &Snapshot,
    limit: &LimitPolicy,
    now: Nanos,
    mut record: impl FnMut(Key, Nanos),
) {
    let limit = &limit.limit;
    match (&limit.ban, &limit.redis) {
        (None, _) => {}
        (Some(_), None) => limit.memory.each_ban(now, record),
        (Some(_), Some(_)) => {
            for (id, ban) in snapshot.bans.offenders(limit).live(now) {
                let own = id.split_once('~').filter(|(name, _)| *name == limit.name);
                own.and_then(|(_, key)| Key::from_hex(key)).inspect(|key| record(*key, ban.until));
            }
        }
    }
}

pub(super) fn add(body: &Fields, snapshot: &Snapshot) -> Outcome {
    body.allow(&["ip", "ips", "duration", "reason", "keep_longer", "dry_run"])?;
    let is_list = body.has("ips");
    let mut networks = if is_list { listed_networks(body)? } else { [one_network(body)?].into() };
    let wanted = "a length of time up to ten years, such as \"15min\" or \"1h\"";
    let duration = body.required("duration", wanted, |length| {
        parse_duration(length.as_str()?.trim()).filter(|length| *length > 0)
    })?;
    let reason = body.optional("reason", "a text of up to 200 characters", |reason| {
        reason.as_str().filter(|text| text.chars().count() <= LONGEST_REASON).map(String::from)
    })?;

    let (ledger, now) = (&snapshot.bans.networks, clock::now());
    let earlier = networks.iter().filter_map(|id| Some((id.clone(), ledger.get(id, now)?)));
    let keeps_longer = body.flag("keep_longer")?;
    let (kept, replaced): (Vec<_>, Vec<_>) =
        earlier.partition(|(_, ban)| keeps_longer && ban.until > now + duration);
    kept.iter().for_each(|(id, _)| _ = networks.remove(id));
    if body.flag("dry_run")? {
        let (total, kept, replaced) =
            (networks.len(), describe_all(&kept), describe_all(&replaced));
        return answer::ok(&json!({ "total": total, "kept": kept, "replaced": replaced }));
    }
    let Some(bans) = ledger.record_all(networks, now + duration, reason.as_deref(), now) else {
        let detail = format!(
            "{} networks are banned, and at most {MAX_BANNED_NETWORKS} can be; use `deny_ips` for more",
            ledger.count_live(now)
        );
        let field = if is_list { "ips" } else { "ip" };
        return Err(Problem::new(StatusCode::CONFLICT, detail).in_field(field));
    };
    snapshot.bans.enforce(now);
    if !bans.is_empty() {
        info!("admin: {} banned for {}s", in_short(&bans), whole_seconds(duration));
    }
    let shortened: Vec<_> =
        replaced.iter().filter(|(_, ban)| ban.until > now + duration).cloned().collect();
    if !shortened.is_empty() {
        info!("admin: {} no longer banned for as long as before", in_short(&shortened));
    }
    let mut made = match bans.iter().chain(&kept).next().filter(|_| !is_list) {
        Some((id, ban)) => describe_network(id, ban),
        None => json!({ "bans": describe_all(&bans), "total": bans.len() }),
    };
    for (name, some) in [("kept", kept), ("replaced", replaced)] {
        if !some.is_empty() {
            made[name] = describe_all(&some);
        }
    }
    Ok(answer::json(StatusCode::CREATED, &made))
}

fn one_network(body: &Fields) -> Result<String, Problem> {
    match body.required("ip", A_NETWORK, network_in)? {
        all if all.prefix_len() == 0 => Err(Problem::bad("ip", "this `ip` would ban every client")),
        network => Ok(network.trunc().to_string()),
    }
}

fn listed_networks(body: &Fields) -> Result<BTreeSet<String>, Problem> {
    if body.has("ip") {
        return Err(Problem::bad("ips", "give `ip` or `ips`, and not both"));
    }
    let wanted = format!("a list of 1 to {MAX_BANNED_NETWORKS} addresses or networks");
    let list = body.required("ips", &wanted, |list| {
        list.as_array().filter(|list| (1..=MAX_BANNED_NETWORKS).contains(&list.len())).cloned()
    })?;
    let read = |(entry, number): (&Value, usize)| {
        let fault = match network_in(entry) {
            Some(network) if network.prefix_len() > 0 => return Ok(network.trunc().to_string()),
            Some(_) => "would ban every client",
            None => "is no address or network",
        };
        let shown: String = entry.to_string().chars().take(LONGEST_ENTRY_SHOWN).collect();
        Err(Problem::bad("ips", format!("entry {number}, {shown}, {fault}; nobody was banned")))
    };
    list.iter().zip(1..).map(read).collect()
}

/// The subject and verb of a line in the log.
fn in_short(bans: &[(String, Ban)]) -> String {
    let named: Vec<_> = bans.iter().take(MAX_LOGGED).map(|(id, _)| id.as_str()).collect();
    match (named.join(", "), bans.len()) {
        (named, 1) => format!("{named} is"),
        (named, ..=MAX_LOGGED) => format!("{named} are"),
        (named, count) => format!("{named} and {} more are", count - MAX_LOGGED),
    }
}

pub(super) async fn lift(id: &str, counts: &Counts<'_>) -> Outcome {
    let unknown = || Problem::not_found("id", "no ban with this id is in force");
    let (bans, mut covered_by) = (&counts.snapshot.bans, Vec::new());
    if let Some((name, key)) = id.split_once('~') {
        let (limit, key) = counts.limit_named(name).zip(Key::from_hex(key)).ok_or_else(unknown)?;
        let is_listed = bans.offenders(&limit.limit).get(id, clock::now()).is_some();
        if !is_listed && counts.banned_until(limit, key).await?.is_none() {
            return Err(unknown());
        }
        counts.pardon(limit, key).await?;
    } else {
        let network: IpNet = parse_network(&id.replace('-', "/")).ok_or_else(unknown)?;
        if !bans.networks.lift(&network.trunc().to_string(), clock::now()) {
            let hint = match describe_covering(counts.snapshot, network).first() {
                Some(wider) => format!("it lies within the ban {}", wider["id"]),
                None => "a limit's ban goes by the `id` in the list of bans".into(),
            };
            return Err(Problem::not_found(
                "id",
                format!("no ban is on exactly {network}; {hint}"),
            ));
        }
        bans.enforce(clock::now());
        covered_by = describe_covering(counts.snapshot, network);
    }
    info!("admin: the ban {id} is lifted");
    answer::ok(&json!({ "id": id, "lifted": true, "covered_by": covered_by }))
}

fn describe_all(bans: &[(String, Ban)]) -> Value {
    bans.iter().map(|(network, ban)| describe_network(network, ban)).collect()
}

fn describe_network(network: &str, ban: &Ban) -> Value {
    json!({
        "id": id_of(network),
        "source": "operator",
        "ip": network,
        "reason": ban.note,
        "since": ban.changed_at / SECOND,
        "until": whole_seconds(ban.until),
    })
}

fn describe_offender(
    snapshot: &Snapshot,
    limit: &LimitPolicy,
    key: Key,
    until: Nanos,
    heaviest: &[Heavy],
) -> Value {
    let id = Bans::offender_id(&limit.limit, key);
    let known = snapshot.bans.offenders(&limit.limit).get(&id, clock::now());
    // Names do not outlive a restart, but a client that keeps trying is seen again.
    let seen = || Some(heaviest.iter().find(|heavy| heavy.key == key)?.label.text.clone());
    let is_on_address = limit.limit.ban.is_some_and(|ban| ban.scope == BanScope::Address);
    json!({
        "id": id,
        "source": "limit",
        "limit": limit.limit.name,
        "scope": if is_on_address { "address" } else { "key" },
        "since": known.as_ref().map(|ban| ban.changed_at / SECOND),
        "key": known.and_then(|ban| ban.note).or_else(seen),
        "until": whole_seconds(until),
    })
}
