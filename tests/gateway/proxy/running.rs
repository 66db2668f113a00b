//! The gateway as a service: draining, systemd, descriptors and names.

use std::process::{Command, Stdio};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, kill_process, prlimit};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream, UnixDatagram};

use super::kit::http2::{Client, request};
use super::kit::*;
use crate::support::*;

const PATIENT: &str = "server.drain_timeout = '1h'";

/// Starts the gateway as the last argument of another program.
async fn start_under(folder: &Folder, name: &str, arguments: &[&str]) -> Gateway {
    let mut command = Command::new(program(name));
    command.args(arguments).arg(BINARY).current_dir(folder.path("")).stdin(Stdio::null());
    Gateway::spawn(folder, command).await
}

async fn assert_drains(mut gateway: Gateway, pid: u32, script: &Script) {
    let mut idle = gateway.get("/").header("Host", "").begin().await;
    idle.answer().await;
    let mut slow = gateway.get("/").begin().await;
    let mut slow_end = script.reply("").await;
    let mut endless = Wire::connect(gateway.address).await;
    endless.send("GET / HTTP/1.0\r\n\r\n").await;
    let _source = script.reply(CHUNKED).await;
    endless.head().await;

    kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::TERM).unwrap();
    assert_eq!(idle.rest().await, "");
    assert!(TcpStream::connect(gateway.address).await.is_err());
    pause(2000).await;
    slow_end.send(OK).await;
    let answer = slow.answer().await;
    assert_eq!((&*answer.body, answer.header("connection")), ("ok", "close"));
    assert!(in_time(endless.0.read_to_end(&mut Vec::new())).await.is_err());
    assert!(gateway.exit_status().await.success());
    assert!(gateway.log().contains("closing 1 connections that had not finished"));
}

#[tokio::test]
async fn a_drain_closes_the_idle_finishes_the_slow_and_cuts_the_endless() {
    let script = Script::start().await;
    let gateway = front(&script.url, "server.drain_timeout = '6s'").await;
    let pid = gateway.pid();
    assert_drains(gateway, pid, &script).await;
}

#[tokio::test]
#[ignore = "needs unshare"]
async fn process_one_drains_too() {
    let script = Script::start().await;
    let folder = Folder::with_config(&config(&[&script.url], "server.drain_timeout = '6s'"));
    let arguments = ["--map-root-user", "--pid", "--kill-child"];
    let gateway = start_under(&folder, "unshare", &arguments).await;
    let is_child = |status: &String| status.contains(&format!("\nPPid:\t{}\n", gateway.pid()));
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    let mut all =
        processes.filter_map(|one| std::fs::read_to_string(one.path().join("status")).ok());
    let status = all.find(is_child).unwrap();
    let pids = status.lines().find_map(|line| line.strip_prefix("NSpid:\t")).unwrap();
    let pid = pids.strip_suffix("\t1").unwrap().parse().unwrap();
    assert_drains(gateway, pid, &script).await;
}

#[tokio::test]
async fn a_drain_lets_http2_streams_and_tunnels_finish_and_then_ends() {
    let (api, sockets) = (Api::start().await, websocket::serve().await);
    let route = format!("[[routes]]\npath = '/socket'\nupstream = '{sockets}'");
    let mut gateway = Gateway::start(&(config(&[&api.url], PATIENT) + &route)).await;
    let stream = TcpStream::connect(gateway.address).await.unwrap();
    let mut socket = websocket::Client::over(stream).await;
    let mut silent = Wire::connect(gateway.address).await;
    let client = Client::connect(gateway.address).await;
    let response = client.begin(request("GET", "/").header("x-hold", 1)).await;
    api.wait_for(1).await;
    gateway.signal(Signal::INT);
    assert_eq!(silent.rest().await, "");
    pause(500).await;
    api.release();
    assert_eq!(http2::answer(response).await.unwrap().body, "ok");
    assert!(socket.echoes("hello").await);
    drop(socket);
    assert!(gateway.exit_status().await.success());
}

#[tokio::test]
async fn a_drain_waits_for_an_http2_client_to_take_the_end_of_its_response() {
    // All of it leaves the upstream at once, but the last of it has to wait for a window.
    let body = "x".repeat(66_000);
    let file = format!("{PATIENT}\n[[routes]]\npath = '/'\nrespond = {{ body = '{body}' }}");
    let mut gateway = Gateway::start(&file).await;
    let client = Client::connect(gateway.address).await;
    let mut response = in_time(client.begin(request("GET", "/")).await).await.unwrap();
    gateway.signal(Signal::TERM);
    pause(2500).await;
    assert_eq!(http2::text(response.body_mut()).await.unwrap().len(), body.len());
    assert!(gateway.exit_status().await.success());
}

#[tokio::test]
async fn a_drain_does_not_reset_an_http2_client_that_is_still_reading() {
    let body = "x".repeat(600_000);
    let file = format!("{PATIENT}\n[[routes]]\npath = '/'\nrespond = {{ body = '{body}' }}");
    let gateway = Gateway::start(&file).await;
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(16 * 1024).unwrap();
    let mut client =
        Wire(tokio::io::BufReader::new(socket.connect(gateway.address).await.unwrap()));
    // The preface, large windows for streams and the connection, and `GET /`.
    client.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\x06\x04\0\0\0\0\0\0\x04\x01\0\0\0").await;
    client
        .send(b"\0\0\x04\x08\0\0\0\0\0\x01\0\0\0\0\0\x06\x01\x05\0\0\0\x01\x82\x86\x84\x01\x01a")
        .await;
    client.until("xxxx").await;
    gateway.signal(Signal::TERM);
    for _ in 0..30 {
        client.skip(20_000).await;
        client.send(b"\0\0\x04\x08\0\0\0\0\0\0\0\0\x01").await;
        pause(100).await;
    }
    assert!(client.rest().await.contains("xxxx"));
}

