//! How `replay` reads logs as they are found on servers.

use std::fs::File;
use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use super::logs::*;
use crate::support::{Folder, Gateway};

/// Traffic, a limit that is sensitive to its order, and the report of it in order.
fn sample() -> (Vec<Hit>, Folder, Value) {
    let (hits, folder) =
        (traffic(4, 20, 300), with_limit("algorithm = 'sliding_log'\nrate = '3/10s'"));
    let expected = report(&folder, combined(&hits));
    assert!(totals(&expected)[2] > 100);
    (hits, folder, expected)
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn disorder_within_the_window_changes_nothing() {
    let (mut hits, folder, expected) = sample();
    let mut random = fastrand::Rng::with_seed(5);
    hits.sort_by_cached_key(|hit| hit.second + random.i64(0..=600));
    assert_eq!(report(&folder, combined(&hits)), expected);

    let narrow = report_of(&folder, &["--window", "10s", "access.log"]);
    let [requests, .., skipped] = totals(&narrow);
    assert!(skipped > 0 && narrow["skipped_lines"]["late"] == skipped);
    assert_eq!(requests + skipped, hits.len() as u64);
    assert_says(&narrow["warnings"].to_string(), &["of the lines were skipped"]);
}

#[test]
fn a_wild_timestamp_costs_only_its_own_line() {
    let (hits, folder, expected) = sample();
    for position in [0, 500, hits.len()] {
        for years in [-50, 50] {
            let mut hits = hits.clone();
            hits.insert(position, hit(years * 365 * 86_400, 1));
            let report = report(&folder, combined(&hits));
            assert_eq!((&report["limits"], &report["skipped"]), (&expected["limits"], &json!(1)));
        }
    }
}

#[test]
fn files_of_any_age_server_and_format_are_merged_by_time() {
    let (hits, folder, expected) = sample();
    let (old, new) = hits.split_at(hits.len() / 2);
    let (first, second) = old.split_at(100);
    folder.write("z.gz", [gzip(&combined(first)), gzip(&combined(second))].concat());
    let server = |number| new.iter().skip(number).step_by(2);
    folder.write("a", server(0).map(|hit| hit.combined()).collect::<String>());
    folder.write("b", server(1).map(|hit| hit.json(json!({}))).collect::<String>());
    assert_eq!(report_of(&folder, &["b", "z.gz", "a", "b", "./z.gz"]), expected);

    let mut command = folder.command(&["replay", "--json", "a", "-", "b"]);
    let piped = command.stdin(File::open(folder.path("z.gz")).unwrap()).output().unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&piped.stdout).unwrap(), expected);
}

#[test]
fn damaged_lines_are_counted_and_the_rest_are_read() {
    let (hits, folder, expected) = sample();
    let mut log = "\u{feff}".as_bytes().to_vec();
    for (number, hit) in hits.iter().enumerate() {
        let line = hit.combined();
        let line = line.trim_end().as_bytes();
        log.extend(match number {
            1 => [&line[..50], b"\n", line].concat(),
            2 => [b"\xff\xfe\0junk\n\n", line].concat(),
            3 => [&[0; 100_000], line].concat(),
            4 => [&line[..line.len() - 1], &[0xff; 300_000]].concat(),
            _ => [line, b" rt=0.1 \"more\""].concat(),
        });
        log.extend(b"\r\n");
    }
    let report = report(&folder, log);
    assert_eq!((&report["limits"], &report["skipped"]), (&expected["limits"], &json!(2)));
    assert_says(
        &folder.run(&["replay", "access.log"]).stdout,
        &[
            "2 lines could not be read",
            "access.log:2: cut short",
            "access.log:4: not in a known format",
        ],
    );
}

#[test]
fn a_cut_archive_and_an_empty_file_draw_warnings() {
    let (hits, folder, _) = sample();
    let archive = gzip(&combined(&hits));
    folder.write("cut.gz", &archive[..archive.len() * 3 / 4]);
    folder.write("empty", "");
    let report = report_of(&folder, &["cut.gz", "empty"]);
    assert!(totals(&report)[0] > 100);
    assert_says(&report["warnings"].to_string(), &["cut.gz breaks off after", "empty is empty"]);
}

#[test]
fn a_file_with_no_readable_line_is_an_error_that_shows_what_was_expected() {
    let (_, folder, _) = sample();
    folder.write("error.log", "2026/12/25 [error] oops\n");
    folder.write("empty", "");
    for (arguments, code, expected) in [
        (
            &["access.log", "error.log"][..],
            1,
            &["error.log:1", "oops", "\"GET /v1/items HTTP/1.1\" 200"][..],
        ),
        (&["empty"], 1, &["no lines in empty", "{\"time\":"]),
        (&["absent"], 1, &["cannot read absent"]),
        (&["."], 1, &["cannot read ."]),
        (&[], 2, &["<LOG>"]),
        (&["--window", "5", "access.log"], 2, &["a number and a unit"]),
        (&["--host", "https://a", "access.log"], 2, &["with no scheme"]),
    ] {
        let finished = folder.run(&[&["replay"], arguments].concat());
        assert_eq!((finished.code, &*finished.stdout), (code, ""), "{arguments:?}");
        assert_says(&finished.stderr, expected);
    }
}

#[tokio::test]
async fn the_gateways_own_logs_replay_to_what_it_did() {
    for format in ["json", "combined"] {
        let mut gateway = Gateway::start(&format!(
            "log = {{ access = 'access.log', format = '{format}' }}\n\
             limits.it.rate = '3/day'\nroutes = [{{ respond = {{}}, limits = 'it' }}]"
        ))
        .await;
        assert_eq!(gateway.get("/a?b").statuses(5).await, [200, 200, 200, 429, 429]);
        gateway.stop().await;
        assert_eq!(totals(&report_of(&gateway.folder, &["access.log"])), [5, 3, 2, 0], "{format}");
    }
}
