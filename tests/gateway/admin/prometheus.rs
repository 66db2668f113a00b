//! Prometheus's own programs, on the metrics, the alert rules and the Grafana dashboard.

use std::fs::File;
use std::process::Command;

use super::*;
use crate::proxy::kit::serve;

const ALERTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/alerts.yml");
const ALERT_TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/alerts-test.yml");
const ODD_NAME: &str = "a \"b\" \\ é\nc";

#[track_caller]
fn assert_succeeds(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}

#[test]
#[ignore = "needs promtool"]
fn the_alert_rules_are_valid_and_fire_when_they_should() {
    assert_succeeds(Command::new("promtool").args(["check", "rules", ALERTS]));
    assert_succeeds(Command::new("promtool").args(["test", "rules", ALERT_TESTS]));
}

#[tokio::test]
#[ignore = "needs promtool and redis-server"]
async fn the_page_passes_promtool_and_has_all_that_the_alerts_and_the_manual_name() {
    let (api, redis) = (Api::start().await, Redis::start("").await);
    let folder = Folder::with_config(&config(&format!(
        "[limits.a]\nalgorithm = 'leaky_bucket'\nrate = '9/s'\n[usage]\nfile = 'usage.db'\n{}
         [tracing]\nendpoint = '{}'
         [upstreams.api]\nservers = ['{}']\nmax_in_flight = 9
         [[routes]]\nname = {}\nupstream = 'api'\nlimits = ['a']\n{LISTENER}{LISTENER}tls = {{ cert = 'a.pem' }}",
        in_redis(&redis.setting()),
        api.url,
        api.url,
        Value::from(ODD_NAME),
    )));
    let made = rcgen::generate_simple_self_signed(["a.test".into()]).unwrap();
    folder.write("a.pem", made.cert.pem() + &made.signing_key.serialize_pem());
    let gateway = Gateway::start_in(&folder).await;
    assert_eq!(gateway.get("/").statuses(2).await, [200, 200]);
    let page = gateway.metrics().await.0;
    folder.write("page", &page);
    let input = File::open(folder.path("page")).unwrap();
    assert_succeeds(Command::new("promtool").args(["check", "metrics"]).stdin(input));

    let names = regex::Regex::new(r"\b(sluicegate|process)_\w+").unwrap();
    let found = |text: &str| -> std::collections::BTreeSet<String> {
        names.find_iter(text).map(|name| name.as_str().into()).collect()
    };
    let served = found(
        &page.lines().filter(|line| line.starts_with("# TYPE")).collect::<Vec<_>>().join("\n"),
    );
    assert!(found(&std::fs::read_to_string(ALERTS).unwrap()).is_subset(&served));
    assert_eq!(found(include_str!("../../../docs/monitoring.md")), served);
}

#[tokio::test]
#[ignore = "needs prometheus"]
async fn prometheus_scrapes_it_with_the_token() {
    let route = format!("{NEEDS_NOTHING}name = {}\nlimits = ['a']", Value::from(ODD_NAME));
    let gateway =
        Gateway::start(&config(&format!("token = 'sesame'\n[limits.a]\nrate = '3/day'\n{route}")))
            .await;
    gateway.get("/").statuses(5).await;

    let prometheus = Prometheus::scraping(&gateway).await;
    let query = "sluicegate_requests_total{outcome='limited'}";
    eventually("Prometheus has scraped", async || !prometheus.ask(query).await.is_empty()).await;
    let found = prometheus.ask(query).await.remove(0);
    assert_eq!((&found["metric"]["route"], &found["value"][1]), (&ODD_NAME.into(), &"2".into()));
}

/// Each selector of a query, and the labels that the query groups by or shows.
fn parts_of(query: &str) -> (Vec<String>, Vec<String>) {
    let all = |pattern| {
        let pattern = regex::Regex::new(pattern).unwrap();
        pattern.captures_iter(query).map(|found| found[1].to_owned()).collect::<Vec<_>>()
    };
    let lists = all(r"(?:\b(?:by|on) \(|\{\{)([\w, ]+)");
    let labels = lists.iter().flat_map(|list| list.split(',')).map(|label| label.trim().to_owned());
    (
        all(r"\b((?:sluicegate|process)_\w+(?:\{[^}]*\})?)"),
        labels.filter(|it| !it.is_empty()).collect(),
    )
}

