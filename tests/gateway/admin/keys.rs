//! Looking at a key, setting it and forgetting it, in memory and in Redis.

use serde_json::json;

use super::*;
use crate::fleet::servers::cluster;

const KEY: &str = "limits/a/keys/192.0.2.1";
/// Windows of ten years do not end during a test.
const RATES: [&str; 5] = [
    "rate = '5/3650day'",
    "algorithm = 'leaky_bucket'\nrate = '5/3650day'\nburst = 5\nqueue = 0",
    "algorithm = 'fixed_window'\nrate = '5/3650day'",
    "algorithm = 'sliding_log'\nrate = '5/3650day'",
    "algorithm = 'sliding_counter'\nrate = '5/3650day'",
];

async fn assert_can_be_read_set_and_forgotten(gateway: &Gateway) {
    let (client, other) = (gateway.get("/").from("192.0.2.1"), gateway.get("/").from("192.0.2.2"));
    let unseen = gateway.ask("GET", KEY).await;
    assert_eq!((&unseen["limit"], &unseen["remaining"]), (&5.into(), &5.into()));
    other.statuses(5).await;
    client.status().await;
    let told = client.clone().await;
    let seen = gateway.ask("GET", KEY).await;
    assert_eq!(seen["remaining"], 3);
    assert!(seen["reset"].as_u64().unwrap().abs_diff(told.number("x-ratelimit-reset")) <= 30);

    let set = gateway.tell("PUT", KEY, json!({ "remaining": 1 })).await;
    assert_eq!((set.status, &set.json()["remaining"]), (200, &1.into()));
    assert_eq!(client.statuses(2).await, [200, 429]);
    gateway.tell("PUT", KEY, json!({ "remaining": 2 })).await;
    assert_eq!(client.statuses(3).await, [200, 200, 429]);

    assert_eq!(gateway.ask("DELETE", KEY).await["remaining"], 5);
    assert_eq!(client.statuses(6).await, [200, 200, 200, 200, 200, 429]);
    assert_eq!(other.status().await, 429);
}

