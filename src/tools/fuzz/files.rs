//! Targets for the files that an operator hands to a command. None of them touches the disk.

use std::io;
use std::path::Path;
use std::task::Waker;

use super::requests::{peer, request};
use super::{NOW, check, load};
use crate::config;
use crate::limit::{Period, Reservation, SECOND, Step};
use crate::policy::{Policy, Scheme};
use crate::tools::nginx;
use crate::tools::replay::log;
use crate::tools::replay::{self, Assumed, Options, Source};
use crate::tools::terminal::Palette;

pub(super) fn units(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    if let Ok(rate) = config::parse_rate(text) {
        assert!(rate.count > 0 && rate.period.length() >= SECOND);
        let plain = match rate.period {
            Period::Month => format!("{}/month", rate.count),
            Period::Seconds(seconds) => format!("{}/{seconds}s", rate.count),
        };
        assert_eq!(config::parse_rate(&plain), Ok(rate));
    }
    if let Some(length) = config::parse_duration(text) {
        assert_eq!(config::parse_duration(&format!("{length}ns")), Some(length));
    }
    if let Some(network) = crate::policy::parse_network(text) {
        assert_eq!(crate::policy::parse_network(&network.to_string()), Some(network));
    }
}

/// The file, and after a line of `---` what every file that it names holds.
fn with_named_file(input: &[u8]) -> Option<(&str, &str)> {
    let text = str::from_utf8(input).ok()?;
    Some(text.split_once("\n---\n").unwrap_or((text, "")))
}

pub(super) fn config(input: &[u8]) {
    let Some((text, named)) = with_named_file(input) else { return };
    let Ok(config) = check(text, named) else { return };
    config::describe(&config);
    let paths = config.policy.routes.iter().flat_map(|route| route.path.samples());
    paths.take(8).for_each(|path| send(&config.policy, &path.replace('\u{1}', "a")));
}

/// Whatever numbers a file gets past the reader, the limits can reckon with.
fn send(policy: &Policy, path: &str) {
    let (Some((head, _)), peer) = (request(path.as_bytes()), peer([192, 0, 2, 1])) else { return };
    let Ok(target) = policy.resolve(&head, &peer) else { return };
    assert!(target.upstream_target().ok().is_none_or(|sent| sent.starts_with('/')));
    for claims in (0..3).filter_map(|_| target.all_claims(b"").ok()) {
        let mut reservation = Reservation::new(claims, NOW);
        match reservation.poll(NOW, 0, Waker::noop()) {
            Step::Admitted => reservation.settle(NOW, 200, |_| None),
            Step::Wait(_) => reservation.abandon(NOW),
            Step::Denied(denial) => assert!(denial.retry_after > 0),
        }
    }
}

pub(super) fn nginx(input: &[u8]) {
    let Some((text, named)) = with_named_file(input) else { return };
    let files = nginx::Dump(vec![("a.conf".into(), named.into())]);
    for goal in [nginx::Goal::Replace, nginx::Goal::Keep] {
        match nginx::translate(Path::new("nginx.conf"), text, &files, goal) {
            Ok(translation) => drop(load(&translation.toml)),
            Err(mistakes) => assert!(!mistakes.is_empty()),
        }
    }
}

const REPLAYED: &str = r#"
listeners = [{ address = "127.0.0.1:0" }]
server.trusted_proxies = "10.0.0.0/8"
consumers.list = [{ name = "acme", plan = "pro", keys = "k" }]
routes = [
    { respond = {}, limits = ["token", "month", "agent"] },
    { respond = {}, path = "/v1/{id}", limits = ["leaky", "counter", "slots"] },
]
[limits]
token = { max_keys = 100, rate = "2/min", ban = { after = 2, duration = "1h" } }
leaky = { max_keys = 100, algorithm = "leaky_bucket", rate = "1/s", queue = 2, key = "param:id" }
month = { max_keys = 100, algorithm = "fixed_window", rate = "3/month", key = "consumer", plans.pro.rate = "9/day" }
agent = { max_keys = 100, algorithm = "sliding_log", rate = "2/h", key = ["header:User-Agent", "query:a"] }
counter = { max_keys = 100, algorithm = "sliding_counter", rate = "2/10s", count_statuses = 401 }
slots = { max_keys = 100, algorithm = "concurrency", max = 1 }"#;

pub(super) fn log(input: &[u8]) {
    let Ok(mut lines) = log::Lines::new(io::Cursor::new(input.to_vec())) else { return };
    let (mut written, mut readable) = (0, 0);
    while let Ok(Some(line)) = lines.next() {
        written += u64::from(!line.is_empty());
        readable += u64::from(log::parse(line).is_ok());
    }
    if readable == 0 {
        return;
    }
    let source = Source::new("log".into(), io::Cursor::new(input.to_vec())).unwrap();
    let assumed = Assumed { host: None, scheme: Scheme::Http };
    let options = Options { window: 600 * SECOND, assumed, dry_runs: Vec::new() };
    let summary = replay::run(load(REPLAYED), vec![source], &options).unwrap();

    let json = serde_json::to_value(&summary).unwrap();
    let count = |name: &str| json[name].as_u64().unwrap();
    assert_eq!(count("requests") + count("skipped"), written);
    // A log holds what clients sent, which must not reach the terminal as commands.
    let mut text = Vec::new();
    summary.write(&mut text, Palette::default()).unwrap();
    let text = String::from_utf8(text).unwrap();
    assert!(!text.contains(|sign: char| sign.is_control() && sign != '\n'), "{text:?}");
}
