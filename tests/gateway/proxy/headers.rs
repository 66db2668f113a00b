//! What becomes of the heads of requests and responses.

use tokio::io::AsyncWriteExt;

use super::kit::http2::{Client, request};
use super::kit::*;
use crate::support::*;

const TRUSTED: &str = "server.trusted_proxies = ['127.0.0.1']";

fn lines(headers: &http::HeaderMap, name: &str) -> Vec<String> {
    headers.get_all(name).iter().map(|value| value.to_str().unwrap().into()).collect()
}

#[tokio::test]
async fn split_cookies_are_joined_and_set_cookies_stay_apart() {
    let api = Api::start().await;
    let gateway = front(&api.url, "").await;
    let head = request("GET", "/")
        .header("cookie", "a=1")
        .header("x-reply-set-cookie", "c=3")
        .header("cookie", "b=2")
        .header("x-reply-set-cookie", "d=4");
    let answer = Client::connect(gateway.address).await.call(head).await;
    assert_eq!(lines(&api.last().headers, "cookie"), ["a=1; b=2"]);
    assert_eq!(lines(&api.last().headers, "host"), ["gateway.test"]);
    assert_eq!(lines(&answer.headers, "set-cookie"), ["c=3", "d=4"]);
}

#[tokio::test]
async fn hop_by_hop_fields_stop_at_the_gateway_in_both_directions() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    let hops = "Connection: X-One\r\nConnection: keep-alive, x-TWO\r\nX-One: 1\r\nX-Two: 2\r\n\
                Keep-Alive: timeout=5\r\nProxy-Connection: keep-alive\r\nUpgrade: other\r\n\
                Proxy-Authorization: a\r\nProxy-Authenticate: b\r\nTE: gzip\r\nX-Kept: 3\r\n";
    let mut client = Wire::connect(gateway.address).await;
    client.send(format!("GET / HTTP/1.1\r\nHost: a\r\n{hops}\r\n")).await;
    let mut upstream = script.accept().await;
    assert_eq!(
        upstream.request_head().await,
        "GET / HTTP/1.1\r\nhost: a\r\nx-kept: 3\r\nx-forwarded-for: 127.0.0.1\r\n\
         x-forwarded-proto: http\r\nx-forwarded-host: a\r\n\r\n"
    );
    upstream.send(format!("HTTP/1.1 200 OK\r\n{hops}Content-Length: 0\r\n\r\n")).await;
    let headers = client.answer().await.headers;
    let mut names: Vec<_> = headers.keys().map(|name| name.as_str()).collect();
    names.sort();
    assert_eq!(names, ["content-length", "date", "x-kept"]);
}

fn claiming(gateway: &Gateway) -> Call {
    gateway
        .get("/")
        .from("203.0.113.7")
        .from("203.0.113.8")
        .header("X-Forwarded-Proto", "https")
        .header("X-Forwarded-Host", "public.example")
        .header("Forwarded", "for=203.0.113.7")
        .header("X-Real-IP", "203.0.113.7")
        .header("X_Forwarded_For", "203.0.113.9")
}

const FORWARDING: [&str; 6] = [
    "x-forwarded-for",
    "x-forwarded-proto",
    "x-forwarded-host",
    "forwarded",
    "x-real-ip",
    "x_forwarded_for",
];

fn forwarding(api: &Api) -> [String; 6] {
    FORWARDING.map(|name| lines(&api.last().headers, name).join("|"))
}

#[tokio::test]
async fn forwarding_headers_from_a_stranger_are_replaced() {
    let api = Api::start().await;
    let gateway = front(&api.url, "").await;
    claiming(&gateway).header("Connection", "X-Forwarded-For").await;
    assert_eq!(forwarding(&api), ["127.0.0.1", "http", "gateway.test", "", "", ""]);
}

