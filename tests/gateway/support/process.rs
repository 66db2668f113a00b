//! The gateway as a child process, in a folder of its own.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use super::{Call, eventually};

pub const BINARY: &str = env!("CARGO_BIN_EXE_sluicegate");
/// Port 0 lets tests run side by side. The log says which port it became.
pub const LISTENER: &str = "[[listeners]]\naddress = \"127.0.0.1:0\"\n";

#[derive(Clone)]
pub struct Folder(Arc<TempDir>);

pub struct Finished {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Self {
        Self(Arc::new(TempDir::new().unwrap()))
    }

    /// With this as its `gateway.toml`, and a plain listener if the text names none.
    pub fn with_config(text: &str) -> Self {
        let folder = Self::new();
        folder.write_config(text);
        folder
    }

    pub fn write_config(&self, text: &str) {
        let listener = if text.contains("listeners") { "" } else { LISTENER };
        self.write("gateway.toml", format!("{text}\n{listener}"));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command.args(arguments).current_dir(self.0.path()).stdin(Stdio::null());
        command.env("XDG_STATE_HOME", self.path("state-home"));
        command.env_remove("STATE_DIRECTORY").env_remove("KUBERNETES_SERVICE_HOST");
        // Or freed memory stays resident for a while, and a test's figures vary by over 10 MB.
        command.env("MIMALLOC_PURGE_DELAY", "0");
        command
    }

    /// Serves with the system's clock moved, as by `+30s`.
    pub fn run_at(&self, offset: &str) -> Command {
        let library =
            Command::new("faketime").args(["-m", "now", "printenv", "LD_PRELOAD"]).output();
        let mut command = self.command(&["run"]);
        command.env("LD_PRELOAD", String::from_utf8(library.unwrap().stdout).unwrap().trim());
        command.env("FAKETIME", offset).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        command
    }

    /// Runs a command that ends by itself.
    pub fn run(&self, arguments: &[&str]) -> Finished {
        let output = self.command(arguments).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let code = output.status.code().unwrap();
        Finished { code, stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

pub struct Gateway {
    child: Child,
    log: Arc<Mutex<String>>,
    pub folder: Folder,
    /// The first TCP listener.
    pub address: SocketAddr,
}

impl Gateway {
    pub async fn start(config: &str) -> Self {
        Self::start_in(&Folder::with_config(config)).await
    }

    pub async fn start_in(folder: &Folder) -> Self {
        Self::spawn(folder, folder.command(&["run"])).await
    }

    /// Returns once it is ready.
    pub async fn spawn(folder: &Folder, mut command: Command) -> Self {
        let (output, input) = std::io::pipe().unwrap();
        let child = command.stdout(input.try_clone().unwrap()).stderr(input).spawn().unwrap();
        drop(command);
        let log = Arc::new(Mutex::new(String::new()));
        let kept = log.clone();
        std::thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                kept.lock().extend([&line, "\n"]);
            }
            kept.lock().push_str(END_OF_LOG);
        });
        let address = ([0, 0, 0, 0], 0).into();
        let mut gateway = Self { child, log, folder: folder.clone(), address };
        let has_settled = |log: String| log.contains("INFO ready") || log.contains(END_OF_LOG);
        eventually("the gateway starts", async || has_settled(gateway.log())).await;
        assert!(gateway.log().contains("INFO listening on "), "it does not listen");
        gateway.address = gateway.addresses().first().copied().unwrap_or(address);
        gateway
    }

    /// Standard output and standard error together.
    pub fn log(&self) -> String {
        self.log.lock().clone()
    }

    pub async fn wait_for_log(&self, text: &str) {
        eventually(text, async || self.log().contains(text)).await;
    }

    /// Every TCP address that it has listened on, in order.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        let log = self.log();
        let urls = log.lines().filter_map(|line| line.split_once("INFO listening on "));
        let addresses = urls.map(|(_, url)| url.split_once("://").unwrap().1);
        addresses.filter(|it| !it.starts_with("unix:")).map(|it| it.parse().unwrap()).collect()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Writes the file, sends SIGHUP, and says whether the file was taken.
    pub async fn reload(&self, config: &str) -> bool {
        let count = |text| self.log().matches(text).count();
        let counts = || (count("INFO reloaded"), count("not reloaded"));
        let before = counts();
        self.folder.write_config(config);
        self.signal(Signal::HUP);
        eventually("the reload ends", async || counts() != before).await;
        counts().0 > before.0
    }

    pub async fn exit_status(&mut self) -> ExitStatus {
        self.wait_for_log(END_OF_LOG).await;
        self.child.wait().unwrap()
    }

    pub async fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.exit_status().await.success());
    }

    /// Resident bytes, without the program's file, of which the system maps as much as it likes.
    pub fn memory(&self) -> u64 {
        status_bytes(self.pid(), "RssAnon:")
    }

    pub fn get(&self, target: &str) -> Call {
        Call::new(self.address, "GET", target)
    }

    pub fn post(&self, target: &str, body: &str) -> Call {
        Call::new(self.address, "POST", target).body(body)
    }
}

/// The most that [`Gateway::memory`] has been.
pub fn peak_memory(process: u32) -> u64 {
    status_bytes(process, "VmHWM:").saturating_sub(status_bytes(process, "RssFile:"))
}

fn status_bytes(process: u32, name: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
}

const END_OF_LOG: &str = "(end of log)";

impl Drop for Gateway {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            eprintln!("the gateway's log:\n{}", self.log());
        } else {
            assert!(!self.log().contains("panicked"), "{}", self.log());
        }
    }
}
