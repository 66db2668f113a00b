//! An upgrade refuses no connection, and neither loses nor doubles a count.

use serde_json::json;

use super::load::Load;
use super::unix;
use crate::admin::config;
use crate::fleet::servers::Redis;
use crate::proxy::kit::Steps;
use crate::support::*;

impl Gateway {
    pub async fn try_upgrade(&self) -> Finished {
        let folder = self.folder.clone();
        tokio::task::spawn_blocking(move || folder.run(&["upgrade"])).await.unwrap()
    }

    /// Gives the id of the process that now serves.
    pub async fn upgrade(&self) -> u32 {
        let Finished { code, stdout, stderr } = self.try_upgrade().await;
        assert!(code == 0 && stdout.starts_with("upgraded to "), "{stderr}");
        stdout.trim().rsplit(' ').next().unwrap().parse().unwrap()
    }

    pub async fn wait_for_drains(&self, count: usize) {
        let drained = async || self.log().matches("the old process has drained").count() == count;
        eventually("the old processes drain", drained).await;
    }

    async fn used(&self, limit: &str) -> u64 {
        let usage = self.get("/usage").await.json();
        let mut limits = usage["limits"].as_array().unwrap().iter();
        limits.find(|it| it["name"] == limit).unwrap()["used"].as_u64().unwrap()
    }
}

/// `/` is under the limit `a`, and `/usage` tells of it.
fn limited(api: &Api, limit: &str, more: &str) -> String {
    config(&format!(
        "{more}\n[limits.a]\n{limit}\n[[routes]]\nupstream = '{}'\nlimits = 'a'\n\
         [[routes]]\npath = '/usage'\nusage = true\nlimits = 'a'",
        api.url
    ))
}

