//! WebSockets and other upgrades.

use futures_util::StreamExt;
use rustls::version::TLS13;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::kit::pki::Ca;
use super::kit::websocket::{Client, serve};
use super::kit::*;
use crate::support::*;

const SWITCH: &str = "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: chat\r\n\r\n";

fn asking(gateway: &Gateway, protocol: &str) -> Call {
    gateway.get("/").header("Connection", "keep-alive, Upgrade").header("Upgrade", protocol)
}

async fn tunnel(script: &Script, gateway: &Gateway) -> (Wire, Wire) {
    let mut client = asking(gateway, "chat").begin().await;
    let upstream = script.reply(SWITCH).await;
    assert_eq!(client.head().await.status, 101);
    (client, upstream)
}

#[tokio::test]
async fn a_websocket_carries_messages_and_closes_cleanly() {
    let gateway = front(&serve().await, "").await;
    let mut client = Client::over(TcpStream::connect(gateway.address).await.unwrap()).await;
    assert!(client.echoes("hello").await && client.echoes(&"x".repeat(1_000_000)).await);
    client.0.close(None).await.unwrap();
    assert!(in_time(client.0.next()).await.unwrap().unwrap().is_close());
    assert!(in_time(client.0.next()).await.is_none());
}

#[tokio::test]
async fn a_websocket_works_over_tls() {
    let ca = Ca::new();
    let listener = "listeners = [{ address = '127.0.0.1:0', tls = [{ cert = 'a.pem' }] }]";
    let folder = Folder::with_config(&config(&[&serve().await], listener));
    folder.write("a.pem", ca.issue(&["a.test"]).combined());
    let gateway = Gateway::start_in(&folder).await;
    let stream = ca.client(&TLS13, "http/1.1").connect(gateway.address, "a.test").await;
    assert!(Client::over(stream).await.echoes(&"x".repeat(1_000_000)).await);
}

#[tokio::test]
async fn bytes_sent_with_the_handshake_arrive_and_only_after_the_101() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    let mut client = Wire::connect(gateway.address).await;
    client.send(asking(&gateway, "chat").text() + "ping").await;
    let mut upstream = script.accept().await;
    assert!(
        upstream.request_head().await.ends_with("connection: upgrade\r\nupgrade: chat\r\n\r\n")
    );
    assert!(upstream.0.buffer().is_empty());
    upstream.send(format!("{SWITCH}pong")).await;
    let head = client.head().await;
    assert_eq!((head.header("connection"), head.header("upgrade")), ("upgrade", "chat"));
    assert_eq!(upstream.until("ping").await + &client.until("pong").await, "pingpong");
}

#[tokio::test]
async fn one_direction_of_a_tunnel_may_close_before_the_other() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    let (mut client, mut upstream) = tunnel(&script, &gateway).await;
    client.0.shutdown().await.unwrap();
    assert_eq!(upstream.rest().await, "");
    upstream.send("last words").await;
    drop(upstream);
    assert_eq!(client.rest().await, "last words");
}

#[tokio::test]
async fn a_declined_upgrade_opens_no_way_past_the_limits() {
    let api = Api::start().await;
    let gateway = front(&api.url, ONCE).await;
    let mut client = asking(&gateway, "chat").begin().await;
    assert_eq!(client.answer().await.status, 200);
    client.send(gateway.get("/").text()).await;
    assert_eq!(client.answer().await.status, 429);
    assert_eq!(api.count(), 1);
}

#[tokio::test]
async fn an_upgrade_to_another_http_is_not_passed_on() {
    let api = Api::start().await;
    let gateway = front(&api.url, "").await;
    for protocol in ["h2c", "websocket, H2C", "HTTP/2.0", "TLS/1.0"] {
        assert_eq!(asking(&gateway, protocol).await.status, 200);
        assert!(!api.last().headers.contains_key("upgrade"), "{protocol}");
    }
}

#[tokio::test]
async fn a_101_that_does_not_name_the_protocol_asked_for_gets_502() {
    let script = Script::start().await;
    let gateway = front(&script.url, "").await;
    for reply in ["HTTP/1.1 101 Switching\r\n\r\n", &SWITCH.replace("chat", "h2c")] {
        let mut client = asking(&gateway, "chat").begin().await;
        let _upstream = script.reply(reply).await;
        assert_eq!(client.head().await.status, 502, "{reply:?}");
    }
}

#[tokio::test]
async fn a_silent_tunnel_ends_at_its_own_timeout_and_no_other() {
    let script = Script::start().await;
    let others = "server.idle_timeout = '100ms'\nserver.body_timeout = '100ms'";
    let gateway = front(&script.url, others).await;
    let (mut client, mut upstream) = tunnel(&script, &gateway).await;
    pause(1500).await;
    client.send("still here").await;
    upstream.until("still here").await;

    let gateway = front(&script.url, "server.tunnel_timeout = '2s'").await;
    let (mut client, mut upstream) = tunnel(&script, &gateway).await;
    for _ in 0..10 {
        pause(300).await;
        upstream.send(".").await;
    }
    assert_eq!(client.rest().await, "..........");
    assert_eq!(upstream.rest().await, "");
}

#[tokio::test]
async fn a_tunnel_counts_as_a_connection_until_it_ends() {
    let script = Script::start().await;
    let gateway = front(&script.url, "server.max_connections = 1").await;
    let ends = tunnel(&script, &gateway).await;
    assert_eq!(gateway.get("/").await.status, 503);
    drop(ends);
    let hostless = gateway.get("/").header("Host", "");
    eventually("there is room", async || hostless.status().await == 400).await;
}
