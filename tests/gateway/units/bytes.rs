//! `unit = "bytes"`.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::*;
use crate::limits::clear_of_midnight;
use crate::proxy::kit::{Script, Steps, http2, websocket};

const QUOTA: &str = "unit = 'bytes'\nrate = '1MB/month'";
/// 100 KB take half a second at least.
const SLOW: &str = "unit = 'bytes'\nrate = '180KB/s'\nburst = '10KB'";
const HALF_A_SECOND: Duration = Duration::from_millis(500);

in_both_stores!(
    a_quota_counts_both_bodies_and_then_refuses,
    a_quota_is_charged_while_a_body_flows,
    a_tunnel_ends_with_its_quota,
    a_keys_connections_share_one_speed,
    a_dry_run_slows_nothing_and_reports,
);

fn serving(length: usize) -> String {
    format!(
        "[[routes]]\npath = '/file'\nrespond = {{ body = '{}' }}\nlimits = ['a']",
        "x".repeat(length)
    )
}

async fn a_quota_counts_both_bodies_and_then_refuses(store: Store) {
    clear_of_midnight().await;
    let api = Api::start().await;
    let gateway = store.gateway(&api.url, QUOTA, &serving(600_000)).await;
    assert_eq!(gateway.post("/", &"x".repeat(100_000)).await.body, "ok");
    wait_for_used(&gateway, 100_002).await;
    assert_eq!(logged_with_units(&gateway).await["units"]["bytes"], 100_002);
    for _ in 0..2 {
        assert_eq!(gateway.get("/file").await.body.len(), 600_000);
    }
    wait_for_used(&gateway, 1_000_000).await;
    let refusal = gateway.get("/").await;
    assert!(refusal.status == 429 && refusal.number("retry-after") > 50);
    assert_eq!(limit(&gateway).await["totals"]["units"], 1_300_002);
}

async fn a_quota_is_charged_while_a_body_flows(store: Store) {
    clear_of_midnight().await;
    let script = Script::start().await;
    let gateway = store.gateway(&script.url, &format!("{QUOTA}\ndirection = 'download'"), "").await;
    let mut client = gateway.post("/", "not counted").begin().await;
    let mut upstream = script.reply("HTTP/1.1 200 OK\r\nContent-Length: 9000000\r\n\r\n").await;
    client.head().await;
    let megabyte = vec![0; 1 << 20];
    tokio::join!(upstream.send(&megabyte), client.skip(1 << 20));
    eventually("others are refused", async || used(&gateway).await == 1_000_000).await;
    assert_eq!(gateway.get("/").await.status, 429);
    tokio::join!(upstream.send(&megabyte), client.skip(1 << 20));
    drop(client);
    assert_eq!(logged_with_units(&gateway).await["units"]["bytes"], 2 << 20);
}

async fn a_tunnel_ends_with_its_quota(store: Store) {
    clear_of_midnight().await;
    let script = Script::start().await;
    let gateway = store.gateway(&script.url, QUOTA, "").await;
    let mut client =
        gateway.get("/").header("Connection", "upgrade").header("Upgrade", "x").begin().await;
    let mut upstream =
        script.reply("HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n").await;
    client.head().await;
    tokio::join!(client.send(vec![0; 990_000]), upstream.skip(990_000));
    upstream.send(vec![b'x'; 50_000]).await;
    wait_for_used(&gateway, 1_000_000).await;
    upstream.0.write_all(b"more").await.ok();
    assert!(!client.rest().await.contains("more"));
    assert_eq!(gateway.get("/").await.status, 429);
}

async fn a_keys_connections_share_one_speed(store: Store) {
    let api = Api::start().await;
    let gateway = store.gateway(&api.url, SLOW, &serving(25_000)).await;
    let (upload, client) = ("y".repeat(25_000), http2::Client::connect(gateway.address).await);
    let began = Instant::now();
    let (downloads, over_http2, _) = tokio::join!(
        join_all([(); 2].map(|()| gateway.get("/file").into_future())),
        client.call(http2::request("GET", "/file")),
        gateway.post("/", &upload),
    );
    assert!(began.elapsed() >= HALF_A_SECOND);
    assert!(downloads.iter().chain([&over_http2]).all(|answer| answer.body == "x".repeat(25_000)));
    assert_eq!(api.last().body, upload);
    eventually("all is counted", async || limit(&gateway).await["totals"]["units"] == 100_002)
        .await;
}

