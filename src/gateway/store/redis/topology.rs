//! Finds which server has which keys, and brings servers that were down back into use.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Client, ConnectionAddr, ErrorKind, RedisResult, Value};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tracing::{error, info};

use super::dial::CONNECT_TIMEOUT;
use super::fleet::{Fleet, Map};
use super::node::{self, Node, in_time};
use super::op::SLOTS;
use crate::config::RedisLayout;
use crate::gateway::clock;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const FIRST_BACK_OFF: Duration = Duration::from_millis(50);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(1);
const REPAY_EVERY: Duration = Duration::from_millis(250);

pub(super) const UNKNOWN_MASTER: &str = "the sentinel does not know that `master`";

type Places = Vec<(RangeInclusive<u16>, String, u16)>;

/// Keeps the fleet's map and its servers' breakers up to date, for as long as it runs.
pub(super) async fn follow(fleet: Arc<Fleet>) {
    let mut finder = Finder { informant: None, turn: 0 };
    let mut nursed: HashMap<String, JoinSet<()>> = HashMap::new();
    loop {
        match finder.look(&fleet).await {
            Ok(map) => {
                if fleet.is_lost.swap(false, Relaxed) {
                    info!("Redis's servers are known again");
                }
                fleet.map.store(Arc::new(map));
            }
            Err(cause) if !fleet.is_lost.swap(true, Relaxed) => {
                let cause = fleet.mistake_in(&cause).unwrap_or_else(|| node::explain(&cause));
                error!("cannot learn which Redis server to use: {cause}");
            }
            Err(_) => {}
        }
        let map = fleet.map.load_full();
        nursed.retain(|name, _| map.iter().any(|(_, node)| node.name() == *name));
        for (_, node) in map.iter() {
            nursed.entry(node.name()).or_insert_with(|| {
                let mut task = JoinSet::new();
                task.spawn_local(nurse(fleet.clone(), node.clone()));
                task
            });
        }
        fleet.debts.drop_lapsed(clock::now());
        sleep(LOOK_EVERY).await;
    }
}

