//! One client across all that can refuse it.

use serde_json::json;

use super::*;

const ADDRESS: &str = "192.0.2.7";
const CONSUMERS: &str =
    "[[consumers.list]]\nname = 'acme'\nplan = 'pro'\nkeys = ['sk_live_0123456789']";

/// These fields of each of its limits.
fn limits(client: &Value, fields: &[&str]) -> Value {
    let row = |limit: &Value| fields.iter().map(|field| limit[field].clone()).collect::<Value>();
    client["limits"].as_array().unwrap().iter().map(row).collect()
}

#[track_caller]
fn assert_says(client: &Value, verdict: &str, reasons: &[&str]) {
    let told =
        client["reasons"].as_array().unwrap().iter().map(|it| it["detail"].as_str().unwrap());
    let fits =
        told.len() == reasons.len() && told.zip(reasons).all(|(told, part)| told.contains(part));
    assert!(fits && client["verdict"] == verdict, "{client:#}");
}

#[tokio::test]
async fn an_address_shows_its_count_under_each_plan() {
    let plans = "rate = '5/day'\nplans.pro = { rate = '2/day' }";
    let gateway = Gateway::start(&limited(plans, CONSUMERS)).await;
    let anonymous = gateway.get("/").from(ADDRESS);
    assert_says(&gateway.client(ADDRESS).await, "clear", &[]);
    anonymous.status().await;
    anonymous.header("X-Api-Key", "sk_live_0123456789").statuses(2).await;
    let client = gateway.client(ADDRESS).await;
    assert_eq!(limits(&client, &["plan", "remaining"]), json!([["anonymous", 4], ["pro", 0]]));
    assert_says(&client, "refused", &["on the plan `pro`, the limit `a` is used up"]);
}

#[tokio::test]
async fn a_route_with_its_own_burst_or_cost_is_named() {
    let routes = format!(
        "{NEEDS_NOTHING}name = 'tight'\npath = '/tight'\nlimits = [{{ name = 'a', burst = 2 }}]
         {NEEDS_NOTHING}name = 'dear'\npath = '/dear'\nlimits = ['a']\ncost = 99"
    );
    let gateway = Gateway::start(&limited("rate = '100/day'", &routes)).await;
    assert_eq!(gateway.get("/tight").from(ADDRESS).statuses(3).await, [200, 200, 429]);
    let client = gateway.client(ADDRESS).await;
    assert_eq!(limits(&client, &["limit", "remaining"]), json!([[100, 98], [2, 0]]));
    assert_says(
        &client,
        "refused",
        &["route `dear` has too little left", "route `tight` is used up"],
    );
}

#[tokio::test]
async fn a_name_that_nothing_is_known_of_is_not_said_to_have_plenty() {
    let more = format!("{CONSUMERS}\n[limits.b]\nrate = '9/day'\nkey = 'json:name'");
    let gateway = Gateway::start(&limited("rate = '5/day'\nkey = 'consumer'", &more)).await;
    let typo = gateway.client("acne").await;
    assert_says(&typo, "unknown", &[]);
    assert_eq!(
        (&typo["limits"], &typo["notes"]),
        (&json!([]), &json!(["there is a consumer named `acme`"]))
    );
    for text in ["acme", " sk_live_0123456789\r\n"] {
        let known = gateway.client(text).await;
        assert_eq!(
            (limits(&known, &["name", "remaining"]), &known["verdict"]),
            (json!([["a", 5]]), &"clear".into())
        );
    }
    assert_names(&gateway.tell("POST", "client", json!({ "client": " " })).await, 400, "client");
    assert_names(
        &gateway.tell("POST", "client", json!({ "client": "a", "limit": "c" })).await,
        400,
        "limit",
    );
}

