//! What the tests share: the gateway as a process, an API to put behind it, and a client.

mod api;
mod client;
mod process;

use std::time::Duration;

pub use api::*;
pub use client::*;
pub use process::*;

/// Far longer than anything should take. It only keeps a broken test from hanging.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub async fn in_time<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it took too long")
}

/// Asks again and again until `holds` says yes.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let asking = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, asking).await.unwrap_or_else(|_| panic!("never: {what}"));
}
