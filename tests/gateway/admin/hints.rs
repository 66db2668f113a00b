//! An operator in a hurry is told what to try next.

use serde_json::json;

use super::*;

#[tokio::test]
async fn an_address_leads_to_the_wider_ban_that_shuts_it_out() {
    let gateway = Gateway::start(&config(NEEDS_NOTHING)).await;
    for network in ["192.0.2.0/24", "198.51.100.0/24"] {
        gateway.tell("POST", "bans", json!({ "ip": network, "duration": "1h" })).await;
    }
    let found = gateway.ask("GET", "bans?ip=192.0.2.7").await;
    assert_eq!((&found["total"], &found["bans"][0]["id"]), (&1.into(), &"192.0.2.0-24".into()));
    assert_eq!(gateway.ask("GET", "bans?ip=203.0.113.7").await["bans"], json!([]));
    assert_names(&gateway.api("GET", "bans?ip=nobody").await, 400, "ip");
    assert_names(&gateway.api("GET", "bans?address=192.0.2.7").await, 400, "address");

    let lifting = gateway.api("DELETE", "bans/192.0.2.7").await;
    assert_names(&lifting, 404, "id");
    assert!(lifting.body.contains("192.0.2.0-24"), "{lifting:?}");
    assert_eq!(gateway.get("/").from("192.0.2.7").status().await, 403);
}

#[tokio::test]
async fn a_wrong_name_or_path_is_answered_with_a_right_one() {
    let more = "[limits.per_ip]\nrate = '1/s'";
    let gateway = Gateway::start(&limited("rate = '1/day'", more)).await;
    let misspelt = gateway.api("GET", "limits/per_pi/keys/192.0.2.7").await;
    assert!(misspelt.body.contains("the nearest is `per_ip`"), "{misspelt:?}");
    assert!(gateway.api("GET", "limits/per_ip").await.body.contains("limits/NAME/keys/KEY"));
}

#[tokio::test]
async fn the_log_says_whose_key_was_reset_and_keeps_the_secret() {
    let gateway = Gateway::start(&limited("rate = '1/day'\nkey = 'header:X-Api-Key'", "")).await;
    gateway.get("/").header("X-Api-Key", "acme-live-0123456789").await;
    let key = gateway.ask("DELETE", "limits/a/keys/acme-live-0123456789").await;
    let id = key["id"].as_str().unwrap();
    gateway.wait_for_log(&format!("has forgotten the key {id} (\"acme-l…\")")).await;
    assert!(!gateway.log().contains("acme-live"));
}
