//! Crashes, a disk that takes no more, and files that are shared or are not a ledger.

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::*;

/// No file of the gateway's can be written past this size.
fn limit_files(gateway: &Gateway, bytes: Option<u64>) {
    let pid = Pid::from_raw(gateway.pid() as i32);
    let maximum = rustix::process::getrlimit(Resource::Fsize).maximum;
    prlimit(pid, Resource::Fsize, Rlimit { current: bytes.or(maximum), maximum }).unwrap();
}

#[tokio::test]
async fn a_killed_gateway_keeps_all_up_to_its_last_write() {
    let api = Api::start().await;
    let mut gateway = Gateway::start(&config(&api, "")).await;
    for _ in 0..2 {
        gateway.by("acme", "/").passes_at_once(40).await;
        gateway.wait_for_write().await;
        gateway.kill().await;
        gateway = Gateway::start_in(&gateway.folder).await;
    }
    assert_eq!(gateway.usage("").await["partial"], Value::Null);
    assert_eq!(gateway.served().await, seen_by(&api));
    assert_eq!(gateway.metrics().await.count("usage_write_failures_total"), 0);
}

#[tokio::test]
async fn a_full_disk_loses_no_request_and_says_so() {
    let api = Api::start().await;
    let gateway = Gateway::start(&config(&api, "")).await;
    gateway.by("acme", "/").statuses(2).await;
    gateway.wait_for_write().await;
    limit_files(&gateway, Some(0));
    assert_eq!(gateway.by("acme", "/").passes_at_once(30).await, 30);
    gateway.wait_for_log("ERROR cannot write the usage ledger").await;

    let report = gateway.usage("").await;
    assert_eq!(report["partial"], true);
    assert!(report["missing"][0]["detail"].to_string().contains("cannot be written"), "{report}");
    let csv = format!("usage?{ALWAYS}&format=csv");
    assert_eq!(gateway.api("GET", &csv).status().await, 503);
    assert_eq!(gateway.api("GET", &format!("{csv}&partial=true")).status().await, 200);
    let command = gateway.folder.run(&["usage"]);
    assert!(command.code == 3 && command.stderr.contains("is partial"), "{}", command.stderr);
    let metrics = gateway.metrics().await;
    assert_eq!(metrics.count("usage_unwritten_requests"), 30);
    assert!(metrics.count("usage_write_failures_total") > 0);
    assert_eq!(gateway.admin("GET", "/readyz").status().await, 200);

    limit_files(&gateway, None);
    gateway.wait_for_log("can be written again").await;
    assert_eq!(gateway.served().await, seen_by(&api));
    assert_eq!(gateway.metrics().await.count("usage_unwritten_requests"), 0);
}

#[tokio::test]
async fn a_restart_on_a_full_disk_loses_no_request() {
    let api = Api::start().await;
    let mut gateway = Gateway::start(&config(&api, "")).await;
    gateway.wait_for_write().await;
    // The start of the reserve can be written, and the ledger cannot grow.
    limit_files(&gateway, Some(512));
    gateway.by("acme", "/").statuses(5).await;
    gateway.stop().await;
    assert!(gateway.log().contains("5 requests are in the usage ledger's reserve"));

    let (folder, mut shell) = (gateway.folder.clone(), std::process::Command::new("sh"));
    shell.args(["-c", "ulimit -S -f 1 && exec \"$0\" run", BINARY]).current_dir(folder.path(""));
    let gateway = Gateway::spawn(&folder, shell).await;
    assert_eq!(gateway.by("bo", "/").statuses(2).await, [200, 200]);
    gateway.wait_for_log("cannot write the usage ledger").await;
    limit_files(&gateway, None);
    gateway.wait_for_log("can be written again").await;
    assert_eq!(gateway.served().await, seen_by(&api));
}

#[tokio::test]
async fn what_a_kill_on_a_full_disk_has_lost_is_missing_until_it_is_dismissed() {
    let api = Api::start().await;
    let mut gateway = Gateway::start(&config(&api, "")).await;
    gateway.wait_for_write().await;
    limit_files(&gateway, Some(0));
    gateway.by("acme", "/").await;
    assert_eq!(gateway.usage("").await["partial"], true);
    gateway.kill().await;
    let gateway = Gateway::start_in(&gateway.folder).await;
    let id = gateway.usage("").await["missing"][0]["gateway"].take();
    gateway.api("DELETE", &format!("usage/gateways/{}", id.as_str().unwrap())).await;
    assert_eq!(gateway.usage("").await["partial"], Value::Null);
}

#[tokio::test]
#[ignore = "needs faketime"]
async fn a_run_with_a_wrong_date_deletes_nothing() {
    let api = Api::start().await;
    let mut gateway = Gateway::start(&config(&api, "")).await;
    gateway.by("acme", "/").await;
    assert_eq!(gateway.served().await, seen_by(&api));
    gateway.stop().await;
    let mut later = Gateway::spawn(&gateway.folder, gateway.folder.run_at("+900d")).await;
    later.wait_for_write().await;
    assert!(later.served().await.is_empty());
    later.stop().await;
    assert_eq!(Gateway::start_in(&gateway.folder).await.served().await, seen_by(&api));
}

#[tokio::test]
async fn two_gateways_on_one_file_each_report_both() {
    let api = Api::start().await;
    let mut old = Gateway::start(&config(&api, "")).await;
    let new = Gateway::start_in(&old.folder).await;
    for (serving, asked) in [(&old, &new), (&new, &old)] {
        serving.by("acme", "/").passes_at_once(20).await;
        assert_eq!(asked.served().await, seen_by(&api));
    }
    old.by("bo", "/").await;
    old.stop().await;
    assert_eq!(new.served().await, seen_by(&api));
}

#[tokio::test]
async fn a_file_that_is_no_ledger_of_this_version_stops_the_start_and_is_left_alone() {
    let api = Api::start().await;
    for (sql, cause) in [
        (None, "not a database"),
        (Some("CREATE TABLE users (name)"), "another program"),
        (Some("PRAGMA application_id = 1397183827; PRAGMA user_version = 2"), "format 2"),
    ] {
        let folder = Folder::with_config(&config(&api, ""));
        let path = folder.path("usage.db");
        match sql {
            Some(sql) => rusqlite::Connection::open(&path).unwrap().execute_batch(sql).unwrap(),
            None => folder.write("usage.db", "consumer,requests\n".repeat(50)),
        }
        let (before, start) = (std::fs::read(&path).unwrap(), folder.run(&["run"]));
        assert!(start.code == 1 && start.stderr.contains(cause), "{}", start.stderr);
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }
}
