//! Every wait has an end, and steady progress never meets it.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::kit::http2::{Client, request};
use super::kit::*;
use crate::support::*;

const BODY: &str = "server.body_timeout = '1s'";
const ENDLESS: &str = "HTTP/1.1 200 OK\r\n\r\n";

#[tokio::test]
async fn a_client_that_never_sends_a_whole_first_head_is_closed() {
    let settings = "server.header_timeout = '300ms'\nserver.idle_timeout = '1h'\n\
        listeners = [{ address = '127.0.0.1:0' }, { address = '127.0.0.1:0', tls = 'self-signed' }]";
    let gateway = front(&Port::new().url, settings).await;
    let settled = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    for (listener, start) in [
        (0, ""),
        (0, "GET / HTTP/1.1\r\nHo"),
        (0, "PRI * HTTP/2.0\r\n"),
        (0, settled),
        (1, ""),
        (1, "\x16\x03\x01"),
    ] {
        let mut client = Wire::connect(gateway.addresses()[listener]).await;
        client.send(start).await;
        assert!(!client.rest().await.contains("HTTP/1.1"));
    }
}

#[tokio::test]
async fn a_client_that_sends_blank_lines_without_pause_is_closed() {
    let gateway = front(&Port::new().url, "server.header_timeout = '300ms'").await;
    let (mut client, lines) = (Wire::connect(gateway.address).await, b"\r\n".repeat(1 << 20));
    in_time(async { while client.0.write_all(&lines).await.is_ok() {} }).await;
    assert_eq!(gateway.get("/").header("Host", "bad host").await.status, 400);
}

#[tokio::test]
async fn a_later_head_that_trickles_is_closed_too() {
    let api = Api::start().await;
    let gateway = front(&api.url, "server.header_timeout = '2s'\nserver.idle_timeout = '1h'").await;
    let mut client = gateway.get("/").begin().await;
    client.answer().await;
    // The wait between requests is not part of the head's time.
    pause(2500).await;
    client.send(gateway.get("/").text()).await;
    assert_eq!(client.answer().await.status, 200);
    client.send("GET /").await;
    eventually("it is closed", async || client.0.write_all(b"a").await.is_err()).await;
}

#[tokio::test]
async fn idle_connections_are_closed_but_not_while_they_wait_for_an_answer() {
    let api = Api::start().await;
    let gateway = front(&api.url, "server.idle_timeout = '1s'").await;
    let mut first = gateway.get("/").header("X-Hold", 1).begin().await;
    let mut second = Client::connect(gateway.address).await;
    let response = second.begin(request("GET", "/").header("x-hold", 1)).await;
    api.wait_for(2).await;
    pause(2500).await;
    api.release();
    assert_eq!(first.answer().await.status, 200);
    assert_eq!(http2::answer(response).await.unwrap().status, 200);
    assert_eq!(first.rest().await, "");
    in_time(&mut second.task).await.unwrap();
}

#[tokio::test]
async fn bodies_that_move_a_byte_at_a_time_outlast_every_timeout() {
    let script = Script::start().await;
    let settings = format!(
        "{BODY}\nserver.idle_timeout = '1s'\nserver.header_timeout = '1s'\n\
         upstreams.api.response_timeout = '1s'"
    );
    let gateway = front(&script.url, &settings).await;
    let head = "HTTP/1.1 200 OK\r\nContent-Length: 17\r\n\r\n";
    let post = Call::new(gateway.address, "POST", "/").header("Content-Length", 17);
    let mut upload = post.begin().await;
    let mut upload_end = script.reply("").await;
    let mut download = gateway.get("/").begin().await;
    let mut download_end = script.reply(head).await;
    let client = Client::connect(gateway.address).await;
    let (uploaded, mut body) = client.open(request("POST", "/").header("content-length", 17)).await;
    let mut body_end = script.reply("").await;
    let downloaded = client.begin(request("GET", "/")).await;
    let mut downloaded_end = script.reply(head).await;

    for count in 1..=17 {
        pause(300).await;
        body.send_data("x".into(), count == 17).unwrap();
        for wire in [&mut upload, &mut download_end, &mut downloaded_end] {
            wire.send("x").await;
        }
    }
    for upstream in [&mut upload_end, &mut body_end] {
        upstream.skip(17).await;
        upstream.send(OK).await;
    }
    assert_eq!(upload.answer().await.body, "ok");
    assert_eq!(download.answer().await.body.len(), 17);
    assert_eq!(http2::answer(uploaded).await.unwrap().body, "ok");
    assert_eq!(http2::answer(downloaded).await.unwrap().body.len(), 17);
}

