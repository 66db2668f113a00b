use std::collections::BTreeMap;

use serde_json::json;

use super::*;

#[tokio::test]
async fn metrics_add_up_to_what_clients_saw() {
    let (api, closed) = (Api::start().await, tokio::net::TcpSocket::new_v4().unwrap());
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let text = config(&format!(
        "[upstreams]\napi.servers = ['{}']\ngone.servers = ['http://{}']
         [limits]\na = {{ rate = '40/day' }}\ntrial = {{ rate = '5/day', dry_run = true }}
         keyed = {{ rate = '9/day', key = 'header:X-Key', on_missing_key = 'reject' }}
         [[routes]]\nname = 'api'\npath = '/api'\nupstream = 'api'\nlimits = ['a', 'trial']\ncost = 1
         [[routes]]\nname = 'keyed'\npath = '/keyed'\nupstream = 'api'\nlimits = ['keyed']
         [[routes]]\nname = 'shut'\npath = '/shut'\nupstream = 'api'\nallow_ips = ['10.0.0.1']
         [[routes]]\nname = 'gone'\npath = '/gone'\nupstream = 'gone'\nmax_body = 1",
        api.url,
        closed.local_addr().unwrap()
    ));
    let mut gateway = Gateway::start(&text).await;
    gateway.tell("POST", "bans", json!({ "ip": "192.0.2.66", "duration": "1h" })).await;
    let calls = [
        ("api", gateway.get("/api"), 30),
        ("api", gateway.get("/api").from("192.0.2.66"), 2),
        ("keyed", gateway.get("/keyed"), 3),
        ("shut", gateway.get("/shut"), 4),
        ("gone", gateway.get("/gone"), 5),
        ("gone", gateway.post("/gone", "too long"), 6),
        ("", gateway.get("/a-clients-text"), 7),
    ];
    let mut seen = BTreeMap::new();
    for _ in 0..2 {
        let each = calls
            .iter()
            .flat_map(|(route, call, times)| std::iter::repeat_n((*route, call), *times));
        let sending = each.map(async |(route, call)| (route, call.status().await));
        for answered in futures_util::future::join_all(sending).await {
            *seen.entry(answered).or_insert(0) += 1;
        }
        assert!(gateway.reload(&text).await);
    }

    let metrics = gateway.metrics().await;
    for (&(route, status), &count) in &seen {
        let outcome = match (route, status) {
            (_, 200) => "allowed",
            (_, 401) => "unauthorized",
            ("api", 403) => "banned",
            (_, 403) => "forbidden",
            (_, 404) => "no_route",
            (_, 413) => "invalid",
            (_, 429) => "limited",
            (_, 502) => "upstream_error",
            other => panic!("{other:?}"),
        };
        assert_eq!(metrics.requests(route, outcome), count, "{route} {outcome}");
    }
    let series = metrics.0.lines().filter(|line| line.starts_with("sluicegate_requests_total"));
    let total: u64 =
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum();
    assert_eq!((total, seen.len()), (114, 8));
    for (series, count) in [
        ("limit_allowed_total{limit='a'}", 40),
        ("limit_units_spent_total{limit='a'}", 40),
        ("limit_refused_total{limit='a'}", 20),
        ("limit_keys{limit='a'}", 1),
        ("limit_dry_run_refused_total{limit='trial'}", 35),
        ("limit_refused_total{limit='trial'}", 0),
        ("upstream_latency_seconds_count{upstream='api'}", 40),
        ("upstream_responses_total{upstream='api',class='2xx'}", 40),
        ("upstream_errors_total{upstream='gone'}", 10),
        (&format!("upstream_server_up{{upstream='api',server='{}'}}", api.url), 1),
        (
            &format!(
                "upstream_server_up{{upstream='gone',server='http://{}'}}",
                closed.local_addr().unwrap()
            ),
            0,
        ),
    ] {
        assert_eq!(metrics.count(series), count, "{series}");
    }
    gateway.stop().await;
    let summed = regex::Regex::new(r"limit a refused (\d+) requests").unwrap();
    let log = gateway.log();
    assert_eq!(
        summed.captures_iter(&log).map(|line| line[1].parse::<u64>().unwrap()).sum::<u64>(),
        20
    );
    assert!(!metrics.0.contains("a-clients-text") && !metrics.0.contains("192.0.2"));
}

