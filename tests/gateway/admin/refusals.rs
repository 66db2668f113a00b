//! The one account of who was refused and why.

use serde_json::json;

use super::*;
use crate::proxy::kit::pki::Ca;

/// Each row's cause, client and count.
async fn listed(gateway: &Gateway) -> Vec<(String, String, u64)> {
    let list = gateway.ask("GET", "refusals?top=100").await;
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let row =
        |row: &Value| (text(&row["cause"]), text(&row["client"]), row["refused"].as_u64().unwrap());
    list["clients"].as_array().unwrap().iter().map(row).collect()
}

fn row(cause: &str, client: &str, refused: u64) -> (String, String, u64) {
    (cause.into(), client.into(), refused)
}

#[tokio::test]
async fn the_list_the_totals_the_metrics_and_the_log_agree_on_every_cause() {
    let api = Api::start().await;
    let text = config(&format!(
        "[limits]\na = {{ rate = '1/day' }}\nb = {{ rate = '9/day', key = 'header:X-Key', on_missing_key = 'reject' }}
         [upstreams.api]\nservers = ['{0}']\nmax_in_flight = 1\nmax_wait = '10ms'
         [auth.app]\nurl = '{0}/whoami'
         {NEEDS_NOTHING}path = '/a'\nlimits = ['a']\n{NEEDS_NOTHING}path = '/b'\nlimits = ['b']
         {NEEDS_NOTHING}path = '/denied'\ndeny_ips = ['2001:db8::/32']\n{NEEDS_NOTHING}path = '/auth'\nauth = 'app'
         [[routes]]\npath = '/full'\nupstream = 'api'",
        api.url
    ));
    let mut gateway = Gateway::start(&text).await;
    gateway.tell("POST", "bans", json!({ "ip": "192.0.2.2", "duration": "1h" })).await;
    let _held = gateway.get("/full").header("X-Hold", 1).begin().await;
    api.wait_for(1).await;
    gateway.get("/a").from("192.0.2.1").statuses(8).await;
    gateway.get("/a").from("192.0.2.2").statuses(6).await;
    assert!(gateway.reload(&text).await);
    gateway.get("/denied").from("2001:db8::1").statuses(4).await;
    gateway.get("/denied").from("2001:db8::2").await;
    gateway.get("/full").from("192.0.2.4").statuses(4).await;
    gateway.get("/auth").from("192.0.2.5").header("X-Status", 401).statuses(3).await;
    gateway.get("/b").from("192.0.2.6").statuses(2).await;
    gateway.get("/nowhere").from("192.0.2.7").await;

    let wanted = [
        row("limit", "192.0.2.1", 7),
        row("banned", "192.0.2.2", 6),
        row("forbidden", "2001:db8::/64", 5),
        row("shed", "192.0.2.4", 4),
        row("auth_refused", "192.0.2.5", 3),
        row("missing_key", "192.0.2.6", 2),
        row("no_route", "192.0.2.7", 1),
    ];
    assert_eq!(listed(&gateway).await, wanted);
    assert_eq!(gateway.ask("GET", "refusals?top=2").await["more"], 5);
    assert_eq!(gateway.ask("GET", "status").await["refusals"], 28);
    let metrics = gateway.metrics().await;
    for (cause, _, count) in &wanted {
        assert_eq!(metrics.count(&format!("refusals_total{{cause='{cause}'}}")), *count);
    }
    api.release();
    gateway.stop().await;
    let log = gateway.log();
    let lines = log.lines().filter_map(|line| Some(line.split_once("INFO turned away: ")?.1));
    let counts = lines.flat_map(|line| line.split("; ")).map(|it| it.split_once(' ').unwrap().0);
    assert_eq!(counts.map(|count| count.parse::<u32>().unwrap()).sum::<u32>(), 28, "{log}");
    assert!(log.contains("for a banned address (most often 192.0.2.2)"), "{log}");
}

#[tokio::test]
async fn connections_that_the_shield_closes_are_in_it_and_unblock_lets_them_in() {
    let text = format!(
        "shield.connection_rate = '2/h'\n[admin]\naddress = '127.0.0.1:0'\n{NEEDS_NOTHING}"
    );
    let gateway = Gateway::start(&text).await;
    assert_eq!(gateway.get("/").statuses(2).await, [200, 200]);
    for _ in 0..3 {
        assert!(Wire::connect(gateway.address).await.rest().await.contains(" 429 "));
    }
    assert_eq!(listed(&gateway).await, [row("connection_rate", "127.0.0.1", 3)]);
    assert_eq!(gateway.client("127.0.0.1").await["reasons"][0]["cause"], "connection_rate");
    assert_eq!(gateway.unblock("127.0.0.1").await["verdict"], "clear");
    assert_eq!(gateway.get("/").status().await, 200);
}

#[tokio::test]
async fn a_handshake_without_a_required_certificate_is_in_it() {
    let ca = Ca::new();
    let listener = format!("{LISTENER}tls = {{ cert = 'a.pem' }}\nclient_ca = 'ca.pem'");
    let folder = Folder::with_config(&config(&format!("{NEEDS_NOTHING}{listener}")));
    folder.write("a.pem", ca.issue(&["a.test"]).combined());
    folder.write("ca.pem", ca.pem());
    let gateway = Gateway::start_in(&folder).await;
    let _stream =
        ca.client(&rustls::version::TLS13, "http/1.1").connect(gateway.address, "a.test").await;
    eventually("it is listed", async || {
        listed(&gateway).await == [row("client_cert", "127.0.0.1", 1)]
    })
    .await;
}

#[tokio::test]
async fn a_refused_client_is_listed_though_it_is_not_among_the_busiest() {
    let text = limited("rate = '6/day'", "").replace("workers = 2", "workers = 1");
    let gateway = Gateway::start(&text).await;
    let mut wire = Wire::connect(gateway.address).await;
    for request in 0..256 * 4 {
        wire.send(gateway.get("/").from(&format!("198.51.100.{}", request % 256)).text()).await;
        assert_eq!(wire.answer().await.status, 200);
    }
    gateway.tell("PUT", "limits/a/keys/192.0.2.7", json!({ "remaining": 0 })).await;
    assert_eq!(gateway.get("/").from("192.0.2.7").status().await, 429);
    assert!(!gateway.ask("GET", "limits").await.to_string().contains("192.0.2.7"));
    assert_eq!(listed(&gateway).await, [row("limit", "192.0.2.7", 1)]);
}

#[tokio::test]
async fn a_limit_for_all_names_each_client_that_it_refuses() {
    let gateway = Gateway::start(&limited("rate = '1/day'\nkey = 'global'", "")).await;
    gateway.get("/").from("192.0.2.1").statuses(3).await;
    gateway.get("/").from("192.0.2.2").await;
    assert_eq!(
        listed(&gateway).await,
        [row("limit", "192.0.2.1", 2), row("limit", "192.0.2.2", 1)]
    );
}