#[tokio::test]
async fn forwarding_headers_from_a_trusted_proxy_are_extended() {
    let api = Api::start().await;
    let gateway = front(&api.url, TRUSTED).await;
    claiming(&gateway).await;
    let hops = "203.0.113.7, 203.0.113.8, 127.0.0.1";
    assert_eq!(forwarding(&api), [hops, "https", "gateway.test", "", "", ""]);
    gateway.get("/").from("").await;
    assert_eq!(forwarding(&api)[0], "127.0.0.1");
}

#[tokio::test]
async fn only_trusted_headers_from_a_trusted_proxy_are_believed() {
    let others = [
        "x-forwarded-prefix",
        "x-forwarded-port",
        "x_forwarded_ssl",
        "x-original-url",
        "true-client-ip",
        "proxy",
        "script_name",
        "x-edge-user",
    ];
    let listed =
        "server.trusted_headers = ['X-Forwarded-Host', 'X-Forwarded-Prefix', 'X-Edge-User']";
    let api = Api::start().await;
    for (settings, passed) in [
        (String::new(), &["x-edge-user"][..]),
        (TRUSTED.into(), &["x-edge-user"]),
        (format!("server.trusted_proxies = '10.0.0.1'\n{listed}"), &[]),
        (format!("{TRUSTED}\n{listed}"), &["x-forwarded-prefix", "x-edge-user"]),
    ] {
        let gateway = front(&api.url, &settings).await;
        others
            .iter()
            .fold(claiming(&gateway), |call, name| call.header(name, "//other.example"))
            .await;
        let arrived = others.into_iter().filter(|name| api.last().headers.contains_key(*name));
        assert_eq!(arrived.collect::<Vec<_>>(), passed, "{settings}");
    }
    let hops = "203.0.113.7, 203.0.113.8, 127.0.0.1";
    assert_eq!(forwarding(&api), [hops, "http", "public.example", "", "", ""]);
}

#[tokio::test]
async fn trailers_pass_but_cannot_stand_in_for_forwarding_headers() {
    let script = Script::start().await;
    let request = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\
                   X-Forwarded-For: 203.0.113.7\r\nX_Real_IP: 203.0.113.7\r\nConnection: close\r\n\
                   Host: b\r\nX-Sum: 1\r\n\r\n";

    let gateway = front(&script.url, "").await;
    let mut client = Wire::connect(gateway.address).await;
    client.send(request).await;
    let mut upstream = script.reply("").await;
    assert_eq!(upstream.until("\r\n\r\n").await, "1\r\nx\r\n0\r\nx-sum: 1\r\n\r\n");

    let gateway = front(&script.url_as("h2c"), "").await;
    let mut client = Wire::connect(gateway.address).await;
    client.send(request).await;
    let (mut asked, _reply) = http2::Server::accept(&script, 9).await.next().await;
    assert_eq!(http2::text(asked.body_mut()).await.unwrap(), "x");
    let trailers = asked.body_mut().trailers().await.unwrap().unwrap();
    assert_eq!(trailers.keys().collect::<Vec<_>>(), ["x-sum"]);
}

#[tokio::test]
async fn announced_trailers_reach_an_http1_client_that_takes_them() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    let mut client = gateway.get("/").header("TE", "trailers").begin().await;
    let mut upstream = script.accept().await;
    assert!(upstream.request_head().await.contains("\r\nte: trailers\r\n"));
    let head = CHUNKED.replace("OK\r\n", "OK\r\nTrailer: X-Sum\r\n");
    upstream.send(head + "1\r\nx\r\n0\r\nX-Sum: 1\r\n\r\n").await;
    client.head().await;
    assert_eq!(client.until("\r\n\r\n").await, "1\r\nx\r\n0\r\nx-sum: 1\r\n\r\n");
}