#[tokio::test]
async fn a_second_signal_ends_a_drain_at_once() {
    let script = Script::start().await;
    let mut gateway = front(&script.url, PATIENT).await;
    let _upload = Call::new(gateway.address, "POST", "/").header("Content-Length", 9).begin().await;
    let _upstream = script.reply("").await;
    gateway.signal(Signal::TERM);
    gateway.wait_for_log("draining 1 connections").await;
    gateway.stop().await;
}

#[tokio::test]
async fn systemd_hears_when_it_is_ready_and_when_it_stops() {
    let api = Api::start().await;
    let folder = Folder::with_config(&config(&[&api.url], ""));
    let systemd = UnixDatagram::bind(folder.path("notify")).unwrap();
    let hear = async || {
        let mut message = Vec::with_capacity(256);
        in_time(systemd.recv_buf(&mut message)).await.unwrap();
        String::from_utf8(message).unwrap()
    };
    let mut command = folder.command(&["run"]);
    command.env("NOTIFY_SOCKET", folder.path("notify"));
    let mut gateway = Gateway::spawn(&folder, command).await;
    assert_eq!(hear().await.trim(), "READY=1");
    assert_eq!(gateway.get("/").await.status, 200);
    gateway.stop().await;
    assert_eq!(hear().await.trim(), "STOPPING=1");
}

fn about(gateway: &Gateway, file: &str) -> String {
    std::fs::read_to_string(format!("/proc/{}/{file}", gateway.pid())).unwrap()
}

#[tokio::test]
async fn the_descriptor_limit_is_raised_at_start() {
    let folder = Folder::with_config(&config(&[&Port::new().url], ""));
    let script = "ulimit -Sn 100 && ulimit -Hn 900 && exec \"$0\"";
    let limits = about(&start_under(&folder, "sh", &["-c", script]).await, "limits");
    let line = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(line.split_whitespace().collect::<Vec<_>>(), ["900", "900", "files"]);
}

/// Processor time so far, in hundredths of a second.
fn ticks(gateway: &Gateway) -> u64 {
    about(gateway, "stat").split(' ').skip(13).take(2).map(|n| n.parse::<u64>().unwrap()).sum()
}

#[tokio::test]
async fn it_serves_again_without_spinning_after_descriptors_run_out() {
    let api = Api::start().await;
    let gateway = front(&api.url, "").await;
    let allow = |current| {
        let limit = Rlimit { current: Some(current), ..getrlimit(Resource::Nofile) };
        prlimit(Pid::from_raw(gateway.pid() as i32), Resource::Nofile, limit).unwrap();
    };
    allow(3);
    let mut client = gateway.get("/").begin().await;
    gateway.wait_for_log("cannot accept connections").await;
    let before = ticks(&gateway);
    pause(2000).await;
    assert!(ticks(&gateway) - before < 20);
    allow(500);
    assert_eq!(client.answer().await.status, 200);
    assert_eq!(gateway.log().matches("cannot accept connections").count(), 1);
}

#[tokio::test]
#[ignore = "needs unshare"]
async fn traffic_follows_a_name_that_first_does_not_resolve_and_then_moves() {
    let port = Port::new();
    let (first, second) = (Api::start().await, Api::start().await);
    let _server = port.serve(&first, None);
    let onward = second.address;
    let moved = TcpListener::bind(("127.0.0.2", port.address.port())).await.unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = moved.accept().await {
            tokio::spawn(relay(stream, onward));
        }
    });
    let url = format!("http://api.test:{}", port.address.port());
    let settings = "upstreams.api.resolve_interval = '50ms'\nupstreams.api.idle_timeout = '1h'";
    let folder = Folder::with_config(&config(&[&url], settings));
    folder.write("hosts", "");
    folder.write("nsswitch.conf", "hosts: files\n");
    // The mounts exist for the gateway alone, and leave it no name server to ask.
    let script = "mount --bind hosts /etc/hosts && \
                  mount --bind nsswitch.conf /etc/nsswitch.conf && exec \"$0\"";
    let arguments = ["--map-root-user", "--mount", "sh", "-c", script];
    let gateway = start_under(&folder, "unshare", &arguments).await;
    assert_eq!(gateway.get("/").await.status, 502);
    folder.write("hosts", "127.0.0.1 api.test\n");
    eventually("the name resolves", async || gateway.get("/").await.status == 200).await;
    assert_eq!(first.count(), 1);
    folder.write("hosts", "127.0.0.2 api.test\n");
    eventually("traffic moves", async || {
        assert_eq!(gateway.get("/").await.status, 200);
        second.count() > 0
    })
    .await;
}

#[tokio::test]
async fn in_kubernetes_serving_goes_on_after_sigterm_while_readiness_fails() {
    let config = "admin.address = '127.0.0.1:0'\nroutes.respond = {}";
    for (setting, delay, drain) in [("", "5s", "20s"), ("server.drain_delay = '1h'", "3600s", "5s")]
    {
        let folder = Folder::with_config(&format!("{setting}\n{config}"));
        let mut command = folder.command(&["run"]);
        command.env("KUBERNETES_SERVICE_HOST", "10.96.0.1");
        let mut gateway = Gateway::spawn(&folder, command).await;
        gateway.signal(Signal::TERM);
        gateway.wait_for_log(&format!("stopping in {delay}")).await;
        if !setting.is_empty() {
            assert_eq!(gateway.admin("GET", "/readyz").await.status, 503);
            assert_eq!(gateway.get("/").await.status, 200);
        }
        gateway.stop().await;
        assert!(gateway.log().contains(&format!("for at most {drain}")));
    }
}
