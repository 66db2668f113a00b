use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::*;

async fn ban(gateway: &Gateway, ip: &str, duration: &str) -> Value {
    let answer = gateway.tell("POST", "bans", json!({ "ip": ip, "duration": duration })).await;
    assert_eq!(answer.status, 201, "{answer:?}");
    answer.json()
}

async fn lift(gateway: &Gateway, ban: &Value) {
    gateway.ask("DELETE", &format!("bans/{}", ban["id"].as_str().unwrap())).await;
}

async fn status_of(gateway: &Gateway, client: &str) -> u16 {
    gateway.get("/").from(client).status().await
}

#[tokio::test]
async fn a_ban_holds_for_its_network_over_a_reload_until_it_is_lifted() {
    let text = config(&format!("{NEEDS_NOTHING}path_exact = '/'"));
    let gateway = Gateway::start(&text).await;
    let body = json!({ "ip": "192.0.2.77/24", "duration": "1h", "reason": "<b>scraper" });
    let made = gateway.tell("POST", "bans", body).await.json();
    assert_eq!((&made["ip"], &made["reason"]), (&"192.0.2.0/24".into(), &"<b>scraper".into()));
    assert_eq!(gateway.ask("GET", "bans").await["bans"], json!([made]));
    assert!(gateway.reload(&text).await);
    assert_eq!(status_of(&gateway, "192.0.2.1").await, 403);
    assert_eq!(status_of(&gateway, "::ffff:192.0.2.1").await, 403);
    assert_eq!(gateway.get("/no-route").from("192.0.2.1").status().await, 403);
    assert_eq!(status_of(&gateway, "192.0.3.1").await, 200);
    assert_eq!(gateway.metrics().await.count("banned_networks"), 1);
    lift(&gateway, &made).await;
    assert_eq!(status_of(&gateway, "192.0.2.1").await, 200);

    ban(&gateway, "2001:db8::/32", "1h").await;
    assert_eq!(status_of(&gateway, "2001:db8::1").await, 403);
    gateway.ask("DELETE", "bans/2001:db8::/32").await;
    assert_eq!(gateway.ask("GET", "bans").await["total"], 0);
}

#[tokio::test]
async fn a_second_ban_says_what_it_replaces_and_can_leave_a_longer_one_alone() {
    let gateway = Gateway::start(&config(NEEDS_NOTHING)).await;
    let long = json!({ "ip": "192.0.2.1", "duration": "30d", "reason": "fraud" });
    let long = gateway.tell("POST", "bans", long).await.json();
    for flag in ["keep_longer", "dry_run"] {
        let body = json!({ "ip": "192.0.2.1", "duration": "1h", flag: true });
        let answer = gateway.tell("POST", "bans", body).await.json();
        assert_eq!(answer[if flag == "dry_run" { "replaced" } else { "kept" }], json!([long]));
        assert_eq!(gateway.ask("GET", "bans").await["bans"], json!([long]));
    }
    let short = ban(&gateway, "192.0.2.1", "1h").await;
    assert_eq!((&short["replaced"], &short["reason"]), (&json!([long]), &"fraud".into()));
    gateway.wait_for_log("192.0.2.1/32 is no longer banned for as long").await;

    let wider = ban(&gateway, "192.0.2.0/24", "1h").await;
    assert_eq!(gateway.ask("DELETE", "bans/192.0.2.1").await["covered_by"], json!([wider]));
}

async fn ban_all(gateway: &Gateway, ips: impl Into<Value>) -> Answer {
    gateway
        .tell("POST", "bans", json!({ "ips": ips.into(), "duration": "1h", "reason": "bots" }))
        .await
}

/// Each is as long as an address can be.
fn many(count: u16) -> Vec<String> {
    (0..count).map(|host| format!("2001:0db8:aaaa:bbbb:cccc:dddd:eeee:{host:04x}/128")).collect()
}

