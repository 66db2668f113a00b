//! Clients that keep sending, never retry, and fail the test if a request is lost.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::proxy::kit::http2::{self, Client, request};
use crate::support::*;

/// Each `X-Key` is sent so many times, by whichever clients come next.
pub const SENDS_PER_KEY: usize = 16;
const MAX_REQUESTS: usize = 2_000_000;

#[derive(Default)]
struct Shared {
    is_over: AtomicBool,
    sent: AtomicUsize,
    /// The statuses that each key got.
    answers: Mutex<HashMap<usize, Vec<u16>>>,
}

impl Shared {
    fn next_key(&self) -> Option<usize> {
        let number = (!self.is_over.load(Relaxed)).then(|| self.sent.fetch_add(1, Relaxed))?;
        (number < MAX_REQUESTS).then_some(number / SENDS_PER_KEY)
    }

    fn note(&self, key: usize, status: u16) {
        self.answers.lock().entry(key).or_default().push(status);
    }
}

#[derive(Default)]
pub struct Load {
    shared: Arc<Shared>,
    clients: JoinSet<()>,
}

/// The path tells the keys apart in turn, so that each can have its own limit.
fn target(key: usize) -> String {
    format!("/{}", key % 5)
}

impl Load {
    /// Two that connect for each request, and two that keep a connection for as long as they may.
    pub fn add_http1(&mut self, address: SocketAddr) {
        for keeps in [false, false, true, true] {
            let shared = self.shared.clone();
            self.clients.spawn(async move {
                let mut kept = None;
                while let Some(key) = shared.next_key() {
                    let mut wire = match kept.take() {
                        Some(wire) => wire,
                        None => Wire::connect(address).await,
                    };
                    let call = Call::new(address, "POST", &target(key)).header("X-Key", key);
                    wire.send(call.header("X-Api-Key", "acme").body("x").text()).await;
                    let answer = wire.answer().await;
                    shared.note(key, answer.status);
                    kept = (keeps && !answer.headers.contains_key("connection")).then_some(wire);
                }
            });
        }
    }

    /// It sends again only what a GOAWAY kept it from sending.
    pub fn add_http2(&mut self, address: SocketAddr) {
        let shared = self.shared.clone();
        self.clients.spawn(async move {
            let mut client = Client::connect(address).await;
            while let Some(key) = shared.next_key() {
                let head = || {
                    request("GET", &target(key)).header("x-key", key).header("x-api-key", "acme")
                };
                let status = loop {
                    if let Some(response) = client.try_begin(head()).await {
                        match http2::answer(response).await {
                            Ok(answer) => break answer.status,
                            Err(error) => assert!(error.is_go_away(), "{error}"),
                        }
                    }
                    client = Client::connect(address).await;
                };
                shared.note(key, status);
            }
        });
    }

    /// Asks for something else, which must always succeed.
    pub fn add_probe(&mut self, call: Call) {
        let shared = self.shared.clone();
        self.clients.spawn(async move {
            while !shared.is_over.load(Relaxed) {
                assert_eq!(call.status().await, 200);
            }
        });
    }

    pub async fn wait_for(&mut self, more: usize) {
        let goal = self.shared.sent.load(Relaxed) + more;
        eventually("the load goes on", async || {
            assert!(self.clients.try_join_next().is_none(), "a client has failed");
            self.shared.sent.load(Relaxed) >= goal
        })
        .await;
    }

    /// Checks that each key got exactly its `allowance`, and gives how many were served and refused.
    pub async fn end(self, allowance: usize) -> (u64, u64) {
        self.shared.is_over.store(true, Relaxed);
        self.clients.join_all().await;
        let (mut served, mut refused) = (0, 0);
        for (key, statuses) in &*self.shared.answers.lock() {
            let count = |wanted| statuses.iter().filter(|status| **status == wanted).count();
            let due = allowance.min(statuses.len());
            assert_eq!((count(200), count(429)), (due, statuses.len() - due), "{key} {statuses:?}");
            (served, refused) = (served + count(200) as u64, refused + count(429) as u64);
        }
        println!("{served} served, {refused} refused");
        (served, refused)
    }
}