/// The limit `a` counts tokens' owners, and `free` is a small plan.
fn with_tokens() -> (String, String) {
    let secret = "a secret that is long enough for HS256";
    let jwt = format!("[jwt]\nsecret = '{secret}'\nconsumer_claim = 'sub'\nplan_claim = 'plan'");
    let limit = "algorithm = 'fixed_window'\nrate = '100/3650day'\nkey = 'consumer'\nplans.free = { rate = '5/3650day' }";
    let claims = json!({ "sub": "bob", "plan": "free", "exp": 4_000_000_000u64 });
    let key = jsonwebtoken::EncodingKey::from_secret(secret.as_bytes()).unwrap();
    let token = jsonwebtoken::encode(&Default::default(), &claims, &key).unwrap();
    (limited(limit, &jwt), format!("Bearer {token}"))
}

#[tokio::test]
async fn a_tokens_owner_is_shown_on_its_plan_or_on_each_if_that_is_not_known() {
    let (text, token) = with_tokens();
    let mut gateway = Gateway::start(&text).await;
    gateway.get("/").header("Authorization", &token).statuses(6).await;
    assert_says(
        &gateway.client("bob").await,
        "refused",
        &["on the plan `free`, the limit `a` is used up"],
    );

    gateway.stop().await;
    let gateway = Gateway::start_in(&gateway.folder).await;
    let client = gateway.client("bob").await;
    assert_eq!(
        limits(&client, &["plan", "plan_known", "remaining"]),
        json!([["free", false, 0], ["default", false, 95]])
    );
    assert_says(&client, "at_risk", &["if its plan is `free`"]);
    assert_says(&gateway.unblock("bob").await, "unknown", &[]);
    assert_eq!(gateway.get("/").header("Authorization", &token).status().await, 200);
}

#[tokio::test]
#[ignore = "needs faketime"]
async fn a_tokens_plan_is_remembered_long_after_its_refusal() {
    let (text, token) = with_tokens();
    let folder = Folder::with_config(&text);
    folder.write("offset", "+0");
    let mut command = folder.run_at("+0");
    command
        .env_remove("FAKETIME")
        .env("FAKETIME_TIMESTAMP_FILE", folder.path("offset"))
        .env("FAKETIME_NO_CACHE", "1");
    let gateway = Gateway::spawn(&folder, command).await;
    gateway.get("/").header("Authorization", &token).statuses(6).await;
    folder.write("later", "+3h");
    std::fs::rename(folder.path("later"), folder.path("offset")).unwrap();
    let is_forgotten =
        async || gateway.ask("GET", "limits").await["limits"][0]["heaviest"] == json!([]);
    eventually("it is no longer among the heaviest", is_forgotten).await;
    assert_says(&gateway.client("bob").await, "refused", &["on the plan `free`"]);
    assert_eq!(gateway.ask("GET", "limits/a/keys/bob").await["remaining"], 0);
}

async fn assert_unblock_clears_all_that_refuses_and_nothing_else(redis: &str) {
    let gateway = Gateway::start(&config(&format!(
        "[limits]\nper_ip = {{ rate = '2/30day', ban = {{ after = 2, duration = '1h', scope = 'address' }} }}
         per_key = {{ rate = '2/day', key = 'header:X-Api-Key', ban = {{ after = 99, duration = '1h' }} }}\nquota = {{ rate = '90/day', key = 'consumer' }}
         {NEEDS_NOTHING}limits = ['per_ip', 'per_key', 'quota']\n{CONSUMERS}\n{redis}"
    )))
    .await;
    let call = gateway.get("/").from(ADDRESS).header("X-Api-Key", "sk_live_0123456789");
    for name in ["acme", "sk_live_0123456789", ADDRESS] {
        assert_eq!(call.statuses(5).await, [200, 200, 429, 429, 429], "{name}");
        let before = gateway.client(name).await;
        assert_eq!(before["reasons"].as_array().unwrap().len(), 3, "{before:#}");
        assert_eq!(
            (&before["addresses"], &before["consumers"]),
            (&json!([ADDRESS]), &json!(["acme"]))
        );
        assert!(!before.to_string().contains("0123456789"));
        assert_says(&gateway.unblock(name).await, "clear", &[]);
    }
    assert_eq!(gateway.ask("GET", "limits/quota/keys/acme").await["remaining"], 84);
    assert!(!gateway.log().contains("0123456789"));
}

