//! What each gateway allows while Redis is away.

use std::time::Duration;

use super::*;
use crate::limits::clear_of_midnight;

const ADMIN: &str = "[admin]\naddress = '127.0.0.1:0'";

async fn wait_until_seen(gateway: &Gateway, count: usize) {
    let sees = async || gateway.ask("GET", "status").await["redis"]["gateways"] == count;
    eventually("the gateways are counted", sees).await;
}

async fn fleet<const N: usize>(limit: &str, more: &str) -> ([Gateway; N], Api, Redis) {
    clear_of_midnight().await;
    let (api, redis) = (Api::start().await, Redis::start("").await);
    let fleet = gateways(&config(&api, &redis.setting(), limit, &format!("{more}\n{ADMIN}"))).await;
    for gateway in &fleet {
        wait_until_seen(gateway, N).await;
    }
    (fleet, api, redis)
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn each_gets_a_share_of_what_was_last_known_to_be_left() {
    for algorithm in ALGORITHMS {
        let limit = format!("{algorithm}\nrate = '30/day'\nkey = 'path'");
        let (fleet, _api, mut redis) = fleet::<3>(&limit, "").await;
        for (target, used) in [("/nearly", 29), ("/half", 15)] {
            for turn in 0..used {
                assert_eq!(fleet[turn % 3].get(target).await.status, 200);
            }
        }
        redis.kill();
        assert_eq!(passes(&fleet, "/nearly", 12).await, 3, "{algorithm}");
        assert_eq!(passes(&fleet, "/half", 12).await, 15, "{algorithm}");
        assert_eq!(passes(&fleet, "/unseen", 12).await, 30, "{algorithm}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_share_follows_the_plan_and_a_given_number_and_outlasts_a_reload() {
    let limit = "rate = '2/day'\nkey = 'header:X-Api-Key'\nplans.pro.rate = '50/day'";
    let more = "[[consumers.list]]\nname = 'acme'\nplan = 'pro'\nkeys = ['k']";
    let ([one, two], api, mut redis) = fleet(limit, more).await;
    let client = |gateway: &Gateway| gateway.get("/").header("X-Api-Key", "k");
    assert_eq!(client(&one).statuses(9).await, [200; 9]);
    assert_eq!(client(&two).await.status, 200);
    redis.kill();
    for (gateway, setting, share) in [(&one, "timeout = '9s'", 20), (&two, "nodes = 8", 5)] {
        let setting = format!("{}\n{setting}", redis.setting());
        assert!(gateway.reload(&config(&api, &setting, limit, more)).await);
        assert_eq!(client(gateway).passes_at_once(40).await, share);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn room_that_comes_back_during_the_outage_is_shared_too() {
    for algorithm in ALGORITHMS {
        let limit = format!("{algorithm}\nrate = '30/s'");
        let ([one, _two], _api, mut redis) = fleet(&limit, USAGE).await;
        one.get("/").statuses(28).await;
        redis.kill();
        eventually("half of the limit is back", async || {
            let usage = one.get("/usage").await.json();
            usage["partial"] == true && usage["limits"][0]["remaining"] == 15
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_second_outage_is_no_second_share() {
    let (fleet, _api, mut redis) = fleet::<2>("rate = '20/day'", "").await;
    for gateway in fleet.iter().cycle().take(10) {
        assert_eq!(gateway.get("/").await.status, 200);
    }
    for (outage, passing) in [(1, 10), (2, 0), (3, 0)] {
        redis.ask::<()>("SAVE");
        redis.kill();
        let knows = |gateway: &Gateway| gateway.log().matches("is down").count() == outage;
        eventually("Redis is down", async || fleet.iter().all(knows)).await;
        assert_eq!(passes(&fleet, "/", 20).await, passing);
        redis.launch().await;
        for gateway in &fleet {
            wait_until_up(gateway, outage + 1).await;
        }
        assert_eq!(passes(&fleet, "/", outage - 1).await, 0);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn slots_in_use_count_against_the_share_and_reach_redis_afterwards() {
    let ([one, two], api, mut redis) = fleet("algorithm = 'concurrency'\nmax = 4", USAGE).await;
    let _before = one.get("/").header("X-Hold", 1).begin().await;
    api.wait_for(1).await;
    redis.kill();
    let _during = one.get("/").header("X-Hold", 1).begin().await;
    api.wait_for(2).await;
    assert_eq!(one.get("/").await.status, 429);
    redis.launch().await;
    eventually("both are known", async || used(&two).await == Some(2)).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_gateway_that_stops_or_is_killed_gives_up_its_share() {
    let ([stays, mut stops, killed], _api, mut redis) = fleet("rate = '12/day'", "").await;
    stops.stop().await;
    assert_eq!(redis.ask::<usize>("HLEN sluicegate:v1:@gateways"), 2 + 1);
    killed.signal(Signal::KILL);
    wait_until_seen(&stays, 1).await;
    assert!(redis.ask::<i64>("PTTL sluicegate:v1:@gateways") > 0);
    redis.kill();
    assert_eq!(stays.get("/").passes_at_once(20).await, 12);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn gateways_of_version_1_are_counted_and_not_forgotten_with_redis() {
    let ([gateway], _api, mut redis) = fleet("rate = '12/day'", "").await;
    let fixture = include_str!("../../fixtures/v1-gateways.redis");
    fixture.lines().for_each(|command| redis.ask::<()>(command));
    wait_until_seen(&gateway, 3).await;
    redis.kill();
    redis.launch().await;
    eventually("it is back", async || redis.ask("EXISTS sluicegate:v1:@gateways")).await;
    tokio::time::sleep(Duration::from_millis(300)).await;
    redis.kill();
    assert_eq!(gateway.get("/").passes_at_once(20).await, 4);
}
