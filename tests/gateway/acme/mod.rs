//! `tls = "acme"`, against pebble. A gateway here must never run with the default `directory`.

mod balancer;
mod challenges;
mod clock;
mod fleet;
mod front;
mod offline;
mod pebble;
mod renewal;
mod storage;

use std::time::SystemTime;

use serde_json::Value;

use crate::support::*;
use pebble::Pebble;

const TLS: &str = "[[listeners]]\naddress = '127.0.0.1:0'\ntls = 'acme'\n";

/// `rest` begins inside `[acme]`, and must add the listeners.
fn config(table: &str, hosts: &[&str], rest: &str) -> String {
    assert!(table.contains("directory = 'https://127.0.0.1:"));
    format!(
        "server.workers = 1\nadmin.address = '127.0.0.1:0'
         [[routes]]\nhosts = {hosts:?}\nrespond.body = 'hello'\n{table}{rest}"
    )
}

impl Pebble {
    fn config(&self, hosts: &[&str], rest: &str) -> String {
        config(&self.table(self.port), hosts, rest)
    }

    /// A gateway whose first listener gets the TLS challenges.
    async fn gateway(&self, config: &str) -> Gateway {
        let gateway = Gateway::start(config).await;
        self.tls.pass_to(&[gateway.address]);
        gateway
    }
}

async fn status(gateway: &Gateway, host: &str) -> Value {
    let all = gateway.ask("GET", "status").await["certificates"].take();
    all.as_array().unwrap().iter().find(|it| it["host"] == host).unwrap().clone()
}

async fn wait_for_failure(gateway: &Gateway, host: &str) -> Value {
    eventually("an order fails", async || status(gateway, host).await["failures"] != 0).await;
    status(gateway, host).await
}

/// How far off a time of the status is.
fn seconds_until(time: &Value) -> i64 {
    time.as_i64().unwrap() - SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}

#[track_caller]
fn assert_has(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in {text}"));
}
