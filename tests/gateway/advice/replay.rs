//! What `replay` decides and reports.

use std::collections::HashMap;

use serde_json::json;

use super::logs::*;
use crate::support::Folder;

/// Whether a request at `now` fits in 6 a minute, given the times of those that were charged.
fn fits(algorithm: &str, charged: &[i64], now: i64) -> bool {
    let count =
        |holds: &dyn Fn(i64) -> bool| charged.iter().filter(|at| holds(**at)).count() as i64;
    let in_window = |back| count(&|at| at / 60 == now / 60 - back);
    match algorithm {
        "fixed_window" => in_window(0) < 6,
        "sliding_log" => count(&|at| at > now - 60) < 6,
        "sliding_counter" => in_window(0) * 60 + in_window(1) * (60 - now % 60) <= 5 * 60,
        _ => charged.iter().all(|from| count(&|at| at >= *from) * 10 <= 50 + now - from),
    }
}

#[test]
fn refusals_are_those_of_a_naive_model() {
    let hits = traffic(1, 40, 500);
    for algorithm in ["fixed_window", "sliding_log", "sliding_counter", "token_bucket"] {
        for statuses in ["", "count_statuses = [401]"] {
            let (mut charged, mut refused) = (HashMap::new(), HashMap::new());
            for hit in &hits {
                let times: &mut Vec<_> = charged.entry(hit.client).or_default();
                if !fits(algorithm, times, hit.second) {
                    *refused.entry(hit.address()).or_insert(0) += 1;
                } else if statuses.is_empty() || hit.status == 401 {
                    times.push(hit.second);
                }
            }
            let folder =
                with_limit(&format!("algorithm = '{algorithm}'\nrate = '6/min'\n{statuses}"));
            let report = report(&folder, combined(&hits));
            let (all, sum) = (hits.len() as u64, refused.values().sum());
            assert_eq!(totals(&report), [all, all - sum, sum, 0], "{algorithm} {statuses}");
            let listed = report["limits"][0]["top_clients"].as_array().unwrap().iter();
            let listed = listed
                .map(|it| (it["key"].as_str().unwrap().into(), it["refused"].as_u64().unwrap()));
            assert!(sum > 100);
            assert_eq!(listed.collect::<HashMap<_, _>>(), refused);
        }
    }
}

#[test]
fn waits_are_those_of_a_naive_queue_even_in_a_dry_run() {
    let hits = traffic(2, 10, 200);
    let (mut departures, mut waits, mut refused) = (HashMap::new(), Vec::new(), 0);
    for hit in &hits {
        let last = departures.entry(hit.client).or_insert(-100);
        match (*last + 2 - hit.second).max(0) {
            wait if wait > 3 * 2 => refused += 1,
            wait => {
                *last = hit.second + wait;
                waits.extend((wait > 0).then_some(wait as f64 * 1000.0));
            }
        }
    }
    for dry_run in [false, true] {
        let settings =
            format!("algorithm = 'leaky_bucket'\nrate = '1/2s'\nqueue = 3\ndry_run = {dry_run}");
        let report = report(&with_limit(&settings), combined(&hits));
        let limit = &report["limits"][0];
        assert_eq!(
            (&report["refused"], &report["delayed"]),
            (&json!(refused), &json!(waits.len()))
        );
        assert_eq!((&limit["delayed"], &limit["dry_run"]), (&json!(waits.len()), &json!(dry_run)));
        let mean = waits.iter().sum::<f64>() / waits.len() as f64;
        assert!((limit["mean_wait_ms"].as_f64().unwrap() - mean).abs() < 0.01);
        assert_eq!(limit["longest_wait_ms"], 6000.0);
    }
}

