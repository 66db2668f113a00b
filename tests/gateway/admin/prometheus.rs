//! Prometheus's own programs, on the metrics and the alert rules.

use std::fs::File;
use std::process::Command;

use super::*;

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
         [upstreams.api]\nservers = ['{}']\nmax_in_flight = 9
         [[routes]]\nname = {}\nupstream = 'api'\nlimits = ['a']\n{LISTENER}{LISTENER}tls = {{ cert = 'a.pem' }}",
        in_redis(&redis.setting()),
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

    let (folder, address) = (Folder::new(), SocketAddr::from(([127, 0, 0, 1], free_port())));
    folder.write(
        "prometheus.yml",
        format!(
            "rule_files: ['{ALERTS}']\nscrape_configs:\n- {{ job_name: gateway, scrape_interval: 1s, \
             authorization: {{ credentials: sesame }}, static_configs: [{{ targets: ['{}'] }}] }}",
            gateway.admin_address()
        ),
    );
    let _prometheus = tokio::process::Command::new("prometheus")
        .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
        .arg(format!("--web.listen-address={address}"))
        .current_dir(folder.path(""))
        .stderr(std::process::Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    eventually("Prometheus listens", async || std::net::TcpStream::connect(address).is_ok()).await;
    let query = Call::new(
        address,
        "GET",
        "/api/v1/query?query=sluicegate_requests_total%7Boutcome%3D%22limited%22%7D",
    );
    eventually("Prometheus has scraped", async || query.clone().await.body.contains("limited"))
        .await;
    let found = query.await.json()["data"]["result"][0].clone();
    assert_eq!((&found["metric"]["route"], &found["value"][1]), (&ODD_NAME.into(), &"2".into()));
}
