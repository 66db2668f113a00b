//! Streams, in which silence is normal.

use http::Response;

use super::kit::http2::{Client, Server, answer, request};
use super::kit::*;

const SHORT: &str = "server.body_timeout = '1s'\nupstreams.api.response_timeout = '1s'";

fn head(field: &str) -> String {
    CHUNKED.replace("OK", &format!("OK\r\n{field}"))
}

#[tokio::test]
async fn a_silent_stream_stays_open_where_another_response_is_cut() {
    let script = Script::start().await;
    let gateway = front(&script.url, SHORT).await;
    let mut open = Vec::new();
    for field in [
        "Content-Type: text/event-stream",
        "Content-Type: Text/Event-Stream; charset=utf-8",
        "Content-Type: application/grpc-web-text+proto",
        "Content-Type: application/connect+json",
        "Content-Type: application/x-ndjson",
        "Content-Type: multipart/x-mixed-replace; boundary=a",
        "X-Accel-Buffering: no",
    ] {
        open.push((gateway.get("/").begin().await, script.reply(head(field)).await));
    }
    let mut plain = gateway.get("/").begin().await;
    let _upstream = script.reply(head("Content-Type: text/plain")).await;
    let received = plain.rest().await;
    let (head, body) = received.split_once("\r\n\r\n").unwrap();
    assert_eq!((head.contains("transfer-encoding: chunked"), body), (true, ""));
    pause(500).await;
    for (mut client, mut upstream) in open {
        upstream.send("4\r\nlate\r\n0\r\n\r\n").await;
        assert_eq!(client.answer().await.body, "late");
    }
}

#[tokio::test]
async fn a_longer_response_timeout_holds_within_a_response_too() {
    let script = Script::start().await;
    let gateway = front(&script.url, "server.body_timeout = '200ms'").await;
    let mut client = gateway.get("/").begin().await;
    let mut upstream = script.reply(CHUNKED).await;
    pause(1000).await;
    upstream.send("4\r\nlate\r\n0\r\n\r\n").await;
    assert_eq!(client.answer().await.body, "late");
}

#[tokio::test]
async fn a_call_may_be_quiet_on_both_sides_before_and_after_its_head() {
    let script = Script::start().await;
    let gateway = front(&script.url_as("h2c"), SHORT).await;
    let client = Client::connect(gateway.address).await;
    let call = request("POST", "/").header("content-type", "application/grpc");
    let (response, mut upload) = client.open(call).await;
    let mut server = Server::accept(&script, 9).await;
    let (asked, mut sender) = server.next().await;
    pause(1500).await;
    let head = Response::builder().header("content-type", "application/grpc").body(()).unwrap();
    let mut download = sender.send_response(head, false).unwrap();
    pause(2500).await;
    upload.send_data("ping".into(), true).unwrap();
    assert_eq!(http2::text(&mut asked.into_body()).await.unwrap(), "ping");
    download.send_data("pong".into(), true).unwrap();
    assert_eq!(answer(response).await.unwrap().body, "pong");
}

#[tokio::test]
async fn the_head_of_a_stream_may_take_as_long_as_stream_timeout() {
    let script = Script::start().await;
    let settings = format!("{SHORT}\nupstreams.api.stream_timeout = '1h'");
    let gateway = front(&script.url, &settings).await;
    let mut waiting = Vec::new();
    for call in [
        gateway.get("/").header("Accept", "application/json, text/event-stream"),
        gateway.post("/", "call").header("Content-Type", "application/grpc-web"),
    ] {
        waiting.push((call.begin().await, script.reply("").await));
    }
    assert_eq!(gateway.get("/").await.status, 504);
    pause(500).await;
    for (mut client, mut upstream) in waiting {
        upstream.send(OK).await;
        assert_eq!(client.answer().await.status, 200);
    }
}

#[tokio::test]
async fn a_response_timeout_that_is_set_alone_holds_for_the_head_of_a_stream() {
    let script = Script::start().await;
    let gateway = front(&script.url, SHORT).await;
    assert_eq!(gateway.get("/").header("Accept", "text/event-stream").await.status, 504);
}
