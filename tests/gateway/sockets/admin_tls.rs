//! The admin listener over TLS.

use std::net::SocketAddr;

use rustls::version::{TLS12, TLS13};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::fleet::servers::free_port;
use crate::proxy::kit::pki::{Ca, presented};
use crate::support::*;

fn file(address: SocketAddr, admin: &str) -> String {
    format!(
        "routes.respond = {{}}\nusage.file = 'usage.db'\n[admin]\naddress = '{address}'\n{admin}"
    )
}

fn free_address() -> SocketAddr {
    ([127, 0, 0, 1], free_port()).into()
}

async fn status(ca: &Ca, address: SocketAddr, header: &str) -> String {
    let mut stream = ca.client(&TLS13, "h2 http/1.1").connect(address, "localhost").await;
    let head = "GET /api/v1/status HTTP/1.1\r\nHost: localhost\r\nConnection: close";
    stream.write_all(format!("{head}\r\n{header}\r\n\r\n").as_bytes()).await.unwrap();
    let mut text = String::new();
    in_time(stream.read_to_string(&mut text)).await.unwrap();
    text[9..12].into()
}

#[tokio::test]
async fn it_keeps_its_guards_and_answers_nothing_in_the_clear() {
    let (ca, address, tls) = (Ca::new(), free_address(), "tls = [{ cert = 'a.pem' }]");
    let folder = Folder::with_config(&file(address, tls));
    folder.write("a.pem", ca.issue(&["localhost"]).combined());
    let gateway = Gateway::start_in(&folder).await;
    assert!(gateway.log().contains(&format!("admin listening on https://{address}")));
    assert_eq!(status(&ca, address, "Origin: https://localhost").await, "200");
    assert_eq!(status(&ca, address, "Origin: http://localhost").await, "403");
    assert!(!Call::new(address, "GET", "/readyz").begin().await.rest().await.contains("HTTP"));

    assert!(gateway.reload(&file(address, &format!("{tls}\ntoken = 's3cret'"))).await);
    gateway.upgrade().await;
    assert_eq!(status(&ca, address, "Authorization: Bearer s3cret").await, "200");
    assert_eq!(status(&ca, address, "Authorization: Bearer guess").await, "401");
}

#[tokio::test]
async fn a_renewed_certificate_is_served_and_a_missing_one_is_a_mistake() {
    let (ca, address) = (Ca::new(), free_address());
    let folder = Folder::with_config(&file(address, "tls = [{ cert = 'a.pem' }]"));
    assert_eq!(folder.run(&["check"]).code, 1);
    let ordering = Folder::with_config(&file(address, "tls = 'acme'")).run(&["check"]);
    assert!(ordering.stderr.contains("no certificate is ordered for the admin listener"));
    folder.write("a.pem", ca.issue(&["a.test"]).combined());
    let _gateway = Gateway::start_in(&folder).await;
    let renewed = ca.issue(&["a.test"]);
    folder.write("a.pem", renewed.combined());
    let served = async || presented(&ca.client(&TLS12, "").connect(address, "a.test").await);
    eventually("it is renewed", async || served().await == renewed.der()).await;
}

#[tokio::test]
async fn health_and_usage_work_as_reloads_turn_it_on_and_off() {
    let address = free_address();
    let folder = Folder::with_config(&file(address, "tls = 'self-signed'"));
    folder.write("a.pem", Ca::new().issue(&["admin.example"]).combined());
    let gateway = Gateway::start_in(&folder).await;
    for tls in ["tls = 'self-signed'", "", "tls = [{ cert = 'a.pem' }]"] {
        assert!(gateway.reload(&file(address, tls)).await);
        assert_eq!(folder.run(&["health"]).stdout, format!("ready at {address}\n"));
        assert_eq!(folder.run(&["usage"]).code, 0);
    }
}
