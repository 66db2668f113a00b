//! The processes of an upgrade: failures, signals and supervisors.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, geteuid, kill_process, test_kill_process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::load::Load;
use crate::admin::config;
use crate::proxy::kit::program;
use crate::support::*;

const ANSWERING: &str = "[[routes]]\nrespond = { body = 'first' }\n";
/// With these a script says what a new process with no limits would.
const SAY_READY: &str = r"printf '\3\0\0\0\0\0\0\0\1\0\0' >&0";
const SAY_LOADED: &str = r"printf '\1\0\0\0\0\0\0\0\2' >&0";

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

fn install(folder: &Folder, binary: impl AsRef<Path>) {
    fs::remove_file(folder.path("current")).ok();
    symlink(binary, folder.path("current")).unwrap();
}

/// Installs a shell script as the gateway.
fn install_script(folder: &Folder, script: &str) {
    // A file that this process had open for writing could still be so in another test's child.
    folder.write("text", format!("#!/bin/sh\n{script}\n"));
    let copy = Command::new("cp").arg(folder.path("text")).arg(folder.path("script")).status();
    assert!(copy.unwrap().success());
    fs::set_permissions(folder.path("script"), Permissions::from_mode(0o755)).unwrap();
    install(folder, "script");
}

async fn start_by_link(text: &str) -> Gateway {
    let folder = Folder::with_config(text);
    install(&folder, BINARY);
    let mut command = Command::new(folder.path("current"));
    command.current_dir(folder.path("")).stdin(Stdio::null());
    Gateway::spawn(&folder, command).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_new_process_that_fails_at_any_step_leaves_the_old_one_serving() {
    let limit = "limits = 'a'\n[limits.a]\nrate = '5/day'\nkey = 'header:X-Key'";
    let text =
        config(&format!("{ANSWERING}{limit}")).replace("workers = 2", "state_file = 'state'");
    let mut gateway = start_by_link(&text).await;
    let (folder, mut load) = (gateway.folder.clone(), Load::default());
    load.add_http1(gateway.address);
    load.add_probe(gateway.admin("GET", "/readyz"));
    let mut fails = async |why: &str| {
        let Finished { code, stderr, .. } = gateway.try_upgrade().await;
        assert!(code == 1 && stderr.contains(why), "{why}: {stderr}");
        load.wait_for(100).await;
    };

    folder.write_config(&text.replace("limits = 'a'", "limits = 'b'"));
    fails("no limit is named `b`").await;
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    folder.write_config(&format!("listeners.address = '{address}'\n{text}"));
    fails("cannot listen on").await;
    folder.write_config(&text);
    install(&folder, "absent");
    fails("cannot run").await;
    install_script(&folder, "exit 3");
    fails("ended with exit status: 3").await;
    install_script(&folder, &format!("SLUICEGATE_UPGRADE=0 exec {BINARY}"));
    fails("ended with exit status: 1").await;
    gateway.wait_for_log("needs a restart").await;
    install_script(&folder, r"printf '\5\0\0\0\0\0\0\0\0\3\33[H' >&0; exec cat >/dev/null");
    fails(r"\u{1b}[H").await;
    // It says that it is ready, with no limits, and so the old one pauses. Then it never answers.
    install_script(&folder, &format!("{SAY_READY}; exec cat >/dev/null"));
    fails("did not answer in time").await;

    load.end(5).await;
    let last = gateway.get("/").header("X-Key", "last");
    assert_eq!(last.statuses(5).await, [200; 5]);
    gateway.stop().await;
    let again = Gateway::start_in(&folder).await;
    assert_eq!(again.get("/").header("X-Key", "last").await.status, 429);
}

#[tokio::test]
async fn stopping_a_new_process_that_is_slow_to_start_calls_off_only_the_upgrade() {
    let gateway = start_by_link(ANSWERING).await;
    let publisher = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let list = format!("url:http://{}/", publisher.local_addr().unwrap());
    gateway.folder.write_config(&format!("server.trusted_proxies = ['{list}']\n{ANSWERING}"));
    install_script(&gateway.folder, &format!("echo $$ >id; exec {BINARY}"));
    let meanwhile = async {
        let (mut fetch, _) = in_time(publisher.accept()).await.unwrap();
        assert!(fetch.read(&mut [0; 4096]).await.unwrap() > 0);
        let id = fs::read_to_string(gateway.folder.path("id")).unwrap();
        signal(id.trim().parse().unwrap(), Signal::TERM);
        fetch.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 10\r\n\r\n192.0.2.1\n").await.unwrap();
    };
    let (Finished { code, stderr, .. }, ()) = tokio::join!(gateway.try_upgrade(), meanwhile);
    assert!(code == 1 && stderr.contains("it was told to stop"), "{stderr}");
    assert_eq!(gateway.get("/").await.status, 200);
}

#[tokio::test]
async fn a_stop_leaves_no_hung_new_process_with_the_port() {
    let mut gateway = start_by_link(ANSWERING).await;
    install_script(&gateway.folder, "echo $$ >id.new; mv id.new id; exec sleep 60");
    gateway.signal(Signal::USR2);
    let id = gateway.folder.path("id");
    eventually("it runs", async || id.exists()).await;
    gateway.signal(Signal::TERM);
    gateway.wait_for_log("INFO stopped").await;
    let id = Pid::from_raw(fs::read_to_string(id).unwrap().trim().parse().unwrap()).unwrap();
    assert!(test_kill_process(id).is_err());
    assert!(gateway.exit_status().await.success());
}

#[tokio::test]
async fn requests_that_come_on_long_idle_connections_during_the_pause_are_answered() {
    let gateway = start_by_link(&format!("server.workers = 8\n{ANSWERING}")).await;
    let mut wires = Vec::new();
    for _ in 0..32 {
        let mut wire = gateway.get("/").begin().await;
        wire.answer().await;
        wires.push(wire);
    }
    // Longer than a drain keeps an idle connection.
    tokio::time::sleep(Duration::from_millis(5100)).await;
    // The state, which is sent in the pause, starts with a line of its own.
    let script = format!(
        "{SAY_READY}; grep -qa 'sluicegate state'; touch paused
         until [ -e sent ]; do sleep 0.01; done; {SAY_LOADED}; exec cat >/dev/null"
    );
    install_script(&gateway.folder, &script);
    gateway.signal(Signal::USR2);
    eventually("it pauses", async || gateway.folder.path("paused").exists()).await;
    for wire in &mut wires {
        wire.send(gateway.get("/").text()).await;
    }
    gateway.folder.write("sent", "");
    for wire in &mut wires {
        assert_eq!(wire.answer().await.status, 200);
    }
    gateway.wait_for_log("upgraded to").await;
}

#[tokio::test]
async fn a_gateway_that_hangs_holds_up_the_upgrade_of_no_other() {
    let folder = Folder::with_config(ANSWERING);
    let [hung, other] = [Gateway::start_in(&folder).await, Gateway::start_in(&folder).await];
    hung.signal(Signal::STOP);
    let meanwhile = async {
        other.wait_for_drains(1).await;
        hung.signal(Signal::CONT);
    };
    let (finished, ()) = tokio::join!(hung.try_upgrade(), meanwhile);
    assert_eq!(finished.stdout.matches("upgraded to").count(), 2);
}

#[tokio::test]
async fn the_binary_that_is_now_behind_the_path_is_the_one_that_runs() {
    let text = ANSWERING.replace("first", "${RELEASE:-first}");
    let gateway = start_by_link(&text).await;
    install_script(&gateway.folder, &format!("RELEASE=second exec {BINARY}"));
    gateway.upgrade().await;
    assert_eq!(gateway.get("/").await.body, "second");
}

#[tokio::test]
async fn the_first_process_still_takes_every_signal() {
    let file = |body| format!("log.access = 'access.log'\n{}", ANSWERING.replace("first", body));
    let mut gateway = Gateway::start(&file("first")).await;
    for count in 1..=2 {
        gateway.signal(Signal::USR2);
        gateway.wait_for_drains(count).await;
    }
    assert!(gateway.reload(&file("second")).await);
    assert_eq!(gateway.get("/").await.body, "second");
    let log = gateway.folder.path("access.log");
    fs::rename(&log, gateway.folder.path("rotated.log")).unwrap();
    gateway.signal(Signal::USR1);
    eventually("the log is reopened", async || log.exists()).await;
    eventually("the first process lets go of the rotated log", async || {
        let open = fs::read_dir(format!("/proc/{}/fd", gateway.pid())).into_iter().flatten();
        !open.flatten().flat_map(|it| it.path().read_link()).any(|it| it.ends_with("rotated.log"))
    })
    .await;
    gateway.stop().await;
    assert!(TcpStream::connect(gateway.address).await.is_err());
}

#[tokio::test]
async fn a_stop_that_reaches_both_processes_lets_the_requests_of_both_finish() {
    let api = Api::start().await;
    let limit =
        "limits.a = { rate = '2/day', count_statuses = [200] }\nroute_defaults.limits = 'a'";
    let mut gateway = Gateway::start(&format!("{limit}\nroutes.upstream = '{}'", api.url)).await;
    let slow = gateway.get("/").header("X-Hold", 1);
    let old = slow.begin().await;
    api.wait_for(1).await;
    let serving = gateway.upgrade().await;
    let new = slow.begin().await;
    api.wait_for(2).await;
    gateway.signal(Signal::INT);
    signal(serving, Signal::INT);
    eventually("it drains", async || TcpStream::connect(gateway.address).await.is_err()).await;
    api.release();
    for mut wire in [old, new] {
        assert_eq!(wire.answer().await.status, 200);
    }
    assert!(gateway.exit_status().await.success());
    assert_eq!(Gateway::start_in(&gateway.folder).await.get("/").await.status, 429);
}

#[tokio::test]
async fn a_supervisor_learns_of_a_crash_and_its_kill_frees_the_port() {
    let api = Api::start().await;
    let text = format!("server.drain_timeout = '10min'\nroutes.upstream = '{}'", api.url);
    let mut gateway = Gateway::start(&text).await;
    let _slow = gateway.get("/").header("X-Hold", 1).begin().await;
    api.wait_for(1).await;
    signal(gateway.upgrade().await, Signal::KILL);
    assert_eq!(gateway.exit_status().await.code(), Some(1));

    let mut gateway = Gateway::start(&text).await;
    gateway.upgrade().await;
    gateway.signal(Signal::KILL);
    gateway.exit_status().await;
    assert!(gateway.log().contains("INFO stopped"));
}

#[tokio::test]
#[ignore = "needs unshare"]
async fn a_container_outlives_its_upgrades_and_keeps_no_dead_process() {
    let folder = Folder::with_config(ANSWERING);
    let mut command = Command::new(program("unshare"));
    command.args(["--map-root-user", "--pid", "--kill-child", BINARY]).current_dir(folder.path(""));
    let mut gateway = Gateway::spawn(&folder, command).await;
    for _ in 0..3 {
        gateway.upgrade().await;
    }
    let children = |parent: u32| -> Vec<u32> {
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let child = |entry: fs::DirEntry| {
            let status = fs::read_to_string(entry.path().join("status")).ok()?;
            status.contains(&format!("\nPPid:\t{parent}\n")).then_some(())?;
            entry.file_name().to_str()?.parse().ok()
        };
        processes.filter_map(child).collect()
    };
    let first = children(gateway.pid())[0];
    gateway.wait_for_drains(3).await;
    eventually("only one is left", async || children(first).len() == 1).await;
    assert_eq!(gateway.get("/").await.status, 200);
    signal(first, Signal::TERM);
    assert!(gateway.exit_status().await.success());
}

#[tokio::test]
async fn the_command_upgrades_each_gateway_of_its_file_and_no_other() {
    let (folder, other) = (Folder::with_config(ANSWERING), Gateway::start(ANSWERING).await);
    let none = folder.run(&["upgrade"]);
    assert!(none.code == 1 && none.stderr.contains("no gateway runs from"), "{}", none.stderr);
    let gateways = [Gateway::start_in(&folder).await, Gateway::start_in(&folder).await];

    // Only root can run a command as somebody else.
    if geteuid().is_root() {
        let binary = fs::File::open(BINARY).unwrap();
        let mut stranger = Command::new("/proc/self/fd/0");
        stranger.args(["upgrade", "-c"]).arg(folder.path("gateway.toml"));
        let said = stranger.stdin(binary).uid(65534).output().unwrap();
        let refusals =
            String::from_utf8(said.stderr).unwrap().matches("user 0: only root and").count();
        assert_eq!((said.status.code(), refusals), (Some(1), 2));
    }

    assert_eq!(folder.run(&["upgrade"]).stdout.matches("upgraded to").count(), 2);
    for gateway in &gateways {
        gateway.wait_for_drains(1).await;
    }
    assert!(!other.log().contains("upgrading"));
}
