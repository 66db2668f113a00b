//! How many pass, and what the others are told.

use std::time::{Duration, Instant};

use super::*;

#[tokio::test]
async fn a_refusal_says_what_and_for_how_long() {
    let (gateway, _api) =
        limited("rate_limit_headers.styles = ['x-ratelimit', 'ietf-11']", "rate = '2/h'").await;
    let (started, before) = (Instant::now(), unix_now());
    let allowed = gateway.get("/").await;
    assert!(!allowed.headers.contains_key("retry-after"));
    assert_eq!(allowed.header("ratelimit"), "\"a\";r=1;t=1800");
    gateway.get("/").await;

    let refused = gateway.get("/").await;
    let wait = refused.number("retry-after");
    assert!((1800 - started.elapsed().as_secs()..=1800).contains(&wait));
    assert_eq!(refused.status, 429);
    assert_eq!(
        refused.body,
        format!(r#"{{"error":"Too Many Requests","retry_after":{wait},"limit":"a"}}"#)
    );
    assert_eq!(refused.header("content-type"), "application/json");
    assert_eq!(refused.header("cache-control"), "no-store");
    assert_eq!(refused.header("x-ratelimit-limit"), "2");
    assert!((before + 3600..=unix_now() + 3601).contains(&refused.number("x-ratelimit-reset")));
    assert_eq!(refused.header("ratelimit-policy"), "\"a\";q=2;w=3600");
    assert_eq!(refused.header("ratelimit"), format!("\"a\";r=0;t={wait}"));
}

#[tokio::test]
async fn the_headers_describe_the_tightest_limit_that_may_be_shown() {
    let gateway = Gateway::start(
        "rate_limit_headers = { styles = ['x-ratelimit', 'ietf-11'], reset = 'seconds' }
         limits.wide.rate = '100/h'
         limits.tight = { rate = '10/h', burst = 3 }
         limits.hidden = { rate = '2/h', headers = false }
         limits.dry = { rate = '1/h', dry_run = true }
         limits.slots = { algorithm = 'concurrency', max = 1 }
         routes = [{ respond = {}, limits = ['wide', 'tight', 'hidden', 'dry', 'slots'] }]",
    )
    .await;
    let answer = gateway.get("/").await;
    let numbers =
        ["limit", "remaining", "reset"].map(|name| answer.number(&format!("x-ratelimit-{name}")));
    assert!(numbers[..2] == [3, 2] && (330..=360).contains(&numbers[2]), "{numbers:?}");
    for header in ["ratelimit", "ratelimit-policy"] {
        let list: sfv::List = sfv::Parser::new(answer.header(header)).parse().unwrap();
        assert_eq!(list.len(), 3, "{list:?}");
    }
    assert!(answer.header("ratelimit-policy").contains("\"slots\";q=1;qu=\"concurrent-requests\""));
}

#[tokio::test]
async fn without_styles_only_retry_after_is_sent() {
    let (gateway, _api) = limited("rate_limit_headers.styles = []", "rate = '1/h'").await;
    for answer in [gateway.get("/").await, gateway.get("/").await] {
        assert!(answer.headers.keys().all(|name| !name.as_str().contains("ratelimit")));
        assert_eq!(answer.headers.contains_key("retry-after"), answer.status == 429);
    }
}

#[tokio::test]
async fn retry_after_is_never_zero_and_waiting_it_out_works() {
    let (gateway, _api) = limited("", "rate = '5/s'").await;
    let answers =
        futures_util::future::join_all((0..200).map(|_| gateway.get("/").into_future())).await;
    let refused = answers.iter().find(|answer| answer.status == 429).unwrap();
    assert_eq!((refused.number("retry-after"), &refused.json()["retry_after"]), (1, &1.into()));
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(gateway.get("/").await.status, 200);
}

#[tokio::test]
async fn remaining_counts_down_and_polling_delays_nothing() {
    let (gateway, _api) = limited("", "rate = '3/h'").await;
    let mut resets = Vec::new();
    for remaining in [2, 1, 0, 0, 0, 0, 0] {
        let answer = gateway.get("/").await;
        assert_eq!(answer.number("x-ratelimit-remaining"), remaining);
        resets.push(answer.number("x-ratelimit-reset"));
    }
    assert!(resets[0] > unix_now() && resets[2..].iter().all(|reset| *reset == resets[2]));
}

#[tokio::test]
async fn a_rested_bucket_holds_its_burst_and_no_more() {
    let api = Api::start().await;
    let config = |rate| config(&api, "", &format!("rate = '{rate}'\nburst = 5"));
    let gateway = Gateway::start(&config("20/s")).await;
    assert_eq!(gateway.get("/").passes_at_once(5).await, 5);
    tokio::time::sleep(Duration::from_millis(600)).await;
    // At this rate no token comes back during the count, however slow the machine.
    assert!(gateway.reload(&config("1/h")).await);
    assert_eq!(gateway.get("/").passes_at_once(10).await, 5);
}

#[tokio::test]
async fn the_burst_is_the_count_by_default() {
    let (gateway, _api) = limited("", "rate = '30/s'").await;
    assert_eq!(gateway.get("/").passes_at_once(30).await, 30);
}

#[tokio::test]
async fn parallel_requests_get_exactly_the_limit_under_each_algorithm() {
    clear_of_midnight().await;
    for algorithm in [
        "'token_bucket'",
        "'leaky_bucket'\nburst = 50\nqueue = 0",
        "'fixed_window'",
        "'sliding_log'",
        "'sliding_counter'",
    ] {
        let (gateway, api) =
            limited("server.workers = 4", &format!("rate = '50/day'\nalgorithm = {algorithm}"))
                .await;
        assert_eq!(
            (gateway.get("/").passes_at_once(200).await, api.count()),
            (50, 50),
            "{algorithm}"
        );
    }
}

#[tokio::test]
async fn one_limits_refusal_costs_nothing_in_another() {
    for order in ["'route', 'client'", "'client', 'route'"] {
        let gateway = Gateway::start(&format!(
            "limits.route = {{ rate = '2/h', key = 'route' }}
             limits.client.rate = '10/h'
             route_defaults.respond = {{}}
             routes = [{{ path = '/a', limits = [{order}] }}, {{ limits = ['client'] }}]"
        ))
        .await;
        assert_eq!(gateway.get("/a").passes_at_once(8).await, 2);
        assert_eq!(gateway.get("/b").passes_at_once(10).await, 8);
    }
}

#[tokio::test]
async fn routes_share_a_count_at_their_own_cost_and_depth() {
    let gateway = Gateway::start(
        "limits.a.rate = '10/h'
         route_defaults = { respond = {}, limits = ['a'] }
         routes = [{}, { path = '/dear', cost = 3 }, { path = '/free', cost = 0 },
                   { path = '/shallow', limits = [{ name = 'a', burst = 2 }] }]",
    )
    .await;
    assert_eq!(gateway.get("/shallow").statuses(3).await, [200, 200, 429]);
    assert_eq!(gateway.get("/dear").statuses(3).await, [200, 200, 429]);
    assert_eq!(gateway.get("/").statuses(3).await, [200, 200, 429]);
    assert_eq!(gateway.get("/free").await.status, 200);
}
