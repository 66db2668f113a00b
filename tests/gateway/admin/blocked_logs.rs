//! No log can hold up or kill the gateway.

use std::io::{BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, kill_process, prlimit};

use super::*;

/// A process whose standard error is read only when the test says so.
struct Unread {
    child: Child,
    log: Option<BufReader<PipeReader>>,
}

impl Unread {
    fn spawn(mut command: Command) -> Self {
        let (log, input) = std::io::pipe().unwrap();
        Self { child: command.stderr(input).spawn().unwrap(), log: Some(BufReader::new(log)) }
    }

    /// What follows `text` in the next line that has it.
    async fn read_past(&mut self, text: &'static str) -> String {
        let mut log = self.log.take().unwrap();
        let reading = tokio::task::spawn_blocking(move || {
            let mut lines = (&mut log).lines().map(Result::unwrap);
            (lines.find_map(|line| Some(line.split_once(text)?.1.to_owned())).expect(text), log)
        });
        let (rest, log) = in_time(reading).await.unwrap();
        self.log = Some(log);
        rest
    }

    async fn exit_code(&mut self) -> Option<i32> {
        eventually("it exits", async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap().code()
    }

    async fn stop(&mut self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        assert_eq!(self.exit_code().await, Some(0));
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

struct Serving {
    process: Unread,
    folder: Folder,
    admin: SocketAddr,
    address: SocketAddr,
}

fn with_state() -> String {
    limited("rate = '2/h'", "").replace("workers = 2", "workers = 2, state_file = 'state'")
}

impl Serving {
    async fn start() -> Self {
        let folder = Folder::with_config(&with_state());
        let mut process = Unread::spawn(folder.command(&["run"]));
        let admin = process.read_past("admin listening on http://").await.parse().unwrap();
        let address = process.read_past("INFO listening on http://").await.parse().unwrap();
        process.read_past("INFO ready").await;
        Self { process, folder, admin, address }
    }

    fn admin(&self, method: &str, target: &str) -> Call {
        Call::new(self.admin, method, target).header("Host", self.admin)
    }

    async fn dropped(&self) -> u64 {
        Metrics(self.admin("GET", "/metrics").await.body).count("main_log_dropped_lines_total")
    }

    /// Each reload logs about 300 KB of mistakes, so a few are enough.
    async fn log_until_lines_are_dropped(&self) {
        self.folder.write_config(&String::from_iter((0..1000).map(|n| format!("x{n} = 1\n"))));
        eventually("lines are dropped", async || {
            assert_eq!(self.admin("POST", "/api/v1/reload").status().await, 422);
            self.dropped().await > 0
        })
        .await;
    }
}

fn full_pipe() -> (PipeReader, PipeWriter) {
    let (output, mut input) = std::io::pipe().unwrap();
    input.write_all(&vec![b'\n'; 16 * rustix::param::page_size()]).unwrap();
    (output, input)
}

#[tokio::test]
async fn with_standard_error_full_or_closed_it_serves_saves_and_stops() {
    for is_closed in [false, true] {
        let mut serving = Serving::start().await;
        serving.process.log.take_if(|_| is_closed);
        serving.log_until_lines_are_dropped().await;
        let state = || std::fs::read(serving.folder.path("state")).unwrap().len();
        let (empty, call) = (state(), Call::new(serving.address, "GET", "/"));
        assert_eq!(call.status().await, 200);
        assert_eq!(serving.admin("GET", "/readyz").status().await, 200);
        eventually("the state is saved", async || state() > empty).await;
        assert_eq!(call.status().await, 200);
        serving.process.stop().await;
        serving.folder.write_config(&with_state());
        assert_eq!(Gateway::start_in(&serving.folder).await.get("/").status().await, 429);
    }
}

#[tokio::test]
async fn the_main_log_says_what_it_lost_once_it_is_read_again() {
    let mut serving = Serving::start().await;
    serving.log_until_lines_are_dropped().await;
    let dropped = serving.dropped().await;
    kill_process(Pid::from_child(&serving.process.child), Signal::TERM).unwrap();
    let told = serving.process.read_past("ERROR the main log has dropped ").await;
    assert!(told.split(' ').next().unwrap().parse::<u64>().unwrap() >= dropped, "{told}");
    assert_eq!(serving.process.exit_code().await, Some(0));
}

#[tokio::test]
async fn a_failed_start_ends_though_nobody_reads_why() {
    let (folder, (_output, input)) = (Folder::with_config("a mistake"), full_pipe());
    let child = folder.command(&["run"]).stderr(input).spawn().unwrap();
    assert_eq!(Unread { child, log: None }.exit_code().await, Some(1));
}

#[tokio::test]
async fn the_demo_serves_though_nobody_reads_its_suggestions() {
    let (folder, (_output, input)) = (Folder::new(), full_pipe());
    let any = "127.0.0.1:0";
    let mut command = folder.command(&["demo", "--listen", any, "--listen-tls", any]);
    command.stdout(Stdio::from(input));
    let mut demo = Unread::spawn(command);
    let address = demo.read_past("INFO listening on http://").await.parse().unwrap();
    assert_eq!(Call::new(address, "GET", "/").status().await, 200);
    demo.stop().await;
}

#[tokio::test]
async fn past_the_limit_on_file_sizes_writes_fail_and_serving_goes_on() {
    let mut gateway = Gateway::start(&(with_state() + "[log]\naccess = 'access.log'")).await;
    let allow = |current| {
        let limit = Rlimit { current, ..getrlimit(Resource::Fsize) };
        prlimit(Pid::from_raw(gateway.pid() as i32), Resource::Fsize, limit).unwrap();
    };
    allow(Some(10));
    assert_eq!(gateway.get("/").status().await, 200);
    gateway.wait_for_log("the access log has dropped 1 lines").await;
    gateway.wait_for_log("cannot save").await;
    assert_eq!(gateway.metrics().await.count("access_log_dropped_lines_total"), 1);

    allow(getrlimit(Resource::Fsize).current);
    assert_eq!(gateway.get("/after").status().await, 200);
    gateway.stop().await;
    let log = std::fs::read_to_string(gateway.folder.path("access.log")).unwrap();
    let after: Value = serde_json::from_str(log.lines().nth(1).unwrap()).unwrap();
    assert_eq!(after["path"], "/after");
}

async fn with_unread_pipe_as_access_log() -> Gateway {
    let folder = Folder::with_config(&config(&format!("[log]\naccess = 'pipe'\n{NEEDS_NOTHING}")));
    assert!(Command::new("mkfifo").arg(folder.path("pipe")).status().unwrap().success());
    let gateway = Gateway::start_in(&folder).await;
    assert_eq!(gateway.get(&"/x".repeat(1000)).statuses(100).await, [200; 100]);
    gateway
}

#[tokio::test]
async fn it_stops_though_nobody_opens_the_access_log() {
    let mut gateway = with_unread_pipe_as_access_log().await;
    gateway.stop().await;
    assert!(gateway.log().contains("its last lines are lost"));
}

#[tokio::test]
async fn a_reload_leaves_an_access_log_that_hangs() {
    let gateway = with_unread_pipe_as_access_log().await;
    assert!(gateway.reload(&config(&format!("[log]\naccess = 'file'\n{NEEDS_NOTHING}"))).await);
    assert_eq!(gateway.get("/after").status().await, 200);
    let file = || std::fs::read_to_string(gateway.folder.path("file")).unwrap();
    eventually("the new file is written", async || file().contains("/after")).await;
}
