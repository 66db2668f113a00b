//! What is kept on disk.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::*;

pub const DEFAULT: &str = "state-home/sluicegate/certificates";

/// The folder of the only CA.
pub fn folder_in(root: &Path) -> PathBuf {
    let all: Vec<_> = fs::read_dir(root).unwrap().map(|it| it.unwrap().path()).collect();
    <[_; 1]>::try_from(all).map(|[only]| only).unwrap()
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn a_restart_needs_no_ca_and_only_the_owner_can_read_the_keys() {
    let mut pebble = Pebble::start().await;
    let mut gateway = pebble.gateway(&pebble.config(&["a.test"], TLS)).await;
    let first = pebble.wait_for(&gateway, "a.test").await;
    gateway.stop().await;
    pebble.kill().await;
    let folder = folder_in(&gateway.folder.path(DEFAULT));
    let mode = |name| folder.join(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(["..", ".", "a.test.json", "_account.json"].map(mode), [0o700, 0o700, 0o600, 0o600]);
    assert!(!gateway.log().contains("PRIVATE"));

    let again = Gateway::start_in(&gateway.folder).await;
    assert_eq!(pebble.served(&again, "a.test").await, Some(first));
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn an_upgrade_serves_the_same_certificate_and_orders_none() {
    let pebble = Pebble::start().await;
    let gateway = pebble.gateway(&pebble.config(&["a.test"], TLS)).await;
    let first = pebble.wait_for(&gateway, "a.test").await;
    let file = async || {
        let mut folders = fs::read_dir(gateway.folder.path(DEFAULT)).unwrap().flatten();
        let saved = |it: fs::DirEntry| fs::read_to_string(it.path().join("a.test.json"));
        folders.any(|it| saved(it).is_ok_and(|text| text.contains("BEGIN CERTIFICATE")))
    };
    eventually("it is saved", file).await;
    gateway.upgrade().await;
    assert_eq!((pebble.served(&gateway, "a.test").await, pebble.orders()), (Some(first), 1));
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn an_upgrade_orders_a_new_name_only_once_it_can_answer_the_challenge() {
    let pebble = Pebble::start().await;
    let gateway = pebble.gateway(&pebble.config(&["a.test"], TLS)).await;
    pebble.wait_for(&gateway, "a.test").await;
    gateway.folder.write_config(&pebble.config(&["b.test"], TLS));
    // The old process waits for this one's request, and takes the connections meanwhile.
    let _silent = Wire::connect(gateway.admin_address()).await;
    gateway.upgrade().await;
    pebble.wait_for(&gateway, "b.test").await;
    assert_eq!(pebble.orders(), 2);
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn another_directory_never_serves_the_last_ones_certificate() {
    let (staging, production) = (Pebble::start().await, Pebble::start().await);
    let gateway = staging.gateway(&staging.config(&["a.test"], TLS)).await;
    let first = staging.wait_for(&gateway, "a.test").await;
    assert!(gateway.reload(&production.config(&["a.test"], TLS)).await);
    assert_has(staging.connect(gateway.address, "a.test").await.unwrap_err(), &["alert"]);
    production.tls.pass_to(&[gateway.address]);
    production.wait_for(&gateway, "a.test").await;

    assert!(gateway.reload(&staging.config(&["a.test"], TLS)).await);
    assert_eq!(staging.served(&gateway, "a.test").await, Some(first));
    assert_eq!((staging.orders(), production.orders()), (1, 1));
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn a_damaged_file_is_set_aside_and_a_later_releases_is_left_alone() {
    let pebble = Pebble::start().await;
    let mut gateway =
        pebble.gateway(&pebble.config(&["a.test"], &format!("storage = 'kept'\n{TLS}"))).await;
    let first = pebble.wait_for(&gateway, "a.test").await;
    gateway.stop().await;
    let file = folder_in(&gateway.folder.path("kept")).join("a.test.json");
    let text = fs::read_to_string(&file).unwrap();

    fs::write(&file, text.replace("\"version\": 1", "\"version\": 2")).unwrap();
    assert_has(gateway.folder.run(&["run"]).stderr, &["a.test.json: a later release"]);

    fs::write(&file, &text[..text.len() / 2]).unwrap();
    pebble.tls.hold();
    let again = Gateway::start_in(&gateway.folder).await;
    pebble.tls.pass_to(&[again.address]);
    assert_ne!(pebble.wait_for(&again, "a.test").await, first);
    assert_has(again.log(), &["a.test.json is damaged, and is set aside"]);
    assert_eq!(pebble.accounts(), 1);
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn a_certificate_that_cannot_be_saved_is_served_and_saved_later() {
    let pebble = Pebble::start().await;
    let gateway = Gateway::start(&pebble.config(&["a.test"], TLS)).await;
    eventually("the CA asks", async || !pebble.tls.seen().is_empty()).await;
    let file = folder_in(&gateway.folder.path(DEFAULT)).join("a.test.json");
    fs::create_dir(&file).unwrap();
    pebble.tls.pass_to(&[gateway.address]);
    pebble.wait_for(&gateway, "a.test").await;
    gateway.wait_for_log("would not outlast a restart").await;
    assert_has(&status(&gateway, "a.test").await["error"], &["cannot write in"]);

    fs::remove_dir(&file).unwrap();
    eventually("it is saved", async || status(&gateway, "a.test").await["error"].is_null()).await;
    assert!(file.is_file() && pebble.orders() == 1);
}

#[tokio::test]
async fn under_systemd_it_is_in_the_units_state_directory() {
    assert_has(
        include_str!("../../../deploy/sluicegate.service"),
        &["\nStateDirectory=sluicegate\n"],
    );
    let silent_ca = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let table = format!("[acme]\ndirectory = 'https://{}/dir'\n", silent_ca.local_addr().unwrap());
    let folder = Folder::with_config(&config(&table, &["a.test"], TLS));
    let mut command = folder.command(&["run"]);
    command.env("STATE_DIRECTORY", folder.path("state"));
    Gateway::spawn(&folder, command).await.stop().await;
    assert!(folder_in(&folder.path("state/certificates")).is_dir());
}

#[tokio::test]
#[ignore = "needs pebble"]
async fn a_full_disk_stops_only_a_gateway_that_has_no_certificate() {
    let pebble = Pebble::start().await;
    let mut gateway = pebble.gateway(&pebble.config(&["a.test"], TLS)).await;
    let first = pebble.wait_for(&gateway, "a.test").await;
    gateway.stop().await;
    let folder = &gateway.folder;
    let unable_to_write = || {
        let mut command = std::process::Command::new("sh");
        command.args(["-c", "trap '' XFSZ; ulimit -f 0; exec \"$0\" run"]);
        command.arg(folder.command(&[]).get_program()).current_dir(folder.path(""));
        command.env("STATE_DIRECTORY", folder.path("state-home/sluicegate"));
        command
    };
    let again = Gateway::spawn(folder, unable_to_write()).await;
    assert_eq!(pebble.served(&again, "a.test").await, Some(first));
    assert_has(again.log(), &["cannot keep certificates in"]);
    drop(again);

    folder.write_config(&pebble.config(&["b.test"], TLS));
    let refused = unable_to_write().output().unwrap();
    assert_eq!(refused.status.code(), Some(1));
    assert_has(String::from_utf8_lossy(&refused.stderr), &["cannot keep certificates in"]);
}
