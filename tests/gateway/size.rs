//! Large files, logs and lists take memory and work in proportion, and no more.

use std::io::Write;
use std::process::Stdio;

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::json;

use crate::fleet::servers::Redis;
use crate::support::*;

const MB: u64 = 1_000_000;

/// How much more the peak is in a start with the second of these than with the first.
async fn peak_added(folders: [Folder; 2]) -> (u64, Gateway) {
    let small = Gateway::start_in(&folders[0]).await;
    let large = Gateway::start_in(&folders[1]).await;
    (peak_memory(large.pid()).saturating_sub(peak_memory(small.pid())), large)
}

#[tokio::test]
async fn restoring_and_saving_take_no_second_copy_of_the_keys() {
    const KEYS: u64 = 500_000;
    let with_keys = |count: u64| {
        let folder = Folder::with_config(
            &crate::admin::config(
                "[limits.a]\nrate = '1/day'\n[[routes]]\nrespond = {}\nlimits = 'a'",
            )
            .replace("workers = 2", "workers = 2, state_file = 'state'"),
        );
        let (mut random, mut counts) = (fastrand::Rng::with_seed(1), Vec::new());
        for _ in 0..count {
            let bucket = (u64::MAX / 4, 86_400_000_000_000_u64);
            counts = postcard::to_extend(&(random.u64(1..), bucket), counts).unwrap();
        }
        let start = (1, "a token_bucket window=none key=ip", [0_u8; 16], counts.len());
        let start = postcard::to_stdvec::<(u8, _, _, _)>(&start).unwrap();
        let file = [&b"sluicegate state 2\n"[..], &start, &counts, &[0, 0]].concat();
        folder.write("state", [&file, digest(&SHA256, &file).as_ref()].concat());
        folder
    };
    // A start saves too.
    let (added, gateway) = peak_added([with_keys(1), with_keys(KEYS)]).await;
    let metrics = gateway.admin("GET", "/metrics").await.body;
    assert!(metrics.contains(&format!("sluicegate_limit_keys{{limit=\"a\"}} {KEYS}")), "{metrics}");
    // A key takes about 45 bytes in the table, and 26 in the file.
    assert!(added < KEYS * 70, "{added}");
}

#[tokio::test]
async fn a_file_of_consumers_is_never_parsed_all_at_once() {
    const CONSUMERS: u64 = 40_000;
    for [start, entry, end] in [
        ["", "[[consumers.list]]\nname = 'c#'\nkeys = ['key-#']\n", ""],
        ["consumers.list = [", "{ name = 'c#', keys = ['key-#'] },", "]"],
    ] {
        let with_consumers = |count| {
            let folder = Folder::with_config("consumers.file = 'all.toml'\nroutes.usage = true");
            let entries = (0..count).map(|number: u64| entry.replace('#', &number.to_string()));
            folder.write("all.toml", [start, &entries.collect::<String>(), end].concat());
            folder
        };
        // Both have more than one piece.
        let (added, gateway) = peak_added([5000, 5000 + CONSUMERS].map(with_consumers)).await;
        let usage = gateway.get("/").header("X-Api-Key", "key-44999").await.json();
        assert_eq!(usage["consumer"], "c44999");
        // Parsed whole, each would take about 2,000 bytes.
        assert!(added < CONSUMERS * 500, "{added}");
    }
}

#[tokio::test]
async fn a_limit_takes_no_memory_for_keys_that_have_not_come() {
    let with_room_for = |max_keys: u32| {
        let limit =
            |number| format!("limits.l{number} = {{ rate = '1/s', max_keys = {max_keys} }}\n");
        let limits: String = (0..200).map(limit).collect();
        Folder::with_config(&format!("{limits}routes = {{ respond = {{}}, limits = 'l0' }}"))
    };
    let (added, _) = peak_added([1, 10_000_000].map(with_room_for)).await;
    // With their shards made at once, they would take 140 MB.
    assert!(added < 10 * MB, "{added}");
}

