//! What counts, bans, dry runs and a limit's own answer.

use super::*;

#[tokio::test]
async fn guesses_in_parallel_or_abandoned_all_count() {
    let (gateway, api) = limited("", "rate = '3/h'\ncount_statuses = [401]").await;
    assert_eq!(gateway.get("/").statuses(5).await, [200; 5]);
    let guess = gateway.get("/").header("X-Hold", 1);
    let wires = [guess.begin().await, guess.begin().await, guess.begin().await];
    api.wait_for(8).await;
    assert_eq!(gateway.get("/").await.status, 429);
    drop(wires);
    eventually("all three are charged", async || {
        gateway.get("/").await.number("retry-after") > 1000
    })
    .await;
}

#[tokio::test]
async fn the_upstream_may_state_the_cost() {
    let (gateway, _api) = limited("", "rate = '100/day'\ncost_header = 'X-Cost'").await;
    for (stated, remaining) in
        [("30", 70), ("0", 70), ("1.2", 68), ("many", 67), ("-5", 66), ("166", 0)]
    {
        let answer = gateway.get("/").header("X-Reply-X-Cost", stated).await;
        assert_eq!((answer.status, answer.number("x-ratelimit-remaining")), (200, remaining));
    }
    assert!(gateway.get("/").await.number("retry-after") > 86_400);
}

#[tokio::test]
async fn the_length_of_the_response_may_be_the_cost() {
    let (gateway, _api) = limited("", "rate = '9000/day'\ncost_header = 'Content-Length'").await;
    let answer = gateway.get("/").await;
    assert!(answer.number("content-length") > 1);
    assert_eq!(answer.number("x-ratelimit-remaining"), 9000 - answer.number("content-length"));
}

#[tokio::test]
async fn refused_requests_can_count() {
    let gateway = Gateway::start(
        "limits.strict.rate = '1/h'
         limits.all = { rate = '5/h', count_refused = true }
         route_defaults = { respond = {}, limits = ['all'] }
         routes = [{}, { path = '/strict', limits = ['strict'] }]",
    )
    .await;
    assert_eq!(gateway.get("/strict").statuses(4).await, [200, 429, 429, 429]);
    assert_eq!(gateway.get("/").statuses(2).await, [200, 429]);
}

#[tokio::test]
async fn a_ban_holds_where_its_scope_says() {
    for (scope, elsewhere, with_other_key) in [("key", 200, 200), ("address", 429, 429)] {
        let gateway = Gateway::start(&format!(
            "{TRUSTING}routes = [{{ respond = {{}} }}, {{ path = '/a', respond = {{}}, limits = ['a'] }}]
             [limits.a]\nrate = '1/h'\nkey = 'query:k'\nban = {{ after = 2, duration = '5h', scope = '{scope}' }}"
        ))
        .await;
        let offender = |target| gateway.get(target).from("192.0.2.1");
        assert_eq!(offender("/a?k=1").await.status, 200);
        assert!(offender("/a?k=1").await.number("retry-after") <= 3600);
        assert_eq!(offender("/a?k=1").await.number("retry-after"), 5 * 3600);
        assert_eq!(
            statuses([offender("/"), offender("/a?k=2")]).await,
            [elsewhere, with_other_key]
        );
        assert_eq!(gateway.get("/a?k=3").from("192.0.2.2").await.status, 200);
    }
}

#[tokio::test]
async fn a_dry_run_only_reports() {
    let limit = "algorithm = 'leaky_bucket'\nrate = '1/h'\nqueue = 2\ndry_run = true\n\
                 key = 'header:K'\non_missing_key = 'reject'\nban = { after = 1, duration = '1h' }";
    let (mut gateway, _api) = limited("", limit).await;
    assert_eq!(gateway.get("/").header("K", 1).statuses(4).await, [200; 4]);
    let keyless = gateway.get("/").await;
    assert!(keyless.status == 200 && !keyless.headers.contains_key("x-ratelimit-limit"));
    gateway.stop().await;
    assert!(gateway.log().contains("would have refused 1 requests"));
}

#[tokio::test]
async fn a_limit_may_have_its_own_status_and_body() {
    let limit = "rate = '1/h'\nstatus = 503\nbody = '<p>{path} in {retry_after} s'\ncontent_type = 'text/html'";
    let (gateway, _api) = limited("", limit).await;
    gateway.get("/").await;
    let answer = gateway.get("/a&'b").await;
    assert_eq!((answer.status, answer.header("content-type")), (503, "text/html"));
    assert_eq!(answer.body, format!("<p>/a&#38;&#39;b in {} s", answer.header("retry-after")));
}
