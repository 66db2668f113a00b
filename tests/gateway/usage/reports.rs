//! The admin API, the command, and the setting.

use super::*;

const RANGE: [&str; 5] = ["usage", "--from", "2000-01-01", "--to", "2200-01-01"];

#[tokio::test]
async fn the_command_prints_what_the_api_answers_whether_or_not_the_gateway_runs() {
    let api = Api::start().await;
    let mut gateway = Gateway::start(&config(&api, "")).await;
    gateway.by("acme", "/").statuses(3).await;
    gateway.by("bo", "/").statuses(2).await;
    let folder = gateway.folder.clone();
    let json = folder.run(&RANGE);
    assert_eq!((json.code, &*json.stderr), (0, ""));
    assert_eq!(
        json.stdout.parse::<Value>().unwrap()["consumers"],
        json!([row("acme", 3, 0), row("bo", 2, 0)])
    );
    assert_eq!(json.stdout, gateway.api("GET", &format!("usage?{ALWAYS}")).await.body);

    let csv =
        gateway.api("GET", &format!("usage?{ALWAYS}&by=day,route&consumer=bo&format=csv")).await;
    assert_eq!(csv.header("content-type"), "text/csv; charset=utf-8");
    assert!(csv.body.contains("\nbo,2") && !csv.body.contains("acme"), "{csv:?}");
    gateway.stop().await;
    let more = ["--by", "day", "--by", "route", "--consumer", "bo", "--format", "csv"];
    assert_eq!(folder.run(&[&RANGE[..], &more].concat()).stdout, csv.body);
}

#[tokio::test]
async fn a_wrong_question_is_told_what_to_change() {
    let api = Api::start().await;
    let folder = Folder::with_config(&config(&api, ""));
    let early = folder.run(&["usage"]);
    assert!(early.code == 1 && early.stderr.contains("the gateway makes it"), "{}", early.stderr);
    let wrong = folder.run(&["usage", "--from", "1.12.2026"]);
    assert!(wrong.code == 2 && wrong.stderr.contains("--from must be a date"), "{}", wrong.stderr);
    assert!(!folder.path("usage.db").exists());

    let gateway = Gateway::start_in(&folder).await;
    for (method, path, status, field) in [
        ("GET", "usage?to=soon", 400, "to"),
        ("GET", "usage?since=2026-12-01", 400, "since"),
        ("GET", "usage?partial=maybe", 400, "partial"),
        ("DELETE", "usage/gateways/12ab", 404, "id"),
    ] {
        let answer = gateway.api(method, path).await;
        assert_eq!(
            (answer.status, answer.json()["field"].clone()),
            (status, field.into()),
            "{path}"
        );
    }
    assert_eq!(gateway.api("POST", "usage").status().await, 405);
}

#[tokio::test]
async fn a_reload_adds_the_ledger_and_says_that_moving_it_needs_a_restart() {
    let api = Api::start().await;
    let with = config(&api, "");
    let gateway = Gateway::start(&with.replace("[usage]\nfile = 'usage.db'", "")).await;
    gateway.by("acme", "/").await;
    assert!(gateway.api("GET", "usage").await.body.contains("add `[usage]`"));
    assert!(!gateway.reload(&with.replace("usage.db", "no/such/folder")).await);
    assert!(gateway.reload(&with).await);
    gateway.by("bo", "/").await;
    assert!(gateway.reload(&with.replace("usage.db", "other.db")).await);
    gateway.wait_for_log("`usage.file` has changed, and needs a restart").await;
    gateway.by("bo", "/").await;
    assert_eq!(gateway.whole_usage("").await, json!([row("bo", 2, 0)]));
    assert!(!gateway.folder.path("other.db").exists());
}

#[tokio::test]
async fn reports_that_are_not_read_hold_up_nothing_else_and_are_few() {
    let api = Api::start().await;
    let mut gateway = Gateway::start(&config(&api, "")).await;
    gateway.stop().await;
    // Far more than the sockets' buffers take.
    let rows = "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 30000)
        INSERT INTO months SELECT 4102444800, printf('%.900c', 'x') || i, 'pro', 'api', 1, 0, 0, 0, 0, 0 FROM n";
    rusqlite::Connection::open(gateway.folder.path("usage.db")).unwrap().execute(rows, []).unwrap();
    let gateway = Gateway::start_in(&gateway.folder).await;

    let (export, mut stalled) =
        (gateway.api("GET", &format!("usage?{ALWAYS}&format=csv")), Vec::new());
    for _ in 0..8 {
        let mut wire = export.begin().await;
        assert_eq!(wire.head().await.status, 200);
        stalled.push(wire);
    }
    assert_eq!(export.status().await, 503);
    assert_eq!(gateway.admin("GET", "/readyz").status().await, 200);
    assert_eq!(gateway.by("acme", "/").status().await, 200);
    gateway.wait_for_write().await;
    drop(stalled);
    let one = gateway.api("GET", &format!("usage?{ALWAYS}&consumer=acme"));
    eventually("there is room again", async || one.status().await == 200).await;
    assert_eq!(export.await.body.lines().count(), 30_002);
}
