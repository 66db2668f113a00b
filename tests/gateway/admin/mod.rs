//! The admin listener, the metrics and the logs.

pub mod access_log;
mod bans;
mod blocked_logs;
mod client;
mod dashboard;
mod fleet;
mod guards;
mod health;
mod hints;
mod key_names;
mod keys;
mod log_files;
mod metrics;
mod networks;
mod prometheus;
mod readiness;
mod refusals;
mod reload;
mod status;
mod surges;
mod upstreams;
mod waiting_page;

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::fleet::servers::{Redis, free_port};
use crate::support::*;

const NEEDS_NOTHING: &str = "[[routes]]\nrespond = { body = 'ok' }\n";

/// Clients can say who they are with `from`. `text` may begin with more settings of `[admin]`.
pub fn config(text: &str) -> String {
    let server = "server = { workers = 2, trusted_proxies = ['127.0.0.1'] }";
    format!("{server}\n[admin]\naddress = '127.0.0.1:0'\n{text}")
}

/// One route under the limit `a`, with `more` at the end.
fn limited(limit: &str, more: &str) -> String {
    config(&format!("[limits.a]\n{limit}\n{NEEDS_NOTHING}limits = ['a']\n{more}\n"))
}

/// The upstream `api`, which sheds whatever comes while it holds one request.
fn one_at_a_time(api: &Api) -> String {
    let upstream = format!("servers = ['{}']\nmax_in_flight = 1\nmax_wait = '10ms'", api.url);
    config(&format!("[upstreams.api]\n{upstream}\n[[routes]]\nupstream = 'api'\n"))
}

/// The long timeout keeps a busy machine from looking like a fault.
fn in_redis(setting: &str) -> String {
    format!("[redis]\n{setting}\ntimeout = '10s'\n")
}

async fn start_shared(config: &str) -> Gateway {
    let gateway = Gateway::start(config).await;
    gateway.wait_for_log("limits are shared").await;
    gateway
}

impl Gateway {
    /// Where the admin listener is now.
    pub fn admin_address(&self) -> SocketAddr {
        let log = self.log();
        let (_, rest) = log.rsplit_once("admin listening on http://").expect("it has no admin");
        rest.lines().next().unwrap().parse().unwrap()
    }

    pub fn admin(&self, method: &str, target: &str) -> Call {
        let address = self.admin_address();
        Call::new(address, method, target).header("Host", address)
    }

    /// `path` follows `/api/v1/`.
    pub fn api(&self, method: &str, path: &str) -> Call {
        self.admin(method, &format!("/api/v1/{path}"))
    }

    /// The JSON of a request that must succeed.
    pub async fn ask(&self, method: &str, path: &str) -> Value {
        let answer = self.api(method, path).await;
        assert_eq!(answer.status, 200, "{answer:?}");
        answer.json()
    }

    pub async fn tell(&self, method: &str, path: &str, body: Value) -> Answer {
        self.api(method, path)
            .header("Content-Type", "application/json")
            .body(body.to_string())
            .await
    }

    /// All that is known of it.
    async fn client(&self, client: &str) -> Value {
        self.tell("POST", "client", json!({ "client": client })).await.json()
    }

    async fn unblock(&self, client: &str) -> Value {
        self.tell("POST", "client/unblock", json!({ "client": client })).await.json()
    }

    pub async fn metrics(&self) -> Metrics {
        Metrics(self.admin("GET", "/metrics").await.body)
    }
}

pub struct Metrics(String);

impl Metrics {
    /// `series` is the name with its labels, less `sluicegate_`, and may have `'` for `"`.
    pub fn find(&self, series: &str) -> Option<f64> {
        let start = format!("sluicegate_{} ", series.replace('\'', "\""));
        self.0.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
    }

    #[track_caller]
    pub fn count(&self, series: &str) -> u64 {
        self.find(series).unwrap_or_else(|| panic!("no {series} in\n{}", self.0)) as u64
    }

    fn requests(&self, route: &str, outcome: &str) -> u64 {
        let series = format!("requests_total{{route='{route}',outcome='{outcome}'}}");
        self.find(&series).unwrap_or(0.0) as u64
    }
}

#[track_caller]
fn assert_names(answer: &Answer, status: u16, field: &str) {
    assert_eq!(
        (answer.status, answer.json()["field"].as_str()),
        (status, Some(field)),
        "{answer:?}"
    );
    assert!(answer.json()["error"].is_string());
}
