//! How a key is written in a URL, and how it is shown.

use serde_json::json;

use super::*;

async fn remaining(gateway: &Gateway, key: &str) -> Value {
    gateway.ask("GET", &format!("limits/a/keys/{key}")).await["remaining"].clone()
}

async fn heaviest(gateway: &Gateway) -> Value {
    gateway.ask("GET", "limits").await["limits"][0]["heaviest"].clone()
}

#[tokio::test]
async fn each_kind_of_key_is_found_by_its_text_and_by_its_id() {
    for (key, texts, label) in [
        ("'ip'", &["2001:db8::9", "2001:db8::/64", "2001%3Adb8%3A%3A%2F64"][..], "2001:db8::/64"),
        ("'global'", &["global"], "global"),
        ("'route'", &["the%20route"], "the route"),
        ("'host'", &["API.example:80"], "api.example"),
        ("'method'", &["post"], "POST"),
        ("'path'", &["%2FUsers%2FBob", "/users/bob/"], "/users/bob"),
        ("'param:user'", &["BOB"], "bob"),
        ("'header:X-Key'", &["a%2Fb%20secret-value"], "a/b s…"),
        ("'header:Authorization'", &["tok", "Bearer%20tok"], "t…"),
        ("'query:k'", &["q1"], "…"),
        ("'cookie:sid'", &["abcdefghijklmnopqrstuvwxyz"], "abcdef…"),
        ("'json:name'", &["Ann@Example.org"], "ann@example.org"),
        (
            "['route', 'header:Absent', 'ip']",
            &["the%20route/2001:db8::1/2001:db8::/64"],
            "the route 2001:db8::/64 2001:db8::/64",
        ),
    ] {
        let route = "name = 'the route'\npath = '/users/{user}'";
        let gateway =
            Gateway::start(&limited(&format!("rate = '5/day'\nkey = {key}"), route)).await;
        let call = (gateway.post("/users/Bob?k=q1", r#"{"name":" ANN@example.org"}"#))
            .from("2001:db8::1")
            .header("Host", "api.example")
            .header("X-Key", "a/b secret-value")
            .header("Authorization", "Bearer tok")
            .header("Cookie", "sid=abcdefghijklmnopqrstuvwxyz");
        assert_eq!(call.status().await, 200);
        let listed = heaviest(&gateway).await[0].clone();
        assert_eq!(listed["key"], label);
        for text in texts.iter().chain([&listed["id"].as_str().unwrap()]) {
            assert_eq!(remaining(&gateway, text).await, 4, "{key} {text}");
        }
    }
}

#[tokio::test]
async fn an_address_finds_the_count_of_requests_that_lack_the_key() {
    let gateway =
        Gateway::start(&limited("rate = '5/day'\nkey = 'header:X-Key'\nipv4_prefix = 24", ""))
            .await;
    gateway.get("/").from("192.0.2.1").status().await;
    let found = gateway.ask("GET", "limits/a/keys/192.0.2.77").await;
    assert_eq!((&found["remaining"], &found["missing_key"]), (&4.into(), &true.into()));

    gateway.get("/").header("X-Key", "192.0.2.77").statuses(2).await;
    assert_eq!(remaining(&gateway, "192.0.2.77?as=text").await, 3);
    assert_eq!(remaining(&gateway, "192.0.2.77?as=address").await, 4);
    gateway.ask("DELETE", "limits/a/keys/192.0.2.77").await;
    assert_eq!(remaining(&gateway, "192.0.2.77?as=text").await, 5);
    assert_eq!(remaining(&gateway, "192.0.2.77?as=address").await, 5);
}

const PLANS: &str = "rate = '5/day'\nplans.pro = { rate = '50/day' }\nplans.staff = 'unlimited'";
const CONSUMERS: &str = "[[consumers.list]]\nname = 'acme'\nplan = 'pro'\nkeys = ['acme-key']
    [[consumers.list]]\nname = 'us'\nplan = 'staff'\nkeys = ['our-key']";

#[tokio::test]
async fn a_consumers_plan_is_known() {
    for (key, texts) in [
        ("consumer", ["acme", "acme-key", "us"]),
        ("header:X-Api-Key", ["acme-key", "acme-key", "our-key"]),
    ] {
        let gateway = Gateway::start(&limited(&format!("{PLANS}\nkey = '{key}'"), CONSUMERS)).await;
        assert_eq!(remaining(&gateway, texts[0]).await, 50);
        gateway.get("/").header("X-Api-Key", "acme-key").status().await;
        assert_eq!(remaining(&gateway, texts[1]).await, 49);
        let listed = heaviest(&gateway).await[0].clone();
        assert_eq!(listed["plan"], "pro");
        assert_eq!(remaining(&gateway, listed["id"].as_str().unwrap()).await, 49);

        let unlimited = format!("limits/a/keys/{}", texts[2]);
        assert_eq!(gateway.ask("GET", &unlimited).await["limit"], Value::Null);
        assert_names(
            &gateway.tell("PUT", &unlimited, json!({ "remaining": 1 })).await,
            409,
            "remaining",
        );
    }
}

#[tokio::test]
async fn an_address_has_a_count_for_each_plan_and_all_are_forgotten() {
    let gateway = Gateway::start(&limited(PLANS, CONSUMERS)).await;
    let anonymous = gateway.get("/").from("192.0.2.1");
    anonymous.clone().header("X-Api-Key", "acme-key").status().await;
    assert_eq!(gateway.ask("GET", "limits/a/keys/192.0.2.1").await["plan"], "pro");
    anonymous.status().await;
    assert_eq!(remaining(&gateway, "192.0.2.1").await, 4);
    assert_eq!(remaining(&gateway, "192.0.2.1?plan=pro").await, 49);
    gateway.ask("DELETE", "limits/a/keys/192.0.2.1").await;
    assert_eq!(remaining(&gateway, "192.0.2.1").await, 5);
    assert_eq!(remaining(&gateway, "192.0.2.1?plan=pro").await, 50);
}

#[tokio::test]
async fn a_tokens_owner_has_the_plan_that_it_was_last_seen_with() {
    let secret = "a secret that is long enough for HS256";
    let jwt = format!("[jwt]\nsecret = '{secret}'\nconsumer_claim = 'sub'\nplan_claim = 'plan'");
    let gateway = Gateway::start(&limited(&format!("{PLANS}\nkey = 'consumer'"), &jwt)).await;
    let claims = json!({ "sub": "bob", "plan": "pro", "exp": 4_000_000_000u64 });
    let key = jsonwebtoken::EncodingKey::from_secret(secret.as_bytes()).unwrap();
    let token = jsonwebtoken::encode(&Default::default(), &claims, &key).unwrap();
    gateway.get("/").header("Authorization", format!("Bearer {token}")).status().await;
    assert_eq!(remaining(&gateway, "bob").await, 49);
}
