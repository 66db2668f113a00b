//! Requests that are malformed or ambiguous.

use super::kit::http2::{Client, request};
use super::kit::*;
use crate::support::*;

const NEXT: &str = "GET /hidden HTTP/1.1\r\nHost: a\r\n\r\n";

#[tokio::test]
async fn a_malformed_request_gets_400_and_reaches_nobody() {
    let api = Api::start().await;
    let gateway = front(&api.url, "").await;
    for head in [
        "nonsense",
        "GET /a b HTTP/1.1\r\nHost: a",
        "GET /\x01 HTTP/1.1\r\nHost: a",
        "GET /?a=<b> HTTP/1.1\r\nHost: a",
        "GET / HTTP/1.1",
        "GET / HTTP/1.1\r\nHost:",
        "GET / HTTP/1.1\r\nHost: a\r\nHost: a",
        "GET / HTTP/1.1\r\nHost: a b",
        "GET / HTTP/1.1\r\nHost: a/b",
        "GET http://a/ HTTP/1.1\r\nHost: b",
        "GET / HTTP/1.1\r\nHost : a",
        "GET / HTTP/1.1\r\nHost: a\r\nX: 1\r\n folded",
        "GET / HTTP/1.1\r\nHost: a\r\nX: 1\rY: 2",
        "GET / HTTP/1.1\r\nHost: a\r\nX: \0",
        "CONNECT a:443 HTTP/1.1\r\nHost: a:443",
    ] {
        let mut client = Wire::connect(gateway.address).await;
        client.send(format!("{head}\r\n\r\n")).await;
        assert_eq!(client.head().await.status, 400, "{head:?}");
    }
    assert_eq!(api.count(), 0);
    assert_eq!(gateway.get("/").await.status, 200);
}

#[tokio::test]
async fn framing_in_doubt_gets_400_and_ends_the_connection() {
    let api = Api::start().await;
    let gateway = front(&api.url, "").await;
    for rest in [
        "1.1\r\nContent-Length: 0\r\nContent-Length: 5\r\n\r\n",
        "1.1\r\nContent-Length: 0, 5\r\n\r\n",
        "1.1\r\nContent-Length: +0\r\n\r\n",
        "1.1\r\nContent-Length: -0\r\n\r\n",
        "1.1\r\nContent-Length: 0x0\r\n\r\n",
        "1.1\r\nContent-Length: 99999999999999999999\r\n\r\n",
        "1.1\r\nContent-Length: 9223372036854775808\r\n\r\n",
        "1.1\r\nTransfer-Encoding: identity\r\n\r\n",
        "1.1\r\nTransfer-Encoding: chunked, gzip\r\n\r\n0\r\n\r\n",
        "1.1\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "1.1\r\nTransfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "1.1\r\nTransfer-Encoding : chunked\r\n\r\n0\r\n\r\n",
        "1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        "1.1\r\nTransfer-Encoding: chunked\r\n\r\nz\r\n\r\n",
        "1.1\r\nTransfer-Encoding: chunked\r\n\r\n\r\n\r\n",
        "1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\nx\n0\n\n",
        "1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;a\nb\r\nx\r\n0\r\n\r\n",
        "1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nxyz0\r\n\r\n",
        "1.1\r\nTransfer-Encoding: chunked\r\n\r\n10000000000000000\r\n\r\n",
    ] {
        let mut client = Wire::connect(gateway.address).await;
        let rest = rest.replacen("\r\n", "\r\nHost: a\r\n", 1);
        client.send(format!("POST / HTTP/{rest}{NEXT}")).await;
        assert_eq!(client.answer().await.status, 400, "{rest:?}");
        assert_eq!(client.rest().await, "", "{rest:?}");
    }
    assert_eq!(api.count(), 0);
}

#[tokio::test]
async fn with_both_framings_the_chunks_count_and_nothing_after_them_is_served() {
    let api = Api::start().await;
    let gateway = front(&api.url, "").await;
    let (length, chunked) = ("Content-Length: 4\r\n", "Transfer-Encoding: chunked\r\n");
    for framing in [[length, chunked].concat(), [chunked, length].concat()] {
        let mut client = Wire::connect(gateway.address).await;
        let body = "1\r\nx\r\n0\r\n\r\n";
        client.send(format!("POST / HTTP/1.1\r\nHost: a\r\n{framing}\r\n{body}{NEXT}")).await;
        assert_eq!(client.answer().await.status, 200);
        assert_eq!(client.rest().await, "");
        assert_eq!(api.last().body, "x");
        assert!(!api.last().headers.contains_key("content-length"));
    }
    assert_eq!(api.count(), 2);
}

