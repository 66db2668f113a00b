//! Both challenges, and what else gets in while one is open.

use std::fs::File;

use rustls::version::TLS13;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::process::Command;

use super::*;
use crate::proxy::kit::pki::{Ca, get};

#[tokio::test]
#[ignore = "needs pebble"]
async fn each_host_gets_its_certificate_by_tls_alpn_and_no_client_can_add_a_name() {
    let pebble = Pebble::start().await;
    let hosts = ["a.test", "B.Test.", "*.wild.test"];
    let gateway =
        Gateway::start(&pebble.config(&hosts, &format!("email = 'ops@a.test'\n{TLS}"))).await;
    // Before the first certificate, a client sees no wrong one.
    assert_has(pebble.connect(gateway.address, "a.test").await.unwrap_err(), &["alert"]);
    assert_eq!(status(&gateway, "a.test").await["state"], "missing");
    assert_eq!(gateway.metrics().await.count("acme_expiry_timestamp_seconds{host='a.test'}"), 0);

    pebble.tls.pass_to(&[gateway.address]);
    assert_ne!(
        pebble.wait_for(&gateway, "a.test").await,
        pebble.wait_for(&gateway, "b.test").await
    );
    assert_has(
        get(&mut pebble.connect(gateway.address, "a.test").await.unwrap()).await,
        &["HTTP/1.1 404"],
    );
    gateway.wait_for_log("got a certificate for a.test by tls-alpn-01").await;
    for name in ["x.wild.test", "other.test", "127.0.0.1"] {
        let error = pebble.connect(gateway.address, name).await.unwrap_err();
        assert_has(error, &["only valid for", "a.test"]);
    }

    let (found, metrics) = (status(&gateway, "b.test").await, gateway.metrics().await);
    let days = |field: &str| (seconds_until(&found[field]) + 3600) / 86400;
    assert_eq!((&found["state"], days("expires"), days("renews")), (&"valid".into(), 90, 60));
    assert_eq!(found["expires"], metrics.count("acme_expiry_timestamp_seconds{host='b.test'}"));
    assert_eq!(found["renews"], metrics.count("acme_renewal_timestamp_seconds{host='b.test'}"));
    assert_eq!(gateway.ask("GET", "status").await["certificates"].as_array().unwrap().len(), 2);
    assert_eq!((pebble.accounts(), pebble.orders()), (1, 2));
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn http_takes_over_from_tls_past_redirects_limits_and_bans_but_only_for_the_true_token() {
    let pebble = Pebble::start().await;
    pebble.tls.pass_to(&[]);
    let rest = format!(
        "{TLS}{LISTENER}[limits.one]\nrate = '1/h'\n[[routes]]\nhosts = ['a.test']
         when.scheme = 'http'\npriority = 1\nredirect.to = 'https://a.test/'\nlimits = ['one']"
    );
    let gateway = Gateway::start(&pebble.config(&["a.test"], &rest)).await;
    let plain = gateway.addresses()[1];
    eventually("the CA asks", async || !pebble.http.seen().is_empty()).await;
    let path = pebble.http.seen()[0].split(' ').nth(1).unwrap().to_owned();
    let ask = |path: &str| Call::new(plain, "GET", path).header("Host", "a.test");
    let guess = ask("/.well-known/acme-challenge/guess");
    assert_eq!(guess.status().await / 100, 3);
    assert_eq!(guess.status().await, 429);
    assert_eq!(ask(&path).statuses(3).await, [200; 3]);
    gateway.tell("POST", "bans", json!({ "ip": "127.0.0.1", "duration": "1h" })).await;
    assert_eq!(guess.status().await, 403);

    pebble.http.pass_to(&[plain]);
    gateway.wait_for_log("got a certificate for a.test by http-01").await;
    assert_eq!(Wire::connect(plain).await.rest().await, "");
    gateway.ask("DELETE", "bans/127.0.0.1").await;
    assert_eq!(ask(&path).status().await, 429);
    assert!(pebble.served(&gateway, "a.test").await.is_some());
    assert_eq!(status(&gateway, "a.test").await["failures"], 0);
}

#[tokio::test]
#[ignore = "needs pebble and openssl"]
async fn the_tls_challenge_needs_no_client_certificate_and_passes_the_shield_but_serves_nothing() {
    let (pebble, clients) = (Pebble::start().await, Ca::new());
    let shield = "[shield]\nconnection_rate = '1/h'\nconnections_per_ip = 1";
    let folder = Folder::with_config(
        &pebble.config(&["a.test"], &format!("{TLS}client_ca = 'ca.pem'\n{shield}")),
    );
    folder.write("ca.pem", clients.pem());
    let gateway = Gateway::start_in(&folder).await;
    eventually("the CA asks", async || !pebble.tls.seen().is_empty()).await;
    let error = async |alpn, name| {
        let socket = TcpStream::connect(gateway.address).await.unwrap();
        clients.client(&TLS13, alpn).over(socket, name).await.unwrap_err().to_string()
    };
    assert_has(error("acme-tls/1", "a.test").await, &["invalid peer certificate"]);
    assert_has(error("acme-tls/1", "b.test").await, &["alert"]);
    assert_has(error("acme-tls/1 http/1.1", "a.test").await, &["alert"]);

    // A client that takes the challenge's certificate gets no further than the handshake.
    let mut openssl = Command::new("openssl");
    openssl.args([
        "s_client",
        "-ign_eof",
        "-alpn",
        "acme-tls/1",
        "-servername",
        "a.test",
        "-connect",
    ]);
    folder.write("request", "GET / HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n");
    openssl.arg(gateway.address.to_string()).stdin(File::open(folder.path("request")).unwrap());
    let output = String::from_utf8(in_time(openssl.output()).await.unwrap().stdout).unwrap();
    assert_has(&output, &["ALPN protocol: acme-tls/1"]);
    assert!(!output.contains("HTTP/1.1") && !output.contains("New Session Ticket"), "{output}");

    pebble.tls.pass_to(&[gateway.address]);
    gateway.wait_for_log("got a certificate for a.test by tls-alpn-01").await;
    assert_eq!(Wire::connect(gateway.address).await.rest().await, "");
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn a_reload_neither_interrupts_an_order_nor_repeats_one_and_orders_what_is_new() {
    let pebble = Pebble::start().await;
    let gateway = Gateway::start(&pebble.config(&["a.test"], TLS)).await;
    eventually("the CA asks", async || !pebble.tls.seen().is_empty()).await;
    assert!(
        gateway
            .reload(&pebble.config(&["a.test", "b.test"], &format!("email = 'ops@b.test'\n{TLS}")))
            .await
    );
    assert!(!gateway.reload(&pebble.config(&["c.test"], &format!("{TLS}unknown = 1"))).await);
    pebble.tls.pass_to(&[gateway.address]);
    pebble.wait_for(&gateway, "a.test").await;
    let kept = pebble.wait_for(&gateway, "b.test").await;

    let account = storage::folder_in(&gateway.folder.path(storage::DEFAULT)).join("_account.json");
    let has_email = async || std::fs::read_to_string(&account).unwrap().contains("ops@b.test");
    eventually("the CA has taken the new address", has_email).await;

    assert!(gateway.reload(&pebble.config(&["b.test"], TLS)).await);
    assert_eq!(pebble.served(&gateway, "a.test").await, None);
    assert_eq!(pebble.served(&gateway, "b.test").await, Some(kept));
    assert_eq!(pebble.orders(), 2);
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn a_listener_with_other_certificates_answers_too_so_that_a_switch_has_no_gap() {
    let pebble = Pebble::start().await;
    let before = format!("{LISTENER}tls = 'self-signed'\n{TLS}");
    let gateway = pebble.gateway(&pebble.config(&["a.test"], &before)).await;
    gateway.wait_for_log("got a certificate for a.test").await;
    assert_eq!(pebble.served(&gateway, "a.test").await, None);
    assert!(gateway.reload(&pebble.config(&["a.test"], TLS)).await);
    assert!(pebble.served(&gateway, "a.test").await.is_some());
}
