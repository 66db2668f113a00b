//! Clients and upstreams that a test steers step by step.

pub mod grpc;
pub mod http2;
pub mod pki;
mod upstreams;
pub mod websocket;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use crate::support::*;
pub use upstreams::*;

pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
pub const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
/// Lets one request through.
pub const ONCE: &str = "limits.once = { rate = '1/h' }\nroute_defaults.limits = ['once']";

/// One route to these servers. One worker makes for one pool, and `settings` are dotted keys.
pub fn config(servers: &[&str], settings: &str) -> String {
    format!(
        "server.workers = 1\nupstreams.api.servers = {servers:?}\n{settings}\n\
         [[routes]]\npath = '/'\nupstream = 'api'\n"
    )
}

pub async fn front(server: &str, settings: &str) -> Gateway {
    Gateway::start(&config(&[server], settings)).await
}

pub async fn pause(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

pub fn program(name: &str) -> PathBuf {
    let tools = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/bin");
    let path = format!("{}:/usr/sbin:{tools}", std::env::var("PATH").unwrap());
    let mut places = std::env::split_paths(&path).map(|folder| folder.join(name));
    places.find(|place| place.is_file()).unwrap_or_else(|| panic!("{name} is not installed"))
}

/// Runs an outside program to its end, in the folder.
pub async fn run(folder: &Folder, name: &str, arguments: &[&str]) -> Output {
    let mut command = Command::new(program(name));
    command.args(arguments).current_dir(folder.path("")).kill_on_drop(true);
    tokio::time::timeout(4 * PATIENCE, command.output()).await.unwrap().unwrap()
}

/// Starts an outside server in the folder, and returns once it listens.
pub async fn serve(folder: &Folder, name: &str, arguments: &[&str], address: SocketAddr) -> Child {
    let mut command = Command::new(program(name));
    command.args(arguments).current_dir(folder.path("")).env_clear();
    command.env("HOME", folder.path("")).stdin(Stdio::null()).kill_on_drop(true);
    let log = std::fs::File::create(folder.path("log")).unwrap();
    let mut child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
    eventually(&format!("{name} listens"), async || {
        let log = || std::fs::read_to_string(folder.path("log")).unwrap();
        assert!(child.try_wait().unwrap().is_none(), "{name} has ended:\n{}", log());
        TcpStream::connect(address).await.is_ok()
    })
    .await;
    child
}

pub trait Steps {
    /// Reads up to and including `end`.
    async fn until(&mut self, end: &str) -> String;

    async fn request_head(&mut self) -> String {
        self.until("\r\n\r\n").await
    }

    /// Reads and drops so many bytes.
    async fn skip(&mut self, count: u64);

    /// Ends the connection with a reset.
    fn reset(self);
}

impl Steps for Wire {
    async fn until(&mut self, end: &str) -> String {
        let (mut bytes, last) = (Vec::new(), *end.as_bytes().last().unwrap());
        while !bytes.ends_with(end.as_bytes()) {
            let count = in_time(self.0.read_until(last, &mut bytes)).await.unwrap();
            assert!(count > 0, "no {end:?} in {:?}", String::from_utf8_lossy(&bytes));
        }
        String::from_utf8_lossy(&bytes).into()
    }

    async fn skip(&mut self, mut count: u64) {
        let mut scrap = vec![0; 256 * 1024];
        while count > 0 {
            let room = count.min(scrap.len() as u64) as usize;
            count -= in_time(self.0.read_exact(&mut scrap[..room])).await.unwrap() as u64;
        }
    }

    fn reset(self) {
        socket2::SockRef::from(self.0.get_ref()).set_linger(Some(Duration::ZERO)).unwrap();
    }
}
