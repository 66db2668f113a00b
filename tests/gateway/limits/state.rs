//! Counts over reloads, restarts and floods of keys.

use super::*;

const KEEPING: &str = "server.state_file = 'counts.state'";

#[tokio::test]
async fn a_reload_keeps_counts_until_the_limit_changes_its_nature() {
    let (gateway, api) = limited("", "algorithm = 'sliding_log'\nrate = '1/h'").await;
    assert_eq!(gateway.get("/").statuses(2).await, [200, 429]);
    let additions =
        "limits.first.rate = '9/s'\n[[routes]]\npath = '/new'\nrespond = {}\nlimits = ['first']";
    for (limit, expected) in [
        ("rate = '1/h'\nalgorithm = 'sliding_log'", [429, 429]),
        ("rate = '2/h'\nalgorithm = 'sliding_log'", [200, 429]),
        ("rate = '2/2h'\nalgorithm = 'sliding_log'", [200, 200]),
        ("rate = '2/2h'", [200, 200]),
        ("rate = '3/h'", [200, 429]),
        ("rate = '3/h'\nkey = 'global'", [200, 200]),
    ] {
        assert!(gateway.reload(&config(&api, additions, limit)).await);
        assert_eq!(gateway.get("/").statuses(2).await, expected, "{limit}");
    }
}

/// Sends requests with the keys `0..count` down a few connections, without waiting for each.
async fn flood(gateway: &Gateway, keys: std::ops::Range<usize>) {
    let mut wire = Wire::connect(gateway.address).await;
    for batch in keys.collect::<Vec<_>>().chunks(100) {
        let padding = |key: &usize| if key.is_multiple_of(100) { 8192 } else { 0 };
        let request = |key: &usize| {
            gateway.get("/").header("K", format!("{key}{}", "x".repeat(padding(key)))).text()
        };
        wire.send(batch.iter().map(request).collect::<String>()).await;
        for _ in batch {
            assert_eq!(wire.answer().await.status, 200);
        }
    }
}

#[tokio::test]
async fn memory_levels_off_and_a_busy_offender_stays_refused() {
    let gateway = Gateway::start(
        "server.workers = 1\nrate_limit_headers.styles = []
         limits.a = { rate = '2/h', key = 'header:K', max_keys = 10_000 }
         routes = [{ respond = {}, limits = ['a'] }]",
    )
    .await;
    let offender = gateway.get("/").header("K", "offender");
    offender.statuses(2).await;
    let mut memory = Vec::new();
    for round in 0..20 {
        flood(&gateway, round * 10_000..(round + 1) * 10_000).await;
        assert_eq!(offender.status().await, 429);
        memory.push(gateway.memory());
    }
    // The allocator takes and returns memory in steps of megabytes, so the early peak is the
    // baseline. Without the cap, the later keys would add over 6 MB to it.
    assert!(memory[19] < memory[..5].iter().max().unwrap() + 4_000_000, "{memory:?}");
    assert_eq!(
        gateway.get("/").header("K", 1).statuses(2).await,
        [200, 200],
        "an early key is gone"
    );
}

#[tokio::test]
async fn a_sliding_logs_memory_follows_use_and_not_its_count() {
    let gateway = Gateway::start(
        "server.workers = 1
         limits.a = { algorithm = 'sliding_log', rate = '1000000/min', key = 'header:K' }
         routes = [{ respond = {}, limits = ['a'] }]",
    )
    .await;
    flood(&gateway, 0..10).await;
    let before = gateway.memory();
    flood(&gateway, 10..1010).await;
    assert!(gateway.memory() < before + 10_000_000);
}

#[tokio::test]
async fn a_monthly_quota_and_a_ban_survive_a_restart() {
    clear_of_midnight().await;
    let limit = "algorithm = 'fixed_window'\nrate = '3/month'\nkey = 'header:K'\nban = { after = 1, duration = '99days' }";
    let (mut gateway, _api) = limited(KEEPING, limit).await;
    gateway.get("/").header("K", "a-secret-key").statuses(2).await;
    gateway.get("/").header("K", "offender").statuses(4).await;
    gateway.stop().await;
    let saved = std::fs::read(gateway.folder.path("counts.state")).unwrap();
    assert!(!String::from_utf8_lossy(&saved).contains("a-secret-key"));

    let gateway = Gateway::start_in(&gateway.folder).await;
    assert_eq!(gateway.get("/").header("K", "a-secret-key").statuses(2).await, [200, 429]);
    assert!(gateway.get("/").header("K", "offender").await.number("retry-after") > 98 * 86_400);
}

#[tokio::test]
async fn a_crash_keeps_what_was_last_saved() {
    let (mut gateway, _api) = limited(KEEPING, "rate = '1/day'").await;
    let size = || gateway.folder.path("counts.state").metadata().unwrap().len();
    let empty = size();
    gateway.get("/").await;
    eventually("the count is saved", async || size() > empty).await;
    gateway.signal(Signal::KILL);
    gateway.exit_status().await;
    assert_eq!(Gateway::start_in(&gateway.folder).await.get("/").await.status, 429);
}