#[tokio::test]
async fn every_algorithm_in_memory() {
    for rate in RATES {
        assert_can_be_read_set_and_forgotten(&Gateway::start(&limited(rate, "")).await).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn every_algorithm_in_redis() {
    let redis = Redis::start("").await;
    for rate in RATES {
        let gateway = start_shared(&limited(rate, &in_redis(&redis.setting()))).await;
        assert_can_be_read_set_and_forgotten(&gateway).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_key_and_a_ban_in_a_cluster() {
    let (_nodes, setting) = cluster().await;
    let config = limited(RATES[3], &in_redis(&setting));
    let (one, other) = (start_shared(&config).await, start_shared(&config).await);
    let is_up = async || one.ask("GET", "status").await["redis"]["up"] == true;
    eventually("every server is in use", is_up).await;
    assert_can_be_read_set_and_forgotten(&one).await;
    one.tell("POST", "bans", json!({ "ip": "192.0.2.9", "duration": "1h" })).await;
    eventually("the ban arrives", async || other.get("/").from("192.0.2.9").status().await == 403)
        .await;
}

async fn assert_slots_stay_with_their_requests(redis: &str) {
    let api = Api::start().await;
    let text = limited("algorithm = 'concurrency'\nmax = 2", redis);
    let gateway = Gateway::start(
        &text.replace("respond = { body = 'ok' }", &format!("upstream = '{}'", api.url)),
    )
    .await;
    if !redis.is_empty() {
        gateway.wait_for_log("limits are shared").await;
    }
    let mut held = gateway.get("/").from("192.0.2.1").header("X-Hold", 1).begin().await;
    api.wait_for(1).await;
    let seen = gateway.ask("GET", KEY).await;
    assert_eq!(
        (&seen["limit"], &seen["remaining"], &seen["reset"]),
        (&2.into(), &1.into(), &Value::Null)
    );
    assert_eq!(gateway.ask("DELETE", KEY).await["remaining"], 1);
    assert_names(&gateway.tell("PUT", KEY, json!({ "remaining": 2 })).await, 409, "remaining");
    api.release();
    held.answer().await;
    eventually("the slot is free", async || gateway.ask("GET", KEY).await["remaining"] == 2).await;
}

#[tokio::test]
async fn slots_in_memory_stay_with_their_requests() {
    assert_slots_stay_with_their_requests("").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn slots_in_redis_stay_with_their_requests() {
    let redis = Redis::start("").await;
    assert_slots_stay_with_their_requests(&in_redis(&redis.setting())).await;
}

async fn assert_waiter_is_let_through(gateway: Gateway) {
    let client = gateway.get("/").from("192.0.2.1");
    client.status().await;
    let mut waiter = client.begin().await;
    let depth = async || gateway.metrics().await.count("limit_queue_depth{limit='a'}");
    eventually("it waits", async || depth().await == 1).await;
    gateway.ask("DELETE", KEY).await;
    assert_eq!(waiter.answer().await.status, 200);
    let metrics = gateway.metrics().await;
    assert_eq!(metrics.count("limit_queue_wait_seconds_count{limit='a'}"), 1);
    assert_eq!(metrics.count("requests_queued_total{route='main'}"), 1);
    assert_eq!(depth().await, 0);
}

const QUEUE: &str = "algorithm = 'leaky_bucket'\nrate = '1/h'";

#[tokio::test]
async fn forgetting_a_key_in_memory_lets_its_waiter_through() {
    assert_waiter_is_let_through(Gateway::start(&limited(QUEUE, "name = 'main'")).await).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn forgetting_a_key_in_redis_lets_its_waiter_through() {
    let redis = Redis::start("").await;
    let more = format!("name = 'main'\n{}", in_redis(&redis.setting()));
    assert_waiter_is_let_through(start_shared(&limited(QUEUE, &more)).await).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_change_drops_this_gateways_lease_and_its_refusals_at_any_cost() {
    let redis = Redis::start("").await;
    let more = format!(
        "{NEEDS_NOTHING}path = '/big'\nlimits = ['a']\ncost = 50\n{}",
        in_redis(&redis.setting())
    );
    let gateway = start_shared(&limited("rate = '100/day'\nlease = 10", &more)).await;
    let (small, big) = (gateway.get("/").from("192.0.2.1"), gateway.get("/big").from("192.0.2.1"));
    small.status().await;
    gateway.tell("PUT", KEY, json!({ "remaining": 0 })).await;
    assert_eq!((small.status().await, big.status().await), (429, 429));
    gateway.ask("DELETE", KEY).await;
    assert_eq!((big.status().await, small.status().await), (200, 200));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn while_redis_is_away_this_gateway_still_forgets_and_says_so() {
    let mut redis = Redis::start("").await;
    let gateway = start_shared(&limited("rate = '1/day'", &in_redis(&redis.setting()))).await;
    redis.kill();
    gateway.wait_for_log("is down").await;
    let client = gateway.get("/").from("192.0.2.1");
    assert_eq!(client.statuses(2).await, [200, 429]);
    let metrics = gateway.metrics().await;
    assert_eq!(metrics.count("limit_refused_total{limit='a'}"), 1);
    assert_eq!(metrics.count("limit_units_spent_total{limit='a'}"), 1);
    assert_eq!(gateway.api("GET", KEY).status().await, 503);
    let partly = gateway.api("DELETE", KEY).await;
    assert!(partly.status == 503 && partly.body.contains("only this gateway"), "{partly:?}");
    assert_eq!(client.status().await, 200);
}

async fn assert_another_plans_rule_leaves_the_count(redis: &str) {
    let limit = "algorithm = 'fixed_window'\nrate = '5/3650day'\nkey = 'consumer'\nplans.fast = { rate = '9/s' }";
    let more = format!("[[consumers.list]]\nname = 'acme'\nkeys = ['k']\n{redis}");
    let gateway = Gateway::start(&limited(limit, &more)).await;
    if !redis.is_empty() {
        gateway.wait_for_log("limits are shared").await;
    }
    let reset = gateway.get("/").header("X-Api-Key", "k").await.number("x-ratelimit-reset");
    assert_eq!(gateway.ask("GET", "limits/a/keys/acme?plan=fast").await["limit"], 9);
    let after = gateway.ask("GET", "limits/a/keys/acme").await;
    assert!(after["remaining"] == 4 && after["reset"].as_u64().unwrap().abs_diff(reset) <= 30);
}

#[tokio::test]
async fn looking_under_another_plan_changes_nothing_in_memory() {
    assert_another_plans_rule_leaves_the_count("").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn looking_under_another_plan_changes_nothing_in_redis() {
    let redis = Redis::start("").await;
    assert_another_plans_rule_leaves_the_count(&in_redis(&redis.setting())).await;
}
