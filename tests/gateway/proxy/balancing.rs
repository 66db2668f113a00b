//! Pools, the choice of a server, retries and health.

use std::cell::Cell;

use futures_util::future::join_all;

use super::kit::*;
use crate::support::*;

const KEEP: &str = "upstreams.api.idle_timeout = '1h'";

#[tokio::test]
async fn clients_share_one_kept_connection_even_over_a_reload() {
    let api = Api::start().await;
    let gateway = front(&api.url, KEEP).await;
    gateway.get("/").statuses(3).await;
    assert!(gateway.reload(&config(&[&api.url], KEEP)).await);
    gateway.post("/", "body").statuses(3).await;
    assert_eq!(api.seen().iter().map(|seen| seen.connection).collect::<Vec<_>>(), [0; 6]);
}

#[tokio::test]
async fn an_idle_upstream_connection_is_closed() {
    let script = Script::start().await;
    let gateway = front(&script.url, "upstreams.api.idle_timeout = '100ms'").await;
    let _client = gateway.get("/").begin().await;
    assert_eq!(script.reply(OK).await.rest().await, "");
}

#[tokio::test]
async fn an_idle_timeout_that_the_server_announces_is_heeded() {
    let script = Script::start().await;
    let gateway = front(&script.url, KEEP).await;
    let _client = gateway.get("/").begin().await;
    let reply = OK.replace("OK", "OK\r\nKeep-Alive: timeout=1, max=100");
    assert_eq!(script.reply(reply).await.rest().await, "");
}

/// Sends `call` on a kept connection that the upstream closes on reading it.
async fn meet_a_close(script: &Script, gateway: &Gateway, call: Call) -> Wire {
    let (_, mut upstream) = tokio::join!(gateway.get("/").into_future(), script.reply(OK));
    let client = call.begin().await;
    upstream.request_head().await;
    client
}

#[tokio::test]
async fn a_get_on_a_connection_that_closes_is_sent_again_and_charged_once() {
    let script = Script::start().await;
    let settings = format!("{KEEP}\nlimits.l.rate = '9/day'\nroute_defaults.limits = ['l']");
    let gateway = front(&script.url, &settings).await;
    let mut client = meet_a_close(&script, &gateway, gateway.get("/")).await;
    script.reply(OK).await;
    let answer = client.answer().await;
    assert_eq!((answer.status, answer.number("x-ratelimit-remaining")), (200, 7));
}

#[tokio::test]
async fn a_post_on_a_connection_that_closes_gets_502_and_is_seen_once() {
    let script = Script::start().await;
    let gateway = front(&script.url, KEEP).await;
    let mut client = meet_a_close(&script, &gateway, gateway.post("/", "body")).await;
    assert_eq!(client.answer().await.status, 502);
    assert!(script.has_no_caller());
}

#[tokio::test]
async fn a_dead_upstream_gets_502_until_it_is_back() {
    let (api, port) = (Api::start().await, Port::new());
    let gateway = front(&port.url, "").await;
    assert_eq!(gateway.get("/").statuses(5).await, [502; 5]);
    let _server = port.serve(&api, None);
    assert_eq!(gateway.get("/").await.status, 200);
    assert_eq!(gateway.log().matches("cannot connect").count(), 1);
}

#[tokio::test]
async fn requests_are_shared_out_by_weight() {
    let (light, heavy) = (Api::start().await, Api::start().await);
    let servers = format!("['{}', {{ url = '{}', weight = 3 }}]", light.url, heavy.url);
    let gateway = Gateway::start(&config(&[], "").replace("[]", &servers)).await;
    for round in 1..=5 {
        gateway.get("/").statuses(4).await;
        assert_eq!((light.count(), heavy.count()), (round, 3 * round));
    }
}

#[tokio::test]
async fn least_in_flight_avoids_a_busy_server() {
    let (busy, free) = (Api::start().await, Api::start().await);
    let settings = "upstreams.api.balance = 'least_in_flight'";
    let gateway = Gateway::start(&config(&[&busy.url, &free.url], settings)).await;
    let mut held = gateway.get("/").header("X-Hold", 1).begin().await;
    busy.wait_for(1).await;
    gateway.get("/").statuses(6).await;
    assert_eq!((busy.count(), free.count()), (1, 6));
    busy.release();
    held.answer().await;
    gateway.get("/").statuses(6).await;
    assert_eq!((busy.count(), free.count()), (4, 9));
}

#[tokio::test]
async fn any_request_moves_on_from_a_server_that_refuses_connections() {
    let (api, dead, body) = (Api::start().await, Port::new(), "x".repeat(200_000));
    let settings = "upstreams.api.eject_after = 0";
    let gateway = Gateway::start(&config(&[&dead.url, &api.url], settings)).await;
    assert_eq!(gateway.post("/", &body).statuses(4).await, [200; 4]);
    assert!(api.seen().iter().all(|seen| seen.body == body));

    let settings = "upstreams.api.retries = 0";
    let gateway = Gateway::start(&config(&[&dead.url, &api.url], settings)).await;
    assert_eq!(gateway.get("/").statuses(2).await, [502, 200]);
}

