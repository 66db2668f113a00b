//! The PROXY protocol.

use rustls::version::TLS13;

use super::kit::http2::{Client, request};
use super::kit::pki::{Ca, get};
use super::kit::*;
use crate::support::*;

const V1: &[u8] = b"PROXY TCP4 203.0.113.7 10.0.0.1 1234 443\r\n";
const V2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xcb\0\x71\x07\x0a\0\0\x01\x04\xd2\x01\xbb";
const GET: &[u8] = b"GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 198.51.100.1\r\n\r\n";

fn behind(api: &Api, proxy: &str, tls: &str) -> Folder {
    let listeners =
        format!("listeners = [{{ address = '127.0.0.1:0', proxy_protocol = true{tls} }}]");
    let settings = format!("server.trusted_proxies = ['{proxy}']\n{listeners}");
    Folder::with_config(&config(&[&api.url], &settings))
}

async fn sending(gateway: &Gateway, parts: &[&[u8]]) -> Wire {
    let mut client = Wire::connect(gateway.address).await;
    client.send(parts.concat()).await;
    client
}

#[tokio::test]
async fn a_trusted_peer_names_the_client_in_either_version() {
    let api = Api::start().await;
    let gateway = Gateway::start_in(&behind(&api, "127.0.0.1", "")).await;
    let with_extension =
        [&V2[..14], &2015u16.to_be_bytes(), &V2[16..], b"\x04\x07\xd0", &[0; 2000]];
    for (header, hops) in [
        (V1, "203.0.113.7"),
        (V2, "203.0.113.7"),
        (&with_extension.concat(), "203.0.113.7"),
        (b"PROXY TCP6 2001:db8::1 2001:db8::2 1234 443\r\n", "2001:db8::1"),
        (b"PROXY UNKNOWN 1 2 3 4 5\r\n", "198.51.100.1, 127.0.0.1"),
        (b"PROXY UNKNOWN \xff  x\r\n", "198.51.100.1, 127.0.0.1"),
        (&[&V2[..12], b"\x20", &V2[13..]].concat(), "198.51.100.1, 127.0.0.1"),
        (&[&V2[..12], b"\x20\x11\0\0"].concat(), "198.51.100.1, 127.0.0.1"),
        (&[&V2[..12], b"\x20\xff\0\x03abc"].concat(), "198.51.100.1, 127.0.0.1"),
        (&[&V2[..12], b"\x21\0\0\x03abc"].concat(), "198.51.100.1, 127.0.0.1"),
        (b"PROXY UNKNOWN\r\n", "198.51.100.1, 127.0.0.1"),
        (b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0", "198.51.100.1, 127.0.0.1"),
    ] {
        assert_eq!(sending(&gateway, &[header, GET]).await.answer().await.status, 200);
        assert_eq!(api.last().headers["x-forwarded-for"], hops);
    }
}

#[tokio::test]
async fn http2_and_tls_may_follow_the_header() {
    let (ca, api) = (Ca::new(), Api::start().await);
    let gateway = Gateway::start_in(&behind(&api, "127.0.0.1", "")).await;
    let client = Client::over(sending(&gateway, &[V2]).await.0).await;
    client.call(request("GET", "/")).await;

    let folder = behind(&api, "127.0.0.1", ", tls = [{ cert = 'a.pem' }]");
    folder.write("a.pem", ca.issue(&["a.test"]).combined());
    let gateway = Gateway::start_in(&folder).await;
    let stream = sending(&gateway, &[V1]).await.0.into_inner();
    get(&mut ca.client(&TLS13, "").over(stream, "a.test").await.unwrap()).await;
    let clients = api.seen().into_iter().map(|seen| seen.headers["x-forwarded-for"].clone());
    assert_eq!(clients.collect::<Vec<_>>(), ["203.0.113.7"; 2]);
}

#[tokio::test]
async fn a_trusted_peer_without_a_sound_header_is_closed() {
    let api = Api::start().await;
    let gateway = Gateway::start_in(&behind(&api, "127.0.0.1", "")).await;
    for header in [&b""[..], b"PROXY TCP4 nobody 10.0.0.1 1 2\r\n", &[b'P'; 200]] {
        assert_eq!(sending(&gateway, &[header, GET]).await.rest().await, "");
    }
    assert_eq!(api.count(), 0);
}

#[tokio::test]
async fn a_strangers_header_is_never_believed() {
    let api = Api::start().await;
    let gateway = Gateway::start_in(&behind(&api, "10.0.0.0/8", "")).await;
    for header in [V1, V2] {
        assert_eq!(sending(&gateway, &[header, GET]).await.answer().await.status, 400);
    }
    assert_eq!(sending(&gateway, &[GET]).await.answer().await.status, 200);
    assert_eq!(api.count(), 1);
    assert_eq!(api.last().headers["x-forwarded-for"], "127.0.0.1");
}
