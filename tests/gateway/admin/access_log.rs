//! What a line of the access log says.

use serde_json::json;

use super::*;

const TRACE: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

async fn logging(format: &str, limit: &str) -> (Gateway, Api) {
    let api = Api::start().await;
    let text = config(&format!(
        "[log]\naccess = 'access.log'\nformat = '{format}'\n[limits.a]\n{limit}
         [[consumers.list]]\nname = 'acme'\nplan = 'pro'\nkeys = ['secret-key']
         [[routes]]\nname = 'the \"api\"'\npath = '/v1'\nupstream = '{}'\nlimits = ['a']",
        api.url
    ));
    (Gateway::start(&text).await, api)
}

/// Sorted, since workers' lines need not be in order. Each begins with its client or its time.
pub async fn lines(gateway: &Gateway, file: &str, count: usize) -> Vec<String> {
    let read = || std::fs::read_to_string(gateway.folder.path(file)).unwrap_or_default();
    eventually("the lines are written", async || read().matches('\n').count() >= count).await;
    let mut lines: Vec<_> = read().lines().map(String::from).collect();
    lines.sort();
    assert_eq!(lines.len(), count);
    lines
}

/// The line with this status.
fn entry(lines: &[String], status: u16) -> Value {
    let mut entries = lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap());
    entries.find(|entry| entry["status"] == status).unwrap()
}

#[tokio::test]
async fn a_json_line_has_its_fields_and_no_secret_and_traceparent_passes_through() {
    let (gateway, api) = logging("json", "rate = '1/day'\nkey = 'query:token'").await;
    let call = (gateway.get("/v1/items?token=secret-token").from("203.0.113.7"))
        .header("Host", "API.example.com:443")
        .header("X-Forwarded-Proto", "https")
        .header("X-Api-Key", "secret-key")
        .header("User-Agent", "curl/8")
        .header("traceparent", TRACE)
        .header("tracestate", "a=b");
    let (allowed, refused) = (call.clone().await, call.await);
    assert_eq!(
        (&api.last().headers["traceparent"], &api.last().headers["tracestate"]),
        (&TRACE.parse().unwrap(), &"a=b".parse().unwrap())
    );
    gateway.get("/other?secret").from("2001:db8::1").status().await;

    let lines = lines(&gateway, "access.log", 3).await;
    assert!(!lines.concat().contains("secret"));
    let mut first = entry(&lines, 200);
    let time: jiff::Timestamp = first["time"].take().as_str().unwrap().parse().unwrap();
    assert!(jiff::Timestamp::now().duration_since(time).abs().as_secs() < 120);
    assert!(first["duration_ms"].take().as_f64().unwrap() > 0.0);
    assert_eq!(first["request_id"].take().as_str().unwrap().len(), 32);
    let expected = json!({
        "request_id": null, "time": null, "client": "203.0.113.7", "method": "GET", "scheme": "https",
        "host": "api.example.com", "path": "/v1/items", "protocol": "HTTP/1.1", "status": 200,
        "bytes": allowed.body.len(), "duration_ms": null, "route": "the \"api\"",
        "decision": "allowed", "limit": null, "wait_ms": 0, "consumer": "acme", "plan": "pro",
        "user_agent": "curl/8", "trace_id": "4bf92f3577b34da6a3ce929d0e0e4736",
    });
    assert_eq!(first, expected);
    let pick = |entry: Value, names: [&str; 3]| json!(names.map(|name| entry[name].clone()));
    assert_eq!(
        pick(entry(&lines, 429), ["decision", "limit", "bytes"]),
        json!(["limited", "a", refused.body.len()])
    );
    assert_eq!(
        pick(entry(&lines, 404), ["decision", "route", "client"]),
        json!(["no_route", null, "2001:db8::1"])
    );
}

#[tokio::test]
async fn a_combined_line_ends_with_route_decision_limit_and_wait() {
    let (gateway, _api) = logging("combined", "rate = '1/day'\nkey = 'global'").await;
    let referer = "https://user:secret@site.example/page@2?secret#secret";
    let first = gateway.get("/v1/a?secret").from("192.0.2.1").header("Referer", referer);
    first.header("User-Agent", "curl/8").status().await;
    let size = gateway.get("/v1").from("192.0.2.2").await.body.len();
    let time = regex::Regex::new(r"\[\d\d/[A-Z][a-z]{2}/\d{4}(:\d\d){3} \+0000\]").unwrap();
    let lines = lines(&gateway, "access.log", 2).await;
    assert_eq!(
        time.replace(&lines[0], "[]"),
        r#"192.0.2.1 - - [] "GET /v1/a HTTP/1.1" 200 2 "https://site.example/page@2" "curl/8" "the \x22api\x22" allowed - 0"#
    );
    assert_eq!(
        time.replace(&lines[1], "[]"),
        format!(
            r#"192.0.2.2 - - [] "GET /v1 HTTP/1.1" 429 {size} "-" "-" "the \x22api\x22" limited a 0"#
        )
    );
}

#[tokio::test]
async fn a_clients_text_stays_text_and_replay_reads_both_formats() {
    for format in ["json", "combined"] {
        let (gateway, _api) = logging(format, "rate = '1/day'").await;
        for _ in 0..2 {
            let mut wire = Wire::connect(gateway.address).await;
            wire.send(
                b"GET /v1/\"x HTTP/1.1\r\nHost: a\r\nUser-Agent: \",\"a\":\\\t\xc2\x9b\xff\r\n\r\n",
            )
            .await;
            wire.answer().await;
        }
        let lines = lines(&gateway, "access.log", 2).await;
        assert!(lines.concat().bytes().all(|byte| (b' '..=b'~').contains(&byte)));
        if format == "json" {
            assert_eq!(entry(&lines, 200)["user_agent"], "\",\"a\":\\\t\u{9b}\u{fffd}");
        } else {
            assert!(lines[0].contains(r#" "\x22,\x22a\x22:\x5C\x09\xC2\x9B\xFF" "#), "{lines:?}");
        }
        let replayed = gateway.folder.run(&["replay", "--json", "access.log"]);
        let report: Value = serde_json::from_str(&replayed.stdout).unwrap();
        assert_eq!(
            json!([report["allowed"], report["refused"], report["skipped"]]),
            json!([1, 1, 0])
        );
    }
}

#[tokio::test]
async fn a_wait_is_logged_and_so_is_a_client_that_left() {
    let (gateway, _api) = logging("json", "algorithm = 'leaky_bucket'\nrate = '1/h'").await;
    gateway.get("/v1").status().await;
    let waiting = async || gateway.metrics().await.count("requests_waiting");
    let leaver = gateway.get("/v1").begin().await;
    eventually("it waits", async || waiting().await == 1).await;
    drop(leaver);
    eventually("it has left", async || waiting().await == 0).await;
    let mut waiter = gateway.get("/v1").header("X-Status", 201).begin().await;
    eventually("it waits", async || waiting().await == 1).await;
    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    gateway.ask("DELETE", "limits/a/keys/127.0.0.1").await;
    waiter.answer().await;

    let lines = lines(&gateway, "access.log", 3).await;
    assert_eq!(entry(&lines, 499)["decision"], "abandoned");
    let [wait, whole] =
        ["wait_ms", "duration_ms"].map(|name| entry(&lines, 201)[name].as_f64().unwrap());
    assert!(20.0 <= wait && wait <= whole, "{wait} {whole}");
}