async fn hold(gateway: &Gateway, api: &Api, call: Call) -> Wire {
    let before = api.count();
    let wire = call.header("X-Hold", 1).begin().await;
    api.wait_for(before + 1).await;
    assert!(!gateway.log().contains("ERROR"));
    wire
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn ten_upgrades_under_load_lose_no_request_and_no_count() {
    const ALLOWANCE: usize = 9;
    let api = Api::start().await;
    let kinds = ["token_bucket", "leaky_bucket", "fixed_window", "sliding_log", "sliding_counter"];
    let mut text = config(&format!(
        "[usage]\nfile = 'usage.db'\n[[consumers.list]]\nname = 'acme'\nkeys = ['acme']
         [upstreams.api]\nservers = '{}'\nresponse_timeout = '10min'\nmax_in_flight = 'off'
         [route_defaults]\nupstream = 'api'
         [limits.all]\nalgorithm = 'sliding_log'\nrate = '1000000/day'\nkey = 'global'
         [limits.one]\nalgorithm = 'concurrency'\nmax = 1\nkey = 'global'
         [[routes]]\npath = '/slow'\nlimits = 'one'
         [[routes]]\npath = '/usage'\nusage = true\nlimits = 'all'\n",
        api.url
    ));
    for (number, kind) in kinds.into_iter().enumerate() {
        let more = match kind {
            "leaky_bucket" => format!("burst = {ALLOWANCE}\nqueue = 0"),
            // Its holds last until the response.
            "sliding_log" => "count_statuses = [200]".into(),
            _ => String::new(),
        };
        text += &format!(
            "[limits.{kind}]\nalgorithm = '{kind}'\nrate = '{ALLOWANCE}/3650d'\nkey = 'header:X-Key'\n\
             {more}\n[[routes]]\npath = '/{number}'\nlimits = ['{kind}', 'all']\n"
        );
    }
    let text = text.replace("workers = 2", "workers = 2, drain_timeout = '10min'");
    let mut gateway = Gateway::start(&text).await;
    let mut slow = hold(&gateway, &api, gateway.get("/slow")).await;

    let mut load = Load::default();
    load.add_http1(gateway.address);
    load.add_http2(gateway.address);
    load.add_probe(gateway.admin("GET", "/readyz"));
    for _ in 0..10 {
        load.wait_for(200).await;
        gateway.upgrade().await;
        assert_eq!(gateway.get("/slow").await.status, 429);
    }
    load.wait_for(200).await;
    let (served, refused) = load.end(ALLOWANCE).await;

    api.release();
    assert_eq!(slow.answer().await.status, 200);
    gateway.wait_for_drains(10).await;
    assert_eq!(gateway.get("/slow").await.status, 200);
    assert_eq!((api.count() as u64 - 2, gateway.used("all").await), (served, served));
    gateway.stop().await;
    assert!(!gateway.log().contains("ERROR"));

    let report = gateway.folder.run(&["usage", "--from", "2000-01-01", "--to", "2200-01-01"]);
    let report: serde_json::Value = serde_json::from_str(&report.stdout).unwrap();
    let row = &report["consumers"][0];
    assert_eq!((&row["requests"], &row["refused"]), (&json!(served), &json!(refused)));
    assert!(report["partial"].is_null());
    assert_eq!(Gateway::start_in(&gateway.folder).await.used("all").await, served);
}

#[tokio::test]
async fn a_request_that_the_old_process_reads_late_shares_the_one_count() {
    let api = Api::start().await;
    let limit = "rate = '3/h'\nkey = 'json:user'";
    let gateway = Gateway::start(&limited(&api, limit, "")).await;
    let login = gateway.post("/", r#"{"user":"pat"}"#).header("Content-Type", "application/json");
    let text = login.clone().header("Expect", "100-continue").text();
    let (head, body) = text.split_at(text.find('{').unwrap());
    let mut late = Vec::new();
    for _ in 0..2 {
        let mut wire = Wire::connect(gateway.address).await;
        wire.send(head).await;
        wire.until("100 Continue\r\n\r\n").await;
        late.push(wire);
    }
    assert_eq!(login.status().await, 200);
    gateway.upgrade().await;
    for (wire, statuses) in late.iter_mut().zip([[200, 200], [429, 429]]) {
        wire.send(body).await;
        assert_eq!([wire.answer().await.status, login.status().await], statuses);
    }
    assert!(!gateway.log().contains("keeping counts"));
}

#[tokio::test]
async fn a_charge_that_waits_for_the_response_is_made_or_given_back_in_the_new_process() {
    let api = Api::start().await;
    let limit = "rate = '100/day'\ncount_statuses = [200]\ncost_header = 'X-Cost'";
    let gateway = Gateway::start(&limited(&api, limit, "")).await;
    let costly = hold(&gateway, &api, gateway.get("/").header("X-Reply-X-Cost", 40)).await;
    let free = hold(&gateway, &api, gateway.get("/").header("X-Status", 404)).await;
    gateway.upgrade().await;
    assert_eq!(gateway.used("a").await, 2);
    api.release();
    for mut wire in [costly, free] {
        assert_eq!(wire.answer().await.header("connection"), "close");
    }
    assert_eq!(gateway.used("a").await, 40);
}

#[tokio::test]
async fn a_queue_keeps_its_order_and_its_one_slot() {
    let api = Api::start().await;
    let limit = "algorithm = 'concurrency'\nmax = 1\nqueue = 2\nmax_wait = '1min'";
    let gateway = Gateway::start(&limited(&api, limit, "")).await;
    let waiting = async |count: u64| {
        let has = async || gateway.ask("GET", "limits").await["limits"][0]["waiting"] == count;
        eventually("they wait", has).await;
    };
    let first = hold(&gateway, &api, gateway.get("/1")).await;
    let second = gateway.get("/2").header("X-Hold", 1).begin().await;
    waiting(1).await;
    gateway.upgrade().await;
    let third = gateway.get("/3").header("X-Hold", 1).begin().await;
    waiting(2).await;
    assert_eq!(gateway.get("/4").await.status, 429);
    for (number, mut wire) in (1..).zip([first, second, third]) {
        api.wait_for(number).await;
        assert_eq!((api.count(), api.last().target), (number, format!("/{number}")));
        api.release();
        assert_eq!(wire.answer().await.status, 200);
    }
}

#[tokio::test]
async fn bans_are_kept_with_their_names() {
    let api = Api::start().await;
    let limit = "rate = '1/h'\nban = { after = 2, duration = '1h' }";
    let gateway = Gateway::start(&limited(&api, limit, "")).await;
    assert_eq!(gateway.get("/").from("192.0.2.1").statuses(3).await, [200, 429, 429]);
    assert_eq!(gateway.get("/").from("192.0.2.2").statuses(2).await, [200, 429]);
    gateway.tell("POST", "bans", json!({ "ip": "192.0.2.3", "duration": "1h" })).await;
    gateway.upgrade().await;
    assert_eq!(gateway.get("/").from("192.0.2.2").await.status, 429);
    assert_eq!(gateway.get("/").from("192.0.2.3").await.status, 403);
    let bans = gateway.api("GET", "bans").await.body;
    assert!((1..=3).all(|last| bans.contains(&format!("192.0.2.{last}"))), "{bans}");
}

#[tokio::test]
async fn the_new_process_takes_the_changed_file() {
    let api = Api::start().await;
    let with = |sockets: [&str; 2], server: &str| {
        let listeners = sockets.map(|name| format!("[[listeners]]\naddress = 'unix:{name}'\n"));
        limited(&api, "rate = '2/h'", &listeners.concat()).replace("workers = 2", server)
    };
    let mut gateway = Gateway::start(&with(["kept", "old"], "workers = 2, state_file = 'a'")).await;
    let folder = gateway.folder.clone();
    assert_eq!(unix::ask(&folder, "old", "").await.status, 200);
    folder.write_config(&with(["new", "kept"], "workers = 3, state_file = 'b'"));
    gateway.upgrade().await;
    gateway.wait_for_drains(1).await;
    assert_eq!(unix::ask(&folder, "kept", "").await.status, 200);
    assert_eq!(unix::ask(&folder, "new", "").await.status, 429);
    assert!(gateway.log().contains("3 workers") && !folder.path("old").exists());
    gateway.stop().await;
    assert!(!folder.path("kept").exists() && !folder.path("new").exists());
    let _again = Gateway::start_in(&folder).await;
    assert_eq!(unix::ask(&folder, "new", "").await.status, 429);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lease_is_handed_over_and_not_taken_anew() {
    let (api, redis) = (Api::start().await, Redis::start("").await);
    let limit = "algorithm = 'fixed_window'\nrate = '30/3650d'\nlease = 10";
    let fleet = format!("[redis]\n{}\ntimeout = '10s'", redis.setting());
    let gateway = Gateway::start(&limited(&api, limit, &fleet)).await;
    for _ in 0..3 {
        assert_eq!(gateway.get("/").statuses(7).await, [200; 7]);
        gateway.upgrade().await;
    }
    assert_eq!(gateway.get("/").statuses(11).await, [&[200; 9][..], &[429; 2]].concat());
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn what_redis_last_said_is_kept_and_an_outage_puts_an_upgrade_off() {
    let (api, mut redis) = (Api::start().await, Redis::start("").await);
    let fleet = format!("[redis]\n{}\ntimeout = '10s'\nnodes = 1", redis.setting());
    let gateway = Gateway::start(&limited(&api, "rate = '5/day'", &fleet)).await;
    assert_eq!(gateway.get("/").statuses(4).await, [200; 4]);
    gateway.upgrade().await;
    gateway.wait_for_drains(1).await;
    redis.kill();
    assert_eq!(gateway.get("/").statuses(2).await, [200, 429]);
    let refused = gateway.try_upgrade().await;
    assert!(refused.code == 1 && refused.stderr.contains("Redis is away"), "{}", refused.stderr);
    assert_eq!(gateway.get("/").await.status, 429);
}
