//! `unit = "llm_tokens"`, with an upstream that the test speaks for.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use super::*;
use crate::proxy::kit::{Script, Steps, http2};

const LIMIT: &str = "unit = 'llm_tokens'\nrate = '1000/day'\nalgorithm = 'sliding_log'";
const PATH: &str = "/v1/chat/completions";
/// Ten tokens of input, and up to 400 of output.
const STREAM: &str = r#"{"stream":true,"max_tokens":400,"m":"x"}"#;
const EVENTS: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n";
const WORD: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"word\"}}]}\n\n";
const DONE: &str = "data: [DONE]\n\n";

in_both_stores!(
    parallel_streams_cannot_overshoot,
    a_whole_answer_tells_what_is_left_after_it,
    a_request_over_the_limits_size_passes_at_rest_and_leaves_a_debt,
    a_stream_that_its_client_leaves_is_charged,
    an_error_costs_nothing,
    an_endless_stream_reserves_as_it_goes,
    a_queued_request_goes_on_when_a_reservation_is_freed,
    a_dry_run_charges_and_refuses_nothing,
);

fn usage_event(total: u64) -> String {
    format!("data: {}\n\n", json!({ "choices": [], "usage": { "total_tokens": total } }))
}

fn chunk(text: impl AsRef<[u8]>) -> Vec<u8> {
    [format!("{:x}\r\n", text.as_ref().len()).as_bytes(), text.as_ref(), b"\r\n"].concat()
}

fn whole(total: u64) -> String {
    let body = json!({ "choices": [], "usage": { "total_tokens": total } }).to_string();
    let fields = "Connection: close\r\nX-RateLimit-Limit-Tokens: 9\r\nContent-Length";
    format!("HTTP/1.1 200 OK\r\n{fields}: {}\r\n\r\n{body}", body.len())
}

/// The connection, and the request's head and body.
async fn next_request(script: &Script) -> (Wire, String, String) {
    let mut upstream = script.accept().await;
    let head = upstream.request_head().await;
    let length = head.split_once("content-length: ").unwrap().1.lines().next().unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    in_time(tokio::io::AsyncReadExt::read_exact(&mut upstream.0, &mut body)).await.unwrap();
    (upstream, head, String::from_utf8(body).unwrap())
}

async fn answered(call: Call, script: &Script, reply: impl AsRef<[u8]>) -> Answer {
    let mut client = call.begin().await;
    next_request(script).await.0.send(reply).await;
    client.answer().await
}

/// The client's and the upstream's side of a stream whose first word has arrived.
async fn stream(gateway: &Gateway, script: &Script) -> (Wire, Wire) {
    let mut client = gateway.post(PATH, STREAM).begin().await;
    let (mut upstream, ..) = next_request(script).await;
    upstream.send(format!("{EVENTS}Transfer-Encoding: chunked\r\n\r\n")).await;
    upstream.send(chunk(WORD)).await;
    client.until(WORD).await;
    (client, upstream)
}

async fn finish((mut client, mut upstream): (Wire, Wire), total: u64) {
    upstream.send(chunk(usage_event(total) + DONE)).await;
    assert!(!client.until(DONE).await.contains("usage"));
}

async fn parallel_streams_cannot_overshoot(store: Store) {
    let script = Script::start().await;
    let gateway = store.gateway(&script.url, LIMIT, "").await;
    let (one, two) = (stream(&gateway, &script).await, stream(&gateway, &script).await);
    assert_eq!(used(&gateway).await, 820);
    assert_eq!(gateway.post(PATH, STREAM).statuses(8).await, [429; 8]);
    finish(one, 150).await;
    wait_for_used(&gateway, 560).await;
    finish(stream(&gateway, &script).await, 30).await;
    finish(two, 420).await;
    wait_for_used(&gateway, 600).await;

    let limit = limit(&gateway).await;
    assert_eq!(
        (&limit["unit"], &limit["rate"]),
        (&json!("llm_tokens"), &json!("1,000 tokens/day"))
    );
    assert_eq!([&limit["totals"]["units"], &limit["heaviest"][0]["units"]], [600, 600]);
    assert!(
        [150, 30, 420]
            .map(Value::from)
            .contains(&logged_with_units(&gateway).await["units"]["llm_tokens"])
    );
    let metrics = gateway.admin("GET", "/metrics").await.body;
    assert!(metrics.contains("sluicegate_units_used_total{unit=\"llm_tokens\"} 600\n"));
    assert_eq!(gateway.get("/usage").await.json()["limits"][0]["unit"], "llm_tokens");
}

