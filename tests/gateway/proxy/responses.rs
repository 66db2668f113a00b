//! Unusual responses that are passed on.

use std::future::poll_fn;

use http::{HeaderMap, Response};

use super::kit::http2::{Client, Server, answer, request};
use super::kit::*;
use crate::support::*;

const LINK: &str = "</a.css>; rel=preload";

#[tokio::test]
async fn a_426_keeps_its_upgrade_where_the_protocol_allows_it() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    let reply = "HTTP/1.1 426 Upgrade Required\r\nUpgrade: websocket\r\n\
        Connection: Upgrade, close\r\nContent-Length: 0\r\n\r\n";
    let (first, _) = tokio::join!(gateway.get("/").into_future(), script.reply(reply));
    assert_eq!((first.header("upgrade"), first.header("connection")), ("websocket", "upgrade"));
    let client = Client::connect(gateway.address).await;
    let (second, _) = tokio::join!(client.call(request("GET", "/")), script.reply(reply));
    assert_eq!((second.status, second.headers.get("upgrade")), (426, None));
    let offer = reply.replace("426", "200");
    let (third, _) = tokio::join!(gateway.get("/").into_future(), script.reply(offer));
    assert_eq!(third.headers.get("upgrade"), None);
}

#[tokio::test]
async fn a_space_after_a_name_is_removed() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    let mut client = gateway.get("/").begin().await;
    let _upstream = script.reply(OK.replace("OK", "OK\r\nName : value\r\nKeep-Alive\t: 5")).await;
    let head = client.request_head().await;
    assert!(head.contains("\r\nname: value\r\n") && !head.contains("keep-alive"), "{head}");
}

async fn hint(response: &mut h2::client::ResponseFuture) -> HeaderMap {
    let hint = in_time(poll_fn(|context| response.poll_informational(context))).await;
    let (head, ()) = hint.unwrap().unwrap().into_parts();
    assert_eq!(head.status, 103);
    head.headers
}

#[tokio::test]
async fn early_hints_reach_an_http2_client_ahead_of_the_response_and_no_other() {
    let script = Script::start().await;
    let gateway = front(&script.url, "route_defaults.response_headers.remove = ['Server']").await;
    let early = format!(
        "HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: {LINK}\r\nServer: a\r\n\
         Connection: x-own\r\nX-Own: 1\r\nContent-Length: 5\r\n\r\n"
    );
    let client = Client::connect(gateway.address).await;
    let mut response = client.begin(request("GET", "/")).await;
    let mut upstream = script.reply(&early).await;
    let fields = hint(&mut response).await;
    assert_eq!((fields.len(), fields["link"].to_str().unwrap()), (1, LINK));
    let last = early + &OK.replace("OK", "OK\r\nConnection: close");
    upstream.send(&last).await;
    assert_eq!(hint(&mut response).await["link"], LINK);
    assert_eq!(answer(response).await.unwrap().body, "ok");

    let (first, _) = tokio::join!(gateway.get("/").into_future(), script.reply(last));
    assert_eq!(first.status, 200);
}

#[tokio::test]
async fn early_hints_come_from_an_http2_upstream_too() {
    let script = Script::start().await;
    let gateway = front(&script.url_as("h2c"), "").await;
    let client = Client::connect(gateway.address).await;
    let mut response = client.begin(request("GET", "/")).await;
    let mut server = Server::accept(&script, 9).await;
    let (_, mut sender) = server.next().await;
    let early = Response::builder().status(103).header("link", LINK).body(()).unwrap();
    sender.send_informational(early).unwrap();
    assert_eq!(hint(&mut response).await["link"], LINK);
    sender.send_response(Response::new(()), true).unwrap();
    assert_eq!(answer(response).await.unwrap().status, 200);
}

#[tokio::test]
async fn a_field_that_the_route_edits_does_not_pass_as_a_trailer() {
    let script = Script::start().await;
    let edits = "route_defaults.request_headers.set.X-User = 'nobody'\n\
        route_defaults.response_headers.remove = ['X-Debug']";
    let gateway = front(&script.url, edits).await;
    let call = Call::new(gateway.address, "POST", "/").header("Transfer-Encoding", "chunked");
    let mut client = call.header("TE", "trailers").begin().await;
    client.send("0\r\nX-User: a\r\nX_User: a\r\nAuthorization: NTLM a\r\nX-Sum: 1\r\n\r\n").await;
    let mut upstream = script.reply("").await;
    assert_eq!(upstream.request_head().await, "0\r\nx-sum: 1\r\n\r\n");
    upstream.send(format!("{CHUNKED}0\r\nX-Debug: a\r\nX-Sum: 2\r\n\r\n")).await;
    client.head().await;
    assert_eq!(client.request_head().await, "0\r\nx-sum: 2\r\n\r\n");
}
