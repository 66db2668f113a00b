//! Settings that Redis says are wrong, and a Redis that is slow to connect to.

use std::time::Duration;

use super::*;

/// Neither a start nor a reload takes the setting, and both say `cure`.
async fn assert_refused(setting: &str, cure: &str) {
    let api = Api::start().await;
    let text = config(&api, setting, "rate = '9/day'", "");
    let away = config(&api, &Redis::new("").setting(), "rate = '9/day'", "");
    let running = Gateway::start(&away).await;
    assert!(!running.reload(&text).await, "{setting}");
    running.wait_for_log(cure).await;
    assert_eq!(running.get("/").await.status, 200);

    let folder = Folder::with_config(&text);
    let mut start = tokio::process::Command::from(folder.command(&["run"]));
    let output = in_time(start.kill_on_drop(true).output()).await.unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && said.contains(cure), "{said}");
    assert!(said.contains("gateway.toml:"), "{said}");
    assert!(!(said + &running.log()).contains("hunter2"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_wrong_login_or_a_missing_right_stops_the_start() {
    let mut users = format!("requirepass root\nuser keys on >hunter2 ~other:* {COMMANDS}\n");
    let commands = || COMMANDS.split(' ').map(|right| &right[1..]).enumerate();
    for (number, command) in commands() {
        users += &format!("user u{number} on >hunter2 ~sluicegate:* {COMMANDS} -{command}\n");
    }
    let (redis, open) = (Redis::start(&users).await, Redis::start("").await);
    let url = |login: &str| format!("url = 'redis://{login}127.0.0.1:{}'", redis.port);
    let apart = |redis: &Redis| format!("{}\npassword = 'hunter2'", redis.setting());
    for setting in [url(""), url(":hunter2@"), url("nobody:hunter2@"), apart(&redis), apart(&open)]
    {
        assert_refused(&setting, "correct `username` and `password`").await;
    }
    assert_refused(&url("keys:hunter2@"), "the keys under `prefix`").await;
    for (number, command) in commands() {
        assert_refused(&url(&format!("u{number}:hunter2@")), &format!("'{command}'")).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-sentinel"]
async fn a_server_of_another_kind_stops_the_start() {
    let ([primary, replica, sentinel], _) = servers::watched_pair().await;
    let ((nodes, _), web) = (servers::cluster().await, Api::start().await);
    let watched = |url: String, master| format!("sentinels = ['{url}']\nmaster = '{master}'");
    for node in &nodes {
        assert_refused(&node.setting(), "write `cluster = [...]`").await;
    }
    for (setting, cure) in [
        (format!("url = '{}/2'", nodes[0].url()), "write `cluster = [...]`"),
        (format!("cluster = ['{}']", primary.url()), "write `url`"),
        (format!("cluster = ['{}/2']", nodes[0].url()), "take the number out"),
        (format!("cluster = ['{}']", sentinel.url()), "name a sentinel in `sentinels`"),
        (sentinel.setting(), "name a sentinel in `sentinels`"),
        (replica.setting(), "name the primary"),
        (format!("url = '{}/99'", primary.url()), "take the number out"),
        (format!("url = 'redis://{}'", web.address), "check the port"),
        (watched(primary.url(), "main"), "it is not a sentinel"),
        (watched(sentinel.url(), "mian"), "set `master`"),
        (watched(sentinel.url() + "/2", "main"), "take the number out"),
        (watched(sentinel.url(), "main") + "\npassword = 'hunter2'", "the primary's in"),
    ] {
        assert_refused(&setting, cure).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_redis_that_is_frozen_or_full_lets_it_start() {
    let (api, frozen, full) =
        (Api::start().await, Redis::start("").await, Redis::start("maxmemory 1").await);
    frozen.signal(Signal::STOP);
    for redis in [frozen, full] {
        let gateway = Gateway::start(&config(&api, &redis.setting(), "rate = '1/day'", "")).await;
        assert_eq!(gateway.get("/").statuses(2).await, [200, 429]);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_mistake_that_shows_after_the_start_is_named_in_the_log() {
    let (api, mut redis) =
        (Api::start().await, Redis::new("cluster-enabled yes\ncluster-port {spare}"));
    let gateway = Gateway::start(&config(&api, &redis.setting(), "rate = '1/day'", "")).await;
    redis.launch().await;
    gateway.wait_for_log("write `cluster = [...]`").await;
    assert!(!gateway.log().contains("limits are shared"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_slow_handshake_lets_nothing_through_at_a_start_a_reload_or_a_reconnect() {
    let (api, redis) = (Api::start().await, Redis::start("").await);
    let text = |setting: &str| config(&api, setting, "rate = '1/day'\nkey = 'path'", "");
    let [direct] = gateways(&text(&redis.setting())).await;
    for target in ["/start", "/reload", "/reconnect"] {
        assert_eq!(direct.get(target).await.status, 200);
    }
    drop(direct);
    let slow = async || {
        let relay = Relay::start(&redis, Duration::from_millis(1200)).await;
        text(&format!("{}\ntimeout = '900ms'\non_failure = 'allow'", relay.setting))
    };
    let gateway = Gateway::start(&slow().await).await;
    let workers = redis.ask::<String>("CLIENT LIST").matches("cmd=time").count();
    assert!(workers >= 2, "only {workers} are connected when it is ready");
    assert_eq!(gateway.get("/start").passes_at_once(8).await, 0);
    assert!(gateway.reload(&slow().await).await);
    assert_eq!(gateway.get("/reload").passes_at_once(8).await, 0);
    redis.ask::<()>("CLIENT KILL TYPE normal");
    let has_noticed = async || redis.ask::<String>("CLIENT LIST").contains("cmd=hget");
    eventually("the connections are known to be closed", has_noticed).await;
    assert_eq!(gateway.get("/reconnect").passes_at_once(8).await, 0);
}
