//! What a list of requests cannot show: other listeners, pauses, compression and certificates.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, UnixStream};

use super::differential::{assert_alike, call};
use super::pair::{Nginx, Pair, Side, fixture};
use crate::proxy::kit::Steps;
use crate::support::*;

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_client_that_the_proxy_protocol_names_cannot_name_another() {
    let site = "server { listen 127.0.0.1:8080 proxy_protocol;
        set_real_ip_from 127.0.0.0/8; set_real_ip_from 10.0.0.0/8; real_ip_header proxy_protocol;
        location / { allow 192.0.2.1; deny all; proxy_pass http://127.0.0.1:3000; } }";
    let pair = Pair::start(site).await;
    for side in [pair.nginx, pair.gateway] {
        for (client, status) in [("192.0.2.1", 200), ("10.0.0.7", 403)] {
            let mut wire = Wire::connect(side.0[0]).await;
            let request =
                call(side, "GET / X-Forwarded-For=192.0.2.1 proxy_protocol=192.0.2.1").text();
            wire.send(format!("PROXY TCP4 {client} 127.0.0.1 1000 80\r\n{request}")).await;
            assert_eq!(wire.answer().await.status, status, "{client}");
        }
    }
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_short_time_for_uploads_cuts_no_response() {
    const SIZE: usize = 32 << 20;
    const PAUSE: Duration = Duration::from_millis(900);
    let upstream = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let site = format!(
        "server {{ listen 127.0.0.1:8080; client_body_timeout 300ms;
            location / {{ proxy_read_timeout 1h; proxy_buffering off; proxy_pass http://{}; }} }}",
        upstream.local_addr().unwrap()
    );
    let pair = Pair::start(&site).await;
    assert!(pair.toml.contains("stream_timeout = \"1h\""));
    for side in [pair.nginx, pair.gateway] {
        // First the upstream pauses, and then the client.
        let send = async {
            let mut wire = Wire(BufReader::new(upstream.accept().await.unwrap().0));
            wire.request_head().await;
            wire.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {SIZE}\r\n\r\nx")).await;
            tokio::time::sleep(PAUSE).await;
            wire.send("x".repeat(SIZE - 1)).await;
        };
        let receive = async {
            let mut wire = call(side, "GET /").begin().await;
            wire.head().await;
            tokio::time::sleep(PAUSE * 2).await;
            wire.0.read_exact(&mut vec![0; SIZE]).await.unwrap();
        };
        in_time(async { tokio::join!(send, receive) }).await;
    }
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn the_same_locations_compress() {
    let upstream = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let site = "gzip on; gzip_types application/json; server { listen 127.0.0.1:8080;
        location / { proxy_pass http://APP; } location /raw { gzip off; proxy_pass http://APP; } }";
    let pair = Pair::start(&site.replace("APP", &upstream.local_addr().unwrap().to_string())).await;
    for side in [pair.nginx, pair.gateway] {
        for (path, coding) in [("/", Some("gzip")), ("/raw", None)] {
            let mut client = call(side, &format!("GET {path} Accept-Encoding=gzip")).begin().await;
            let mut wire = Wire(BufReader::new(in_time(upstream.accept()).await.unwrap().0));
            wire.request_head().await;
            let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: application/json";
            wire.send(format!("{head}\r\nContent-Length: 9000\r\n\r\n{}", "1".repeat(9000))).await;
            let headers = client.head().await.headers;
            assert_eq!(headers.get("content-encoding").map(|it| it.to_str().unwrap()), coding);
        }
    }
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_unix_socket_has_its_own_servers() {
    let (api, folder, sides) = (Api::start().await, Folder::new(), [Side::free(), Side::free()]);
    let site = |side: Side, name: &str| {
        let text = "server { listen 127.0.0.1:8080; return 201; }
            server { listen unix:SOCKET; location / { proxy_pass http://127.0.0.1:3000; } }";
        side.fill_in(&text.replace("SOCKET", folder.path(name).to_str().unwrap()), &api)
    };
    folder.write("site.conf", site(sides[1], "gateway.sock"));
    folder.write("gateway.toml", folder.run(&["import", "nginx", "site.conf"]).stdout);
    let _running =
        (Nginx::start(&site(sides[0], "nginx.sock")).await, Gateway::start_in(&folder).await);
    for (side, name) in sides.into_iter().zip(["nginx.sock", "gateway.sock"]) {
        assert_eq!(call(side, "GET /").status().await, 201);
        let (mut socket, mut answer) =
            (UnixStream::connect(folder.path(name)).await.unwrap(), String::new());
        socket.write_all(b"GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n").await.unwrap();
        in_time(socket.read_to_string(&mut answer)).await.unwrap();
        assert!(answer.starts_with("HTTP/1.1 200"), "{name}: {answer}");
    }
}

/// Only the plain server runs, so that no certificate is ordered.
#[tokio::test]
#[ignore = "needs nginx"]
async fn certbots_redirects_lead_to_the_same_places() {
    let site = fixture("certbot.conf").replace("listen 80;", "listen 127.0.0.1:8080;");
    assert_alike(&site[site.rfind("server {").unwrap()..]).await;
}

/// The lines of docs/nginx.md for nginx in front of the gateway.
#[tokio::test]
#[ignore = "needs nginx"]
async fn nginx_in_front_passes_on_the_client_and_the_refusal() {
    let page =
        include_str!("../../../docs/nginx.md").split("## Put the gateway behind").nth(1).unwrap();
    let block = |language| page.split(language).nth(1).unwrap().split("```").next().unwrap();
    let (api, side, folder) = (Api::start().await, Side::free(), Folder::new());
    let config =
        block("```toml").replace("127.0.0.1:8080", "127.0.0.1:0").replace("100/min", "2/h");
    folder.write("gateway.toml", side.fill_in(&config, &api));
    let gateway = Gateway::start_in(&folder).await;
    let listen = format!("listen {}; set_real_ip_from 127.0.0.0/8;", side.0[0]);
    let site = block("```nginx").replace("127.0.0.1:8080", &gateway.address.to_string());
    let _nginx = Nginx::start(&site.replace("listen 80;", &listen)).await;

    let from = |client| {
        call(
            side,
            &format!("GET /api/a?b Host=site.test X-Real-IP={client} X-Forwarded-For=198.51.100.1"),
        )
    };
    assert_eq!(from("192.0.2.1").statuses(2).await, [200, 200]);
    let (seen, refused) = (api.last(), from("192.0.2.1").await);
    assert_eq!((&*seen.target, &seen.headers["host"]), ("/api/a?b", &"site.test".parse().unwrap()));
    assert!(seen.headers["x-forwarded-for"].to_str().unwrap().starts_with("192.0.2.1"));
    assert!(refused.status == 429 && refused.number("retry-after") > 0);
    assert_eq!(from("192.0.2.2").status().await, 200);
}