async fn a_whole_answer_tells_what_is_left_after_it(store: Store) {
    let script = Script::start().await;
    let gateway = store.gateway(&script.url, LIMIT, "").await;
    let call = gateway.post(PATH, r#"{"max_tokens":100}"#);
    let mut client = call.begin().await;
    let ((mut upstream, ..), reply) = (next_request(&script).await, whole(42));
    let (start, end) = reply.split_at(reply.len() - 9);
    upstream.send(start).await;
    assert_eq!(used(&gateway).await, 105);
    upstream.send(end).await;
    let answer = client.answer().await;
    let figures =
        ["limit", "remaining"].map(|it| answer.number(&format!("x-ratelimit-{it}-tokens")));
    assert_eq!(figures, [1000, 958]);
    assert!(["24h", "23h59m59s"].contains(&answer.header("x-ratelimit-reset-tokens")));
    assert!(!answer.headers.contains_key("x-ratelimit-limit"));

    let answer = answered(call.header("Anthropic-Version", "2023-06-01"), &script, whole(8)).await;
    assert_eq!(answer.number("anthropic-ratelimit-tokens-remaining"), 950);
    assert!(answer.header("anthropic-ratelimit-tokens-reset").parse::<jiff::Timestamp>().is_ok());
}

async fn a_request_over_the_limits_size_passes_at_rest_and_leaves_a_debt(store: Store) {
    let script = Script::start().await;
    let gateway = store.gateway(&script.url, "unit = 'llm_tokens'\nrate = '1000/day'", "").await;
    let large = gateway.post(PATH, &json!({ "messages": "word ".repeat(400_000) }).to_string());
    assert_eq!(answered(large.clone(), &script, whole(3000)).await.status, 200);
    let refusal = large.await;
    assert!((3 * 86_400 - 60..=3 * 86_400).contains(&refusal.number("retry-after")));
    assert_eq!(refusal.number("retry-after-ms"), 1000 * refusal.number("retry-after"));
    assert_eq!(refusal.header("x-should-retry"), "false");
    // A request with no body runs no model.
    let mut client = gateway.get("/v1/models").begin().await;
    script.reply(whole(5)).await;
    assert_eq!(
        (client.answer().await.status, &limit(&gateway).await["totals"]["units"]),
        (200, &json!(3000))
    );
}

async fn a_stream_that_its_client_leaves_is_charged(store: Store) {
    let script = Script::start().await;
    let gateway = store.gateway(&script.url, LIMIT, "").await;
    let (mut client, mut upstream) = stream(&gateway, &script).await;
    upstream.send(chunk(WORD.repeat(49) + ": 50\n")).await;
    client.until(": 50\n").await;
    drop(client);
    wait_for_used(&gateway, 10 + 50).await;

    let client = gateway.post(PATH, STREAM).begin().await;
    let _thinking = next_request(&script).await;
    drop(client);
    wait_for_used(&gateway, 60 + 10).await;

    let (mut client, upstream) = stream(&gateway, &script).await;
    drop(upstream);
    client.rest().await;
    wait_for_used(&gateway, 70 + 10 + 1).await;
}

async fn an_error_costs_nothing(store: Store) {
    let script = Script::start().await;
    let gateway = store.gateway(&script.url, LIMIT, "").await;
    let error = "data: {\"error\":{\"message\":\"overloaded\"}}\n\n";
    for (reply, status) in [
        ("HTTP/1.1 500 Oops\r\nConnection: close\r\nContent-Length: 0\r\n\r\n".into(), 500),
        (format!("{EVENTS}Content-Length: {}\r\n\r\n{error}", error.len()), 200),
        ("nonsense\r\n\r\n".into(), 502),
    ] {
        assert_eq!(answered(gateway.post(PATH, STREAM), &script, reply).await.status, status);
        wait_for_used(&gateway, 0).await;
    }
}

async fn an_endless_stream_reserves_as_it_goes(store: Store) {
    let script = Script::start().await;
    let gateway = store.gateway(&script.url, LIMIT, "").await;
    let (mut client, mut upstream) = stream(&gateway, &script).await;
    upstream.send(chunk(WORD.repeat(1100) + ": more\n")).await;
    client.until(": more\n").await;
    wait_for_used(&gateway, 1000).await;
    assert_eq!(gateway.post(PATH, r#"{"max_tokens":1}"#).await.status, 429);
    finish((client, upstream), 700).await;
    wait_for_used(&gateway, 700).await;
}

async fn a_queued_request_goes_on_when_a_reservation_is_freed(store: Store) {
    let script = Script::start().await;
    let limit = "unit = 'llm_tokens'\nrate = '500/min'\nqueue = 5";
    let gateway = store.gateway(&script.url, limit, "").await;
    let first = stream(&gateway, &script).await;
    let free_it = async {
        eventually("the second waits", async || super::limit(&gateway).await["waiting"] == 1).await;
        finish(first, 20).await;
    };
    finish(tokio::join!(stream(&gateway, &script), free_it).0, 20).await;
}

async fn a_dry_run_charges_and_refuses_nothing(store: Store) {
    let script = Script::start().await;
    let gateway = store.gateway(&script.url, &format!("{LIMIT}\ndry_run = true"), "").await;
    finish(stream(&gateway, &script).await, 900).await;
    let huge = gateway.post(PATH, &"x".repeat(17 << 20)).header("Content-Encoding", "gzip");
    assert_eq!(
        tokio::join!(huge.status(), async { next_request(&script).await.0.send(whole(5)).await }).0,
        200
    );
    let totals = &limit(&gateway).await["totals"];
    assert_eq!([&totals["units"], &totals["would_refuse"]], [900, 1]);
}

#[tokio::test]
async fn the_usage_event_reaches_only_a_client_that_asked_for_it() {
    let script = Script::start().await;
    let gateway = Store::Memory.gateway(&script.url, LIMIT, "").await;
    let asking = r#"{"stream":true,"max_tokens":9,"stream_options":{"include_usage":true}}"#;
    let sent = format!("{WORD}{}{DONE}", usage_event(7));
    for (request, expected) in [(STREAM, format!("{WORD}{DONE}")), (asking, sent.clone())] {
        let in_bytes = sent.bytes().flat_map(|byte| chunk([byte])).chain(chunk(""));
        for reply in [
            format!("{EVENTS}Content-Length: {}\r\n\r\n{sent}", sent.len()).into_bytes(),
            format!("{EVENTS}Transfer-Encoding: chunked\r\n\r\n").bytes().chain(in_bytes).collect(),
        ] {
            let mut client = gateway.post(PATH, request).begin().await;
            let (mut upstream, _, body) = next_request(&script).await;
            assert!(body.ends_with(r#","stream_options":{"include_usage":true}}"#));
            upstream.send(reply).await;
            assert_eq!(client.answer().await.body, expected);
        }
    }
    assert_eq!(used(&gateway).await, 4 * 7);

    let client = http2::Client::connect(gateway.address).await;
    let (response, mut body) =
        client.open(http2::request("POST", PATH).header("content-length", STREAM.len())).await;
    body.send_data(STREAM.into(), true).unwrap();
    next_request(&script)
        .await
        .0
        .send(format!("{EVENTS}Content-Length: {}\r\n\r\n{sent}", sent.len()))
        .await;
    assert_eq!(http2::answer(response).await.unwrap().body, format!("{WORD}{DONE}"));
}

#[tokio::test]
async fn an_upstream_that_refuses_stream_options_gets_none_and_is_charged_by_estimate() {
    let script = Script::start().await;
    let mut gateway =
        Store::Memory.gateway(&script.url, &format!("{LIMIT}\ninclude_usage = false"), "").await;
    let mut client = gateway.post(PATH, STREAM).begin().await;
    let (mut upstream, _, body) = next_request(&script).await;
    upstream.send(format!("{EVENTS}\r\n{WORD}{DONE}")).await;
    client.until(DONE).await;
    assert_eq!((&*body, used(&gateway).await), (STREAM, 11));
    drop(upstream);
    gateway.stop().await;
    assert!(gateway.log().contains("1 responses stated no usage"));
}

#[tokio::test]
async fn a_call_in_the_background_costs_its_reservation_and_sound_only_its_input() {
    let script = Script::start().await;
    let gateway = Store::Memory.gateway(&script.url, LIMIT, "").await;
    let reply = |media_type, body: &str| {
        let fields = format!("Connection: close\r\nContent-Type: {media_type}\r\nContent-Length");
        format!("HTTP/1.1 200 OK\r\n{fields}: {}\r\n\r\n{body}", body.len())
    };
    let background = |most| {
        gateway
            .post("/v1/responses", &format!(r#"{{"background":true,"max_output_tokens":{most}}}"#))
    };
    let queued = reply("application/json", r#"{"id":"r","usage":null}"#);
    let left_early = background("1e30").begin().await;
    let _thinking = next_request(&script).await;
    drop(left_early);
    wait_for_used(&gateway, 11).await;
    answered(
        gateway.post("/v1/audio/speech", r#"{"max_tokens":1}"#),
        &script,
        reply("audio/mpeg", &"x".repeat(9000)),
    )
    .await;
    answered(background("100"), &script, &queued).await;
    assert_eq!(used(&gateway).await, 11 + 4 + 111);
    gateway.ask("DELETE", "limits/a/keys/127.0.0.1").await;
    answered(background("1e30"), &script, &queued).await;
    assert_eq!(limit(&gateway).await["totals"]["units"], 126 + 1000);
}

#[tokio::test]
async fn compression_hides_no_usage_and_holds_back_no_event() {
    let script = Script::start().await;
    let gateway = Store::Memory.gateway(&script.url, LIMIT, "").await;
    let mut client = gateway.post(PATH, STREAM).header("Accept-Encoding", "gzip, br").begin().await;
    let (mut upstream, head, _) = next_request(&script).await;
    assert!(head.contains("accept-encoding: identity\r\n") && !head.contains("gzip"));
    upstream.send(format!("{EVENTS}Content-Encoding: gzip\r\n\r\n")).await;
    assert!(!client.head().await.headers.contains_key("content-encoding"));
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    for (text, end) in [(WORD.repeat(5000) + ": a\n", ": a\n"), (usage_event(77) + DONE, DONE)] {
        encoder.write_all(text.as_bytes()).and_then(|()| encoder.flush()).unwrap();
        upstream.send(std::mem::take(encoder.get_mut())).await;
        assert!(!client.until(end).await.contains("usage"));
    }
    upstream.send(encoder.finish().unwrap()).await;
    drop(upstream);
    client.until("0\r\n\r\n").await;
    assert_eq!(used(&gateway).await, 77);
    assert_eq!(gateway.post(PATH, STREAM).header("Content-Encoding", "gzip").await.status, 415);
}

#[tokio::test]
async fn a_huge_answer_takes_no_memory_and_its_usage_is_found() {
    let script = Script::start().await;
    let gateway = Store::Memory.gateway(&script.url, LIMIT, "").await;
    finish(stream(&gateway, &script).await, 1).await;
    let (before, megabyte) = (gateway.memory(), "x".repeat(1 << 20));
    let mut client = gateway.post(PATH, STREAM).begin().await;
    let (mut upstream, ..) = next_request(&script).await;
    upstream.send(format!("{EVENTS}\r\ndata: {{\"choices\":[{{\"text\":\"")).await;
    for _ in 0..100 {
        tokio::join!(upstream.send(&megabyte), client.skip(1 << 20));
    }
    assert!(gateway.memory() < before + (30 << 20));
    upstream.send(format!("\"}}]}}\n\n{}{DONE}", usage_event(50))).await;
    assert!(!client.until(DONE).await.contains("usage"));
    assert_eq!(used(&gateway).await, 51);
}

#[tokio::test]
async fn every_refusal_has_the_shape_of_the_api_that_was_called() {
    let script = Script::start().await;
    let gateway = Store::Memory.gateway(&script.url, LIMIT, "").await;
    answered(gateway.post(PATH, "{}"), &script, whole(1000)).await;
    let error = gateway.post(PATH, "{}").await.json()["error"].take();
    assert_eq!([&error["type"], &error["code"]], ["rate_limit_error", "rate_limit_exceeded"]);
    assert!(error["message"].as_str().unwrap().contains("`a` has no room for more tokens"));
    let body = gateway.post("/v1/messages", "{}").await.json();
    assert_eq!([&body["type"], &body["error"]["type"]], ["error", "rate_limit_error"]);
    let error = gateway.post("/v1beta/models/m:generateContent", "{}").await.json()["error"].take();
    assert_eq!((&error["code"], &error["status"]), (&json!(429), &json!("RESOURCE_EXHAUSTED")));
    let too_large =
        Call::new(gateway.address, "POST", "/v1/messages").header("Content-Length", 17 << 20);
    assert_eq!(too_large.await.json()["error"]["type"], "request_too_large");
}

#[tokio::test]
async fn plans_have_their_own_numbers_and_an_unlimited_one_is_still_measured() {
    let script = Script::start().await;
    let limit = format!(
        "{LIMIT}\nkey = ['consumer', 'json:model']\nplans = {{ pro.rate = '5000/day', own = 'unlimited' }}"
    );
    let consumers = "[consumers]\nlist = [{ name = 'p', plan = 'pro', keys = ['p'] }, { name = 'o', plan = 'own', keys = ['o'] }]";
    let gateway = Store::Memory.gateway(&script.url, &limit, consumers).await;
    let call = |key| gateway.post(PATH, r#"{"model":"m"}"#).header("X-Api-Key", key);
    answered(call("o"), &script, whole(9000)).await;
    assert_eq!(logged_with_units(&gateway).await["units"]["llm_tokens"], 9000);
    let answer = answered(call("p"), &script, whole(2000)).await;
    assert_eq!(answer.number("x-ratelimit-remaining-tokens"), 3000);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn gateways_share_their_reservations() {
    let (script, store) = (Script::start().await, Store::redis().await);
    let (one, two) =
        (store.gateway(&script.url, LIMIT, "").await, store.gateway(&script.url, LIMIT, "").await);
    let streams = (stream(&one, &script).await, stream(&two, &script).await);
    assert_eq!(
        [one.post(PATH, STREAM).await.status, two.post(PATH, STREAM).await.status],
        [429; 2]
    );
    finish(streams.0, 100).await;
    wait_for_used(&two, 510).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn tokens_used_while_redis_is_away_count_then_and_afterwards() {
    let (script, mut store) = (Script::start().await, Store::redis().await);
    let gateway = store.gateway(&script.url, LIMIT, "").await;
    let Store::Redis(redis) = &mut store else { unreachable!() };
    redis.kill();
    finish(stream(&gateway, &script).await, 700).await;
    assert_eq!(gateway.post(PATH, STREAM).await.status, 429);
    redis.launch().await;
    eventually("the debt is charged", async || {
        let usage = gateway.get("/usage").await.json();
        usage["partial"].is_null() && usage["limits"][0]["used"] == 700
    })
    .await;
}
