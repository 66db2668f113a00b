//! Redis failing, and coming back.

use std::time::Duration;

use super::*;

#[tokio::test]
#[ignore = "needs redis-server"]
async fn it_starts_without_redis_and_each_limit_fails_its_own_way() {
    let (api, mut redis) = (Api::start().await, Redis::new(""));
    let more = "[limits.open]\nrate = '1/day'\non_store_failure = 'allow'\n[[routes]]\npath = '/open'\nlimits = ['open']
                [limits.shut]\nrate = '1/day'\non_store_failure = 'reject'\n[[routes]]\npath = '/shut'\nlimits = ['shut']";
    let gateway = Gateway::start(&config(
        &api,
        &format!("{}\nnodes = 3", redis.setting()),
        "rate = '7/day'",
        more,
    ))
    .await;
    assert_eq!(gateway.get("/").statuses(3).await, [200, 200, 429]);
    assert_eq!(gateway.get("/open").statuses(3).await, [200; 3]);
    let shut = gateway.get("/shut").await;
    assert_eq!((shut.status, shut.number("retry-after")), (503, 1));

    redis.launch().await;
    wait_until_up(&gateway, 1).await;
    assert_eq!(gateway.get("/shut").statuses(2).await, [200, 429]);
    assert_eq!(gateway.log().matches("is down").count(), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_flushed_script_or_a_restart_causes_no_error() {
    let ([gateway, _], _api, mut redis) = pair("rate = '100/day'", "").await;
    gateway.get("/").await;
    redis.ask::<()>("SCRIPT FLUSH");
    assert_eq!(gateway.get("/").await.number("x-ratelimit-remaining"), 98);
    assert!(!gateway.log().contains("is down"));

    redis.kill();
    gateway.wait_for_log("is down").await;
    assert_eq!(gateway.get("/").passes_at_once(10).await, 10);
    redis.launch().await;
    wait_until_up(&gateway, 2).await;
    assert_eq!(gateway.get("/").passes_at_once(10).await, 10);
    assert_eq!(gateway.get("/").await.number("x-ratelimit-remaining"), 79);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_reply_that_is_lost_is_not_charged_twice() {
    let (api, redis) = (Api::start().await, Redis::start("").await);
    let relay = Relay::start(&redis, Duration::ZERO).await;
    let text = config(&api, &relay.setting, "rate = '100/day'", "");
    let [gateway] = gateways(&text.replace("workers = 2", "workers = 1")).await;
    gateway.get("/").await;
    relay.lose_next_reply();
    assert_eq!(gateway.get("/").await.status, 200);
    wait_until_up(&gateway, 2).await;
    assert_eq!(gateway.get("/").await.number("x-ratelimit-remaining"), 97);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_frozen_redis_delays_one_request_and_frees_no_exhausted_key() {
    let (api, redis) = (Api::start().await, Redis::start("").await);
    let [gateway] = gateways(&config(
        &api,
        &format!("{}\ntimeout = '2s'", redis.setting()),
        "rate = '2/day'",
        "",
    ))
    .await;
    let client = |address| gateway.get("/").from(address);
    assert_eq!(client("192.0.2.1").statuses(2).await, [200, 200]);

    redis.signal(Signal::STOP);
    assert_eq!(client("192.0.2.2").await.status, 200);
    gateway.wait_for_log("is down").await;
    assert_eq!(client("192.0.2.2").statuses(40).await[..2], [200, 429]);
    assert_eq!(client("192.0.2.1").await.status, 429);

    redis.signal(Signal::CONT);
    wait_until_up(&gateway, 2).await;
    assert_eq!(client("192.0.2.3").statuses(3).await, [200, 200, 429]);
    assert_eq!((redis.keys("a").len(), gateway.log().matches("is down").count()), (3, 1));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_foreign_key_or_a_full_redis_locks_nobody_out() {
    let ([gateway, _], _api, redis) = pair("rate = '100/day'", USAGE).await;
    gateway.get("/").await;
    let key = &redis.keys("a")[0];
    for spoiling in [format!("LPUSH {key} x"), format!("SET {key} x"), format!("HSET {key} s x")] {
        redis.ask::<()>(&format!("DEL {key}"));
        redis.ask::<()>(&spoiling);
        assert_eq!(gateway.get("/").await.status, 200);
        eventually("it is charged afterwards", async || used(&gateway).await == Some(1)).await;
        assert_eq!(gateway.get("/").await.number("x-ratelimit-remaining"), 98);
        assert!(redis.ask::<i64>(&format!("TTL {key}")) > 0);
    }
    redis.ask::<()>("CONFIG SET maxmemory 1");
    assert_eq!(gateway.get("/").statuses(3).await, [200; 3]);
    gateway.wait_for_log("maxmemory").await;
    redis.ask::<()>("CONFIG SET maxmemory 0");
    wait_until_up(&gateway, 2).await;
    assert_eq!(gateway.get("/").await.number("x-ratelimit-remaining"), 94);
    assert_eq!(gateway.log().matches("is down").count(), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_killed_gateways_slots_come_back_and_a_live_ones_stay() {
    let more =
        "[limits.b]\nalgorithm = 'sliding_log'\nrate = '9/h'\ncount_statuses = [401]\nkey = 'path'
                [[routes]]\npath = '/b'\nlimits = ['a', 'b']";
    let ([doomed, alive], api, redis) = pair("algorithm = 'concurrency'\nmax = 2", more).await;
    let _survivor = alive.get("/b/1").header("X-Hold", 1).begin().await;
    api.wait_for(1).await;
    let _victim = doomed.get("/b/2").header("X-Hold", 1).begin().await;
    api.wait_for(2).await;
    doomed.signal(Signal::KILL);
    assert_eq!(alive.get("/").await.status, 429);
    assert!(redis.keys("*").iter().all(|key| redis.ask::<i64>(&format!("PTTL {key}")) > 0));

    eventually("the slot comes back", async || alive.get("/").await.status == 200).await;
    let (before, _second) = (api.count(), alive.get("/").header("X-Hold", 1).begin().await);
    api.wait_for(before + 1).await;
    assert_eq!(alive.get("/").await.status, 429);
}

/// Keeps requests coming during `fault`, and until both gateways count in `new_primary`.
async fn survive(setting: &str, new_primary: &Redis, fault: impl FnOnce()) {
    let api = Api::start().await;
    let fleet =
        gateways::<2>(&config(&api, setting, "rate = '1000000/day'\nkey = 'path'", "")).await;
    assert_eq!(passes(&fleet, "/", 8).await, 16);
    tokio::join!(async { assert_eq!(passes(&fleet, "/", 50).await, 100) }, async { fault() });
    let mut round = 0;
    eventually("counting is shared again", async || {
        round += 1;
        let target = format!("/{round}");
        assert_eq!(passes(&fleet, &target, 4).await, 8);
        new_primary.ask::<String>("INFO replication").contains("role:master")
            && fleet
                .iter()
                .all(|gateway| gateway.log().contains(&format!("{} is up", new_primary.port)))
            && fleet[0].get(&target).await.number("x-ratelimit-remaining") <= 1_000_000 - 8
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-sentinel"]
async fn a_sentinel_failover_under_load_causes_no_error() {
    let ([mut primary, replica, _sentinel], setting) = servers::watched_pair().await;
    survive(&setting, &replica, || primary.kill()).await;
}

#[tokio::test]
#[ignore = "needs redis-sentinel"]
async fn a_primary_that_is_demoted_with_its_sockets_open_is_left() {
    let ([primary, replica, sentinel], setting) = servers::watched_pair().await;
    survive(&setting, &replica, || {
        sentinel.ask::<()>("SENTINEL FAILOVER main");
        primary.ask::<()>("REPLICAOF 127.0.0.1 1");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn one_cluster_nodes_fault_leaves_the_others_keys_shared() {
    let (api, (nodes, setting)) = (Api::start().await, servers::cluster().await);
    let setting = format!("{setting}\non_failure = 'reject'");
    let [gateway] = gateways(&config(&api, &setting, "rate = '9/day'\nkey = 'path'", "")).await;
    wait_until_up(&gateway, 3).await;
    nodes[1].ask::<()>("CONFIG SET maxmemory 1");
    let mut served = 0;
    for number in 0..60 {
        served += usize::from(gateway.get(&format!("/{number}")).await.status == 200);
    }
    assert!((20..60).contains(&served));
    assert_eq!(served, nodes[0].keys("a").len() + nodes[2].keys("a").len());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_dead_primary_stops_the_whole_cluster_unless_redis_is_set_as_the_log_says() {
    let (api, (mut nodes, setting)) = (Api::start().await, servers::cluster().await);
    let setting = format!("{setting}\non_failure = 'reject'");
    let [gateway] = gateways(&config(&api, &setting, "rate = '999/s'\nkey = 'path'", "")).await;
    let served = async || {
        let each = (0..30).map(async |number| gateway.get(&format!("/{number}")).await.status);
        futures_util::future::join_all(each).await.iter().filter(|status| **status == 200).count()
    };
    nodes.remove(1).kill();
    nodes.iter().for_each(|node| node.ask("CONFIG SET cluster-node-timeout 2000"));
    eventually("no key is served", async || served().await == 0).await;
    gateway.wait_for_log("cluster-require-full-coverage no").await;
    nodes.iter().for_each(|node| node.ask("CONFIG SET cluster-require-full-coverage no"));
    eventually("the others' keys are served", async || (15..30).contains(&served().await)).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_connection_that_redis_closed_for_idleness_is_no_outage() {
    let (api, redis) = (Api::start().await, Redis::start("timeout 1").await);
    let text = config(&api, &redis.setting(), "rate = '9/day'", "");
    let [gateway] = gateways(&text.replace("workers = 2", "workers = 1")).await;
    gateway.get("/").await;
    let has_worker = || redis.ask::<String>("CLIENT LIST").contains("cmd=evalsha");
    eventually("it is closed", async || !has_worker()).await;
    assert_eq!(gateway.get("/").await.number("x-ratelimit-remaining"), 7);
    assert!(!gateway.log().contains("is down"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_damaged_field_harms_no_other_key() {
    let limit = "algorithm = 'sliding_log'\nrate = '99/day'\nban = { after = 9, duration = '1h' }";
    let ([gateway, _], _api, redis) = pair(limit, "").await;
    gateway.get("/").statuses(2).await;
    let key = &redis.keys("a")[0];
    for damage in [format!("HDEL {key} 1"), format!("HSET {key} 2 x"), format!("HSET {key} b x")] {
        redis.ask::<()>(&damage);
        assert_eq!(gateway.get("/").statuses(2).await, [200; 2]);
    }
    assert!(!gateway.log().contains("is down"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lifted_ban_stays_lifted_in_an_outage() {
    let ([gateway, _], _api, mut redis) =
        pair("rate = '2/day'\nban = { after = 1, duration = '9h' }", "").await;
    assert_eq!(gateway.get("/").statuses(3).await, [200, 200, 429]);
    redis.ask::<()>("FLUSHALL");
    eventually("it is lifted", async || gateway.get("/").await.status == 200).await;
    redis.kill();
    assert_eq!(gateway.get("/").await.status, 200);
}
