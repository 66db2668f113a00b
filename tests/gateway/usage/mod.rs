//! The usage ledger.

mod counting;
mod disk;
mod fleet;
mod formats;
mod reports;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::fleet::servers::Redis;
use crate::support::*;

/// So that no test depends on the month's end.
const ALWAYS: &str = "from=2000-01-01&to=2200-01-01";

/// Each consumer's key is its name. `text` may begin with settings of the route `api`.
fn config(api: &Api, text: &str) -> String {
    crate::admin::config(&format!(
        "[usage]\nfile = 'usage.db'
         [[consumers.list]]\nname = 'acme'\nplan = 'pro'\nkeys = ['acme']
         [[consumers.list]]\nname = 'bo'\nplan = 'free'\nkeys = ['bo']
         [[routes]]\nname = 'api'\nupstream = '{}'\n{text}",
        api.url
    ))
}

/// The long timeout keeps a busy machine from looking like a fault.
fn in_fleet(api: &Api, redis: &str) -> String {
    config(api, &format!("[redis]\n{redis}\ntimeout = '10s'"))
}

impl Gateway {
    fn by(&self, consumer: &str, target: &str) -> Call {
        self.get(target).header("X-Api-Key", consumer)
    }

    async fn usage(&self, more: &str) -> Value {
        self.ask("GET", &format!("usage?{ALWAYS}{more}")).await
    }

    /// The first report that is not partial.
    async fn whole_usage(&self, more: &str) -> Value {
        let mut report = Value::Null;
        eventually("the report is whole", async || {
            report = self.usage(more).await;
            println!("missing: {}", report["missing"]);
            report["partial"].is_null()
        })
        .await;
        report["consumers"].take()
    }

    async fn served(&self) -> BTreeMap<String, u64> {
        requests_in(&self.whole_usage("").await)
    }

    async fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.exit_status().await;
    }

    async fn restart(&mut self) {
        self.stop().await;
        *self = Self::start_in(&self.folder).await;
    }

    /// Returns once a write has begun and ended, with no report to bring it about.
    async fn wait_for_write(&self) {
        let began = std::time::Instant::now();
        eventually("the ledger is written", async || {
            let waited = began.elapsed().as_secs_f64();
            self.metrics().await.find("usage_write_delay_seconds").unwrap() < waited
        })
        .await;
    }
}

fn requests_in(rows: &Value) -> BTreeMap<String, u64> {
    let row =
        |row: &Value| (row["consumer"].as_str().unwrap().into(), row["requests"].as_u64().unwrap());
    rows.as_array().unwrap().iter().map(row).collect()
}

fn seen_by(api: &Api) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for seen in api.seen() {
        *counts.entry(seen.headers["x-api-key"].to_str().unwrap().into()).or_default() += 1;
    }
    counts
}

fn row(consumer: &str, requests: u64, refused: u64) -> Value {
    json!({ "consumer": consumer, "requests": requests, "refused": refused, "units": {} })
}
