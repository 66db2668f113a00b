//! Gateways that keep each other's counts, through a real Redis.

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;
use crate::fleet::relay::Relay;
use crate::fleet::servers::cluster;

async fn three(config: &str) -> [Gateway; 3] {
    [Gateway::start(config).await, Gateway::start(config).await, Gateway::start(config).await]
}

async fn id_of(gateway: &Gateway) -> String {
    gateway.ask("GET", "status").await["usage"]["gateway"].as_str().unwrap().into()
}

/// Every request is waited for. A gateway that is restarting refuses some, which is no matter.
async fn load(addresses: &Mutex<[SocketAddr; 3]>, is_over: &Cell<bool>) {
    let client = async |number: usize| {
        while !is_over.get() {
            let (address, key) = (addresses.lock()[number % 3], ["acme", "bo"][number % 2]);
            let request = format!(
                "GET / HTTP/1.1\r\nHost: a\r\nX-Api-Key: {key}\r\nConnection: close\r\n\r\n"
            );
            if let Ok(mut stream) = TcpStream::connect(address).await {
                stream.write_all(request.as_bytes()).await.ok();
                stream.read_to_end(&mut Vec::new()).await.ok();
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    futures_util::future::join_all((0..6).map(client)).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn three_gateways_under_load_equal_the_upstream_through_reloads_restarts_and_outages() {
    let (api, mut redis) = (Api::start().await, Redis::start("").await);
    let relay = Relay::start(&redis, Duration::ZERO).await;
    let config = in_fleet(&api, &relay.setting);
    let mut gateways = three(&config).await;
    let addresses = Mutex::new(gateways.each_ref().map(|gateway| gateway.address));
    let is_over = Cell::new(false);
    let faults = async {
        let more_load = async || api.wait_for(api.count() + 150).await;
        let restart = async |gateways: &mut [Gateway; 3], at: usize| {
            // Its port may be another test's as soon as it is free.
            addresses.lock()[at] = gateways[(at + 1) % 3].address;
            gateways[at].restart().await;
            addresses.lock()[at] = gateways[at].address;
            more_load().await;
        };
        more_load().await;
        assert!(gateways[0].reload(&config).await);
        assert!(gateways[1].reload(&config.replace("'10s'", "'9s'")).await);
        restart(&mut gateways, 2).await;
        redis.ask::<()>("SAVE");

        relay.lose_next_reply_to(b"size");
        eventually("a batch's reply is lost", async || relay.has_lost_it()).await;
        more_load().await;
        gateways[0].whole_usage("").await;

        redis.kill();
        assert_eq!(gateways[0].usage("").await["partial"], true);
        restart(&mut gateways, 1).await;
        // From the older snapshot.
        redis.launch().await;
        gateways[2].whole_usage("").await;

        redis.kill();
        restart(&mut gateways, 0).await;
        std::fs::remove_file(redis.folder.path("dump.rdb")).unwrap();
        redis.launch().await;
        more_load().await;
        is_over.set(true);
    };
    tokio::join!(faults, load(&addresses, &is_over));
    for gateway in &gateways {
        assert_eq!(gateway.served().await, seen_by(&api));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn on_a_cluster_a_whole_report_has_the_request_of_a_moment_ago() {
    let (api, (_nodes, setting)) = (Api::start().await, cluster().await);
    let gateways = three(&in_fleet(&api, &setting)).await;
    for at in 0..6 {
        gateways[at % 3].by("acme", "/").await;
        assert_eq!(gateways[(at + 1) % 3].served().await, seen_by(&api));
    }
    gateways[0].by("bo", "/").await;
    let command = gateways[1].folder.run(&["usage", "--from", "2000-01-01"]);
    assert_eq!((command.code, &*command.stderr), (0, ""));
    assert_eq!(requests_in(&command.stdout.parse::<Value>().unwrap()["consumers"]), seen_by(&api));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_fresh_disk_gets_the_history_of_a_gateway_that_is_gone_and_a_copy_doubles_nothing() {
    let (api, redis) = (Api::start().await, Redis::start("").await);
    let config = in_fleet(&api, &redis.setting());
    let (mut gone, stays) = (Gateway::start(&config).await, Gateway::start(&config).await);
    gone.by("acme", "/").statuses(3).await;
    stays.by("bo", "/").statuses(2).await;
    gone.stop().await;
    assert_eq!(stays.served().await, seen_by(&api));
    redis.ask::<()>("FLUSHALL");

    let fresh = Gateway::start(&config).await;
    let folder = Folder::with_config(&config);
    std::fs::copy(gone.folder.path("usage.db"), folder.path("usage.db")).unwrap();
    let (copy, back) = (Gateway::start_in(&folder).await, Gateway::start_in(&gone.folder).await);
    let all = [stays, fresh, copy, back];
    for gateway in &all {
        gateway.by("acme", "/").await;
    }
    for gateway in &all {
        assert_eq!(gateway.served().await, seen_by(&api));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_killed_gateway_makes_reports_partial_until_it_is_back_or_is_dismissed() {
    let (api, redis) = (Api::start().await, Redis::start("").await);
    let [mut returns, mut gone, asked] = three(&in_fleet(&api, &redis.setting())).await;
    let mut ids = [id_of(&returns).await, id_of(&gone).await];
    returns.by("acme", "/").await;
    gone.by("bo", "/").await;
    assert_eq!(asked.served().await, seen_by(&api));
    returns.kill().await;
    gone.kill().await;
    let report = asked.usage("").await;
    let missing = report["missing"].as_array().unwrap().iter();
    let mut missing: Vec<_> = missing.map(|gap| gap["gateway"].as_str().unwrap()).collect();
    let path = format!("usage/gateways/{}", ids[1]);
    missing.sort();
    ids.sort();
    assert_eq!(missing, ids);
    assert_eq!(
        asked.ask("GET", "usage?from=2020-01-01&to=2020-02-01").await["partial"],
        Value::Null
    );
    let are_missing = async || asked.metrics().await.count("usage_missing_gateways") == 2;
    eventually("the metric has both", are_missing).await;

    let back = Gateway::start_in(&returns.folder).await;
    asked.ask("DELETE", &path).await;
    for gateway in [&asked, &back] {
        assert_eq!(gateway.served().await, seen_by(&api));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn counts_that_only_an_absent_file_has_are_said_to_be_missing() {
    let (api, redis) = (Api::start().await, Redis::start("").await);
    let config = in_fleet(&api, &redis.setting());
    let mut first = Gateway::start(&config).await;
    first.by("acme", "/").await;
    let id = id_of(&first).await;
    first.stop().await;
    for key in redis.ask::<Vec<String>>("KEYS *:batch:*") {
        redis.ask::<()>(&format!("DEL {key}"));
    }
    let second = Gateway::start(&config).await;
    assert_eq!(second.usage("").await["missing"][0]["gateway"], id);
    let _first = Gateway::start_in(&first.folder).await;
    assert_eq!(second.served().await, seen_by(&api));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_manuals_acl_is_enough_and_key_secret_keeps_names_from_redis() {
    let acl = format!("user gate on >sesame ~sluicegate:* {}", crate::fleet::COMMANDS);
    let (api, redis) = (Api::start().await, Redis::start(&acl).await);
    let login = format!("{}\nusername = 'gate'\npassword = 'sesame'", redis.setting());
    let config = in_fleet(&api, &format!("{login}\nkey_secret = 'millet'"));
    let (one, other) = (Gateway::start(&config).await, Gateway::start(&config).await);
    one.by("acme", "/").await;
    assert_eq!(other.served().await, seen_by(&api));
    let keys: Vec<String> = redis.ask("KEYS *usage*");
    assert!(keys.iter().any(|key| key.contains("batch")));
    for key in keys {
        let values: Vec<Vec<u8>> = redis.ask(&format!("HVALS {key}"));
        assert!(!String::from_utf8_lossy(&values.concat()).contains("acme"));
        assert!(redis.ask::<i64>(&format!("TTL {key}")) > 0);
    }

    let changed = config.replace("millet", "barley");
    assert!(one.reload(&changed).await);
    one.by("bo", "/").await;
    one.wait_for_write().await;
    assert!(other.reload(&changed).await);
    assert_eq!(other.served().await, seen_by(&api));
}