#[test]
fn the_suggested_rate_leaves_all_but_one_client_in_a_thousand_untouched() {
    let log = combined(&traffic(3, 5000, 3000));
    for algorithm in
        ["fixed_window", "sliding_log", "sliding_counter", "token_bucket", "leaky_bucket"]
    {
        let judged = |count: u64| {
            let burst = if algorithm.ends_with("bucket") {
                format!("burst = {count}")
            } else {
                String::new()
            };
            let folder =
                with_limit(&format!("algorithm = '{algorithm}'\nrate = '{count}/min'\n{burst}"));
            report(&folder, &log)["limits"][0].take()
        };
        let first = judged(2);
        let (clients, suggested) = (first["clients"].as_u64().unwrap(), &first["suggestions"][0]);
        let count =
            suggested["rate"].as_str().unwrap().strip_suffix("/min").unwrap().parse().unwrap();
        assert!(suggested["burst"].is_null() || suggested["burst"] == count);
        let touched = |count| judged(count)["clients_hit"].as_u64().unwrap();
        assert!(clients > 2000 && touched(count) <= clients / 1000, "{algorithm}");
        let less = if algorithm.ends_with("bucket") { count * 3 / 4 } else { count - 1 };
        assert!(touched(less) > clients / 1000, "{algorithm} would do with {less}");
    }
}

#[test]
fn a_ban_holds_on_every_route_until_it_ends() {
    let folder = Folder::with_config(
        "limits.login = { rate = '1/min', ban = { after = 2, duration = '5min', scope = 'address' } }\n\
         route_defaults.respond = {}\n\
         routes = [{ name = 'rest' }, { name = 'in', path = '/login', limits = 'login' }]",
    );
    let login = Hit { path: "/login", ..hit(0, 1) };
    let report =
        report(&folder, combined(&[login, login, login, hit(299, 1), hit(299, 2), hit(300, 1)]));
    assert_eq!(totals(&report), [6, 3, 3, 0]);
    let routes = json!([
        { "name": "in", "refused": 2, "delayed": 0 }, { "name": "rest", "refused": 1, "delayed": 0 }
    ]);
    assert_eq!(
        (&report["limits"][0]["routes"], &report["limits"][0]["bans"]),
        (&routes, &json!(1))
    );
    assert_says(
        &folder.run(&["replay", "access.log"]).stdout,
        &[
            "Refused   3 of 3 requests",
            "10.0.0.1  3 refused  1 ban, 2026-12-25 00:00:00 to 00:04:59",
            "at worst 2, from 2026-12-25 00:00:00",
            "Suggested rate = \"3/min\", burst = 3",
        ],
    );
}

#[test]
fn limits_that_a_log_cannot_answer_are_named_and_refuse_nobody() {
    let folder = Folder::with_config(
        "limits.key = { rate = '1/h', key = 'header:X-Api-Key', on_missing_key = 'reject' }\n\
         limits.slots = { algorithm = 'concurrency', max = 1 }\n\
         limits.agent = { rate = '2/h', key = 'header:User-Agent' }\n\
         routes = [{ respond = {}, limits = ['key', 'slots', 'agent'] }]",
    );
    let report = report(&folder, combined(&[hit(0, 1), hit(0, 1), hit(0, 2)]));
    assert_eq!((totals(&report), &report["limits"][0]["name"]), ([3, 2, 1, 0], &json!("agent")));
    assert_says(
        &folder.run(&["replay", "access.log"]).stdout,
        &[
            "key (3 requests): it counts by `header:x-api-key`",
            "slots (3 requests): it counts requests in progress",
        ],
    );
}

#[test]
fn a_log_without_queries_draws_a_warning_where_a_key_is_in_one() {
    let folder = with_limit("rate = '1/h'\nkey = 'query:token'");
    let warnings = |path| report(&folder, Hit { path, ..hit(0, 1) }.combined())["warnings"].take();
    assert_says(&warnings("/").to_string(), &["`it` never found its key"]);
    assert_eq!(warnings("/?token=1"), json!([]));
}

