//! All that a limit can do in memory, it can do in Redis.

use std::time::{Duration, Instant};

use super::*;

#[tokio::test]
#[ignore = "needs redis-server"]
async fn statuses_and_reported_costs_are_shared() {
    let ([one, two], api, _redis) =
        pair("rate = '10/day'\ncount_statuses = '4xx'\ncost_header = 'Cost'", "").await;
    assert_eq!(one.get("/").statuses(12).await, [200; 12]);
    let costly = one.get("/").header("X-Status", 401).header("X-Reply-Cost", 8).await;
    assert_eq!(costly.number("x-ratelimit-remaining"), 2);

    let guesses = [
        one.get("/").header("X-Hold", 1).begin().await,
        two.get("/").header("X-Hold", 1).begin().await,
    ];
    api.wait_for(15).await;
    assert_eq!(two.get("/").await.number("retry-after"), 1);
    drop(guesses);
    eventually("those who left are charged", async || {
        two.get("/").await.number("retry-after") > 8000
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn plans_costs_and_usage_are_shared_and_no_key_holds_a_secret() {
    let more = "[[routes]]\npath = '/usage'\nusage = true\n[[routes]]\npath = '/dear'\nlimits = ['a']\ncost = 2
                [[consumers.list]]\nname = 'acme'\nplan = 'pro'\nkeys = ['hunter2']";
    let ([one, two], _api, redis) =
        pair("rate = '2/day'\nkey = 'header:X-Api-Key'\nplans.pro.rate = '5/day'", more).await;
    assert_eq!(one.get("/dear").header("X-Api-Key", "hunter2").statuses(3).await, [200, 200, 429]);
    assert_eq!(
        two.get("/usage").header("X-Api-Key", "hunter2").await.json()["limits"][0]["used"],
        4
    );
    assert_eq!(one.get("/").header("X-Api-Key", "hunter2").statuses(2).await, [200, 429]);
    let [key] = &redis.keys("a")[..] else { panic!("one key is expected") };
    assert!(key.len() == "sluicegate:v1:a:".len() + 16 && !key.contains("hunter2"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_ban_holds_on_every_gateway() {
    let (api, single, (_nodes, cluster)) =
        (Api::start().await, Redis::start("").await, servers::cluster().await);
    for redis in [single.setting(), cluster] {
        for (scope, elsewhere) in [("key", 200), ("address", 429)] {
            let limit = format!(
                "rate = '1/h'\nkey = 'query:k'\nban = {{ after = 3, duration = '5h', scope = '{scope}' }}"
            );
            let redis = format!("{redis}\nprefix = '{scope}'");
            let [one, two] =
                gateways(&config(&api, &redis, &limit, "[[routes]]\npath = '/free'")).await;
            assert_eq!(one.get("/?k=1").statuses(3).await, [200, 429, 429]);
            assert_eq!(two.get("/?k=1").await.number("retry-after"), 5 * 3600);
            assert!(one.get("/?k=1").await.number("retry-after") > 4 * 3600);
            assert_eq!(
                [one.get("/free").await.status, one.get("/?k=2").await.status],
                [elsewhere; 2]
            );
            assert_eq!(one.get("/?k=3").from("192.0.2.1").await.status, 200);
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn refusals_can_count_and_a_dry_run_refuses_nothing() {
    let more = "[limits.strict]\nrate = '1/day'\n[limits.dry]\nrate = '1/day'\ndry_run = true
                [[routes]]\npath = '/strict'\nlimits = ['a', 'strict']\n[[routes]]\npath = '/dry'\nlimits = ['dry']
                [[routes]]\npath = '/usage'\nusage = true\nlimits = ['a']";
    let ([mut one, two], _api, _redis) = pair("rate = '10/day'\ncount_refused = true", more).await;
    assert_eq!(one.get("/strict").statuses(4).await, [200, 429, 429, 429]);
    eventually("refusals are charged", async || {
        two.get("/usage").await.json()["limits"][0]["used"] == 4
    })
    .await;
    assert_eq!(one.get("/dry").statuses(3).await, [200; 3]);
    one.stop().await;
    assert!(one.log().contains("would have refused"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_dry_run_reports_the_same_in_any_order_and_store() {
    for (store, order) in [
        ("memory", "'dry', 'a'"),
        ("memory", "'a', 'dry'"),
        ("redis", "'dry', 'a'"),
        ("redis", "'a', 'dry'"),
    ] {
        let limit =
            format!("rate = '3/day'\nstore = '{store}'\nban = {{ after = 3, duration = '1h' }}");
        let more = format!(
            "[limits.dry]\nrate = '1/day'\ndry_run = true\nstore = '{store}'
             [[routes]]\npath = '/dry'\nlimits = [{order}]"
        );
        let ([mut one, _], _api, _redis) = pair(&limit, &more).await;
        assert_eq!(one.get("/dry").statuses(8).await, [200, 200, 200, 429, 429, 429, 429, 429]);
        one.stop().await;
        let log = one.log();
        let counts = log.split("would have refused ").skip(1).map(|rest| &rest[..1]);
        assert_eq!(counts.map(|n| n.parse::<u8>().unwrap()).sum::<u8>(), 2, "{store}, {order}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_refusal_in_the_second_step_costs_nothing_in_the_first() {
    let more = "[limits.late]\nrate = '1/day'\nkey = 'form:user'
                [[routes]]\npath = '/login'\nlimits = ['a', 'late']
                [[routes]]\npath = '/late'\nlimits = ['late']";
    for lease in ["", "lease = 2"] {
        let ([one, _], _api, _redis) = pair(&format!("rate = '2/day'\n{lease}"), more).await;
        let log_in = async |path| {
            let form = "application/x-www-form-urlencoded";
            one.post(path, "user=pat").header("Content-Type", form).await.status
        };
        assert_eq!([log_in("/late").await, log_in("/login").await], [200, 429]);
        // A hold is released a moment after the refusal.
        for _ in 0..2 {
            eventually("a unit is left", async || one.get("/").await.status == 200).await;
        }
        assert_eq!(one.get("/").await.status, 429);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn retry_after_includes_the_refusals_own_charge() {
    let ([one, _], _api, _redis) =
        pair("algorithm = 'sliding_log'\nrate = '1/h'\ncount_refused = true", "").await;
    one.get("/").await;
    tokio::time::sleep(Duration::from_millis(1100)).await;
    assert_eq!(one.get("/").await.number("retry-after"), 3600);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_queue_spaces_the_whole_fleets_requests() {
    let (fleet, api, _redis) =
        pair("algorithm = 'leaky_bucket'\nrate = '10/s'\nkey = 'global'", "").await;
    let started = Instant::now();
    assert_eq!(passes(&fleet, "/", 6).await, 12);
    let mut times: Vec<_> = api.seen().iter().map(|seen| seen.at - started).collect();
    times.sort();
    for (turn, time) in times.into_iter().enumerate() {
        assert!(time + Duration::from_millis(20) >= Duration::from_millis(100) * turn as u32);
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_line_keeps_its_order_its_size_and_no_waiter_that_has_left() {
    let more = "[limits.present]\nalgorithm = 'concurrency'\nmax = 9\nstore = 'memory'
                [[routes]]\npath = '/line'\nlimits = ['a', 'present']\n[[routes]]\npath = '/usage'\nusage = true\nlimits = ['present']";
    let ([one, two], api, redis) =
        pair("algorithm = 'concurrency'\nmax = 1\nqueue = 3", more).await;
    let _holder = two.get("/").header("X-Hold", 1).begin().await;
    api.wait_for(1).await;
    let wait_until_present = async |count: usize| {
        eventually("they are present", async || {
            one.get("/usage").await.json()["limits"][0]["used"] == count
        })
        .await;
    };
    let (mut wires, before) = (Vec::new(), redis.script_calls());
    for number in 1..=3 {
        wires.push(one.get(&format!("/line/{number}")).begin().await);
        wait_until_present(number).await;
        eventually("the first asks again and again", async || redis.script_calls() > before + 3)
            .await;
    }
    assert_eq!(one.get("/line/4").await.status, 429);
    drop(wires.remove(1));
    wait_until_present(2).await;
    api.release();
    for wire in &mut wires {
        assert_eq!(wire.answer().await.status, 200);
    }
    assert_eq!(
        api.seen()[1..].iter().map(|seen| &*seen.target).collect::<Vec<_>>(),
        ["/line/1", "/line/3"]
    );
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_wait_has_its_bounds() {
    let more = "[limits.slow]\nalgorithm = 'leaky_bucket'\nrate = '1/h'\nmax_wait = '10min'\n[[routes]]\npath = '/slow'\nlimits = ['slow']";
    let ([one, two], api, _redis) =
        pair("algorithm = 'concurrency'\nmax = 1\nqueue = 1\nmax_wait = '200ms'", more).await;
    let _holder = one.get("/").header("X-Hold", 1).begin().await;
    api.wait_for(1).await;
    assert_eq!(two.get("/").await.status, 429);
    one.get("/slow").await;
    assert!((2970..=3000).contains(&two.get("/slow").await.number("retry-after")));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_reload_keeps_the_count_and_the_connection() {
    let ([gateway, _], api, redis) = pair("rate = '2/day'", "").await;
    assert_eq!(gateway.get("/").statuses(3).await, [200, 200, 429]);
    assert!(gateway.reload(&config(&api, &redis.setting(), "rate = '3/day'", "")).await);
    assert_eq!(gateway.get("/").statuses(2).await, [200, 429]);
    assert_eq!(gateway.log().matches("limits are shared").count(), 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_client_is_told_to_wait_as_long_as_requests_take_in_any_gateway() {
    let ([one, two], api, _redis) = pair("algorithm = 'concurrency'\nmax = 1", "").await;
    crate::limits::assert_told_to_wait_as_long_as_requests_take(&one, &two, &api).await;
}
