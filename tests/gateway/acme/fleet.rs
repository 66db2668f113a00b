//! Gateways that share certificates through a real Redis.

use std::collections::HashMap;

use super::*;
use crate::fleet::COMMANDS;
use crate::fleet::servers::{Redis, cluster};

const SECRET: &str = "0123456789abcdef0123456789abcdef";

fn shared(pebble: &Pebble, hosts: &[&str], redis: &str) -> String {
    pebble.config(
        hosts,
        &format!("secret = '{SECRET}'\n{TLS}{LISTENER}[redis]\n{redis}\ntimeout = '10s'"),
    )
}

/// Their only name is one that the CA refuses, without making an order.
async fn gateways<const N: usize>(pebble: &Pebble, redis: &str) -> [Gateway; N] {
    let mut all = Vec::new();
    for _ in 0..N {
        all.push(Gateway::start(&shared(pebble, &["blocked.test"], redis)).await);
    }
    all.try_into().ok().unwrap()
}

async fn orders_once(redis: &str, listener: usize) -> (Pebble, [Gateway; 3]) {
    let pebble = Pebble::start().await;
    let all: [_; 3] = gateways(&pebble, redis).await;
    let (used, unused) =
        if listener == 0 { (&pebble.tls, &pebble.http) } else { (&pebble.http, &pebble.tls) };
    // Each of the CA's three connections goes to another gateway.
    used.pass_to(&all.each_ref().map(|gateway| gateway.addresses()[listener]));
    unused.pass_to(&[]);
    let text = shared(&pebble, &["a.test", "b.test"], redis);
    futures_util::future::join_all(all.iter().map(|gateway| gateway.reload(&text))).await;
    for name in ["a.test", "b.test"] {
        let first = pebble.wait_for(&all[0], name).await;
        for gateway in &all[1..] {
            assert_eq!(pebble.wait_for(gateway, name).await, first);
        }
    }
    assert_eq!((pebble.accounts(), pebble.issued(), pebble.orders()), (1, 2, 2 * (listener + 1)));
    (pebble, all)
}

#[tokio::test]
#[ignore = "needs pebble and redis-server"]
async fn a_fleet_orders_once_and_redis_can_neither_read_nor_lose_the_keys() {
    let redis = Redis::start(&format!("user gate on >sesame ~sluicegate:* {COMMANDS}")).await;
    let setting = format!("{}\nusername = 'gate'\npassword = 'sesame'", redis.setting());
    let (pebble, all) = orders_once(&setting, 0).await;
    let hash = || {
        redis
            .keys("@acme")
            .pop()
            .map(|key| redis.ask::<HashMap<String, Vec<u8>>>(&format!("HGETALL {key}")))
    };
    let stored = hash().unwrap();
    assert!(stored.contains_key("record:a.test") && stored.contains_key("record:_account"));
    assert!(stored.values().all(|value| !String::from_utf8_lossy(value).contains("\"key\"")));

    redis.ask::<()>("FLUSHALL");
    let is_whole = |it: HashMap<String, _>| {
        it.keys().filter(|field| field.starts_with("record:")).count() == 3
    };
    eventually("it is written back", async || hash().is_some_and(is_whole)).await;
    let first = pebble.served(&all[0], "a.test").await;
    drop(all);
    // With an empty disk, and from its first connection on.
    let newcomer = Gateway::start(&shared(&pebble, &["a.test"], &setting)).await;
    assert_eq!((pebble.served(&newcomer, "a.test").await, pebble.orders()), (first, 2));
}

#[tokio::test]
#[ignore = "needs pebble and redis-server"]
async fn any_gateway_answers_over_http_and_on_a_cluster() {
    let (_nodes, setting) = cluster().await;
    orders_once(&setting, 1).await;
}

#[tokio::test]
#[ignore = "needs pebble and redis-server"]
async fn another_gateway_takes_over_from_an_orderer_that_dies() {
    let (pebble, redis) = (Pebble::start().await, Redis::start("").await);
    let text = shared(&pebble, &["a.test"], &redis.setting());
    let orderer = Gateway::start(&text).await;
    eventually("the CA asks", async || !pebble.tls.seen().is_empty()).await;
    let other = Gateway::start(&text).await;
    assert_eq!(pebble.orders(), 1);
    drop(orderer);
    pebble.tls.pass_to(&[other.address]);
    pebble.wait_for(&other, "a.test").await;
    assert_eq!((pebble.accounts(), pebble.issued()), (1, 1));
}

#[tokio::test]
#[ignore = "needs pebble and redis-server"]
async fn a_fleet_backs_off_as_one() {
    let (pebble, redis) = (Pebble::start().await, Redis::start("").await);
    let [first, second] = gateways(&pebble, &redis.setting()).await;
    assert_eq!(
        wait_for_failure(&first, "blocked.test").await,
        wait_for_failure(&second, "blocked.test").await
    );
    assert!(!second.log().contains("ordering"));
}

#[tokio::test]
#[ignore = "needs pebble and redis-server"]
async fn without_redis_a_gateway_orders_alone_and_shares_afterwards() {
    let (pebble, mut redis) = (Pebble::start().await, Redis::new(""));
    let text = shared(&pebble, &["a.test"], &redis.setting());
    let gateway = pebble.gateway(&text).await;
    gateway.wait_for_log("certificates cannot be shared through Redis").await;
    let first = pebble.wait_for(&gateway, "a.test").await;
    redis.launch().await;
    let is_shared = |key: &String| redis.ask::<bool>(&format!("HEXISTS {key} record:a.test"));
    eventually("it is shared", async || redis.keys("@acme").iter().any(is_shared)).await;
    let other = Gateway::start(&text).await;
    assert_eq!((pebble.served(&other, "a.test").await, pebble.orders()), (Some(first), 1));
}

#[tokio::test]
#[ignore = "needs pebble and redis-server"]
async fn an_operator_ends_the_fleets_wait_through_any_gateway() {
    let (pebble, redis) = (Pebble::start().await, Redis::start("").await);
    [&pebble.tls, &pebble.http].into_iter().for_each(|way| way.pass_to(&[]));
    let text = shared(&pebble, &["a.test"], &redis.setting());
    let (first, second) = (Gateway::start(&text).await, Gateway::start(&text).await);
    wait_for_failure(&first, "a.test").await;
    assert!(seconds_until(&wait_for_failure(&second, "a.test").await["retries"]) > 60);

    pebble.tls.pass_to(&[first.address]);
    assert_eq!(second.api("GET", "certificates/retry").status().await, 405);
    assert_eq!(second.ask("POST", "certificates/retry").await["hosts"][0], "a.test");
    assert_eq!(pebble.wait_for(&first, "a.test").await, pebble.wait_for(&second, "a.test").await);
    assert_eq!(pebble.orders(), 3);
}