async fn a_dry_run_slows_nothing_and_reports(store: Store) {
    let limit = "unit = 'bytes'\nrate = '1KB/day'\ndry_run = true";
    let gateway = store.gateway("http://127.0.0.1:1", limit, &serving(500_000)).await;
    for _ in 0..2 {
        assert_eq!(gateway.get("/file").await.body.len(), 500_000);
    }
    assert_eq!(super::limit(&gateway).await["totals"]["would_refuse"], 2);
}

#[tokio::test]
async fn a_tunnel_is_paced_in_both_directions() {
    let gateway = Store::Memory.gateway(&websocket::serve().await, SLOW, "").await;
    let mut client =
        websocket::Client::over(TcpStream::connect(gateway.address).await.unwrap()).await;
    let began = Instant::now();
    assert!(client.echoes(&"x".repeat(50_000)).await);
    assert!(began.elapsed() >= HALF_A_SECOND);
}

#[tokio::test]
async fn a_body_under_way_takes_up_a_new_rate_or_plan_at_a_reload() {
    let config = |rate, plan| {
        format!(
            "consumers.list = [{{ name = 'a', plan = '{plan}', keys = ['k'] }}]
             [limits.a]\nunit = 'bytes'\nkey = 'consumer'\nrate = '{rate}'\nplans.pro.rate = '1GB/s'\n{}",
            serving(100_000)
        )
    };
    for (rate, plan) in [("1GB/s", "free"), ("100/s", "pro")] {
        let gateway = Gateway::start(&config("100/s", "free")).await;
        let mut client = gateway.get("/file").header("X-Api-Key", "k").begin().await;
        client.head().await;
        assert!(gateway.reload(&config(rate, plan)).await);
        client.skip(100_000).await;
    }
}

#[tokio::test]
async fn a_paced_upload_is_not_taken_for_a_slow_upstream_or_a_stalled_client() {
    let api = Api::start().await;
    let gateway = Gateway::start(&format!(
        "server.body_timeout = '1s'\nupstreams.api = {{ servers = ['{}'], response_timeout = '1s' }}
         limits.a = {{ unit = 'bytes', rate = '1/2s', direction = 'upload' }}
         routes = {{ upstream = 'api', limits = 'a' }}",
        api.url
    ))
    .await;
    assert_eq!((gateway.post("/", "ab").await.status, api.last().body), (200, "ab".into()));
}

#[tokio::test]
async fn a_body_that_is_sent_again_is_counted_once() {
    clear_of_midnight().await;
    let script = Script::start().await;
    let gateway = Gateway::start(&format!(
        "server.workers = 1\n[limits.a]\n{QUOTA}\n[[routes]]\nupstream = '{}'\nlimits = 'a'
         [[routes]]\npath = '/usage'\nusage = true",
        script.url
    ))
    .await;
    let empty = "HTTP/1.1 204 None\r\n\r\n";
    let (_, mut kept) = tokio::join!(gateway.get("/"), script.reply(empty));
    let mut client = Call::new(gateway.address, "PUT", "/").body("12345").begin().await;
    kept.until("12345").await;
    drop(kept);
    let mut fresh = script.accept().await;
    fresh.until("\r\n\r\n12345").await;
    fresh.send(empty).await;
    assert_eq!((client.answer().await.status, used(&gateway).await), (204, 5));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn gateways_share_one_speed_and_keep_to_it_without_redis() {
    let (mut store, file) = (Store::redis().await, serving(50_000));
    let start = async || store.gateway("http://127.0.0.1:1", SLOW, &file).await;
    let gateways = [start().await, start().await];
    let began = Instant::now();
    join_all(gateways.iter().map(|gateway| gateway.get("/file").into_future())).await;
    assert!(began.elapsed() >= HALF_A_SECOND);

    let Store::Redis(redis) = &mut store else { unreachable!() };
    redis.kill();
    let began = Instant::now();
    assert_eq!(gateways[0].get("/file").statuses(2).await, [200; 2]);
    assert!(began.elapsed() >= HALF_A_SECOND);
}