#[test]
fn a_json_log_gives_consumers_and_plans_with_no_secret_or_redis_at_hand() {
    let folder = Folder::with_config(
        "listeners = [{ address = '127.0.0.1:0', tls = { cert = 'absent.pem' } }]\n\
         redis = { url = 'rediss://127.0.0.1:1', password = '${SLUICEGATE_UNSET}', ca = 'absent.pem' }\n\
         consumers.list = [{ name = 'acme', plan = 'pro', keys = '${SLUICEGATE_UNSET}' }]\n\
         limits.it = { rate = '1/h', key = 'consumer', plans.pro.rate = '3/h' }\n\
         routes = [{ respond = {}, limits = 'it' }]",
    );
    // The file has moved acme to another plan since.
    let senders = [
        json!({ "consumer": "acme", "plan": "free" }),
        json!({ "consumer": "b", "plan": "pro" }),
        json!({}),
    ];
    let lines = senders.iter().flat_map(|who| (0..4).map(|n| hit(n, 1).json(who.clone())));
    let limit = report(&folder, lines.collect::<String>())["limits"][0].take();
    let refused =
        |n: usize| json!([limit["top_clients"][n]["key"], limit["top_clients"][n]["refused"]]);
    assert_eq!(
        [0, 1, 2].map(refused),
        [json!(["10.0.0.1", 3]), json!(["acme", 1]), json!(["b", 1])]
    );
    assert_eq!(limit["suggestions"][1]["plan"], "pro");
    assert_eq!(report(&folder, hit(0, 1).combined())["not_judged"][0]["name"], "it");
    assert_eq!(folder.run(&["check"]).code, 1);
}

#[test]
fn a_log_without_hosts_is_told_how_to_meet_routes_with_them() {
    let folder = Folder::with_config(
        "limits.it.rate = '1/h'\nroutes = [{ hosts = 'api.example', respond = {}, limits = 'it' }]",
    );
    let lost = report(&folder, combined(&[hit(0, 1); 3]));
    assert_eq!(lost["rejected"]["no_route"], 3);
    assert_says(lost["warnings"][0].as_str().unwrap(), &["matched no route", "--host api.example"]);
    assert_eq!(totals(&report_of(&folder, &["--host", "API.example", "access.log"])), [3, 1, 2, 0]);
    let with_vhost = format!("api.example:443 {}", hit(0, 1).combined()).repeat(3);
    assert_eq!(totals(&report(&folder, with_vhost)), [3, 1, 2, 0]);
}

#[test]
fn a_trusted_proxys_lines_count_for_the_clients_behind_it() {
    let line = |client| hit(0, 1).combined().replace('\n', &format!(" \"192.0.2.{client}\"\n"));
    let log = [1, 2, 2].map(line).concat();
    assert_eq!(report(&with_limit("rate = '1/h'"), &log)["refused"], 2);
    let trusting = with_limit("rate = '1/h'\n[server]\ntrusted_proxies = '10.0.0.0/8'");
    assert_eq!(report(&trusting, &log)["refused"], 1);
}

#[test]
fn clients_text_is_escaped_and_their_keys_are_cut_short() {
    let folder = with_limit("rate = '1/h'\nkey = ['path', 'query:token']");
    let hit = Hit { path: "/%1b%5b2J%e2%80%ae?token=0123456789abcdef", ..hit(0, 1) };
    folder.write("access.log", combined(&[hit, hit]) + "\x1b[2J /?token=0123456789abcdef\n");
    for arguments in [&["replay", "access.log"][..], &["replay", "--json", "access.log"]] {
        let shown = folder.run(arguments).stdout;
        assert_says(&shown, &["u{1b}[2j", "u{1b}[2J", "012"]);
        assert!(!shown.contains(['\x1b', '\u{202e}']) && !shown.contains("abcdef"), "{shown}");
    }
}

#[test]
fn a_crowd_of_clients_is_sampled_and_its_heaviest_still_found() {
    let crowd =
        (0..110_000).flat_map(|n| vec![hit(n / 1000, n as u32 + 1); 1 + usize::from(n % 4 == 0)]);
    let hits: Vec<_> = [hit(0, 0); 50].into_iter().chain(crowd).collect();
    let folder = with_limit("algorithm = 'fixed_window'\nrate = '1/h'");
    let limit = report(&folder, combined(&hits))["limits"][0].take();
    assert_eq!((&limit["refused"], &limit["approximate"]), (&json!(27_549), &json!(true)));
    assert!(limit["clients"].as_u64().unwrap().abs_diff(110_000) < 2000);
    assert_eq!(limit["top_clients"][0]["refused"], 49);
    assert_eq!(limit["suggestions"][0]["rate"], "2/h");
}
