//! What the page shows.

use serde_json::json;

use super::*;

const MARKUP: &str = "<img src=x onerror=window.ran=1>";

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_empty_page_comes_alive_with_the_traffic() {
    let (gateway, browser) = watch(&limited("rate = '3/day'", "")).await;
    browser.sees("#verdict", "No requests yet").await;
    browser.sees("#refused", "Nobody has been refused of late").await;
    browser.sees("#limits", "No recent requests").await;
    browser.sees("#bans", "Nobody is banned").await;
    browser.sees("#redis", "Not in use").await;

    gateway.get("/").from(CLIENT).statuses(8).await;
    gateway.get("/").from("192.0.2.8").statuses(2).await;
    browser.sees("#tiles .allowed", "5 since start").await;
    browser.sees("#tiles .refused", "5 since start").await;
    browser.sees("#refused", "192.0.2.7 5 a · over 3/day").await;
    browser.sees("#limits", "192.0.2.7 5 refused of 8 192.0.2.8 2").await;
    eventually("the headline names the limit", async || {
        gateway.get("/").from(CLIENT).await;
        browser.text("#verdict").await == "Refusing 100% of requests, mostly by the limit “a”"
    })
    .await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn tokens_and_bytes_are_shown_with_their_units_and_rank_the_keys() {
    let (gateway, browser) = watch(&config(
        r#"[limits]
        a = { unit = 'llm_tokens', rate = '50000/day' }
        b = { unit = 'bytes', rate = '5MB/day', direction = 'upload' }
        [[routes]]
        path = '/{tokens}'
        respond.body = '{"usage": {"total_tokens": {param:tokens} } }'
        limits = ['a']"#,
    ))
    .await;
    gateway.post("/10", "{}").from("192.0.2.8").statuses(3).await;
    gateway.post("/12000", "{}").from(CLIENT).await;
    browser.sees("#limits", "50,000 tokens/day per address").await;
    browser.sees("#limits", "192.0.2.7 12K tokens 192.0.2.8 30 tokens").await;
    browser.sees("#limits", "5 MB/day per address").await;
    browser.sees("#limits", "In all: 0 B").await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_chart_draws_all_three_lines_and_the_arrow_keys_read_it() {
    let smooth = "algorithm = 'leaky_bucket'\nrate = '10/s'\nqueue = 2";
    let (gateway, browser) = watch(&limited(smooth, "")).await;
    let has_risen =
        "$('#chart').ariaValueMax > 0 && ['allowed', 'queued', 'refused'].every((name) =>
        $(`#chart .${name} .stroke`)?.getBBox().y < $('#chart .grid').getBBox().y - 2)";
    eventually("every line is above zero", async || {
        gateway.get("/").passes_at_once(6).await;
        browser.value(has_risen).await == true
    })
    .await;

    browser.tab_to("#chart").await;
    browser.keys(HOME).await;
    browser.wait_until("$('#chart').ariaValueNow === '0'").await;
    let first = browser.text(".readout").await;
    assert!(["Allowed", "Queued", "Refused"].iter().all(|name| first.contains(name)), "{first}");
    browser.keys(RIGHT).await;
    browser.wait_until("$('#chart').ariaValueNow === '1'").await;
    assert_ne!(browser.text(".readout").await, first);
    browser.keys(ESCAPE).await;
    browser.wait_until("!$('.readout')").await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn the_chart_shows_a_burst_from_before_the_page_was_open() {
    let (gateway, browser) =
        (Gateway::start(&limited("rate = '3/day'", "")).await, Browser::start().await);
    gateway.get("/").statuses(8).await;
    eventually("the burst is history", async || {
        let history = gateway.ask("GET", "history").await;
        let samples = history["samples"].as_array().unwrap().iter();
        samples.filter(|sample| sample["allowed"] == 3 && sample["refused"] == 5).count() > 1
    })
    .await;
    browser.open(&gateway).await;
    browser.wait_until("$('#chart .refused .area')?.getBBox().height > 0").await;
    browser.sees("#verdict", "No requests just now").await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn keys_paths_and_reasons_stay_text() {
    let limit = "rate = '1/day'\nkey = ['json:name', 'path']\nban = { after = 2, duration = '1h' }";
    let (gateway, browser) = watch(&limited(&format!("{limit}\nnormalize = 'none'"), "")).await;
    let body = json!({ "name": format!("{MARKUP}\u{202e}") }).to_string();
    let call = gateway.post("/%3Cu%3Ex", &body).header("Content-Type", "application/json");
    assert_eq!(call.statuses(4).await, [200, 429, 429, 429]);
    let ban = json!({ "ip": "198.51.100.1", "duration": "1h", "reason": format!("why{MARKUP}") });
    assert_eq!(gateway.tell("POST", "bans", ban).await.status, 201);

    // The character that would turn the text around is spelled out.
    let key = format!("{MARKUP}\\u{{202e}} /<u>x");
    for panel in ["#refused", "#limits", "#bans"] {
        browser.sees(panel, &key).await;
    }
    browser.sees("#bans", &format!("why{MARKUP}")).await;
    browser.press("#refused .key").await;
    browser.sees("#found", &key).await;
    browser.press("#found .reset").await;
    browser.sees("#confirm", &key).await;
    browser.click("#confirm-yes").await;
    browser.sees("#toast", &key).await;
    assert_eq!(browser.value("[window.ran, $('img[src=x], u')]").await, json!([null, null]));
    browser.assert_no_errors().await;

    let careless =
        "(() => { try { $('#toast').innerHTML = '<u>' } catch (e) { return e.name } })()";
    assert_eq!(browser.value(careless).await, "TypeError", "the policy forbids markup too");
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_outage_is_admitted_and_the_page_recovers_by_itself() {
    let address = format!("127.0.0.1:{}", free_port());
    let text = limited("rate = '3/day'", "").replace("127.0.0.1:0", &address);
    let (mut gateway, browser) = watch(&text).await;
    gateway.get("/").statuses(2).await;
    browser.sees("#tiles .allowed", "2 since start").await;

    gateway.stop().await;
    browser.sees("#outage", "The gateway does not answer. What you see is from").await;
    assert_eq!(browser.text("#pulse").await, "Unreachable");
    assert_eq!(browser.text("#verdict").await, "The traffic now is unknown");
    assert_eq!(browser.text("#tiles .allowed .figure").await, "–/s");
    browser.submit("#lookup-client", CLIENT).await;
    browser.sees("#lookup-error", "The gateway does not answer.").await;

    let _again = Gateway::start(&text).await;
    browser.sees("#verdict", "No requests yet").await;
    assert_eq!([browser.text("#pulse").await, browser.text("#outage").await], ["Live", ""]);
    browser.sees("#found", "3 of 3 left in a").await;
    assert_eq!(browser.text("#lookup-error").await, "");
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium, chromedriver and redis-server"]
async fn trouble_with_redis_an_upstream_or_a_reload_shows_at_the_top() {
    let (mut redis, dead) = (Redis::start("").await, free_port());
    let upstream = format!("[upstreams.api]\nservers = ['http://127.0.0.1:{dead}']");
    let more = format!("[[routes]]\npath = '/x'\nupstream = 'api'\n{upstream}");
    let more = format!("{more}\n{}", in_redis(&redis.setting()));
    let (gateway, browser) = watch(&limited("rate = '3/day'", &more)).await;
    browser.sees("#redis .state", "up").await;
    assert_eq!(browser.text("#alerts").await, "");

    assert_eq!(gateway.get("/x").status().await, 502);
    browser.sees("#alerts", "The upstream “api” is failing").await;
    browser.sees("#upstreams", "1 error").await;
    redis.kill();
    browser.sees("#alerts", "Redis does not answer").await;
    browser.sees("#redis .state", "down").await;
    assert!(!gateway.reload("nonsense").await);
    browser.sees("#alerts", "The last reload failed").await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn it_fits_a_phone_in_the_theme_of_the_system_or_of_the_button() {
    let (gateway, browser) = watch(&limited("rate = '1/day'\nkey = 'path'", "")).await;
    let phone = json!({ "width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": true });
    browser.emulate("setDeviceMetricsOverride", phone).await;
    gateway.get(&format!("/{}", "w".repeat(200))).statuses(2).await;
    browser.press("#refused .key").await;
    browser.sees("#found", "0 of 1 left").await;
    assert_eq!(browser.value("document.documentElement.scrollWidth").await, 360);

    let red = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])";
    for (scheme, shade) in [("light", "> 200"), ("dark", "< 50")] {
        let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
        browser.emulate("setEmulatedMedia", json!({ "features": features })).await;
        browser.wait_until(&format!("{red} {shade}")).await;
    }
    browser.press("#theme").await;
    browser.press("#theme").await;
    browser.open(&gateway).await;
    browser.sees("#theme", "light").await;
    browser.wait_until(&format!("{red} > 200")).await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn shedding_shows_at_the_top_while_it_lasts() {
    let api = Api::start().await;
    let (gateway, browser) = watch(&one_at_a_time(&api)).await;
    let _held = gateway.get("/").header("X-Hold", 1).begin().await;
    api.wait_for(1).await;
    eventually("it shows", async || {
        assert_eq!(gateway.get("/").status().await, 503);
        browser.text("#alerts").await.contains("“api” is full: requests are being shed with 503")
    })
    .await;
    browser.wait_until("!$('#alerts').innerText.includes('shed with 503')").await;
    browser.assert_no_errors().await;
}