#[tokio::test]
#[ignore = "needs prometheus and redis-server"]
async fn every_query_of_the_grafana_dashboard_runs_on_series_and_labels_that_exist() {
    let (api, redis) = (Api::start().await, Redis::start("").await);
    let gateway = start_shared(&config(&format!(
        "[limits.a]\nalgorithm = 'leaky_bucket'\nrate = '9/s'\n{}
         [upstreams.api]\nservers = ['{}']\nmax_in_flight = 9\n[[routes]]\nupstream = 'api'\nlimits = ['a']",
        in_redis(&redis.setting()),
        api.url,
    )))
    .await;
    gateway.get("/").header("X-Status", 503).await;
    let prometheus = Prometheus::scraping(&gateway).await;
    let trouble = "sluicegate_upstream_health{state='failing'}";
    eventually("Prometheus has scraped", async || {
        gateway.get("/").header("X-Status", 503).await;
        !prometheus.ask(trouble).await.is_empty()
    })
    .await;

    let dashboard: Value =
        serde_json::from_str(include_str!("../../../deploy/grafana.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter().filter(|it| it["type"] != "row");
    for target in panels.flat_map(|panel| panel["targets"].as_array().unwrap()) {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        let query = query.replace("$job", ".+").replace("$instance", ".+");
        prometheus.ask(&query).await;
        let (selectors, labels) = parts_of(&format!("{query} {}", target["legendFormat"]));
        let mut series = Vec::new();
        for selector in &selectors {
            let found = prometheus.ask(selector).await;
            assert!(!found.is_empty(), "{selector}");
            series.extend(found);
        }
        // Only a server whose name has several addresses has that one.
        for label in labels.iter().filter(|label| *label != "address") {
            assert!(series.iter().any(|it| it["metric"][label].is_string()), "{label} in {query}");
        }
    }

    // A misspelt cause would leave an alert silent for good.
    let alerts = std::fs::read_to_string(ALERTS).unwrap();
    for causes in regex::Regex::new(r#"cause[=!]~"([\w|]+)""#).unwrap().captures_iter(&alerts) {
        for cause in causes[1].split('|') {
            let selector = format!("sluicegate_refusals_total{{cause='{cause}'}}");
            assert!(!prometheus.ask(&selector).await.is_empty(), "{cause}");
        }
    }
}

struct Prometheus {
    address: SocketAddr,
    _process: tokio::process::Child,
    _folder: Folder,
}

impl Prometheus {
    async fn scraping(gateway: &Gateway) -> Self {
        let (folder, address) = (Folder::new(), SocketAddr::from(([127, 0, 0, 1], free_port())));
        folder.write(
        "prometheus.yml",
        format!(
            "rule_files: ['{ALERTS}']\nscrape_configs:\n- {{ job_name: gateway, scrape_interval: 1s, \
             authorization: {{ credentials: sesame }}, static_configs: [{{ targets: ['{}'] }}] }}",
            gateway.admin_address()
        ),
    );
        let listen = format!("--web.listen-address={address}");
        let arguments = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", &listen];
        let process = serve(&folder, "prometheus", &arguments, address).await;
        let ready = Call::new(address, "GET", "/-/ready");
        eventually("Prometheus is ready", async || ready.status().await == 200).await;
        Self { address, _process: process, _folder: folder }
    }

    /// The series that a query gives, which must be valid.
    async fn ask(&self, query: &str) -> Vec<Value> {
        let query: String = form_urlencoded::byte_serialize(query.as_bytes()).collect();
        let answer = Call::new(self.address, "GET", &format!("/api/v1/query?query={query}")).await;
        assert_eq!(answer.status, 200, "{query}: {}", answer.body);
        answer.json()["data"]["result"].as_array().unwrap().clone()
    }
}