#[tokio::test]
async fn a_request_that_was_read_is_sent_elsewhere_only_if_idempotent_and_kept() {
    let (script, api) = (Script::start().await, Api::start().await);
    for (method, length, status) in [("PUT", 9, 200), ("POST", 9, 502), ("PUT", 100_000, 502)] {
        let gateway = Gateway::start(&config(&[&script.url, &api.url], "")).await;
        let call = Call::new(gateway.address, method, "/").body("x".repeat(length));
        let upstream = async { script.reply("").await.skip(length as u64).await };
        assert_eq!(tokio::join!(call.status(), upstream).0, status, "{method} {length}");
    }
    assert_eq!((api.count(), api.last().body), (1, "xxxxxxxxx".into()));
}

#[tokio::test]
async fn an_error_status_is_passed_on_and_not_retried() {
    let (one, other) = (Api::start().await, Api::start().await);
    let gateway = Gateway::start(&config(&[&one.url, &other.url], "")).await;
    assert_eq!(gateway.get("/").header("X-Status", 503).statuses(10).await, [503; 10]);
    assert_eq!((one.count(), other.count()), (5, 5));
}

#[tokio::test]
async fn a_failing_server_is_ejected_for_the_set_time() {
    for (time, returns) in [("1h", false), ("200ms", true)] {
        let (port, flaky, steady) = (Port::new(), Api::start().await, Api::start().await);
        let settings = format!("upstreams.api.eject_after = 2\nupstreams.api.eject_for = '{time}'");
        let gateway = Gateway::start(&config(&[&port.url, &steady.url], &settings)).await;
        assert_eq!(gateway.get("/").statuses(6).await, [200; 6]);
        gateway.wait_for_log("is ejected").await;
        let _server = port.serve(&flaky, None);
        pause(300).await;
        assert_eq!(gateway.get("/").statuses(6).await, [200; 6]);
        assert_eq!(flaky.count() > 0, returns);
    }
}

#[tokio::test]
async fn a_server_gets_no_requests_while_it_fails_its_health_check() {
    let (port, sick, well) = (Port::new(), Api::start().await, Api::start().await);
    let settings = "upstreams.api.eject_after = 0\nupstreams.api.retries = 0\n\
        upstreams.api.health_check = { path = '/healthz', interval = '50ms', timeout = '20s' }";
    let gateway = Gateway::start(&config(&[&port.url, &well.url], settings)).await;
    gateway.wait_for_log("fails its health check").await;
    assert_eq!(gateway.get("/").statuses(6).await, [200; 6]);
    let _server = port.serve(&sick, None);
    gateway.wait_for_log("is healthy again").await;
    assert_eq!(sick.last().target, "/healthz");
    gateway.get("/").statuses(6).await;
    assert_eq!(sick.seen().iter().filter(|seen| seen.target == "/").count(), 3);
}

#[tokio::test]
async fn with_no_healthy_server_the_answer_is_503() {
    let script = Script::start().await;
    let check =
        "upstreams.api.health_check = { path = '/healthz', interval = '10ms', timeout = '20s' }";
    let gateway = front(&script.url, check).await;
    for _ in 0..2 {
        script.reply(OK.replace("200", "500")).await;
    }
    gateway.wait_for_log("fails its health check: it answers 500").await;
    let answer = gateway.get("/").await;
    assert_eq!((answer.status, answer.number("retry-after")), (503, 1));
}

#[tokio::test]
async fn killing_one_of_two_servers_loses_no_idempotent_request() {
    let (port, doomed, survivor) = (Port::new(), Api::start().await, Api::start().await);
    let server = port.serve(&doomed, None);
    let gateway = Gateway::start(&config(&[&port.url, &survivor.url], "")).await;
    let is_over = Cell::new(false);
    let load = async |method| {
        let text = Call::new(gateway.address, method, "/").body("body").text();
        let mut client = Wire::connect(gateway.address).await;
        while !is_over.get() {
            client.send(&text).await;
            assert_eq!(client.answer().await.status, 200);
        }
    };
    let killing = async {
        doomed.wait_for(200).await;
        drop(server);
        survivor.wait_for(survivor.count() + 400).await;
        is_over.set(true);
    };
    tokio::join!(join_all(["GET", "PUT"].repeat(8).into_iter().map(load)), killing);
}

#[tokio::test]
async fn a_unix_socket_serves_as_an_upstream() {
    let api = Api::start().await;
    let gateway = front("unix:api.sock", "").await;
    assert_eq!(gateway.get("/").await.status, 502);
    let listener = tokio::net::UnixListener::bind(gateway.folder.path("api.sock")).unwrap();
    tokio::spawn(async move {
        relay(listener.accept().await.unwrap().0, api.address).await;
        drop(api)
    });
    assert_eq!(gateway.post("/", "body").await.body, "ok");
}

#[tokio::test]
async fn a_health_check_sends_the_host_that_it_is_given() {
    let api = Api::start().await;
    let check =
        "upstreams.api.health_check = { path = '/healthz', interval = '1h', host = 'a.test' }";
    let _gateway = front(&api.url, check).await;
    api.wait_for(1).await;
    assert_eq!(api.last().headers["host"], "a.test");

    let wrong = config(&[&api.url], &check.replace("a.test", "http://a.test/"));
    assert!(Folder::with_config(&wrong).run(&["check"]).stderr.contains("with no scheme"));
}
