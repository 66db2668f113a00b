//! What the tests share: the gateway as a process, an API to put behind it, and a client.

mod api;
mod client;
mod process;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

pub use api::*;
pub use client::*;
pub use process::*;

/// Far longer than anything should take. It only keeps a broken test from hanging.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// For a program that cannot listen on port 0. On a loopback address of their own, free ports stay free.
pub fn free_addresses<const COUNT: usize>() -> [SocketAddr; COUNT] {
    static NEXT: AtomicU8 = AtomicU8::new(2);
    let [.., high, low] = std::process::id().to_be_bytes();
    let address = Ipv4Addr::new(127, high, low, NEXT.fetch_add(1, Ordering::Relaxed));
    let bound = [(); COUNT].map(|()| TcpListener::bind((address, 0)).unwrap());
    bound.map(|listener| listener.local_addr().unwrap())
}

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
