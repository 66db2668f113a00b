//! What gateways on one Redis tell each other of themselves.

use serde_json::json;

use super::*;
use crate::fleet::servers::cluster;

const SECRETS: [&str; 3] = ["0123456789", "reset-token-abcdefgh", "sesame"];

fn text(redis: &str, more: &str) -> String {
    config(&format!(
        "[limits]\na = {{ rate = '1/day', key = 'header:X-Key' }}\nb = {{ rate = '9/day', key = 'path' }}
         own = {{ rate = '1/day', store = 'memory' }}
         {NEEDS_NOTHING}limits = ['a', 'b']\n{NEEDS_NOTHING}path = '/own'\nlimits = ['own']\n{}{more}",
        in_redis(redis)
    ))
}

/// The other gateway's entry, once its report has so many refusals.
async fn peer_with(gateway: &Gateway, refusals: u64) -> Value {
    let peer = async || gateway.ask("GET", "fleet?history=true").await["gateways"][0].take();
    eventually("its report arrives", async || {
        peer().await["report"]["status"]["refusals"] == refusals
    })
    .await;
    peer().await
}

async fn be_refused(gateway: &Gateway) {
    let call = gateway.get("/reset-token-abcdefgh").from("192.0.2.7");
    assert_eq!(call.header("X-Key", "sk_live_0123456789").statuses(3).await, [200, 429, 429]);
}

fn stored(redis: &Redis) -> String {
    let keys: Vec<String> = redis.ask("KEYS *reports*");
    assert!(!keys.is_empty());
    let of_key = |key: &String| {
        assert!(key.starts_with("sluicegate:v1:@{reports}:"));
        assert!((1..=30).contains(&redis.ask::<i64>(&format!("TTL {key}"))));
        redis.ask::<Vec<Vec<u8>>>(&format!("HGETALL {key}")).concat()
    };
    String::from_utf8_lossy(&keys.iter().flat_map(of_key).collect::<Vec<_>>()).into()
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_report_expires_and_has_no_secret_and_under_a_key_secret_no_client() {
    for more in ["", "key_secret = 'pepper'"] {
        let redis = Redis::start("").await;
        let text = text(&redis.setting(), more);
        let front = start_shared(&text.replace("[admin]", "[admin]\ntoken = 'sesame'")).await;
        let desk = start_shared(&text).await;
        be_refused(&front).await;
        let peer = peer_with(&desk, 2).await;
        let row = &peer["report"]["refusals"]["clients"][0];
        assert_eq!((&row["client"], &row["address"]), (&"sk_liv…".into(), &"192.0.2.7".into()));
        assert!(peer["silent"] == false && peer["samples"][0]["time_ms"].is_u64());
        let stored = stored(&redis);
        assert!(SECRETS.iter().all(|secret| !stored.contains(secret)), "{stored}");
        assert_eq!(["192.0.2", "sk_liv"].map(|it| stored.contains(it)), [more.is_empty(); 2]);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_client_that_another_gateway_refused_is_found_and_unblocked_in_a_cluster_too() {
    let (_nodes, setting) = cluster().await;
    let text = text(&setting, "");
    let without_admin = text.replace("[admin]\naddress = '127.0.0.1:0'", "");
    let (front, desk) = (start_shared(&without_admin).await, start_shared(&text).await);
    be_refused(&front).await;
    assert_eq!(front.get("/own").from("192.0.2.7").statuses(2).await, [200, 429]);
    peer_with(&desk, 3).await;

    let after = desk.unblock("192.0.2.7").await;
    assert!(
        after["cleared"][0].as_str().unwrap().contains("`a` for sk_liv… is used up"),
        "{after:#}"
    );
    let remains = after["reasons"][0]["detail"].as_str().unwrap();
    assert!(
        after["verdict"] == "at_risk"
            && remains.contains("`own`, which only that gateway can reset")
    );
    let call = front.get("/").header("X-Key", "sk_live_0123456789");
    eventually("it gets through", async || call.status().await == 200).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_report_of_version_1_is_read_and_a_damaged_or_missing_one_is_owned_up_to() {
    let redis = Redis::start("").await;
    redis.ask::<()>("HSET sluicegate:v1:@gateways 7 4102444800 8 4102444800 9 4102444800");
    let report = include_str!("../../fixtures/v1-report.json");
    let mut connection = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    for (id, report) in [(7, report), (8, "{\"status\": 1")] {
        let key = format!("sluicegate:v1:@{{reports}}:{id}");
        redis::cmd("HSET")
            .arg((key, "written", 1, "report", report))
            .exec(&mut connection)
            .unwrap();
    }
    let gateway = start_shared(&text(&redis.setting(), "")).await;
    let fleet = gateway.ask("GET", "fleet").await;
    let brief = |peer: &Value| {
        json!([peer["id"], peer["silent"], peer["report"]["refusals"]["clients"][0]["client"]])
    };
    let peers: Value = fleet["gateways"].as_array().unwrap().iter().map(brief).collect();
    assert_eq!(peers, json!([["7", true, "acme"], ["8", true, null], ["9", true, null]]));
}