#[tokio::test]
async fn thirty_kib_of_headers_pass_on_either_protocol_either_way() {
    let (api, big) = (Api::start().await, "x".repeat(30 * 1024));
    for scheme in ["http", "h2c"] {
        let gateway = front(&api.url.replace("http", scheme), "").await;
        assert_eq!(gateway.get("/").header("X-Reply-Big", &big).await.header("big"), big);
        let client = Client::connect(gateway.address).await;
        let answer = client.call(request("GET", "/").header("x-reply-big", &big)).await;
        assert_eq!(answer.header("big"), big);
    }
}

#[tokio::test]
async fn a_head_above_the_cap_gets_431() {
    let (api, big) = (Api::start().await, "x".repeat(70 * 1024));
    let gateway = front(&api.url, "").await;
    assert_eq!(gateway.get("/").header("X-Big", &big).await.status, 431);
    let many = (0..300).fold(gateway.get("/"), |call, n| call.header(&format!("X-{n}"), n));
    assert_eq!(many.await.status, 431);
    let client = Client::connect(gateway.address).await;
    let head = (0..7).fold(request("GET", "/"), |head, _| head.header("x-big", &big[..10_000]));
    assert_eq!(client.call(head).await.status, 431);
    assert_eq!(api.count(), 0);
}

#[tokio::test]
async fn a_response_head_above_the_cap_gets_502() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    let mut client = gateway.get("/").begin().await;
    let head = format!("HTTP/1.1 200 OK\r\nX-Big: {}\r\n\r\n", "x".repeat(70 * 1024));
    let mut upstream = script.reply("").await;
    upstream.0.write_all(head.as_bytes()).await.ok();
    assert_eq!(client.answer().await.status, 502);
}

#[tokio::test]
async fn the_host_is_the_servers_own_when_it_is_not_preserved_or_not_given() {
    let api = Api::start().await;
    let gateway = front(&api.url, "upstreams.api.preserve_host = false").await;
    gateway.get("/").await;
    assert_eq!(api.last().headers["host"], api.address.to_string());
    assert_eq!(api.last().headers["x-forwarded-host"], "gateway.test");

    let gateway = front(&api.url, "").await;
    let mut client = Wire::connect(gateway.address).await;
    client.send("GET /old HTTP/1.0\r\n\r\n").await;
    assert!(client.rest().await.ends_with("\r\n\r\nok"));
    assert_eq!(api.last().headers["host"], api.address.to_string());
}

#[tokio::test]
async fn an_answer_to_head_has_its_length_and_no_body_on_any_protocol() {
    let api = Api::start().await;
    let gateway = front(&api.url, "limits.l.rate = '2/h'\nroute_defaults.limits = ['l']").await;
    let client = Client::connect(gateway.address).await;
    let mut wire = Wire::connect(gateway.address).await;
    for status in [200, 429, 429] {
        wire.send("HEAD / HTTP/1.1\r\nHost: a\r\n\r\n").await;
        let first = wire.head().await;
        let second = client.call(request("HEAD", "/")).await;
        assert_eq!((first.status, second.status, &*second.body), (status, status, ""));
        assert!(first.number("content-length") > 0 && second.number("content-length") > 0);
    }
}

#[tokio::test]
async fn interim_responses_are_skipped() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    let mut client = gateway.get("/").begin().await;
    let interim = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n";
    let _upstream = script.reply(format!("{interim}{OK}")).await;
    assert_eq!(client.answer().await.body, "ok");
}

#[tokio::test]
async fn a_key_cannot_come_in_the_trailers() {
    let script = Script::start().await;
    let settings =
        "limits.a = { rate = '9/h', key = 'header:X-Api-Key' }\nroute_defaults.limits = 'a'";
    let gateway = front(&script.url, settings).await;
    let mut client = Wire::connect(gateway.address).await;
    let head = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";
    client.send(format!("{head}0\r\nX-Api-Key: k\r\nX_Api_Key: k\r\nX-Sum: 1\r\n\r\n")).await;
    assert_eq!(script.reply("").await.until("\r\n\r\n").await, "0\r\nx-sum: 1\r\n\r\n");
}
