//! Limits that several gateways share through a real Redis.

mod access;
mod debts;
mod faults;
mod features;
pub mod relay;
pub mod servers;
mod shares;
mod sharing;
mod starting;

use crate::support::*;
use relay::Relay;
use servers::Redis;

/// What the manual says that an ACL user needs.
pub const COMMANDS: &str =
    "+evalsha +script|load +time +hmget +hget +hgetall +hset +hdel +del +pexpire";
const USAGE: &str = "[[routes]]\npath = '/usage'\nusage = true\nlimits = ['a']";
/// Each with room for 30 at once under a rate of 30.
const ALGORITHMS: [&str; 5] = [
    "algorithm = 'token_bucket'",
    "algorithm = 'leaky_bucket'\nburst = 30\nqueue = 0",
    "algorithm = 'fixed_window'",
    "algorithm = 'sliding_log'",
    "algorithm = 'sliding_counter'",
];

/// The route `/` under the limit `a`, with `more` at the end. The long timeout keeps a busy
/// machine from looking like a fault.
fn config(api: &Api, redis: &str, limit: &str, more: &str) -> String {
    let timeout = if redis.contains("timeout") { "" } else { "timeout = '10s'" };
    format!(
        "server = {{ workers = 2, trusted_proxies = ['127.0.0.1'] }}\nroute_defaults.upstream = '{}'
         [redis]\n{redis}\n{timeout}\n[limits.a]\n{limit}\n[[routes]]\nlimits = ['a']\n{more}",
        api.url
    )
}

async fn gateways<const N: usize>(config: &str) -> [Gateway; N] {
    let mut started = Vec::new();
    for _ in 0..N {
        let gateway = Gateway::start(config).await;
        gateway.wait_for_log("limits are shared").await;
        started.push(gateway);
    }
    started.try_into().ok().unwrap()
}

async fn wait_until_up(gateway: &Gateway, times: usize) {
    eventually("Redis is up", async || gateway.log().matches("limits are shared").count() >= times)
        .await;
}

/// As `/usage` has it, unless its figures are partial.
async fn used(gateway: &Gateway) -> Option<u64> {
    let usage = gateway.get("/usage").await.json();
    usage["limits"][0]["used"].as_u64().filter(|_| usage["partial"].is_null())
}

/// Two gateways on one server.
async fn pair(limit: &str, more: &str) -> ([Gateway; 2], Api, Redis) {
    let (api, redis) = (Api::start().await, Redis::start("").await);
    (gateways(&config(&api, &redis.setting(), limit, more)).await, api, redis)
}

/// How many get a 200, of `each` sent at once to every gateway.
async fn passes(gateways: &[Gateway], target: &str, each: usize) -> usize {
    let sending =
        gateways.iter().map(async |gateway| gateway.get(target).passes_at_once(each).await);
    futures_util::future::join_all(sending).await.into_iter().sum()
}
