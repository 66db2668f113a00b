//! What limits do to real requests.

mod charging;
mod clients;
mod consumers;
mod examples;
mod keys;
mod large;
mod logins;
mod methods;
mod numbers;
mod order;
mod plans;
mod queues;
mod state;
mod terms;
mod tokens;

use crate::support::*;

/// Lets a test speak for any address.
const TRUSTING: &str = "server.trusted_proxies = ['127.0.0.1', '10.0.0.0/8']\n";

/// One route to the API, under one limit named `a`. `before` goes at the top of the file.
fn config(api: &Api, before: &str, limit: &str) -> String {
    format!("{before}\n[limits.a]\n{limit}\n[[routes]]\nupstream = '{}'\nlimits = ['a']\n", api.url)
}

async fn limited(before: &str, limit: &str) -> (Gateway, Api) {
    let api = Api::start().await;
    (Gateway::start(&config(&api, before, limit)).await, api)
}

async fn statuses(calls: impl IntoIterator<Item = Call>) -> Vec<u16> {
    let mut statuses = Vec::new();
    for call in calls {
        statuses.push(call.await.status);
    }
    statuses
}

pub fn unix_now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Keeps a test of a day's or a month's window from straddling midnight.
pub async fn clear_of_midnight() {
    let left = 86_400 - unix_now() % 86_400;
    if left < 60 {
        tokio::time::sleep(std::time::Duration::from_secs(left + 1)).await;
    }
}

/// With one slot: `refuser` serves a slow request, and refuses one while `holder` serves the next.
pub async fn assert_told_to_wait_as_long_as_requests_take(
    refuser: &Gateway,
    holder: &Gateway,
    api: &Api,
) {
    let began = std::time::Instant::now();
    let mut slow = refuser.get("/").header("X-Hold", 1).begin().await;
    api.wait_for(1).await;
    tokio::time::sleep(std::time::Duration::from_secs(4)).await;
    api.release();
    assert_eq!(slow.answer().await.status, 200);
    let (took, began) = (began.elapsed().as_secs() + 1, std::time::Instant::now());
    let _next = holder.get("/").header("X-Hold", 1).begin().await;
    api.wait_for(2).await;
    let told = refuser.get("/").await.number("retry-after");
    assert!(told <= took && told + began.elapsed().as_secs() >= 4, "{told} s");
}
