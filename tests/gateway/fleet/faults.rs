//! Redis failing, and coming back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;

async fn wait_until_up(gateway: &Gateway, times: usize) {
    eventually("Redis is up", async || gateway.log().matches("limits are shared").count() >= times)
        .await;
}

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
    assert_eq!(gateway.get("/").passes_at_once(10).await, 10);
    redis.launch().await;
    wait_until_up(&gateway, 2).await;
    assert_eq!(gateway.get("/").passes_at_once(10).await, 10);
    assert_eq!(gateway.get("/").await.number("x-ratelimit-remaining"), 89);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_reply_that_is_lost_is_not_charged_twice() {
    let (api, redis, loses_next) =
        (Api::start().await, Redis::start("").await, Arc::new(AtomicBool::new(false)));
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, port, loses) = (
        format!("url = 'redis://{}'", relay.local_addr().unwrap()),
        redis.port,
        loses_next.clone(),
    );
    tokio::spawn(async move {
        while let Ok((mut near, _)) = relay.accept().await {
            let (mut far, loses) =
                (TcpStream::connect(("127.0.0.1", port)).await.unwrap(), loses.clone());
            tokio::spawn(async move {
                let ((mut from_near, mut to_near), (mut from_far, mut to_far)) =
                    (near.split(), far.split());
                // Another connection polls for bans, and its replies are not the ones to lose.
                let is_doomed = AtomicBool::new(false);
                let calls = async {
                    let mut call = Vec::new();
                    while from_near.read_buf(&mut call).await? > 0 {
                        let is_script = call.windows(7).any(|word| word == b"EVALSHA");
                        is_doomed.fetch_or(is_script && loses.swap(false, Relaxed), Relaxed);
                        to_far.write_all(&std::mem::take(&mut call)).await?;
                    }
                    std::io::Result::Ok(())
                };
                let replies = async {
                    let mut reply = Vec::new();
                    while from_far.read_buf(&mut reply).await? > 0 && !is_doomed.load(Relaxed) {
                        to_near.write_all(&std::mem::take(&mut reply)).await?;
                    }
                    std::io::Result::Ok(())
                };
                tokio::select! { _ = replies => {}, _ = calls => {} }
            });
        }
    });
    let [gateway] =
        gateways(&config(&api, &url, "rate = '100/day'", "").replace("workers = 2", "workers = 1"))
            .await;
    gateway.get("/").await;
    loses_next.store(true, Relaxed);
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
    let ([gateway, _], _api, redis) = pair("rate = '100/day'", "").await;
    gateway.get("/").await;
    let key = &redis.keys("a")[0];
    for spoiling in [format!("LPUSH {key} x"), format!("SET {key} x"), format!("HSET {key} s x")] {
        redis.ask::<()>(&format!("DEL {key}"));
        redis.ask::<()>(&spoiling);
        assert_eq!(gateway.get("/").await.status, 200);
        assert_eq!(
            (
                gateway.get("/").await.number("x-ratelimit-remaining"),
                redis.ask::<i64>(&format!("TTL {key}")) > 0
            ),
            (99, true)
        );
    }
    redis.ask::<()>("CONFIG SET maxmemory 1");
    assert_eq!(gateway.get("/").statuses(3).await, [200; 3]);
    gateway.wait_for_log("maxmemory").await;
    redis.ask::<()>("CONFIG SET maxmemory 0");
    wait_until_up(&gateway, 2).await;
    assert_eq!(gateway.get("/").await.number("x-ratelimit-remaining"), 98);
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
