//! Upstreams that break the rules, and messages that are cut short.

use h2::Reason;
use tokio::io::AsyncReadExt;

use super::kit::http2::{Client, Server, request};
use super::kit::*;
use crate::support::*;

#[tokio::test]
async fn a_broken_head_gets_502_and_its_connection_is_closed() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    for head in [
        "SSH-2.0-OpenSSH",
        "HTTP/1.1 20 OK",
        "HTTP/1.1 099 Low",
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket",
        "HTTP/1.1 200 OK\r\nNo colon",
        "HTTP/1.1 200 OK\r\nContent-Length : 2",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding\t: chunked",
        "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: 3",
        "HTTP/1.1 200 OK\r\nContent-Length: +2",
        "HTTP/1.1 200 OK\r\nContent-Length: -0",
        "HTTP/1.1 200 OK\r\nContent-Length:",
        "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nTransfer-Encoding: chunked",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip",
        "HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked",
    ] {
        let mut client = gateway.get("/").begin().await;
        let mut upstream = script.reply(format!("{head}\r\n\r\nok")).await;
        let answer = client.answer().await;
        assert_eq!(answer.status, 502, "{head:?}");
        assert_eq!(answer.json()["error"], "Bad Gateway");
        assert_eq!(upstream.rest().await, "", "{head:?}");
    }
}

#[tokio::test]
async fn bytes_after_a_response_never_reach_the_next_client() {
    let script = Script::start().await;
    let gateway = front(&script.url, "upstreams.api.idle_timeout = '1h'").await;
    let stray = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstray";
    for (method, reply, is_late) in [
        ("GET", OK, false),
        ("GET", OK, true),
        ("GET", &format!("{CHUNKED}0\r\n\r\n"), false),
        ("HEAD", "HTTP/1.1 200 OK\r\nContent-Length: 43\r\n\r\n", false),
        ("GET", "HTTP/1.1 204 No Content\r\nContent-Length: 43\r\n\r\n", false),
        ("GET", "HTTP/1.1 304 Not Modified\r\nContent-Length: 43\r\n\r\n", true),
    ] {
        let mut client = Call::new(gateway.address, method, "/").begin().await;
        let mut upstream = script.reply([reply, if is_late { "" } else { stray }].concat()).await;
        client.head().await;
        if is_late {
            upstream.send(stray).await;
        }
        assert_eq!(upstream.rest().await, "", "{reply:?}");

        let mut client = gateway.get("/").begin().await;
        script.reply(OK.replace("OK", "OK\r\nConnection: close")).await;
        assert_eq!(client.answer().await.body, "ok");
    }
}

#[tokio::test]
async fn the_response_to_a_client_that_left_goes_to_nobody() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    let client = gateway.get("/").begin().await;
    let mut upstream = script.reply("").await;
    drop(client);
    assert_eq!(upstream.rest().await, "");
}

/// A start of a response, and what ends it too soon: more bytes and a close, or else a reset.
const CUTS: [(&str, Option<&str>); 5] = [
    ("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart", Some("")),
    ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n", Some("")),
    ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n", Some("\r\n\r\n")),
    ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n", Some("0\r\n")),
    ("HTTP/1.1 200 OK\r\n\r\npart", None),
];

async fn cut(mut upstream: Wire, ending: Option<&str>) {
    match ending {
        Some(bytes) => upstream.send(bytes).await,
        None => upstream.reset(),
    }
}

#[tokio::test]
async fn a_response_cut_short_never_looks_complete_on_http1() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    for (version, (start, ending)) in CUTS.iter().flat_map(|cut| [("1.0", *cut), ("1.1", *cut)]) {
        let mut client = Wire::connect(gateway.address).await;
        client.send(format!("GET / HTTP/{version}\r\nHost: a\r\n\r\n")).await;
        let upstream = script.reply(start).await;
        let head = client.head().await.headers;
        client.until("part").await;
        cut(upstream, ending).await;
        let mut rest = String::new();
        let was_reset = in_time(client.0.read_to_string(&mut rest)).await.is_err();
        let is_framed = head.contains_key("content-length") || version == "1.1";
        assert!(rest.trim().is_empty() && (is_framed || was_reset), "{version} {start:?}");
    }
}

#[tokio::test]
async fn a_response_cut_short_resets_only_its_own_http2_stream() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    let client = Client::connect(gateway.address).await;
    for (start, ending) in CUTS {
        let response = client.begin(request("GET", "/")).await;
        let upstream = script.reply(start).await;
        let mut body = in_time(response).await.unwrap().into_body();
        cut(upstream, ending).await;
        let error = http2::text(&mut body).await.unwrap_err();
        assert_eq!(error.reason(), Some(Reason::INTERNAL_ERROR), "{start:?}");
    }
}

