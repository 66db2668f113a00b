//! What passes while Redis is away is charged afterwards, once.

use std::time::Duration;

use super::*;
use crate::limits::{clear_of_midnight, unix_now};

const MONTHLY: &str = "algorithm = 'fixed_window'\nrate = '1000/month'";

async fn start(setting: &str, limit: &str) -> (Gateway, Api) {
    clear_of_midnight().await;
    let api = Api::start().await;
    let [gateway] = gateways(&config(&api, setting, limit, USAGE)).await;
    (gateway, api)
}

/// Waits for the count, and then long enough for a second charge to show.
async fn assert_charged(gateway: &Gateway, units: u64) {
    eventually("it is charged", async || used(gateway).await >= Some(units)).await;
    tokio::time::sleep(Duration::from_millis(600)).await;
    eventually("the figures are whole", async || {
        used(gateway).await.inspect(|used| assert_eq!(*used, units)).is_some()
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_passes_a_frozen_redis_is_charged_once_and_usage_is_partial_meanwhile() {
    for way in ["local", "allow"] {
        let redis = Redis::start("").await;
        let setting = format!("{}\ntimeout = '1s'\non_failure = '{way}'", redis.setting());
        let (gateway, _api) = start(&setting, MONTHLY).await;
        assert_eq!(gateway.get("/").passes_at_once(5).await, 5);
        redis.signal(Signal::STOP);
        assert_eq!(gateway.get("/").passes_at_once(20).await, 20);
        assert_eq!(gateway.get("/").statuses(35).await, [200; 35]);
        assert_eq!(gateway.get("/usage").await.json()["partial"], true);
        redis.signal(Signal::CONT);
        assert_charged(&gateway, 60).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_call_that_redis_runs_on_waking_charges_no_request_that_was_turned_away() {
    let redis = Redis::start("").await;
    let setting = format!("{}\ntimeout = '2s'\non_failure = 'reject'", redis.setting());
    let (gateway, _api) = start(&setting, MONTHLY).await;
    assert_eq!(gateway.get("/").passes_at_once(8).await, 8);
    redis.signal(Signal::STOP);
    assert_eq!(gateway.get("/").passes_at_once(8).await, 0);
    tokio::time::sleep(Duration::from_secs(2)).await;
    redis.signal(Signal::CONT);
    wait_until_up(&gateway, 2).await;
    assert_charged(&gateway, 8).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn every_algorithm_is_charged_for_what_passed_and_not_for_refusals() {
    for algorithm in ALGORITHMS {
        let mut redis = Redis::start("").await;
        let setting = format!("{}\nnodes = 3", redis.setting());
        let (gateway, _api) = start(&setting, &format!("{algorithm}\nrate = '30/day'")).await;
        gateway.get("/").statuses(3).await;
        redis.ask::<()>("SAVE");
        redis.kill();
        gateway.wait_for_log("is down").await;
        assert_eq!(gateway.get("/").passes_at_once(20).await, 9, "{algorithm}");
        redis.launch().await;
        assert_charged(&gateway, 12).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn statuses_and_reported_costs_are_charged_as_the_response_said() {
    let limit = format!("{MONTHLY}\ncount_statuses = '4xx'\ncost_header = 'Cost'");
    for way in ["local", "allow"] {
        let mut redis = Redis::start("").await;
        let setting = format!("{}\non_failure = '{way}'", redis.setting());
        let (gateway, api) = start(&setting, &limit).await;
        let costing = |cost| gateway.get("/").header("X-Status", 401).header("X-Reply-Cost", cost);
        let mut under_way = costing(100).header("X-Hold", 1).begin().await;
        api.wait_for(1).await;
        redis.kill();
        gateway.wait_for_log("is down").await;
        api.release();
        assert_eq!(under_way.answer().await.status, 401);
        assert_eq!(costing(8).statuses(2).await, [401; 2]);
        assert_eq!(gateway.get("/").statuses(3).await, [200; 3]);
        redis.launch().await;
        assert_charged(&gateway, 116).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_window_that_has_ended_leaves_the_next_one_whole() {
    let mut redis = Redis::new("");
    let (api, limit) = (Api::start().await, "algorithm = 'fixed_window'\nrate = '99/4s'");
    let gateway = Gateway::start(&config(&api, &redis.setting(), limit, USAGE)).await;
    gateway.get("/").statuses(20).await;
    let window = unix_now() / 4;
    eventually("the window ends", async || unix_now() / 4 > window).await;
    gateway.get("/").statuses(3).await;
    redis.launch().await;
    wait_until_up(&gateway, 1).await;
    let charged = used(&gateway).await.unwrap();
    assert!(charged == 3 || (charged < 3 && unix_now() / 4 > window + 1), "{charged}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_late_charge_whose_reply_is_lost_counts_once() {
    let mut redis = Redis::start("").await;
    let relay = Relay::start(&redis, Duration::ZERO).await;
    let (gateway, _api) = start(&relay.setting, MONTHLY).await;
    redis.kill();
    gateway.wait_for_log("is down").await;
    assert_eq!(gateway.get("/").statuses(7).await, [200; 7]);
    relay.lose_next_reply();
    redis.launch().await;
    wait_until_up(&gateway, 2).await;
    assert!(relay.has_lost_it());
    assert_charged(&gateway, 7).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_cluster_is_charged_for_each_key_of_a_request() {
    let (api, (nodes, setting)) = (Api::start().await, servers::cluster().await);
    let more =
        "[limits.b]\nrate = '9/day'\nkey = 'query:k'\n[[routes]]\npath = '/b'\nlimits = ['a', 'b']";
    let text = config(&api, &setting, "rate = '99/day'", &format!("{more}\n{USAGE}"));
    let [gateway] = gateways(&text).await;
    nodes.iter().for_each(|node| node.ask("CONFIG SET maxmemory 1"));
    for number in 0..30 {
        assert_eq!(gateway.get(&format!("/b?k={number}")).await.status, 200);
    }
    nodes.iter().for_each(|node| node.ask("CONFIG SET maxmemory 0"));
    wait_until_up(&gateway, 6).await;
    assert_charged(&gateway, 30).await;
    for number in 0..30 {
        let answer = gateway.get(&format!("/b?k={number}")).await;
        assert_eq!(answer.number("x-ratelimit-remaining"), 7);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_gateway_that_stops_charges_what_it_can_and_names_the_rest() {
    let (api, mut redis) = (Api::start().await, Redis::new(""));
    let text = config(&api, &redis.setting(), "rate = '99/day'", USAGE);
    let (mut early, mut late) = (Gateway::start(&text).await, Gateway::start(&text).await);
    early.get("/").statuses(2).await;
    late.get("/").statuses(5).await;
    early.stop().await;
    assert!(early.log().contains("never charged"));
    redis.launch().await;
    late.stop().await;
    assert_eq!(used(&Gateway::start(&text).await).await, Some(5));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_untouched_window_resets_at_its_end_in_either_store() {
    let redis = Redis::start("").await;
    for (store, rate) in [("memory", "month"), ("redis", "month"), ("redis", "day")] {
        let limit = format!(
            "algorithm = 'fixed_window'\nrate = '9/{rate}'\nstore = '{store}'
             [admin]\naddress = '127.0.0.1:0'"
        );
        let (gateway, _api) = start(&redis.setting(), &limit).await;
        let usage = gateway.get("/usage").await.json();
        let seen = gateway.ask("GET", "limits/a/keys/127.0.0.1").await;
        let end = gateway.get("/").await.number("x-ratelimit-reset");
        assert!(end.is_multiple_of(86_400) && end > unix_now());
        assert_eq!((&usage["limits"][0]["reset"], &seen["reset"]), (&end.into(), &end.into()));
    }
}