#[tokio::test]
async fn downtime_counts_as_elapsed_time() {
    let (mut gateway, _api) = limited(KEEPING, "rate = '1/s'").await;
    gateway.get("/").await;
    gateway.stop().await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_eq!(Gateway::start_in(&gateway.folder).await.get("/").await.status, 200);
}

#[tokio::test]
async fn a_damaged_state_file_is_set_aside_and_never_overwritten() {
    let (mut gateway, _api) = limited(KEEPING, "rate = '1/day'").await;
    gateway.get("/").await;
    gateway.stop().await;
    let (folder, whole) =
        (&gateway.folder, std::fs::read(gateway.folder.path("counts.state")).unwrap());
    let (mut flipped, mut later) = (whole.clone(), whole.clone());
    flipped[whole.len() - 40] ^= 1;
    later["sluicegate state ".len()] = b'9';
    for damaged in [flipped, later, whole[..whole.len() / 2].to_vec(), Vec::new()] {
        folder.write("counts.state", &damaged);
        let gateway = Gateway::start_in(folder).await;
        assert_eq!(gateway.get("/").await.status, 200);
        let log = gateway.log();
        let aside = log.split_once("set aside as ").unwrap().1.split(',').next().unwrap();
        assert_eq!(std::fs::read(folder.path(aside)).unwrap(), damaged);
    }
    assert_eq!(
        std::fs::read_dir(folder.path(""))
            .unwrap()
            .flatten()
            .filter(|file| { file.file_name().to_string_lossy().contains("damaged") })
            .count(),
        4
    );
}

#[test]
fn a_state_file_that_cannot_be_written_stops_the_start() {
    let folder =
        Folder::with_config("server.state_file = 'nowhere/counts'\nroutes = [{ respond = {} }]");
    let finished = folder.run(&["run"]);
    assert!(
        finished.code == 1 && finished.stderr.contains("gateway.toml:1:21"),
        "{}",
        finished.stderr
    );
}

const MONTHLY: &str = "limits.a = { algorithm = 'fixed_window', rate = '2/month' }
    routes = { respond = {}, limits = 'a' }";

#[tokio::test]
async fn a_limit_of_a_day_or_more_outlasts_a_restart_with_no_setting() {
    clear_of_midnight().await;
    for (config, after) in [
        (MONTHLY.into(), 429),
        (
            MONTHLY.replace(
                "algorithm = 'fixed_window', rate = '2/month'",
                "rate = '1/12h', burst = 2",
            ),
            429,
        ),
        (MONTHLY.replace("2/month", "2/h"), 200),
        (format!("server.state_file = 'none'\n{MONTHLY}"), 200),
    ] {
        let mut first = Gateway::start(&config).await;
        assert_eq!(first.get("/").statuses(2).await, [200, 200]);
        first.stop().await;
        let second = Gateway::start_in(&first.folder).await;
        assert_eq!(second.get("/").await.status, after, "{config}");
        assert_eq!(second.folder.path("state-home").exists(), after == 429, "{config}");
    }
}

#[tokio::test]
async fn the_default_file_is_each_gateways_own_and_follows_it_to_another_address() {
    clear_of_midnight().await;
    let folder = Folder::with_config(&format!("listeners.address = '${{IP}}:0'\n{MONTHLY}"));
    folder.write("other.toml", format!("listeners.address = '127.0.0.1:0'\n{MONTHLY}"));
    let start = async |file, ip| {
        let mut command = folder.command(&["run", "-c", file]);
        command.env("IP", ip).env("STATE_DIRECTORY", folder.path("from-systemd"));
        Gateway::spawn(&folder, command).await
    };
    let mut first = start("gateway.toml", "127.0.0.1").await;
    assert_eq!(first.get("/").statuses(3).await, [200, 200, 429]);
    assert!(first.log().contains("from-systemd"));
    let beside = start("gateway.toml", "[::ffff:127.0.0.1]").await;
    assert_eq!(beside.get("/").await.status, 200);
    first.stop().await;
    assert_eq!(start("other.toml", "").await.get("/").await.status, 200);
    assert_eq!(start("gateway.toml", "0.0.0.0").await.get("/").await.status, 429);
}

#[tokio::test]
async fn a_quota_that_a_reload_brings_is_kept_too() {
    clear_of_midnight().await;
    let mut first = Gateway::start("routes.respond = {}").await;
    assert!(first.reload(MONTHLY).await);
    assert_eq!(first.get("/").statuses(2).await, [200, 200]);
    first.stop().await;
    assert_eq!(Gateway::start_in(&first.folder).await.get("/").await.status, 429);
}

#[test]
fn it_does_not_start_if_the_default_file_cannot_be_written() {
    let folder = Folder::with_config(MONTHLY);
    folder.write("state-home", "a file, where a folder should be");
    let finished = folder.run(&["run"]);
    assert_eq!(finished.code, 1);
    assert!(finished.stderr.contains("set `state_file` under `[server]`"), "{}", finished.stderr);
}