#[tokio::test]
async fn a_list_is_banned_whole_or_not_at_all() {
    let gateway = Gateway::start(&config(NEEDS_NOTHING)).await;
    for bad in [json!("192.0.2.300"), json!("0.0.0.0/0"), json!(7)] {
        let answer = ban_all(&gateway, json!(["192.0.2.1", bad])).await;
        assert_names(&answer, 400, "ips");
        assert!(answer.json()["detail"].as_str().unwrap().starts_with(&format!("entry 2, {bad},")));
    }
    for no_list in [json!([]), json!("192.0.2.1"), many(10_001).into()] {
        assert_names(&ban_all(&gateway, no_list).await, 400, "ips");
    }
    assert_names(&ban_all(&gateway, many(12_000)).await, 413, "body");
    let both = json!({ "ip": "192.0.2.1", "ips": ["192.0.2.2"], "duration": "1h" });
    assert_names(&gateway.tell("POST", "bans", both).await, 400, "ips");
    assert_eq!(gateway.ask("GET", "bans").await["total"], 0);

    let made = ban_all(&gateway, json!(["192.0.2.1", "198.51.100.7/24", "198.51.100.0/24"])).await;
    assert_eq!((made.status, &made.json()["total"]), (201, &2.into()));
    assert_eq!(made.json(), gateway.ask("GET", "bans").await);
    gateway.wait_for_log("192.0.2.1/32, 198.51.100.0/24 are banned for 3600s").await;
    for (client, status) in [("192.0.2.1", 403), ("198.51.100.99", 403), ("192.0.2.2", 200)] {
        assert_eq!(status_of(&gateway, client).await, status);
    }
}

