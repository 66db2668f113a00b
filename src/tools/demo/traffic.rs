//! Made-up clients for the dashboard to show: some 25 requests a second, and never above 100.

use std::f64::consts::TAU;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(10);
const LARGEST_ANSWER: u64 = 64 * 1024;

struct Client {
    /// From the ranges that are set aside for documentation.
    address: &'static str,
    path: &'static str,
    api_key: Option<&'static str>,
    at_once: usize,
    /// The mean pause, in seconds.
    pause: f64,
    /// The share by which its pace rises and falls.
    swing: f64,
}

impl Client {
    const fn new(address: &'static str, path: &'static str, pause: f64) -> Self {
        Self { address, path, api_key: None, at_once: 1, pause, swing: 0.3 }
    }

    const fn with_key(address: &'static str, key: &'static str, pause: f64) -> Self {
        Self { api_key: Some(key), ..Self::new(address, "/v1/items", pause) }
    }
}

static CLIENTS: [Client; 18] = [
    // Polite customers and visitors.
    Client::with_key("192.0.2.10", "acme-live-4f9c27d1e8", 0.7),
    Client::with_key("192.0.2.10", "acme2-live-b05e61aa93", 0.8),
    Client::with_key("192.0.2.24", "birch-live-77d0c3b942", 0.7),
    Client::with_key("192.0.2.57", "cobalt-live-19ae5f60c7", 0.8),
    Client::with_key("192.0.2.81", "delta-live-c8613b7e05", 0.9),
    Client::with_key("198.51.100.14", "ember-live-5a2f98d4b6", 0.7),
    Client::with_key("198.51.100.32", "fjord-live-e47b0c1d38", 1.0),
    Client::with_key("2001:db8:4:1::9", "grove-live-93c5d2a7f0", 0.8),
    Client::new("192.0.2.130", "/", 4.0),
    Client::new("198.51.100.201", "/pricing", 5.0),
    Client::new("2001:db8:7:2::41", "/docs", 6.0),
    Client::new("192.0.2.130", "/signup", 45.0),
    // A customer who has outgrown the allowance, and a scraper that comes in waves.
    Client::with_key("198.51.100.77", "harbor-live-0d84e6f2b1", 0.25),
    Client { swing: 0.9, ..Client::new("203.0.113.66", "/catalog", 0.2) },
    // Batches, which wait in a queue.
    Client { at_once: 4, ..Client::new("192.0.2.24", "/search", 0.7) },
    Client { at_once: 3, ..Client::new("198.51.100.14", "/search", 1.5) },
    // One guesses passwords, and one signs up until it is banned.
    Client::new("203.0.113.190", "/login", 2.0),
    Client::new("203.0.113.9", "/signup", 0.8),
];

/// Calls the demo's own listener from a thread of its own, until the process ends.
pub(crate) fn start(mut listener: SocketAddr) -> io::Result<()> {
    if listener.ip().is_unspecified() {
        listener.set_ip(loopback_for(listener));
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let playing = async move {
        JoinSet::from_iter(CLIENTS.iter().map(|client| play(client, listener))).join_all().await
    };
    std::thread::Builder::new().name("sample".into()).spawn(move || runtime.block_on(playing))?;
    Ok(())
}

fn loopback_for(listener: SocketAddr) -> IpAddr {
    if listener.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}

/// A client waits for its answers, so a slow gateway gets less traffic and nothing piles up.
async fn play(client: &Client, listener: SocketAddr) {
    let Client { address, path, api_key, at_once, pause, swing } = *client;
    let method = if ["/login", "/signup"].contains(&path) { "POST" } else { "GET" };
    let key = api_key.map(|key| format!("X-Api-Key: {key}\r\n")).unwrap_or_default();
    let request = format!(
        "{method} {path} HTTP/1.1\r\nHost: {listener}\r\nX-Sample-Client: {address}\r\n\
         {key}Content-Length: 0\r\nConnection: close\r\n\r\n"
    );
    let (began, wavelength) = (Instant::now(), 45.0 + 25.0 * fastrand::f64());
    loop {
        let pace = 1.0 + swing * (TAU * began.elapsed().as_secs_f64() / wavelength).sin();
        sleep(Duration::from_secs_f64(pause * (0.8 + 0.4 * fastrand::f64()) / pace)).await;
        let calls = (0..at_once).map(|_| timeout(PATIENCE, call(listener, request.clone())));
        JoinSet::from_iter(calls).join_all().await;
    }
}

async fn call(listener: SocketAddr, request: String) -> io::Result<u64> {
    let socket = if listener.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // The gateway believes `X-Sample-Client` only from loopback.
    socket.bind((loopback_for(listener), 0).into())?;
    let mut stream = socket.connect(listener).await?;
    stream.write_all(request.as_bytes()).await?;
    tokio::io::copy(&mut stream.take(LARGEST_ANSWER), &mut tokio::io::sink()).await
}
