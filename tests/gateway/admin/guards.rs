use serde_json::json;

use super::*;

const GUARDED: [&str; 5] =
    ["/metrics", "/api/v1/status", "/api/v1/limits", "/api/v1/bans", "/api/v1/limits/a/keys/::1"];

fn with_token(token: &str) -> String {
    config(&format!("token = '{token}'\n[limits.a]\nrate = '1/h'\n{NEEDS_NOTHING}limits = ['a']"))
}

#[tokio::test]
async fn a_token_guards_all_but_the_health_routes() {
    let gateway = Gateway::start(&with_token("sesame")).await;
    for path in GUARDED {
        let call = gateway.admin("GET", path);
        let refused = call.clone().await;
        assert_names(&refused, 401, "Authorization");
        assert_eq!(refused.header("www-authenticate"), "Bearer");
        for wrong in ["Bearer sesam", "Bearer sesamee", "Bearer ", "sesame", "Basic sesame"] {
            assert_eq!(call.clone().header("Authorization", wrong).status().await, 401);
        }
        // With a token it may be reached under any name.
        let named = Call::new(gateway.admin_address(), "GET", path);
        assert_eq!(named.header("Authorization", "bearer sesame").status().await, 200, "{path}");
    }
    assert_eq!(gateway.api("POST", "reload").status().await, 401);
    assert_eq!(gateway.admin("GET", "/healthz").status().await, 200);
    assert_eq!(gateway.admin("HEAD", "/readyz").status().await, 200);
    assert!(!gateway.log().contains("sesame"));
}

#[tokio::test]
async fn a_reload_changes_the_token() {
    let gateway = Gateway::start(&with_token("first")).await;
    assert!(gateway.reload(&with_token("second")).await);
    let with =
        |token| gateway.api("GET", "bans").header("Authorization", format!("Bearer {token}"));
    assert_eq!((with("first").status().await, with("second").status().await), (401, 200));
}

#[tokio::test]
async fn without_a_token_no_web_page_can_drive_it() {
    let gateway = Gateway::start(&config(NEEDS_NOTHING)).await;
    let address = gateway.admin_address();
    let under = |host: &str| Call::new(address, "GET", "/api/v1/bans").header("Host", host);
    for host in ["localhost", "LOCALHOST:9090", "127.0.0.2:1", "[::1]:9090"] {
        assert_eq!(under(host).status().await, 200, "{host}");
    }
    for host in
        ["site.example", "localhost.site.example", "127.0.0.1.site.example", "a@localhost", ""]
    {
        assert_names(&under(host).await, 403, "Host");
    }
    let from = |origin: &str| gateway.api("POST", "reload").header("Origin", origin);
    for origin in ["https://site.example", "null", "http://127.0.0.1:1"] {
        assert_names(&from(origin).await, 403, "Origin");
    }
    assert!(!gateway.log().contains("reloaded"));
    assert_eq!(from(&format!("http://{address}")).status().await, 200);
}

