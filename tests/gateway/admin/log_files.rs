//! Where the logs go.

use std::io::Read;

use super::access_log::lines;
use super::*;

fn logging(settings: &str) -> String {
    config(&format!("[log]\n{settings}\n{NEEDS_NOTHING}"))
}

#[tokio::test]
async fn a_signal_or_a_reload_reopens_the_file_and_the_exit_flushes_it() {
    let text = logging("access = 'access.log'");
    let mut gateway = Gateway::start(&text).await;
    let rotate = async |to| {
        gateway.get("/").status().await;
        lines(&gateway, "access.log", 1).await;
        std::fs::rename(gateway.folder.path("access.log"), gateway.folder.path(to)).unwrap();
    };
    let reopenings = || gateway.log().matches("reopened the access log").count();
    rotate("1").await;
    gateway.signal(Signal::USR1);
    eventually("it is reopened", async || reopenings() == 1).await;
    rotate("2").await;
    assert!(!gateway.reload("a mistake").await);
    eventually("it is reopened", async || reopenings() == 2).await;
    rotate("3").await;
    assert!(gateway.reload(&text).await);

    gateway.get("/").statuses(5).await;
    gateway.stop().await;
    let count = |file| std::fs::read_to_string(gateway.folder.path(file)).unwrap().lines().count();
    assert_eq!(["1", "2", "3", "access.log"].map(count), [1, 1, 1, 5]);
}

#[tokio::test]
async fn a_reload_turns_it_on_and_a_file_that_cannot_be_opened_is_a_mistake() {
    let gateway = Gateway::start(&logging("access = 'off'\nformat = 'json'")).await;
    gateway.signal(Signal::USR1);
    gateway.get("/before").status().await;
    assert!(!gateway.reload(&logging("access = 'no/such/folder'")).await);
    gateway.wait_for_log("cannot open the access log").await;
    assert!(gateway.reload(&logging("access = 'stdout'")).await);
    gateway.get("/after").status().await;
    gateway.wait_for_log(r#""path":"/after""#).await;
    assert!(!gateway.log().contains("/before"));
}

#[tokio::test]
async fn a_log_that_nobody_reads_blocks_no_request_and_every_line_is_written_or_counted() {
    const SENT: u64 = 5000;
    let folder = Folder::with_config(&logging("access = 'pipe'"));
    assert!(
        std::process::Command::new("mkfifo").arg(folder.path("pipe")).status().unwrap().success()
    );
    let mut gateway = Gateway::start_in(&folder).await;
    let mut pipe = std::fs::File::open(folder.path("pipe")).unwrap();

    // Over 10 MB of lines, on one worker.
    let request = gateway.get(&"/x".repeat(1000)).text();
    let mut wire = Wire::connect(gateway.address).await;
    for _ in 0..SENT {
        wire.send(&request).await;
        assert_eq!(wire.answer().await.status, 200);
    }
    drop(wire);
    eventually("all have ended", async || gateway.metrics().await.count("connections") == 0).await;
    let dropped = gateway.metrics().await.count("access_log_dropped_lines_total");
    let reading = std::thread::spawn(move || {
        let mut text = String::new();
        pipe.read_to_string(&mut text).unwrap();
        text.lines().filter(|line| line.starts_with("{\"time\"") && line.ends_with('}')).count()
    });
    gateway.stop().await;
    assert!(dropped > 0);
    assert_eq!(reading.join().unwrap() as u64 + dropped, SENT);
}

#[tokio::test]
async fn lines_that_a_full_disk_refuses_are_counted() {
    let gateway = Gateway::start(&logging("access = '/dev/full'")).await;
    assert_eq!(gateway.get("/").statuses(3).await, [200; 3]);
    let dropped = async || gateway.metrics().await.count("access_log_dropped_lines_total");
    eventually("they are counted", async || dropped().await == 3).await;
    gateway.wait_for_log("cannot write the access log").await;
    assert_eq!(gateway.log().matches("cannot write the access log").count(), 1);
}

#[tokio::test]
async fn the_main_log_follows_its_format_and_level() {
    let mut gateway = Gateway::start(&logging("")).await;
    gateway.folder.write_config(&logging("main_format = 'json'"));
    gateway.ask("POST", "reload").await;
    gateway.wait_for_log("reloaded").await;
    let line: Value = serde_json::from_str(gateway.log().lines().last().unwrap()).unwrap();
    assert_eq!(
        (&line["level"], &line["message"]),
        (&"INFO".into(), &"reloaded: 1 routes, 0 limits".into())
    );
    assert!(line["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());

    gateway.folder.write_config(&logging("level = 'warn'").replace("workers = 2", "workers = 1"));
    gateway.ask("POST", "reload").await;
    gateway.stop().await;
    assert!(gateway.log().contains("WARN `workers` has changed"));
    assert!(!gateway.log().contains("INFO reloaded") && !gateway.log().contains("stopped"));
}