#[tokio::test]
async fn a_body_that_looks_like_a_request_stays_a_body() {
    let api = Api::start().await;
    let gateway = front(&api.url, "").await;
    gateway.get("/").header("Connection", "content-length").body(NEXT).await;
    let client = Client::connect(gateway.address).await;
    let (response, mut body) = client.open(request("GET", "/")).await;
    body.send_data(NEXT.into(), true).unwrap();
    assert_eq!(http2::answer(response).await.unwrap().status, 200);
    gateway.get("/").body(NEXT).await;
    assert_eq!(api.seen().iter().map(|seen| &seen.body).collect::<Vec<_>>(), [NEXT; 3]);
}

#[tokio::test]
async fn an_http2_body_of_another_length_than_stated_is_not_delivered() {
    let api = Api::start().await;
    let gateway = front(&api.url, "").await;
    let client = Client::connect(gateway.address).await;
    for stated in [0, 3, 500] {
        let head = request("POST", "/").header("content-length", stated);
        let (response, mut body) = client.open(head).await;
        body.send_data(NEXT.into(), true).unwrap();
        assert!(http2::answer(response).await.is_err(), "{stated}");
    }
    assert_eq!(client.call(request("GET", "/").header("host", "other.test")).await.status, 400);
    assert_eq!(client.call(request("GET", "/")).await.status, 200);
    assert_eq!(api.count(), 1);
}

#[tokio::test]
async fn pipelined_requests_are_answered_in_order() {
    let api = Api::start().await;
    let gateway = front(&api.url, "").await;
    let mut client = Wire::connect(gateway.address).await;
    let call = |n| gateway.post("/", "body").header("X-Reply-N", n).text();
    client.send((0..20).map(call).collect::<String>()).await;
    for n in 0..20 {
        assert_eq!(client.answer().await.number("n"), n);
    }
}

#[tokio::test]
async fn a_head_of_256_fields_is_served_once_and_in_its_turn() {
    let api = Api::start().await;
    let gateway = front(&api.url, "").await;
    let head = format!("POST / HTTP/1.1\r\nHost: a\r\n{}", "Connection: b\r\n".repeat(254));
    let many = format!("{head}Content-Length: 2\r\n\r\nhi");
    for requests in [[&many, NEXT, &many], [NEXT, &many, NEXT]] {
        let mut client = Wire::connect(gateway.address).await;
        client.send(requests.concat()).await;
        for _ in requests {
            assert_eq!(client.answer().await.status, 200);
        }
    }
    assert_eq!(api.count(), 6);
}

#[tokio::test]
async fn bytes_that_make_no_request_get_a_bare_answer_and_a_close() {
    let api = Api::start().await;
    let gateway = front(&api.url, "").await;
    let many = format!("GET / HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(257));
    let endless =
        format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{NEXT}", u64::MAX);
    for (bytes, status) in [
        (&b"\x16\x03\x01\x02\x00"[..], 400),
        (b"GET / HTTP/1.1\r\nHost : a\r\n\r\n", 400),
        (many.as_bytes(), 431),
        (endless.as_bytes(), 431),
    ] {
        for earlier in ["", NEXT] {
            let mut client = Wire::connect(gateway.address).await;
            client.send([earlier.as_bytes(), bytes].concat()).await;
            if !earlier.is_empty() {
                assert_eq!(client.answer().await.status, 200);
            }
            let answer = client.answer().await;
            assert_eq!((answer.status, answer.header("connection")), (status, "close"));
            assert_eq!(answer.body + &client.rest().await, "");
        }
    }
}

#[tokio::test]
async fn a_head_may_be_as_large_as_the_caps_and_no_larger() {
    let gateway = Gateway::start("[[routes]]\npath = '/'\nrespond.status = 204").await;
    let head = |fields: String| format!("GET / HTTP/1.1\r\nHost: a\r\n{fields}\r\n");
    for (excess, status) in [(0, 204), (1, 431)] {
        let long = format!("A: {}\r\n", "a".repeat(64 * 1024 - 32 + excess));
        for text in [head(long), head("A: b\r\n".repeat(255 + excess))] {
            let mut client = Wire::connect(gateway.address).await;
            client.send(text).await;
            assert_eq!(client.head().await.status, status);
        }
    }
}