#[tokio::test]
async fn a_bad_request_is_told_which_field_is_wrong() {
    let gateway = Gateway::start(&limited("rate = '5/h'", "")).await;
    for (body, field) in [
        (json!({ "duration": "1h" }), "ip"),
        (json!({ "ip": "192.0.2.300", "duration": "1h" }), "ip"),
        (json!({ "ip": "0.0.0.0/0", "duration": "1h" }), "ip"),
        (json!({ "ip": "192.0.2.1" }), "duration"),
        (json!({ "ip": "192.0.2.1", "duration": 60 }), "duration"),
        (json!({ "ip": "192.0.2.1", "duration": "0s" }), "duration"),
        (json!({ "ip": "192.0.2.1", "duration": "-1h" }), "duration"),
        (json!({ "ip": "192.0.2.1", "duration": "1h", "reason": "x".repeat(201) }), "reason"),
        (json!({ "ip": "192.0.2.1", "duration": "1h", "scope": "all" }), "scope"),
        (json!([]), "body"),
    ] {
        assert_names(&gateway.tell("POST", "bans", body).await, 400, field);
    }
    for remaining in [json!(6), json!(-1), json!(1.5), json!("1"), json!(null)] {
        let answer = gateway.tell("PUT", "limits/a/keys/::1", json!({ "remaining": remaining }));
        assert_names(&answer.await, 400, "remaining");
    }
    for (path, status, field) in [
        ("limits/b/keys/::1", 404, "limit"),
        ("limits/a/keys/bob", 400, "key"),
        ("limits/a/keys/%FF%", 400, "key"),
        ("limits/a/keys/10.0.0.0/8", 400, "key"),
        ("limits/a/keys/::1?plan=gold", 400, "plan"),
        ("limits/a/keys/::1?as=number", 400, "as"),
        ("limits/a/keys/::1?paln=pro", 400, "paln"),
        ("limits?top=101", 400, "top"),
        ("nothing", 404, "path"),
    ] {
        assert_names(&gateway.api("GET", path).await, status, field);
    }
    assert_names(&gateway.api("DELETE", "bans/192.0.2.1-32").await, 404, "id");

    let ban = gateway.api("POST", "bans").body(r#"{"ip":"192.0.2.1","duration":"1h"}"#);
    assert_names(&ban.clone().await, 415, "Content-Type");
    assert_names(&ban.header("Content-Type", "text/plain").await, 415, "Content-Type");
    assert_names(&gateway.tell("POST", "bans", json!("x".repeat(17_000))).await, 413, "body");
    assert_eq!(gateway.ask("GET", "bans").await["total"], 0);
}

#[tokio::test]
async fn a_wrong_method_is_told_the_right_ones() {
    let gateway = Gateway::start(&limited("rate = '5/h'", "")).await;
    for (method, path, allowed) in [
        ("GET", "/api/v1/reload", "POST"),
        ("POST", "/metrics", "GET, HEAD"),
        ("POST", "/healthz", "GET, HEAD"),
        ("DELETE", "/api/v1/bans", "GET, HEAD, POST"),
        ("GET", "/api/v1/bans/x", "DELETE"),
        ("POST", "/api/v1/limits/a/keys/::1", "GET, HEAD, PUT, DELETE"),
    ] {
        let answer = gateway.admin(method, path).await;
        assert_eq!((answer.status, answer.header("allow")), (405, allowed));
    }
}

#[tokio::test]
async fn idle_connections_give_way_to_a_health_check() {
    let gateway = Gateway::start(&config(NEEDS_NOTHING)).await;
    let mut idle = Vec::new();
    for _ in 0..100 {
        idle.push(Wire::connect(gateway.admin_address()).await);
    }
    assert_eq!(gateway.admin("GET", "/readyz").status().await, 200);
    let mut byte = [0];
    let is_closed = async || matches!(idle[0].0.get_ref().try_read(&mut byte), Ok(0));
    eventually("the oldest is closed", is_closed).await;
}

#[test]
fn an_unguarded_or_empty_setting_is_a_mistake_and_no_message_shows_a_token() {
    for (settings, cause) in [
        ("address = '0.0.0.0:9090'", "no `token` guards it"),
        ("address = '127.0.0.1:9090'\ntoken = ' '", "`token` is empty"),
        ("address = '127.0.0.1:9090'\ntoken = 'hunter2 two'", "cannot be sent in a header"),
        ("address = '127.0.0.1:9090'\ntokne = 'hunter2'", "did you mean `token`"),
        ("address = '127.0.0.1:9090'\ntoken = hunter2", "error"),
        ("address = '127.0.0.1:9090'\ntoken = 'hunter2", "error"),
        ("token = 'hunter2'", "`address` is missing"),
    ] {
        let finished =
            Folder::with_config(&format!("[admin]\n{settings}\n{NEEDS_NOTHING}")).run(&["check"]);
        assert_eq!(finished.code, 1);
        assert!(finished.stderr.contains(cause), "{}", finished.stderr);
        assert!(!finished.stderr.contains("hunter2"), "{}", finished.stderr);
    }
}