#[test]
fn replay_holds_long_lines_only_while_they_are_in_its_window() {
    // Nearly all of them wait in the queue until the log ends.
    let folder = Folder::with_config(
        "limits.a = { rate = '1/h', queue = 1000, max_wait = '1000h' }
         routes = { respond = {}, limits = 'a' }",
    );
    let mut command = folder.command(&["replay", "--json", "--window", "1s", "-"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, path) = (child.stdin.take().unwrap(), "a".repeat(60_000));
    let mut peaks = Vec::new();
    for second in 0..900 {
        let time = format!("01/Jan/2026:00:{:02}:{:02} +0000", second / 60, second % 60);
        let line = format!("192.0.2.1 - - [{time}] \"GET /{path} HTTP/1.1\" 200 2\n");
        input.write_all(line.as_bytes()).unwrap();
        peaks.push(peak_memory(child.id()));
    }
    drop(input);
    let report = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    let figures: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!((&figures["requests"], &figures["delayed"]), (&900.into(), &899.into()));
    assert!(report.contains("192.0.2.1"), "{report}");
    // The last 700 lines are 42 MB.
    assert!(peaks[899] < peaks[199] + 15 * MB, "{} {}", peaks[199], peaks[899]);
}

async fn ban(gateway: &Gateway, network: u8, number: u16) -> String {
    let address = format!("10.{network}.{}.{}", number / 256, number % 256);
    let answer = gateway.tell("POST", "bans", json!({ "ip": address, "duration": "1h" })).await;
    assert_eq!(answer.status, 201);
    address
}

async fn pair(redis: &Redis) -> [Gateway; 2] {
    let rest = format!("[[routes]]\nrespond = {{}}\n[redis]\n{}\ntimeout = '10s'", redis.setting());
    let config = crate::admin::config(&rest);
    [Gateway::start(&config).await, Gateway::start(&config).await]
}

async fn redis_with_200_bans() -> Redis {
    let redis = Redis::start("").await;
    let value = json!({ "changed_at": 1, "until": u64::MAX / 4, "kept_until": u64::MAX / 4 });
    let fields: String = (0..200).map(|number| format!(" 10.0.0.{number}/32 {value}")).collect();
    redis.ask::<()>(&format!("HSET sluicegate:v1:@bans stamp 1{fields}"));
    redis
}

async fn wait_for_bans(gateways: &[Gateway], count: u64) {
    for gateway in gateways {
        let has_all = async || gateway.ask("GET", "status").await["bans"]["operator"] == count;
        eventually("the bans arrive", has_all).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_new_ban_gets_round_without_the_old_ones_being_read_again() {
    let redis = redis_with_200_bans().await;
    let gateways = pair(&redis).await;
    wait_for_bans(&gateways, 200).await;
    // Once each has written, its first reading of the whole is over.
    ban(&gateways[0], 1, 0).await;
    ban(&gateways[1], 1, 1).await;
    wait_for_bans(&gateways, 202).await;

    redis.ask::<()>("CONFIG RESETSTAT");
    for number in 0..4 {
        let address = ban(&gateways[usize::from(number % 2)], 2, number).await;
        wait_for_bans(&gateways, 203 + u64::from(number)).await;
        for gateway in &gateways {
            eventually("it holds", async || gateway.get("/").from(&address).await.status == 403)
                .await;
        }
    }
    let statistics: String = redis.ask("INFO stats");
    let sent = statistics.lines().find_map(|line| line.strip_prefix("total_net_output_bytes:"));
    // One reading of them all takes more than this.
    assert!(sent.unwrap().parse::<usize>().unwrap() < 16_000, "{sent:?}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn bans_that_two_gateways_make_at_once_all_reach_both() {
    let redis = Redis::start("").await;
    let gateways = pair(&redis).await;
    let ban_many = async |which: u8| {
        for number in 0..1500 {
            ban(&gateways[usize::from(which)], which, number).await;
        }
    };
    tokio::join!(ban_many(0), ban_many(1));
    wait_for_bans(&gateways, 3000).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_ban_gets_round_while_another_writer_never_pauses() {
    let redis = redis_with_200_bans().await;
    let gateways = pair(&redis).await;
    let mut writer = ::redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    // It ends with the server.
    std::thread::spawn(move || {
        for stamp in 2u64.. {
            let mut write = ::redis::cmd("HSET");
            write.arg("sluicegate:v1:@bans").arg("stamp").arg(stamp);
            if write.exec(&mut writer).is_err() {
                return;
            }
        }
    });
    ban(&gateways[0], 1, 0).await;
    wait_for_bans(&gateways, 201).await;
}
