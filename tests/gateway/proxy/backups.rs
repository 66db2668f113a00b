//! Servers with `backup = true`.

use super::kit::*;
use crate::support::*;

fn with_backup(usual: &[&str], backup: &str, settings: &str) -> String {
    let usual: String = usual.iter().map(|url| format!("'{url}', ")).collect();
    format!(
        "server.workers = 1\nroutes = [{{ upstream = 'api' }}]\n{settings}
         upstreams.api.servers = [{usual}{{ url = '{backup}', backup = true }}]"
    )
}

#[tokio::test]
async fn a_backup_serves_only_while_the_usual_server_is_away() {
    let (usual, backup, port) = (Api::start().await, Api::start().await, Port::new());
    let mut serving = port.serve(&usual, None);
    let settings = "upstreams.api.eject_for = '200ms'";
    let gateway = Gateway::start(&with_backup(&[&port.url], &backup.url, settings)).await;
    assert_eq!(gateway.get("/").statuses(10).await, [200; 10]);
    assert_eq!((usual.count(), backup.count()), (10, 0));

    serving.shutdown().await;
    eventually("the backup serves", async || {
        gateway.get("/").status().await == 200 && backup.count() > 0
    })
    .await;
    assert_eq!(gateway.post("/", "body").statuses(10).await, [200; 10]);

    let (before, _serving) = (usual.count(), port.serve(&usual, None));
    eventually("it is back", async || {
        gateway.get("/").status().await == 200 && usual.count() > before
    })
    .await;
    let before = backup.count();
    assert_eq!(gateway.get("/").statuses(10).await, [200; 10]);
    assert_eq!(backup.count(), before);
}

#[tokio::test]
async fn a_backup_waits_for_every_usual_server_and_for_the_lookup_of_a_name() {
    let (usual, backup, dead) = (Api::start().await, Api::start().await, Port::new());
    let named = usual.url.replace("127.0.0.1", "localhost");
    let gateway = Gateway::start(&with_backup(&[&dead.url, &named], &backup.url, "")).await;
    assert_eq!(gateway.get("/").statuses(10).await, [200; 10]);
    assert_eq!(backup.count(), 0);
}

#[tokio::test]
async fn the_first_request_reaches_the_backup_past_more_dead_servers_than_retries() {
    let (backup, dead) = (Api::start().await, [(); 5].map(|()| Port::new()));
    let urls = dead.each_ref().map(|port| &*port.url);
    let gateway = Gateway::start(&with_backup(&urls, &backup.url, "")).await;
    assert_eq!(gateway.post("/", "body").statuses(8).await, [200; 8]);
}

#[tokio::test]
async fn a_backup_takes_over_from_a_server_that_fails_its_checks() {
    let (backup, silent) = (Api::start().await, Script::start().await);
    let check = "upstreams.api.health_check = { path = '/', interval = '50ms', timeout = '1s' }";
    let gateway = Gateway::start(&with_backup(&[&silent.url], &backup.url, check)).await;
    gateway.wait_for_log(&format!("{} fails its health check", silent.url)).await;
    assert_eq!(gateway.get("/").status().await, 200);
}

#[test]
fn backups_alone_are_a_mistake() {
    let checked = Folder::with_config(&with_backup(&[], "http://127.0.0.1:1", "")).run(&["check"]);
    assert!(checked.stderr.contains("every server is a backup"), "{}", checked.stderr);
}