#[tokio::test]
async fn a_list_that_does_not_fit_bans_nobody_and_pushes_nobody_out() {
    let gateway = Gateway::start(&config(NEEDS_NOTHING)).await;
    let first = ban(&gateway, "192.0.2.1", "1min").await;
    assert_names(&ban_all(&gateway, many(10_000)).await, 409, "ips");
    assert_eq!(gateway.ask("GET", "bans").await["bans"], json!([first]));
    lift(&gateway, &first).await;
    // The second time replaces them, and so needs no room.
    for _ in 0..2 {
        assert_eq!(ban_all(&gateway, many(10_000)).await.json()["total"], 10_000);
    }
    gateway.wait_for_log("and 9990 more are banned").await;
    let one_more = json!({ "ip": "192.0.2.1", "duration": "1h" });
    assert_names(&gateway.tell("POST", "bans", one_more).await, 409, "ip");
    assert_eq!(status_of(&gateway, "2001:db8:aaaa:bbbb:cccc:dddd:eeee:270f").await, 403);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn through_redis_the_longest_list_reaches_every_gateway() {
    let redis = Redis::start("").await;
    let text = config(&format!("{NEEDS_NOTHING}{}", in_redis(&redis.setting())));
    let (one, other) = (start_shared(&text).await, start_shared(&text).await);
    for count in [3, 10_000] {
        assert_eq!(ban_all(&one, many(count)).await.status, 201);
        let banned = async || other.metrics().await.count("banned_networks");
        eventually("all arrive", async || banned().await == u64::from(count)).await;
    }
    let last = "2001:db8:aaaa:bbbb:cccc:dddd:eeee:270f";
    eventually("they hold", async || status_of(&other, last).await == 403).await;
}

#[tokio::test]
async fn a_ban_ends_by_itself_and_a_longer_one_round_it_does_not() {
    let gateway = Gateway::start(&config(NEEDS_NOTHING)).await;
    ban(&gateway, "198.51.100.0/24", "1h").await;
    ban(&gateway, "198.51.100.1", "50ms").await;
    ban(&gateway, "192.0.2.1", "50ms").await;
    eventually("it ends", async || status_of(&gateway, "192.0.2.1").await == 200).await;
    assert_eq!(status_of(&gateway, "198.51.100.1").await, 403);
    assert_eq!(gateway.ask("GET", "bans").await["total"], 1);
}

#[tokio::test]
async fn a_banned_address_is_closed_on_connecting_and_gets_403_on_an_open_connection() {
    let listeners = format!("{LISTENER}{LISTENER}tls = 'self-signed'");
    let text = format!("[admin]\naddress = '127.0.0.1:0'\n{NEEDS_NOTHING}{listeners}");
    let gateway = Gateway::start(&text).await;
    let mut open = gateway.get("/").begin().await;
    assert_eq!(open.answer().await.status, 200);
    ban(&gateway, "127.0.0.1", "1h").await;
    open.send(gateway.get("/").text()).await;
    assert_eq!(open.answer().await.status, 403);
    for address in gateway.addresses() {
        let mut new = Wire::connect(address).await;
        new.0.write_all(gateway.get("/").text().as_bytes()).await.ok();
        assert_eq!(new.rest().await, "");
    }
    assert_eq!(gateway.metrics().await.count("shield_actions_total{action='banned'}"), 2);
}

#[tokio::test]
async fn the_state_file_keeps_bans_over_a_restart() {
    let text = limited("rate = '1/day'\nban = { after = 1, duration = '1h' }", "");
    let mut gateway = Gateway::start(&text.replace("workers = 2", "state_file = 'state'")).await;
    let kept = ban(&gateway, "192.0.2.1", "1h").await;
    lift(&gateway, &ban(&gateway, "192.0.2.2", "1h").await).await;
    gateway.get("/").from("192.0.2.3").statuses(2).await;
    gateway.stop().await;

    let gateway = Gateway::start_in(&gateway.folder).await;
    let listed = gateway.ask("GET", "bans").await;
    assert_eq!(
        (&listed["total"], &listed["bans"][0], &listed["bans"][1]["key"]),
        (&2.into(), &kept, &Value::Null)
    );
    assert_eq!(status_of(&gateway, "192.0.2.1").await, 403);
    assert_eq!(status_of(&gateway, "192.0.2.2").await, 200);
    assert_eq!(status_of(&gateway, "192.0.2.3").await, 429);
    assert_eq!(gateway.ask("GET", "bans").await["bans"][1]["key"], "192.0.2.3");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn through_redis_a_ban_reaches_every_gateway_and_outlasts_its_loss() {
    let mut redis = Redis::start("").await;
    let text = config(&format!("{NEEDS_NOTHING}{}", in_redis(&redis.setting())));
    let (one, other) = (start_shared(&text).await, start_shared(&text).await);
    let made = ban(&one, "192.0.2.0/24", "1h").await;
    eventually("it arrives", async || status_of(&other, "192.0.2.1").await == 403).await;
    assert!(redis.ask::<i64>("TTL sluicegate:v1:@bans") > 3000);

    redis.kill();
    ban(&other, "198.51.100.1", "1h").await;
    redis.launch().await;
    let late = start_shared(&text.replace("[admin]\naddress = '127.0.0.1:0'", "")).await;
    for client in ["192.0.2.1", "198.51.100.1"] {
        eventually("it is put back", async || status_of(&late, client).await == 403).await;
    }
    lift(&other, &made).await;
    for gateway in [&one, &late] {
        eventually("it is lifted", async || status_of(gateway, "192.0.2.1").await == 200).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn bans_in_redis_of_version_1_are_read() {
    let redis = Redis::start("").await;
    let fixture = include_str!("../../fixtures/v1-bans.redis");
    fixture.lines().for_each(|command| redis.ask::<()>(command));
    let limit = "rate = '1/day'\nban = { after = 1, duration = '1h' }";
    let gateway = start_shared(&limited(limit, &in_redis(&redis.setting()))).await;
    eventually("they are read", async || gateway.ask("GET", "bans").await["total"] == 2).await;
    let bans = gateway.ask("GET", "bans").await["bans"].clone();
    assert_eq!((&bans[0]["reason"], &bans[1]["key"]), (&"scraper".into(), &"203.0.113.7".into()));
    assert_eq!(status_of(&gateway, "198.51.100.1").await, 403);

    // A gateway that understands `changes` reads only what that lists, and so misses this one.
    let unlisted =
        r#"{"changed_at":1,"until":4102444800000000000,"kept_until":4102444800000000000}"#;
    redis.ask::<()>(&format!("HSET sluicegate:v1:@bans 10.0.0.0/8 {unlisted}"));
    redis.ask::<()>(include_str!("../../fixtures/v1-bans-changes.redis").trim_end());
    eventually("it is read", async || gateway.ask("GET", "bans").await["total"] == 3).await;
    assert_eq!(status_of(&gateway, "192.0.2.1").await, 403);
    assert_eq!(status_of(&gateway, "10.0.0.1").await, 200);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn with_a_key_secret_redis_does_not_learn_whom_a_limit_banned() {
    let redis = Redis::start("").await;
    let more = format!("{}key_secret = 'pepper'", in_redis(&redis.setting()));
    let gateway = start_shared(&banning("address", &more)).await;
    gateway.get("/").from("192.0.2.1").statuses(3).await;
    let stored = || redis.ask::<Vec<String>>("HGETALL sluicegate:v1:@offenders").concat();
    eventually("the ban is shared", async || stored().contains("until")).await;
    assert!(!stored().contains("192.0.2"));
    assert_eq!(gateway.ask("GET", "bans").await["bans"][0]["key"], "192.0.2.1");
}

fn banning(scope: &str, more: &str) -> String {
    let ban = format!("ban = {{ after = 2, duration = '1h', scope = '{scope}' }}");
    limited(&format!("rate = '1/day'\nkey = 'header:X-Key'\n{ban}"), more)
}

/// The client earns its bans at `front`, and the operator is at `desk`.
async fn assert_listed_and_liftable(front: &Gateway, desk: &Gateway, who: &str) {
    let client = front.get("/").from("192.0.2.1").header("X-Key", "a-secret-api-key");
    let key = "limits/a/keys/a-secret-api-key";
    let earn_ban = async || {
        let is_listed = async || {
            client.status().await;
            desk.ask("GET", "bans").await["total"] == 1
        };
        eventually("the ban is listed", is_listed).await;
        desk.ask("GET", "bans").await["bans"][0].clone()
    };
    let listed = earn_ban().await;
    assert_eq!(
        (&listed["source"], &listed["limit"], &listed["key"]),
        (&"limit".into(), &"a".into(), &who.into())
    );
    let until = desk.ask("GET", key).await["banned_until"].as_u64().unwrap();
    assert!(until.abs_diff(listed["until"].as_u64().unwrap()) <= 30);
    assert_eq!(front.metrics().await.count("limit_bans_total{limit='a'}"), 1);
    lift(desk, &listed).await;
    let after = desk.ask("GET", key).await;
    assert_eq!((&after["banned_until"], &after["remaining"]), (&Value::Null, &0.into()));

    earn_ban().await;
    desk.ask("DELETE", key).await;
    assert_eq!(desk.ask("GET", "bans").await["total"], 0);
    if std::ptr::eq(front, desk) {
        assert_eq!(client.status().await, 200);
    } else {
        eventually("it gets through", async || client.status().await == 200).await;
    }
}

const SCOPES: [(&str, &str); 2] = [("key", "a-sec…"), ("address", "192.0.2.1")];

#[tokio::test]
async fn a_limits_ban_in_memory_is_listed_and_can_be_lifted() {
    for (scope, who) in SCOPES {
        let gateway = Gateway::start(&banning(scope, "")).await;
        assert_listed_and_liftable(&gateway, &gateway, who).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_limits_ban_in_redis_is_listed_and_can_be_lifted_at_any_gateway() {
    for (scope, who) in SCOPES {
        for is_same in [true, false] {
            let redis = Redis::start("").await;
            let text = banning(scope, &in_redis(&redis.setting()));
            let (front, other) = (start_shared(&text).await, start_shared(&text).await);
            assert_listed_and_liftable(&front, if is_same { &front } else { &other }, who).await;
        }
    }
}
