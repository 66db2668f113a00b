//! Real Redis servers on free loopback ports.

use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use redis::FromRedisValue;
use rustix::process::{Pid, kill_process};

use crate::support::*;

/// Below the range that the system hands out for port 0, so no other test takes one in between.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let start = 12_000 + (std::process::id() % 100) as u16 * 200;
    let mut ports = std::iter::repeat_with(|| start + TAKEN.fetch_add(1, Relaxed));
    ports.find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub struct Redis {
    process: Option<Child>,
    pub folder: Folder,
    pub port: u16,
    is_sentinel: bool,
}

impl Redis {
    /// Not yet started. `{spare}` in the settings stands for a second free port.
    pub fn new(settings: &str) -> Self {
        let (folder, port) = (Folder::new(), free_port());
        let settings = settings.replace("{spare}", &free_port().to_string());
        let is_sentinel = settings.starts_with("sentinel");
        let saving = if is_sentinel { "" } else { "save \"\"\nrepl-diskless-sync-delay 0" };
        folder.write("redis.conf", format!("bind 127.0.0.1\nport {port}\n{saving}\n{settings}\n"));
        Self { process: None, folder, port, is_sentinel }
    }

    pub async fn start(settings: &str) -> Self {
        let mut redis = Self::new(settings);
        redis.launch().await;
        redis
    }

    pub async fn launch(&mut self) {
        let mut command =
            Command::new(if self.is_sentinel { "redis-sentinel" } else { "redis-server" });
        command.arg(self.folder.path("redis.conf")).current_dir(self.folder.path(""));
        self.process = Some(command.stdout(Stdio::null()).spawn().unwrap());
        let listens = async || std::net::TcpStream::connect(("127.0.0.1", self.port)).is_ok();
        eventually("Redis listens", listens).await;
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.process.as_ref().unwrap()), signal).unwrap();
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// The line of a gateway's file that names it.
    pub fn setting(&self) -> String {
        format!("url = '{}'", self.url())
    }

    pub fn ask<T: FromRedisValue>(&self, command: &str) -> T {
        let ask = || {
            let mut connection = redis::Client::open(self.url())?.get_connection()?;
            redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query(&mut connection)
        };
        // A sentinel closes every client of a server whose role it changes.
        ask().or_else(|error| if error.is_io_error() { ask() } else { Err(error) }).unwrap()
    }

    pub fn keys(&self, limit: &str) -> Vec<String> {
        self.ask(&format!("KEYS sluicegate:v1:{limit}:*"))
    }

    pub fn script_calls(&self) -> u64 {
        let statistics: String = self.ask("INFO commandstats");
        let calls = statistics.split_once("cmdstat_evalsha:calls=").unwrap().1;
        calls.split(',').next().unwrap().parse().unwrap()
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Three primaries, and the line of a gateway's file that names one of them.
pub async fn cluster() -> (Vec<Redis>, String) {
    let mut nodes: Vec<Redis> = Vec::new();
    for slots in ["0 5460", "5461 10922", "10923 16383"] {
        let node = Redis::start("cluster-enabled yes\ncluster-port {spare}").await;
        node.ask::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
        for other in &nodes {
            let (_, bus): (String, u16) = other.ask("CONFIG GET cluster-port");
            node.ask::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.port));
        }
        nodes.push(node);
    }
    let is_formed = |node: &Redis| node.ask::<String>("CLUSTER INFO").contains("cluster_state:ok");
    eventually("the cluster forms", async || nodes.iter().all(is_formed)).await;
    let setting = format!("cluster = ['{}']", nodes[0].url());
    (nodes, setting)
}

/// A primary, its replica and a sentinel, and the lines of a gateway's file that name them.
pub async fn watched_pair() -> ([Redis; 3], String) {
    let primary = Redis::start("").await;
    let replica = Redis::start(&format!("replicaof 127.0.0.1 {}", primary.port)).await;
    let is_in_step =
        async || replica.ask::<String>("INFO replication").contains("master_link_status:up");
    eventually("the replica is in step", is_in_step).await;
    let watching = format!(
        "sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 2000",
        primary.port
    );
    let sentinel = Redis::start(&watching).await;
    let knows_replica = async || {
        let replicas: Vec<Vec<String>> = sentinel.ask("SENTINEL REPLICAS main");
        replicas.concat().windows(2).any(|pair| pair == ["master-link-status", "ok"])
    };
    eventually("the sentinel knows the replica", knows_replica).await;
    let setting = format!(
        "sentinels = ['redis://127.0.0.1:{}', '{}']\nmaster = 'main'",
        free_port(),
        sentinel.url()
    );
    ([primary, replica, sentinel], setting)
}
