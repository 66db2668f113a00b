//! Who the client is.

use super::*;

const TWO: &str = "rate = '2/h'";

#[tokio::test]
async fn a_port_makes_no_new_client() {
    let (gateway, _api) = limited(TRUSTING, TWO).await;
    for spellings in [
        ["203.0.113.7:1001", "203.0.113.7:1002", "203.0.113.7"],
        ["[2001:db8::1]:443", "[2001:db8::1]", "2001:db8::1"],
        ["::ffff:203.0.113.8", "203.0.113.8", "[::ffff:cb00:7108]:1"],
    ] {
        assert_eq!(statuses(spellings.map(|ip| gateway.get("/").from(ip))).await, [200, 200, 429]);
    }
}

#[tokio::test]
async fn addresses_count_by_prefix() {
    let (gateway, _api) = limited(TRUSTING, TWO).await;
    let hosts = [
        "2001:db8:0:1::1",
        "2001:0DB8:0000:0001:ffff::2",
        "2001:db8:0:1:0:0:0:3",
        "2001:db8:0:2::1",
    ];
    assert_eq!(statuses(hosts.map(|ip| gateway.get("/").from(ip))).await, [200, 200, 429, 200]);

    let (gateway, _api) =
        limited(TRUSTING, "rate = '1/h'\nipv4_prefix = 24\nipv6_prefix = 128").await;
    let hosts = ["192.0.2.1", "192.0.2.200", "192.0.3.1", "2001:db8::1", "2001:db8::2"];
    assert_eq!(
        statuses(hosts.map(|ip| gateway.get("/").from(ip))).await,
        [200, 429, 200, 200, 200]
    );
}

#[tokio::test]
async fn forwarding_headers_are_not_believed_by_default() {
    let (gateway, _api) = limited("", TWO).await;
    let claims = ["192.0.2.1", "192.0.2.2", "192.0.2.3"];
    assert_eq!(statuses(claims.map(|ip| gateway.get("/").from(ip))).await, [200, 200, 429]);
}

#[tokio::test]
async fn the_nearest_hop_that_can_be_believed_is_the_client() {
    let before = format!("{TRUSTING}route_defaults.request_headers.set.X-Client = '{{client_ip}}'");
    let (gateway, api) = limited(&before, "rate = '100/s'").await;
    for (lines, client) in [
        (&["anything, 203.0.113.7, 10.1.1.1"][..], "203.0.113.7"),
        (&["198.51.100.1", "203.0.113.7,,", "10.1.1.1"], "203.0.113.7"),
        (&["203.0.113.7, unknown, 10.1.1.1"], "10.1.1.1"),
        (&["é, 203.0.113.7"], "203.0.113.7"),
        (&["10.2.2.2, 10.1.1.1"], "10.2.2.2"),
        (&["["], "127.0.0.1"),
        (&[""], "127.0.0.1"),
    ] {
        assert_eq!(
            lines.iter().fold(gateway.get("/"), |call, line| call.from(line)).await.status,
            200
        );
        assert_eq!(api.last().headers["x-client"], client, "{lines:?}");
    }
}

#[tokio::test]
async fn another_header_can_name_the_client() {
    for (header, values) in [
        ("X-Real-IP", ["192.0.2.1", "192.0.2.1", "192.0.2.2"]),
        (
            "Forwarded",
            [
                "for=192.0.2.1",
                "for=1.1.1.1, proto=http;For=\"192.0.2.1:9\"",
                "for=\"[2001:db8::1]\"",
            ],
        ),
    ] {
        let before = format!("{TRUSTING}server.client_ip_header = '{header}'");
        let (gateway, _api) = limited(&before, "rate = '1/h'").await;
        let calls = values.map(|value| gateway.get("/").header(header, value).from("198.51.100.1"));
        assert_eq!(statuses(calls).await, [200, 429, 200]);
    }
}

#[tokio::test]
async fn a_missing_key_is_never_one_shared_count() {
    for (way, expected) in [("ip", [200, 429, 200]), ("skip", [200; 3]), ("reject", [401; 3])] {
        let limit = format!("rate = '1/h'\nkey = 'header:X-Key'\non_missing_key = '{way}'");
        let (gateway, _api) = limited(TRUSTING, &limit).await;
        let (absent, empty) = (gateway.get("/"), gateway.get("/").header("X-Key", ""));
        let calls =
            [absent.from("192.0.2.1"), empty.clone().from("192.0.2.1"), empty.from("192.0.2.2")];
        assert_eq!(statuses(calls).await, expected);
        assert_eq!(gateway.get("/").header("X-Key", "192.0.2.1").await.status, 200);
    }
}

#[tokio::test]
async fn the_log_says_once_what_to_set_for_a_proxy_that_is_not_trusted() {
    for (settings, expected) in [("", 1), (TRUSTING, 0)] {
        let (mut gateway, _api) = limited(settings, "rate = '9/h'").await;
        gateway.get("/").from("203.0.113.7").statuses(3).await;
        gateway.stop().await;
        assert_eq!(gateway.log().matches(r#"`trusted_proxies = ["127.0.0.1"]`"#).count(), expected);
    }
}