#[tokio::test]
async fn unblock_clears_all_that_refuses_and_nothing_else_in_memory() {
    assert_unblock_clears_all_that_refuses_and_nothing_else("").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn unblock_clears_all_that_refuses_and_nothing_else_in_redis() {
    let redis = Redis::start("").await;
    assert_unblock_clears_all_that_refuses_and_nothing_else(&in_redis(&redis.setting())).await;
}

#[tokio::test]
async fn unblock_says_what_remains() {
    let api = Api::start().await;
    let gateway = Gateway::start(&config(&format!(
        "[limits]\na = {{ rate = '1/day' }}\nslots = {{ algorithm = 'concurrency', max = 1 }}
         all = {{ rate = '1/day', key = 'global' }}
         [[routes]]\nupstream = '{}'\nlimits = ['a', 'slots', 'all']
         {NEEDS_NOTHING}name = 'inner'\npath = '/inner'\ndeny_ips = ['192.0.2.0/25']",
        api.url
    )))
    .await;
    let _held = gateway.get("/").from(ADDRESS).header("X-Hold", 1).begin().await;
    api.wait_for(1).await;
    assert_eq!(gateway.get("/").from(ADDRESS).status().await, 429);
    gateway
        .tell("POST", "bans", json!({ "ips": [ADDRESS, "192.0.2.0/24"], "duration": "1h" }))
        .await;

    let after = gateway.unblock(ADDRESS).await;
    let remains = [
        "an operator has banned 192.0.2.0/24",
        "is in `deny_ips` on the route `inner`",
        "`slots` is full of requests in progress",
        "`all`, which it shares with other clients, is used up",
    ];
    assert_says(&after, "refused", &remains);
    assert_eq!(after["cleared"].as_array().unwrap().len(), 2);
    assert_eq!(gateway.ask("GET", "bans").await["total"], 1);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn while_redis_is_away_it_says_what_each_limit_does_and_unblocks_here() {
    let mut redis = Redis::start("").await;
    let more = format!(
        "[limits.b]\nrate = '9/day'\non_store_failure = 'allow'\n[limits.c]\nrate = '9/day'\non_store_failure = 'reject'\n{}",
        in_redis(&redis.setting())
    );
    let gateway = start_shared(&limited("rate = '1/day'", &more)).await;
    redis.kill();
    gateway.wait_for_log("is down").await;
    let call = gateway.get("/").from(ADDRESS);
    assert_eq!(call.statuses(2).await, [200, 429]);
    assert_says(
        &gateway.client(ADDRESS).await,
        "refused",
        &["`a` is used up", "`c` then answers 503"],
    );
    let after = gateway.unblock(ADDRESS).await;
    assert_says(&after, "refused", &["`c` then answers 503"]);
    let notes = after["notes"].to_string();
    assert!(
        notes.contains("its own share of `a`") && notes.contains("`b` lets requests pass"),
        "{notes}"
    );
    assert_eq!((&after["only_here"], call.status().await), (&true.into(), 200));
}

#[tokio::test]
async fn a_key_of_several_parts_is_found_by_the_part_that_is_the_clients() {
    let gateway = Gateway::start(&limited(
        "rate = '1/day'\nkey = ['route', 'header:X-User']",
        "name = 'main'",
    ))
    .await;
    gateway.get("/").header("X-User", "pat").await;
    for text in ["pat", "main/pat", "main pat"] {
        assert_says(&gateway.client(text).await, "refused", &["`a` is used up"]);
    }
}

#[tokio::test]
async fn a_limit_that_others_have_used_up_puts_a_newcomer_at_risk() {
    for key in ["global", "route"] {
        let gateway = Gateway::start(&limited(&format!("rate = '2/day'\nkey = '{key}'"), "")).await;
        gateway.get("/").await;
        assert_says(&gateway.client(ADDRESS).await, "clear", &[]);
        gateway.get("/").await;
        assert_says(&gateway.unblock(ADDRESS).await, "at_risk", &["shares with other clients"]);
        assert_says(&gateway.client("nobody").await, "unknown", &[]);
    }
}