/// Probes a server whenever it is down, less and less often while it keeps failing.
async fn nurse(fleet: Arc<Fleet>, node: Arc<Node>) {
    let (mut back_off, mut tried_at) = (FIRST_BACK_OFF, Instant::now());
    let (mut repaid_at, mut told) = (Instant::now(), None);
    loop {
        if node.is_up() {
            if repaid_at.elapsed() >= REPAY_EVERY {
                fleet.repay(&node, None).await.ok();
                repaid_at = Instant::now();
            }
            if tried_at.elapsed() > 5 * LONGEST_BACK_OFF {
                back_off = FIRST_BACK_OFF;
            }
            sleep(FIRST_BACK_OFF).await;
            continue;
        }
        match revive(&fleet, &node).await {
            Ok(()) => {
                told = None;
                node.note_up();
            }
            Err(cause) => {
                // A wrong setting that shows during an outage gets a line of its own.
                let mistake = fleet.mistake_in(&cause);
                match &mistake {
                    Some(mistake) if !node.is_reported_down() => node.note_down_for(mistake),
                    Some(new) if told != mistake => error!("Redis at {}: {new}", node.name()),
                    _ => node.note_down(&cause),
                }
                told = mistake.or(told);
            }
        }
        tried_at = Instant::now();
        sleep(back_off.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
        back_off = LONGEST_BACK_OFF.min(back_off * 2);
    }
}

/// Debts go first, or the first requests would find room that has been used.
async fn revive(fleet: &Fleet, node: &Arc<Node>) -> RedisResult<()> {
    let map = fleet.map.load_full();
    let own = map.iter().find(|(_, known)| Arc::ptr_eq(known, node));
    let (slots, _) = own.ok_or((ErrorKind::Client, "it no longer has any keys"))?;
    let connection = in_time(fleet.probe(node, slots)).await?;
    fleet.repay(node, Some(connection)).await
}

/// Asks one sentinel or cluster member, and moves on to another when that one fails.
struct Finder {
    informant: Option<(MultiplexedConnection, Arc<Node>)>,
    turn: usize,
}

impl Finder {
    async fn look(&mut self, fleet: &Fleet) -> RedisResult<Map> {
        let known = fleet.map.load_full();
        let mut informants = fleet.seeds.clone();
        match fleet.settings.layout {
            RedisLayout::Single => return Ok(known.to_vec()),
            RedisLayout::Cluster => informants.extend(known.iter().map(|(_, node)| node.clone())),
            RedisLayout::Sentinel { .. } => {}
        }
        let mut failure = node::timed_out();
        for _ in 0..informants.len() {
            let next = &informants[self.turn % informants.len()];
            match timeout(CONNECT_TIMEOUT / 2, self.ask(fleet, next, &known)).await {
                Ok(Ok(map)) => return Ok(map),
                Ok(Err(cause)) => failure = cause,
                Err(_) => {}
            }
            (self.informant, self.turn) = (None, self.turn + 1);
        }
        Err(failure)
    }

    async fn ask(&mut self, fleet: &Fleet, next: &Arc<Node>, known: &Map) -> RedisResult<Map> {
        let (connection, informant) = match &mut self.informant {
            Some(informant) => informant,
            none => none.insert((next.connect().await?, next.clone())),
        };
        ask(fleet, informant, connection, known).await
    }
}

/// The map as a sentinel or a cluster member has it. Servers that are `known` stay the same.
pub(super) async fn ask(
    fleet: &Fleet,
    informant: &Node,
    connection: &mut MultiplexedConnection,
    known: &Map,
) -> RedisResult<Map> {
    let places = match &fleet.settings.layout {
        RedisLayout::Sentinel { master } => primary(connection, master).await?,
        _ => cluster_slots(connection).await?,
    };
    let mut map = Map::new();
    for (slots, host, port) in places {
        let client = fleet.client_at(&informant.client, host, port)?;
        let address = client.get_connection_info().addr().to_string();
        let same = known.iter().chain(&map).find(|(_, node)| node.name() == address);
        let new = || Arc::new(Node::new(client, fleet.tls_names()));
        map.push((slots, same.map_or_else(new, |(_, node)| node.clone())));
    }
    map.sort_by_key(|(slots, _)| *slots.start());
    Ok(map)
}

async fn primary(sentinel: &mut MultiplexedConnection, master: &str) -> RedisResult<Places> {
    let mut question = redis::cmd("SENTINEL");
    let found: Option<(String, u16)> =
        question.arg("GET-MASTER-ADDR-BY-NAME").arg(master).query_async(sentinel).await?;
    let (host, port) = found.ok_or((ErrorKind::Client, UNKNOWN_MASTER))?;
    Ok(vec![(0..=SLOTS - 1, host, port)])
}

async fn cluster_slots(member: &mut MultiplexedConnection) -> RedisResult<Places> {
    let mut question = redis::cmd("CLUSTER");
    let ranges: Vec<Vec<Value>> = question.arg("SLOTS").query_async(member).await?;
    let place = |range: &Vec<Value>| {
        let number = |value: &Value| redis::from_redis_value_ref::<u16>(value).ok();
        let [first, last, Value::Array(primary), ..] = &range[..] else { return None };
        let host: Option<String> = redis::from_redis_value_ref(primary.first()?).ok()?;
        Some((number(first)?..=number(last)?, host.unwrap_or_default(), number(primary.get(1)?)?))
    };
    let places: Option<Places> = ranges.iter().map(place).collect();
    let places = places.filter(|places| !places.is_empty());
    Ok(places.ok_or((ErrorKind::Client, "the cluster has no slots assigned"))?)
}

impl Fleet {
    /// The hosts that the file names with `rediss://`.
    fn tls_names(&self) -> Vec<String> {
        let name = |seed: &Arc<Node>| match seed.client.get_connection_info().addr() {
            ConnectionAddr::TcpTls { host, .. } => Some(host.clone()),
            _ => None,
        };
        let mut names: Vec<_> = self.seeds.iter().filter_map(name).collect();
        names.dedup();
        names
    }

    /// A server that `informant` has named. It is reached as the informant was, with or without TLS.
    fn client_at(&self, informant: &Client, host: String, port: u16) -> RedisResult<Client> {
        let mut info = informant.get_connection_info().clone();
        let mut address = info.addr().clone();
        match &mut address {
            ConnectionAddr::Tcp(old_host, old_port)
            | ConnectionAddr::TcpTls { host: old_host, port: old_port, .. } => {
                *old_port = port;
                // A member that does not know its own address leaves it empty.
                if !host.is_empty() {
                    *old_host = host;
                }
            }
            _ => address = ConnectionAddr::Tcp(host, port),
        }
        if matches!(self.settings.layout, RedisLayout::Sentinel { .. }) {
            info = info
                .set_redis_settings(self.settings.log_in(redis::RedisConnectionInfo::default()));
        }
        Client::open(info.set_addr(address))
    }
}
