//! The page never says that all is well, or that something was done, when that is not so.

use serde_json::json;

use super::*;

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_shield_a_ban_and_deny_ips_make_the_headline_and_name_their_clients() {
    let plain = format!("[admin]\naddress = '127.0.0.1:0'\n{NEEDS_NOTHING}");
    let (gateway, browser) = watch(&format!("shield.connection_rate = '1/h'\n{plain}")).await;
    gateway.get("/").await;
    let connect = async || drop(Wire::connect(gateway.address).await.rest().await);
    browser.sees_while("#verdict", "of requests, mostly over “connection_rate”", connect).await;
    browser.sees("#refused", "127.0.0.1").await;

    assert!(gateway.reload(&config(&format!("{NEEDS_NOTHING}deny_ips = ['{CLIENT}']"))).await);
    let denied = async || drop(gateway.get("/").from(CLIENT).await);
    browser.sees_while("#verdict", "mostly by “deny_ips”", denied).await;
    browser.sees("#refused", CLIENT).await;

    gateway.tell("POST", "bans", json!({ "ip": "198.51.100.0/24", "duration": "1h" })).await;
    let banned = async || drop(gateway.get("/").from("198.51.100.9").await);
    browser.sees_while("#verdict", "mostly for a banned address", banned).await;
    browser.sees("#refused", "198.51.100.9").await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_upstream_that_hangs_or_answers_503_is_not_up_until_it_recovers() {
    let api = Api::start().await;
    let upstream = format!("[upstreams.api]\nservers = ['{}']\nresponse_timeout = '5min'", api.url);
    let (gateway, browser) =
        watch(&config(&format!("{upstream}\n[[routes]]\nupstream = 'api'"))).await;
    let mut held = gateway.get("/").header("X-Hold", 1).begin().await;
    browser.sees("#verdict", "The upstream “api” has yet to answer 1 request").await;
    assert_eq!(browser.text("#upstreams .state").await, "waiting");
    assert_eq!(browser.text("#alerts").await, "");

    for count in 2..=4 {
        let _impatient = gateway.get("/").header("X-Hold", 1).begin().await;
        api.wait_for(count).await;
    }
    browser.sees("#verdict", "The upstream “api” is not answering").await;
    browser.sees("#alerts", "it has answered no request for").await;
    assert_eq!(browser.text("#upstreams .state").await, "stalled");
    assert_eq!(gateway.metrics().await.count("upstream_health{upstream='api',state='stalled'}"), 1);
    api.release();
    held.answer().await;

    let failing = async || drop(gateway.get("/").header("X-Status", 503).await);
    browser.sees_while("#verdict", "Upstreams are failing", failing).await;
    browser.sees_while("#alerts", "The upstream “api” is failing", failing).await;
    let served = async || drop(gateway.get("/").await);
    browser.sees_while("#upstreams .state", "up", served).await;
    assert_eq!(browser.text("#alerts").await, "");
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn long_addresses_and_names_are_shown_whole() {
    let (api, other) = (Api::start().await, Api::start().await);
    let (dead, name) = (format!("http://127.0.0.1:{}", free_port()), "a_long_name_".repeat(5));
    let (gateway, browser) = watch(&config(&format!(
        "[limits.{name}]\nrate = '999/s'\n[upstreams.api]\nservers = ['{}', '{}', '{dead}']
         [[routes]]\nupstream = 'api'\nlimits = ['{name}']\n{}",
        api.url,
        other.url,
        in_redis(&format!("url = 'redis://127.0.0.1:{}'", free_port()))
    )))
    .await;
    let served = async || drop(gateway.get("/").from(CLIENT).await);
    browser.sees_while("#alerts", "1 of 3 servers in trouble", served).await;
    browser.submit("#lookup-client", CLIENT).await;
    browser.sees("#found", &name).await;
    let clipped = "[...document.querySelectorAll('#upstreams *, #found *, #limits h3')]
        .filter((it) => it.clientWidth > 0 && it.scrollWidth > it.clientWidth + 1).map((it) => it.textContent)";
    assert_eq!(browser.value(clipped).await, json!([]));
    browser.sees("#upstreams", &dead).await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn unblock_and_unban_say_what_still_refuses() {
    let (gateway, browser) = watch(&config(&format!(
        "[limits]\na = {{ rate = '1/day' }}\nb = {{ rate = '1/day' }}\n{NEEDS_NOTHING}limits = ['a', 'b']"
    )))
    .await;
    let call = gateway.get("/").from(CLIENT);
    assert_eq!(call.statuses(2).await, [200, 429]);
    for ip in ["192.0.2.0/24", CLIENT] {
        gateway.tell("POST", "bans", json!({ "ip": ip, "duration": "1h" })).await;
    }
    browser.press("#bans [aria-label='Unban 192.0.2.7']").await;
    browser.click("#confirm-yes").await;
    browser.sees("#toast", "192.0.2.7 is still refused. An operator has banned 192.0.2.0/24").await;

    browser.press("#refused .unblock").await;
    browser.sees("#confirm", "The limit “b” is used up").await;
    browser.sees("#confirm", "This remains An operator has banned 192.0.2.0/24").await;
    browser.click("#confirm-yes").await;
    browser.wait_until("$('#toast').innerText.startsWith('192.0.2.7 is still refused')").await;
    assert!(!browser.text("#refused").await.contains("unblocked"));

    browser.press("#refused .key").await;
    browser.press("#found .reasons button").await;
    browser.sees("#confirm", "Unban 192.0.2.0/24?").await;
    browser.click("#confirm-yes").await;
    browser.sees("#found", "Nothing refuses it now").await;
    assert_eq!(call.status().await, 200);
    browser.sees("#found", "Refused now").await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium, chromedriver and redis-server"]
async fn unblock_while_redis_is_away_says_how_far_it_reaches() {
    let mut redis = Redis::start("").await;
    let (gateway, browser) = watch(&limited("rate = '1/day'", &in_redis(&redis.setting()))).await;
    redis.kill();
    browser.sees("#alerts", "Until it does, each gateway allows its own share of “a”.").await;
    let call = gateway.get("/").from(CLIENT);
    assert_eq!(call.statuses(2).await, [200, 429]);
    browser.press("#refused .unblock").await;
    browser.click("#confirm-yes").await;
    browser.sees("#toast", "192.0.2.7 is unblocked at this gateway only.").await;
    browser.sees("#toast", "the count in Redis applies again when it is back").await;
    assert_eq!(call.status().await, 200);
    redis.launch().await;
    browser.wait_until("$('#alerts').innerText === ''").await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_refused_client_is_banned_from_its_row_and_a_longer_ban_is_never_cut_short() {
    let (gateway, browser) = watch(&limited("rate = '1/day'\nkey = 'header:X-Key'", "")).await;
    gateway.get("/").from(CLIENT).header("X-Key", "a-secret-key").statuses(2).await;
    browser.press("#refused .danger").await;
    browser.keys(&format!("1h30m{ENTER}")).await;
    browser.sees("#confirm", "Ban 192.0.2.7 for 1h30m?").await;
    browser.click("#confirm-yes").await;
    browser.sees("#bans", "192.0.2.7 1 h 30 min left").await;
    browser.sees("#refused", "banned").await;

    let long = json!({ "ip": "198.51.100.1", "duration": "30d", "reason": "fraud" });
    gateway.tell("POST", "bans", long).await;
    browser.submit("#ban-ip", "198.51.100.1").await;
    browser
        .sees(
            "#ban-error",
            "A longer ban is in force, and stays. 198.51.100.1: 30 days left · fraud",
        )
        .await;
    browser.submit("#ban-ip", "198.51.100.1 198.51.100.2").await;
    browser.sees("#confirm", "These longer bans stay as they are 198.51.100.1").await;
    browser.click("#confirm-yes").await;
    browser.sees("#bans", "198.51.100.2 1 h 30 min left").await;
    browser.sees("#bans", "198.51.100.1 30 days left · fraud").await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_ipv6_row_lifts_the_ban_that_it_made_and_shows_only_addresses_that_were_seen() {
    let (gateway, browser) = watch(&limited("rate = '9/day'", "")).await;
    gateway.tell("POST", "bans", json!({ "ip": "2001:db8::/64", "duration": "1h" })).await;
    let call = gateway.get("/").from("2001:db8::7");
    assert_eq!(call.status().await, 403);
    browser.press("#refused .key").await;
    browser.sees("#found", "Also seen as 2001:db8::7 Refused now").await;
    browser.press("#refused .unblock").await;
    browser.click("#confirm-yes").await;
    browser.sees("#toast", "2001:db8::/64 is unblocked.").await;
    assert_eq!(call.status().await, 200);
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn keys_that_start_alike_are_told_apart_and_the_filter_finds_a_whole_one() {
    let (gateway, browser) = watch(&limited("rate = '9/day'\nkey = 'header:X-Api-Key'", "")).await;
    for (key, times) in
        [("sk_live_aaaaaaaaaaaa", 3), ("sk_live_bbbbbbbbbbbb", 2), ("sk_live_cccccccccccc", 1)]
    {
        gateway.get("/").header("X-Api-Key", key).statuses(times).await;
    }
    let heaviest = gateway.ask("GET", "limits").await["limits"][0]["heaviest"].take();
    let [first, second, third] =
        [0, 1, 2].map(|at| format!("sk_liv… #{}", &heaviest[at]["id"].as_str().unwrap()[15..]));
    browser.sees("#limits", &format!("{first} 3 {second} 2 {third} 1")).await;
    browser.submit("#limit-filter", "sk_live_bbbbbbbbbbbb").await;
    browser.sees("#limits", &format!("token bucket {second} 2 In all")).await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_changed_token_closes_the_dialog_and_the_card() {
    let (gateway, browser) = watch(&limited("rate = '1/day'", "")).await;
    gateway.get("/").from(CLIENT).statuses(2).await;
    browser.submit("#lookup-client", CLIENT).await;
    browser.press("#found .unblock").await;
    browser.sees("#confirm", "Unblock 192.0.2.7?").await;
    assert!(
        gateway
            .reload(&limited("rate = '1/day'", "").replace("[admin]", "[admin]\ntoken = 'millet'"))
            .await
    );
    browser.sees("#sign-in", "needs its admin token").await;
    assert_eq!(browser.text("#confirm").await, "");
    browser.submit("#token", "millet").await;
    browser.sees("#pulse", "Live").await;
    assert_eq!([browser.text("#found").await, browser.text("#lookup-error").await], ["", ""]);
    assert_eq!(gateway.get("/").from(CLIENT).status().await, 429);
    browser.assert_no_errors().await;
}
