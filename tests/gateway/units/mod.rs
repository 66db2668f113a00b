//! Limits of tokens, bytes and messages. How exactly they pace is tested on paused time.

mod bytes;
mod messages;
mod settings;
mod tokens;

use serde_json::Value;

use crate::fleet::servers::Redis;
use crate::support::*;

/// Where a test's limit is kept.
enum Store {
    Memory,
    Redis(Redis),
}

impl Store {
    async fn redis() -> Self {
        Self::Redis(Redis::start("").await)
    }

    /// The route `/` under the limit `a`, with `more` at the end.
    async fn gateway(&self, upstream: &str, limit: &str, more: &str) -> Gateway {
        let redis = match self {
            Self::Memory => String::new(),
            Self::Redis(redis) => format!("[redis]\n{}\ntimeout = '10s'", redis.setting()),
        };
        let gateway = Gateway::start(&crate::admin::config(&format!(
            "{redis}\n[log]\naccess = 'access.log'\nformat = 'json'\n[limits.a]\n{limit}
             [[routes]]\nupstream = '{upstream}'\nlimits = ['a']
             [[routes]]\npath = '/usage'\nusage = true\nlimits = ['a']\n{more}"
        )))
        .await;
        if !redis.is_empty() {
            gateway.wait_for_log("limits are shared").await;
        }
        gateway
    }
}

/// Declares a test twice, for a limit in memory and for one in Redis.
macro_rules! in_both_stores {
    ($($name:ident),* $(,)?) => {
        mod in_memory {
            $(#[tokio::test]
            async fn $name() {
                super::$name(super::Store::Memory).await;
            })*
        }
        mod in_redis {
            $(#[tokio::test]
            #[ignore = "needs redis-server"]
            async fn $name() {
                super::$name(super::Store::redis().await).await;
            })*
        }
    };
}
use in_both_stores;

async fn used(gateway: &Gateway) -> u64 {
    gateway.get("/usage").await.json()["limits"][0]["used"].as_u64().unwrap()
}

async fn wait_for_used(gateway: &Gateway, units: u64) {
    eventually(&format!("{units} are used"), async || used(gateway).await == units).await;
}

/// The limit `a`, as the admin API has it.
async fn limit(gateway: &Gateway) -> Value {
    gateway.ask("GET", "limits").await["limits"][0].take()
}

/// The first line of the access log that has units.
async fn logged_with_units(gateway: &Gateway) -> Value {
    let line = || {
        let log = std::fs::read_to_string(gateway.folder.path("access.log")).unwrap_or_default();
        serde_json::from_str(log.lines().find(|line| line.contains("\"units\""))?).ok()
    };
    eventually("the units are logged", async || line().is_some()).await;
    line().unwrap()
}