#[tokio::test]
async fn a_request_whose_client_left_is_counted_once() {
    let api = Api::start().await;
    let limits = "[limits]\nq = { algorithm = 'leaky_bucket', rate = '1/h' }\nfails = { rate = '9/day', count_statuses = [401] }";
    let route =
        format!("[[routes]]\nname = 'r'\nupstream = '{}'\nlimits = ['q', 'fails']", api.url);
    let gateway = Gateway::start(&config(&format!("{limits}\n{route}"))).await;
    let forwarded = gateway.get("/").header("X-Hold", 1).begin().await;
    api.wait_for(1).await;
    let waiting = gateway.post("/", "a body").begin().await;
    eventually("it waits", async || gateway.metrics().await.count("requests_waiting") == 1).await;
    drop((forwarded, waiting));
    eventually("both have left", async || gateway.metrics().await.count("connections") == 0).await;
    let metrics = gateway.metrics().await;
    assert_eq!(metrics.requests("r", "abandoned"), 2);
    assert_eq!(metrics.count("limit_units_spent_total{limit='fails'}"), 1);
    let status = gateway.ask("GET", "status").await;
    assert_eq!(
        (&status["requests"]["total"], &status["upstreams"][0]["in_flight"]),
        (&2.into(), &0.into())
    );
}

#[tokio::test]
async fn units_are_what_the_responses_were_charged() {
    let api = Api::start().await;
    let limit = "[limits.a]\nrate = '99/day'\ncount_statuses = '2xx'\ncost_header = 'X-Cost'";
    let route = format!("[[routes]]\nupstream = '{}'\nlimits = ['a']\ncost = 2", api.url);
    let gateway = Gateway::start(&config(&format!("{limit}\n{route}"))).await;
    gateway.get("/").status().await;
    gateway.get("/").header("X-Reply-X-Cost", 7).status().await;
    gateway.get("/").header("X-Status", 500).status().await;
    assert_eq!(gateway.metrics().await.count("limit_units_spent_total{limit='a'}"), 9);
}

#[tokio::test]
async fn a_full_table_counts_the_live_keys_that_it_drops() {
    let gateway = Gateway::start(&limited("rate = '9/day'\nmax_keys = 10", "")).await;
    for client in 0..25 {
        gateway.get("/").from(&format!("192.0.2.{client}")).status().await;
    }
    let metrics = gateway.metrics().await;
    assert_eq!(metrics.count("limit_keys{limit='a'}"), 10);
    assert_eq!(metrics.count("limit_evictions_total{limit='a'}"), 15);
}

#[tokio::test]
async fn a_certificates_end_follows_its_renewal() {
    let folder = Folder::with_config(&config(&format!(
        "{NEEDS_NOTHING}{LISTENER}tls = {{ cert = 'a.pem' }}"
    )));
    let issue = |year| {
        let (key, mut wanted) = (
            rcgen::KeyPair::generate().unwrap(),
            rcgen::CertificateParams::new(["a.test".into()]).unwrap(),
        );
        wanted.not_after = rcgen::date_time_ymd(year, 1, 1);
        folder.write("a.pem", wanted.self_signed(&key).unwrap().pem() + &key.serialize_pem());
    };
    issue(2020);
    let gateway = Gateway::start_in(&folder).await;
    let end = async || {
        gateway.metrics().await.count("certificate_expiry_timestamp_seconds{file='a.pem'}")
    };
    assert_eq!(end().await, 1_577_836_800);
    issue(2100);
    eventually("it is renewed", async || end().await == 4_102_444_800).await;
}

#[tokio::test]
async fn ten_thousand_routes_have_two_series_each() {
    let routes = (0..10_000).map(|n| format!("{NEEDS_NOTHING}name = 'r{n}'\npath = '/{n}'\n"));
    let gateway = Gateway::start(&config(&routes.collect::<String>())).await;
    gateway.get("/9999").status().await;
    let metrics = gateway.metrics().await;
    assert_eq!(metrics.requests("r9999", "allowed"), 1);
    assert_eq!(metrics.0.matches("\nsluicegate_requests_total").count(), 20_000);
}

#[tokio::test]
async fn a_cost_that_does_not_arrive_is_counted_and_logged_in_one_line() {
    let api = Api::start().await;
    let limit = "[limits.a]\nrate = '99/day'\ncost_header = 'X-Cost'";
    let route = format!("[[routes]]\nupstream = '{}'\nlimits = ['a']", api.url);
    let mut gateway = Gateway::start(&config(&format!("{limit}\n{route}"))).await;
    let series = "limit_cost_missing_total{limit='a'}";
    gateway.get("/").header("X-Reply-X-Cost", 0).await;
    gateway.get("/").header("X-Status", 404).await;
    assert_eq!(gateway.metrics().await.count(series), 0);
    gateway.get("/").statuses(20).await;
    for cost in ["a-secret", "-1", "NaN"] {
        gateway.get("/").header("X-Reply-X-Cost", cost).await;
    }
    assert_eq!(gateway.metrics().await.count(series), 23);
    gateway.stop().await;
    let (log, line) =
        (gateway.log(), r"limit a: (\d+) responses had no number in the header `x-cost`");
    let line = regex::Regex::new(line).unwrap();
    let counts: Vec<u64> = line.captures_iter(&log).map(|it| it[1].parse().unwrap()).collect();
    assert!(counts.len() < 5 && counts.iter().sum::<u64>() == 23, "{log}");
    assert!(!log.contains("a-secret"));
}
