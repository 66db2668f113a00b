//! An HTTP/1 connection between its requests.

use super::kit::*;
use crate::support::*;

const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";
/// Longer than a connection is idle before it is parked.
const PARKED: u64 = 250;

#[tokio::test]
async fn a_head_that_began_behind_the_last_request_survives_a_pause() {
    let api = Api::start().await;
    let gateway = front(&api.url, "").await;
    let mut client = Wire::connect(gateway.address).await;
    for (start, rest) in [GET.split_at(9), ("\r\n", GET), ("\r", "\nGET / HTTP/1.0\r\n\r\n")] {
        client.send(format!("{GET}{start}")).await;
        assert_eq!(client.answer().await.status, 200);
        pause(PARKED).await;
        client.send(rest).await;
        assert_eq!(client.answer().await.status, 200);
    }
    assert_eq!(api.count(), 6);
}

#[tokio::test]
async fn the_late_body_of_a_refused_request_is_never_taken_for_a_request() {
    let api = Api::start().await;
    let gateway = front(&api.url, ONCE).await;
    gateway.get("/").await;
    let call = Call::new(gateway.address, "POST", "/").header("Content-Length", GET.len());
    let mut client = call.begin().await;
    assert_eq!(client.answer().await.status, 429);
    pause(PARKED).await;
    client.send(format!("{GET}GET / HTTP/1.1\r\nConnection: close\r\n\r\n")).await;
    assert_eq!(client.answer().await.status, 400);
    assert_eq!(client.rest().await, "");
}

#[tokio::test]
async fn a_long_pipeline_of_the_gateways_own_answers_is_served_to_its_end() {
    let gateway = Gateway::start("[[routes]]\npath = '/'\nrespond.status = 204").await;
    let mut client = Wire::connect(gateway.address).await;
    client.send(GET.repeat(500)).await;
    for _ in 0..500 {
        assert_eq!(client.head().await.status, 204);
    }
}

#[tokio::test]
async fn an_http_1_0_connection_is_kept_only_while_responses_state_their_length() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    let request = "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n";
    let mut client = Wire::connect(gateway.address).await;
    client.send(request).await;
    script.reply(OK.replace("OK", "OK\r\nConnection: close")).await;
    assert_eq!(client.answer().await.header("connection"), "keep-alive");
    client.send(request).await;
    script.reply(format!("{CHUNKED}2\r\nok\r\n0\r\n\r\n")).await;
    assert_eq!(client.head().await.header("connection"), "close");
    assert_eq!(client.rest().await, "ok");
}

#[tokio::test]
async fn a_connection_goes_on_after_trailers_whether_or_not_the_client_takes_them() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    let reply =
        CHUNKED.replace("OK", "OK\r\nConnection: close") + "2\r\nok\r\n0\r\nX-Sum: 1\r\n\r\n";
    let mut client = Wire::connect(gateway.address).await;
    for (te, trailers) in [("trailers", "x-sum: 1\r\n"), ("gzip", "")].repeat(2) {
        client.send(gateway.get("/").header("TE", te).text()).await;
        script.reply(&reply).await;
        assert_eq!(client.head().await.status, 200);
        assert_eq!(client.until("\r\n\r\n").await, format!("2\r\nok\r\n0\r\n{trailers}\r\n"));
    }
}