#[tokio::test]
async fn a_response_that_an_http2_upstream_resets_never_looks_complete() {
    let script = Script::start().await;
    for reason in [Reason::NO_ERROR, Reason::CANCEL] {
        let gateway = front(&script.url_as("h2c"), "").await;
        let mut client = gateway.get("/").begin().await;
        let (_asked, mut reply) = Server::accept(&script, 9).await.next().await;
        let mut body = reply.send_response(http::Response::new(()), false).unwrap();
        body.send_data("part".into(), false).unwrap();
        client.until("part\r\n").await;
        body.send_reset(reason);
        assert_eq!(client.rest().await, "");
    }
}

#[tokio::test]
async fn a_response_that_ends_with_its_connection_arrives_whole() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    let mut client = gateway.get("/").begin().await;
    script.reply("HTTP/1.0 200 OK\r\n\r\nall of it").await;
    assert_eq!(client.answer().await.body, "all of it");

    client.send("GET / HTTP/1.0\r\n\r\n").await;
    script.reply(format!("{CHUNKED}3\r\nall\r\n0\r\n\r\n")).await;
    let mut whole = String::new();
    in_time(client.0.read_to_string(&mut whole)).await.unwrap();
    assert!(whole.ends_with("\r\n\r\nall"), "{whole}");
}

#[tokio::test]
async fn a_reset_during_an_upload_does_not_pass_for_the_end_of_the_response() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    let client = Client::connect(gateway.address).await;
    let (response, mut upload) = client.open(request("POST", "/")).await;
    upload.send_data(vec![0; 30_000_000].into(), true).unwrap();
    let upstream = script.reply("HTTP/1.1 200 OK\r\n\r\npart").await;
    let mut body = in_time(response).await.unwrap().into_body();
    // By then the gateway is waiting to write, and so its write is the first to hear.
    pause(500).await;
    upstream.reset();
    assert!(http2::text(&mut body).await.is_err());
}

const UPLOADS: [&str; 2] =
    ["Content-Length: 9\r\n\r\npart", "Transfer-Encoding: chunked\r\n\r\n4\r\npart\r\n"];

#[tokio::test]
async fn an_http1_upload_cut_short_never_looks_complete() {
    let script = Script::start().await;
    for (upload, ending) in UPLOADS.iter().flat_map(|one| [(one, Some("")), (one, None)]) {
        let start = async |gateway: &Gateway| {
            let mut client = Wire::connect(gateway.address).await;
            client.send(format!("PUT / HTTP/1.1\r\nHost: a\r\n{upload}")).await;
            client
        };
        let gateway = front(&script.url, "").await;
        let client = start(&gateway).await;
        let mut upstream = script.accept().await;
        upstream.until("part").await;
        cut(client, ending).await;
        assert_eq!(upstream.rest().await.trim(), "");

        let gateway = front(&script.url_as("h2c"), "").await;
        let client = start(&gateway).await;
        let (mut asked, _reply) = Server::accept(&script, 9).await.next().await;
        cut(client, ending).await;
        let error = http2::text(asked.body_mut()).await.unwrap_err();
        assert_eq!(error.reason(), Some(Reason::CANCEL));
    }
}

#[tokio::test]
async fn an_http2_upload_that_is_reset_never_looks_complete() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    for reason in [Some(Reason::NO_ERROR), Some(Reason::CANCEL), None] {
        // Once the response is out, only the body can tell of the reset.
        for early_reply in ["", OK] {
            let client = Client::connect(gateway.address).await;
            let (response, mut body) = client.open(request("PUT", "/")).await;
            body.send_data("part".into(), false).unwrap();
            let mut upstream = script.reply(early_reply).await;
            upstream.until("part\r\n").await;
            if early_reply == OK {
                assert_eq!(http2::answer(response).await.unwrap().body, "ok");
            }
            match reason {
                Some(reason) => body.send_reset(reason),
                None => client.task.abort(),
            }
            assert_eq!(upstream.rest().await, "", "{reason:?} {early_reply:?}");
        }
    }
}

#[tokio::test]
async fn an_http2_request_that_is_reset_with_its_head_does_not_pass_for_one_without_a_body() {
    let api = Api::start().await;
    let gateway = front(&api.url, "").await;
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    let open_post = b"\0\0\x06\x01\x04\0\0\0\x01\x83\x86\x84\x01\x01a";
    let reset = b"\0\0\x04\x03\0\0\0\0\x01\0\0\0\0";
    let whole_get = b"\0\0\x06\x01\x05\0\0\0\x03\x82\x86\x84\x01\x01a";
    // With a kept connection at hand, the POST would leave without a pause.
    gateway.get("/").await;
    let mut client = Wire::connect(gateway.address).await;
    client.send([&preface[..], open_post, reset, whole_get].concat()).await;
    client.until("ok").await;
    assert!(api.seen().iter().all(|seen| seen.method == "GET"));
}
