//! What the access log and the metrics say of a response that is cut.

use serde_json::Value;
use tokio::io::AsyncReadExt;

use super::kit::http2::{Client, request};
use super::kit::*;
use crate::support::*;

const EVENTS: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\
    Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n";

async fn watched(script: &Script, settings: &str) -> Gateway {
    let watching = "admin.address = '127.0.0.1:0'\nlog.access = 'access.log'";
    front(&script.url, &format!("{watching}\n{settings}")).await
}

async fn logged(gateway: &Gateway) -> String {
    let read = || std::fs::read_to_string(gateway.folder.path("access.log")).unwrap_or_default();
    eventually("the line is written", async || read().ends_with('\n')).await;
    read()
}

/// There has been one request, which ended so.
async fn assert_outcome(gateway: &Gateway, outcome: &str) {
    let line: Value = serde_json::from_str(&logged(gateway).await).unwrap();
    assert_eq!((&line["status"], &line["decision"]), (&200.into(), &outcome.into()));
    let page = gateway.admin("GET", "/metrics").await.body;
    let is_count =
        |line: &&str| line.starts_with("sluicegate_requests_total") && !line.ends_with(" 0");
    let counts: Vec<_> = page.lines().filter(is_count).collect();
    assert!(
        matches!(counts[..], [one] if one.ends_with(&format!("\"{outcome}\"}} 1"))),
        "{counts:?}"
    );
    let totals = &gateway.ask("GET", "status").await["requests"];
    assert_eq!([&totals["total"], &totals["allowed"], &totals["outcomes"][outcome]], [1; 3]);
    assert_eq!(totals["outcomes"]["allowed"], u64::from(outcome == "allowed"));
}

#[tokio::test]
async fn an_upstream_that_dies_or_falls_silent_is_named() {
    for (timeout, outcome) in [("1h", "cut_upstream_failed"), ("300ms", "cut_upstream_silent")] {
        let script = Script::start().await;
        let gateway =
            watched(&script, &format!("upstreams.api.stream_timeout = '{timeout}'")).await;
        let _client = gateway.get("/").begin().await;
        let _upstream = Some(script.reply(EVENTS).await).filter(|_| timeout != "1h");
        assert_outcome(&gateway, outcome).await;
        let replayed = gateway.folder.run(&["replay", "access.log"]);
        assert!(replayed.code == 0 && replayed.stdout.contains("1 request"), "{}", replayed.stdout);
    }
}

#[tokio::test]
async fn a_client_that_stops_reading_is_named_on_either_protocol() {
    for is_http2 in [false, true] {
        let script = Script::start().await;
        let gateway = watched(&script, "server.body_timeout = '500ms'").await;
        let (mut _first, mut _second) = (None, None);
        if is_http2 {
            let client = Client::connect(gateway.address).await;
            _second = Some((client.begin(request("GET", "/")).await, client));
        } else {
            _first = Some(gateway.get("/").begin().await);
        }
        let mut upstream = script.reply("HTTP/1.1 200 OK\r\n\r\n").await;
        in_time(tokio::io::copy(&mut tokio::io::repeat(0).take(1 << 30), &mut upstream.0))
            .await
            .ok();
        assert_outcome(&gateway, "cut_client_stalled").await;
    }
}

#[tokio::test]
async fn an_open_stream_is_in_the_totals_and_a_client_that_leaves_it_is_no_cut() {
    let script = Script::start().await;
    let gateway = watched(&script, "").await;
    let mut client = gateway.get("/").begin().await;
    let _upstream = script.reply(EVENTS).await;
    client.until("hi").await;
    assert_eq!(gateway.ask("GET", "status").await["requests"]["allowed"], 1);
    drop(client);
    assert_outcome(&gateway, "allowed").await;
}

#[tokio::test]
async fn a_stream_that_outlasts_the_drain_is_logged_as_cut() {
    let script = Script::start().await;
    let mut gateway =
        watched(&script, "log.format = 'combined'\nserver.drain_timeout = '100ms'").await;
    let mut client = gateway.get("/").begin().await;
    let _upstream = script.reply(EVENTS).await;
    client.until("hi").await;
    gateway.stop().await;
    let line = logged(&gateway).await;
    assert!(line.contains("\" 200 2 \"") && line.ends_with(" cut_shutdown - 0\n"), "{line}");
}
