//! Finds which server has which keys, and brings servers that were down back into use.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Client, ConnectionAddr, ErrorKind, RedisResult, Value};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tracing::{error, info};

use super::node::{self, CONNECT_TIMEOUT, Node};
use super::{Fleet, Op, SLOTS};
use crate::config::RedisLayout;
use crate::limit::Key;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const FIRST_BACK_OFF: Duration = Duration::from_millis(50);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(1);

/// Each server with the slots that it has. Without Cluster, one has them all.
pub(super) type Map = Vec<(RangeInclusive<u16>, Arc<Node>)>;

type Places = Vec<(RangeInclusive<u16>, String, u16)>;

/// Keeps the fleet's map and its servers' breakers up to date, for as long as it runs.
pub(super) async fn follow(fleet: Arc<Fleet>) {
    let mut finder = Finder { informant: None, turn: 0 };
    let mut nursed: HashMap<String, JoinSet<()>> = HashMap::new();
    let mut is_lost = false;
    loop {
        match finder.look(&fleet).await {
            Ok(map) => {
                if std::mem::take(&mut is_lost) {
                    info!("Redis's servers are known again");
                }
                fleet.map.store(Arc::new(map));
            }
            Err(cause) if !std::mem::replace(&mut is_lost, true) => {
                error!("cannot learn which Redis server to use: {}", node::explain(&cause));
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
        sleep(LOOK_EVERY).await;
    }
}

/// Probes a server whenever it is down, less and less often while it keeps failing.
async fn nurse(fleet: Arc<Fleet>, node: Arc<Node>) {
    let (mut back_off, mut tried_at) = (FIRST_BACK_OFF, Instant::now());
    loop {
        if node.is_up() {
            if tried_at.elapsed() > 5 * LONGEST_BACK_OFF {
                back_off = FIRST_BACK_OFF;
            }
            sleep(FIRST_BACK_OFF).await;
            continue;
        }
        match timeout(CONNECT_TIMEOUT, probe(&fleet, &node)).await {
            Ok(Ok(())) => node.note_up(),
            Ok(Err(cause)) => node.note_down(&cause),
            Err(_) => node.note_down(&node::timed_out()),
        }
        tried_at = Instant::now();
        sleep(back_off.mul_f32(0.5 + fastrand::f32() / 2.0)).await;
        back_off = LONGEST_BACK_OFF.min(back_off * 2);
    }
}

/// It writes, since a replica and a server out of memory both answer a ping.
async fn probe(fleet: &Fleet, node: &Arc<Node>) -> RedisResult<()> {
    let namespace: Arc<str> = format!("{}:probe:", fleet.settings.prefix).into();
    let candidates =
        (1..=16 * u64::from(SLOTS)).map(|n| Op::probe(namespace.clone(), Key::from_bits(n)));
    let map = fleet.map.load_full();
    let op =
        { candidates }.find(|op| fleet.node_in(&map, op).is_some_and(|own| Arc::ptr_eq(own, node)));
    let call = node::script_call(std::iter::once(op.as_slice()));
    let replies = node::run(&mut node::connect(node.client.clone()).await?, vec![call]).await?;
    replies.into_iter().try_for_each(|reply| reply.map(drop))
}

/// Asks one sentinel or cluster member, and moves on to another when that one fails.
struct Finder {
    informant: Option<(MultiplexedConnection, Client)>,
    turn: usize,
}

impl Finder {
    async fn look(&mut self, fleet: &Fleet) -> RedisResult<Map> {
        let known = fleet.map.load_full();
        let mut informants = fleet.seeds.clone();
        match fleet.settings.layout {
            RedisLayout::Single => return Ok(known.to_vec()),
            RedisLayout::Cluster => {
                informants.extend(known.iter().map(|(_, node)| node.client.clone()))
            }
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

    async fn ask(&mut self, fleet: &Fleet, next: &Client, known: &Map) -> RedisResult<Map> {
        let (connection, client) = match &mut self.informant {
            Some(informant) => informant,
            none => none.insert((node::connect(next.clone()).await?, next.clone())),
        };
        let places = match &fleet.settings.layout {
            RedisLayout::Sentinel { master } => primary(connection, master).await?,
            _ => cluster_slots(connection).await?,
        };
        let mut map = Map::new();
        for (slots, host, port) in places {
            let client = fleet.client_at(client, host, port)?;
            let address = |client: &Client| client.get_connection_info().addr().to_string();
            let same = known.iter().chain(&map).find(|(_, node)| node.name() == address(&client));
            let node = same.map_or_else(|| Arc::new(Node::new(client)), |(_, node)| node.clone());
            map.push((slots, node));
        }
        map.sort_by_key(|(slots, _)| *slots.start());
        Ok(map)
    }
}

async fn primary(sentinel: &mut MultiplexedConnection, master: &str) -> RedisResult<Places> {
    let mut question = redis::cmd("SENTINEL");
    let found: Option<(String, u16)> =
        question.arg("GET-MASTER-ADDR-BY-NAME").arg(master).query_async(sentinel).await?;
    let (host, port) = found.ok_or((ErrorKind::Client, "no sentinel knows that `master`"))?;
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
