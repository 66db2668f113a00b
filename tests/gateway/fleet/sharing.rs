//! One count, however many gateways.

use tokio::io::AsyncWriteExt;

use super::*;
use crate::limits::clear_of_midnight;

const ALGORITHMS: [&str; 5] = [
    "token_bucket'",
    "leaky_bucket', burst = 50, queue = 0",
    "fixed_window'",
    "sliding_log'",
    "sliding_counter'",
];

async fn admit_exactly_the_limit(redis: &str) {
    clear_of_midnight().await;
    let (api, mut more) = (Api::start().await, String::new());
    for (number, algorithm) in ALGORITHMS.iter().enumerate() {
        let settings = format!("rate = '50/day', algorithm = '{algorithm}").replace(", ", "\n");
        more += &format!(
            "[limits.l{number}]\n{settings}\n[[routes]]\npath = '/{number}'\nlimits = ['l{number}']\n"
        );
    }
    let fleet =
        gateways::<3>(&config(&api, redis, "algorithm = 'concurrency'\nmax = 50", &more)).await;
    for (number, algorithm) in ALGORITHMS.iter().enumerate() {
        assert_eq!(passes(&fleet, &format!("/{number}"), 70).await, 50, "{algorithm}");
    }
    assert_eq!(api.count(), 250);

    let mut waiting = tokio::task::JoinSet::new();
    for gateway in fleet.iter().cycle().take(200) {
        waiting.spawn(gateway.get("/").header("X-Hold", 1).into_future());
    }
    for _ in 0..150 {
        assert_eq!(waiting.join_next().await.unwrap().unwrap().status, 429);
    }
    api.wait_for(300).await;
    api.release();
    assert!(waiting.join_all().await.iter().all(|answer| answer.status == 200));
    assert_eq!(passes(&fleet[..2], "/", 25).await, 50);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn three_gateways_on_one_server_admit_exactly_the_limit() {
    admit_exactly_the_limit(&Redis::start("").await.setting()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn three_gateways_on_a_cluster_admit_exactly_the_limit() {
    let (_nodes, setting) = servers::cluster().await;
    admit_exactly_the_limit(&setting).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn limits_in_different_slots_both_hold_and_are_all_or_nothing() {
    let (api, (nodes, setting)) = (Api::start().await, servers::cluster().await);
    let more = "[limits.key]\nrate = '2/day'\nkey = 'query:k'\n[[routes]]\npath = '/k'\nlimits = ['a', 'key']";
    let fleet = gateways::<2>(&config(&api, &setting, "rate = '100/day'", more)).await;
    let first = fleet[0].get("/k?k={x}").await;
    assert!(first.number("x-ratelimit-reset") > crate::limits::unix_now() + 40_000);
    assert_eq!(passes(&fleet, "/k?k={x}", 10).await, 1);
    for number in 0..40 {
        assert_eq!(fleet[number % 2].get(&format!("/k?k={{x}}{number}")).await.status, 200);
    }
    assert_eq!(passes(&fleet, "/", 50).await, 58);
    assert_eq!(fleet[0].get("/k?k=new").await.json()["limit"], "a");
    assert!(nodes.iter().all(|node| !node.keys("key").is_empty()), "keys spread over the nodes");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn memory_and_redis_limits_together_are_all_or_nothing() {
    let more = "[limits.own]\nrate = '3/day'\nstore = 'memory'\n[[routes]]\npath = '/both'\nlimits = ['a', 'own']
                [[routes]]\npath = '/own'\nlimits = ['own']";
    let ([one, two], _api, redis) = pair("rate = '4/day'", more).await;
    assert_eq!(one.get("/both").statuses(6).await, [200, 200, 200, 429, 429, 429]);
    assert_eq!(two.get("/both").statuses(3).await, [200, 429, 429]);
    assert_eq!(two.get("/own").statuses(3).await, [200, 200, 429]);
    assert!(redis.keys("own").is_empty());
}

#[tokio::test]
#[ignore = "needs redis-server and faketime"]
async fn gateways_whose_clocks_differ_admit_what_one_would() {
    let (api, redis) = (Api::start().await, Redis::start("").await);
    let text = config(&api, &redis.setting(), "algorithm = 'sliding_log'\nrate = '10/25s'", "");
    let ([punctual], folder) = (gateways(&text).await, Folder::with_config(&text));
    let ahead = Gateway::spawn(&folder, folder.run_at("+30s")).await;
    ahead.wait_for_log("limits are shared").await;

    assert_eq!(punctual.get("/").passes_at_once(6).await, 6);
    assert_eq!(ahead.get("/").passes_at_once(6).await, 4);
    let answers = [punctual.get("/").await, ahead.get("/").await];
    let [early, late] =
        answers.each_ref().map(|answer| httpdate::parse_http_date(answer.header("date")).unwrap());
    assert!(late.duration_since(early).unwrap().as_secs() >= 29, "the clocks do differ");
    assert!(answers.iter().all(|answer| answer.number("retry-after") <= 25));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_refused_flood_spares_redis_and_a_reset_still_shows() {
    let ([gateway, _], _api, redis) = pair("rate = '1/day'", "").await;
    gateway.get("/").await;
    let (before, started) = (redis.script_calls(), std::time::Instant::now());
    assert_eq!(gateway.get("/").statuses(500).await, [429; 500]);
    assert!(redis.script_calls() - before <= 1 + started.elapsed().as_millis() as u64 / 500);
    redis.ask::<()>("FLUSHALL");
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_eq!(gateway.get("/").await.status, 200);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lease_saves_calls_and_never_exceeds_the_limit() {
    clear_of_midnight().await;
    for algorithm in ["token_bucket", "fixed_window", "sliding_log", "sliding_counter"] {
        let (fleet, api, redis) =
            pair(&format!("algorithm = '{algorithm}'\nrate = '230/day'\nlease = 50"), "").await;
        let before = redis.script_calls();
        assert_eq!(fleet[0].get("/").statuses(99).await, [200; 99]);
        assert_eq!(fleet[0].get("/").await.number("x-ratelimit-remaining"), 130);
        let calls = if algorithm == "sliding_log" { 7 } else { 2 };
        assert_eq!(redis.script_calls() - before, calls, "{algorithm}");
        passes(&fleet, "/", 100).await;
        for gateway in &fleet {
            gateway.get("/").statuses(50).await;
        }
        assert_eq!(api.count(), 230, "{algorithm}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lease_that_is_no_multiple_of_the_cost_loses_nothing() {
    clear_of_midnight().await;
    for algorithm in ["token_bucket", "fixed_window", "sliding_counter"] {
        let limit = format!("algorithm = '{algorithm}'\nrate = '60/day'\nlease = 10");
        let ([gateway, _], api, _redis) = pair(&limit, "cost = 6").await;
        gateway.get("/").statuses(12).await;
        assert_eq!(api.count(), 10, "{algorithm}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lease_arrives_though_the_client_that_asked_for_it_has_left() {
    let ([gateway, _], api, redis) = pair("rate = '20/day'\nlease = 20", "").await;
    redis.ask::<()>("CLIENT PAUSE 30000 WRITE");
    let mut leaver = gateway.get("/").begin().await;
    let is_waiting = |client: &str| client.contains("flags=b") && client.contains("cmd=evalsha");
    eventually("Redis has the call", async || {
        redis.ask::<String>("CLIENT LIST").lines().any(is_waiting)
    })
    .await;
    leaver.0.shutdown().await.unwrap();
    assert_eq!(leaver.rest().await, "");
    redis.ask::<()>("CLIENT UNPAUSE");

    eventually("the lease is here", async || gateway.get("/").await.status == 200).await;
    gateway.get("/").statuses(20).await;
    assert_eq!(api.count(), 19);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_client_that_leaves_as_it_asks_for_a_lease_keeps_no_slot() {
    let more = "[limits.slot]\nalgorithm = 'concurrency'\nmax = 1
                [[routes]]\npath = '/both'\nlimits = ['a', 'slot']";
    let (api, redis) = (Api::start().await, Redis::start("").await);
    let text = config(&api, &redis.setting(), "rate = '100/day'\nlease = 1", more);
    let [gateway] = gateways(&text.replace("workers = 2", "workers = 1")).await;
    for _ in 0..20 {
        let mut leaver = gateway.get("/both").begin().await;
        leaver.0.shutdown().await.unwrap();
        leaver.rest().await;
        assert_eq!(gateway.get("/both").await.status, 200);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_compose_example_shares_its_limit() {
    let (redis, folder, mut fleet) = (Redis::start("").await, Folder::new(), Vec::new());
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/fleet/gateway.toml");
    // Only the timeout differs, so that a busy machine does not look like a fault.
    folder.write(
        "gateway.toml",
        std::fs::read_to_string(example)
            .unwrap()
            .replace("[redis]\n", "[redis]\ntimeout = '10s'\n"),
    );
    for _ in 0..2 {
        let mut command = folder.command(&["run"]);
        command.env("LISTEN", "127.0.0.1:0").env("REDIS_URL", redis.url());
        fleet.push(Gateway::spawn(&folder, command).await);
        fleet[fleet.len() - 1].wait_for_log("limits are shared").await;
    }
    assert_eq!(passes(&fleet, "/", 10).await, 10);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lease_beside_another_limit_refuses_nothing_while_it_has_units() {
    let more = "[limits.b]\nrate = '999/day'\n[[routes]]\npath = '/b'\nlimits = ['a', 'b']";
    let (api, redis) = (Api::start().await, Redis::start("").await);
    let text = config(&api, &redis.setting(), "rate = '100/day'\nlease = 100", more);
    let [gateway] = gateways(&text.replace("workers = 2", "workers = 1")).await;
    assert_eq!(gateway.get("/b").passes_at_once(150).await, 100);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_logs_lease_does_not_starve_slow_traffic() {
    let ([gateway, _], _api, _redis) =
        pair("algorithm = 'sliding_log'\nrate = '100/2s'\nlease = 50", "").await;
    for _ in 0..5 {
        assert_eq!(gateway.get("/").await.status, 200);
        tokio::time::sleep(std::time::Duration::from_millis(250)).await;
    }
}