#[tokio::test]
async fn a_stalled_upload_gets_408_and_frees_the_upstream() {
    let script = Script::start().await;
    let gateway = front(&script.url, BODY).await;
    let post = Call::new(gateway.address, "POST", "/").header("Content-Length", 9);
    let mut first = post.begin().await;
    let mut first_end = script.reply("").await;
    let second = Client::connect(gateway.address).await;
    let (response, _body) = second.open(request("POST", "/")).await;
    let mut second_end = script.reply("").await;
    assert_eq!(first.answer().await.status, 408);
    assert_eq!(http2::answer(response).await.unwrap().status, 408);
    for wire in [&mut first, &mut first_end, &mut second_end] {
        assert_eq!(wire.rest().await, "");
    }
}

#[tokio::test]
async fn a_download_that_the_upstream_stalls_is_cut() {
    let script = Script::start().await;
    let gateway = front(&script.url, "upstreams.api.stream_timeout = '1s'").await;
    let mut first = gateway.get("/").begin().await;
    let mut first_end = script.reply(CHUNKED).await;
    assert_eq!(first.head().await.status, 200);
    let second = Client::connect(gateway.address).await;
    let response = second.begin(request("GET", "/")).await;
    let mut second_end = script.reply(CHUNKED).await;
    assert!(http2::answer(response).await.is_err());
    for wire in [&mut first, &mut first_end, &mut second_end] {
        assert_eq!(wire.rest().await, "");
    }
}

async fn is_closed_while_sending(mut wire: Wire) -> bool {
    in_time(tokio::io::copy(&mut tokio::io::repeat(0).take(1 << 30), &mut wire.0)).await.is_err()
}

#[tokio::test]
async fn a_download_that_the_client_does_not_read_is_cut() {
    let script = Script::start().await;
    let gateway = front(&script.url, BODY).await;
    let _first = gateway.get("/").begin().await;
    assert!(is_closed_while_sending(script.reply(ENDLESS).await).await);
    let second = Client::connect(gateway.address).await;
    let response = second.begin(request("GET", "/")).await;
    assert!(is_closed_while_sending(script.reply(ENDLESS).await).await);
    assert!(http2::answer(response).await.is_err());
}

#[tokio::test]
async fn a_slow_upstream_gets_504_and_is_not_asked_again() {
    let script = Script::start().await;
    let both = config(&[&script.url, &script.url], "upstreams.api.response_timeout = '300ms'");
    let gateway = Gateway::start(&both).await;
    let mut client = gateway.get("/").begin().await;
    let mut upstream = script.accept().await;
    let answer = client.answer().await;
    assert_eq!((answer.status, answer.header("cache-control")), (504, "no-store"));
    assert_eq!(answer.json()["error"], "Gateway Timeout");
    assert!(upstream.rest().await.starts_with("GET / "));
    assert!(script.has_no_caller());
}

#[tokio::test]
async fn an_upstream_that_does_not_read_an_upload_gets_504() {
    let script = Script::start().await;
    let gateway = front(&script.url, "upstreams.api.response_timeout = '300ms'").await;
    assert_eq!(gateway.post("/", &"x".repeat(30_000_000)).await.status, 504);
}

#[tokio::test]
async fn the_response_timeout_starts_when_the_request_ends() {
    let script = Script::start().await;
    let gateway = front(&script.url, "upstreams.api.response_timeout = '2s'").await;
    let client = Client::connect(gateway.address).await;
    let (response, mut body) = client.open(request("POST", "/").header("content-length", 1)).await;
    body.send_data("x".into(), false).unwrap();
    let mut upstream = script.reply("").await;
    pause(2200).await;
    body.send_data("".into(), true).unwrap();
    pause(100).await;
    upstream.send(OK).await;
    assert_eq!(http2::answer(response).await.unwrap().status, 200);
}

#[tokio::test]
async fn an_upstream_that_never_finishes_connecting_gets_504() {
    let script = Script::start().await;
    let gateway = front(&script.url_as("h2c"), "upstreams.api.connect_timeout = '200ms'").await;
    assert_eq!(gateway.get("/").await.status, 504);
}
