//! Listeners on Unix sockets.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::process::Stdio;

use rustls::version::TLS13;
use tokio::net::UnixStream;

use crate::proxy::kit::http2::{Client, request};
use crate::proxy::kit::pki::{Ca, get};
use crate::proxy::kit::*;
use crate::support::*;

const SOCKET: &str = "http.sock";
const TRUSTING: &str = "server.trusted_proxies = ['127.0.0.1']";

/// `more` is the rest of the listener's table.
fn file(more: &str) -> String {
    format!("listeners = [{{ address = 'unix:{SOCKET}'{more} }}]\nroutes = [{{ respond = {{}} }}]")
}

fn before(api: &Api, more: &str, settings: &str) -> Folder {
    let listeners = format!("listeners = [{{ address = 'unix:{SOCKET}'{more} }}]");
    Folder::with_config(&config(&[&api.url], &format!("{settings}\n{listeners}")))
}

/// The tests' clients speak TCP, so a relay carries their bytes to the socket.
pub async fn connect(folder: &Folder, name: &str) -> Wire {
    let relay = Script::start().await;
    let client = Wire::connect(relay.listener.local_addr().unwrap()).await;
    let mut near = relay.stream().await;
    let mut far = UnixStream::connect(folder.path(name)).await.unwrap();
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
    client
}

pub async fn ask(folder: &Folder, name: &str, headers: &str) -> Answer {
    let mut client = connect(folder, name).await;
    client.send(format!("GET / HTTP/1.1\r\nHost: a\r\n{headers}\r\n")).await;
    client.answer().await
}

fn mode(folder: &Folder) -> u32 {
    folder.path(SOCKET).metadata().unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn a_peer_counts_as_loopback_and_is_believed_only_if_that_is_trusted() {
    let api = Api::start().await;
    for (trust, hops, second) in [("", "127.0.0.1", 429), (TRUSTING, "192.0.2.1, 127.0.0.1", 200)] {
        let folder = before(&api, "", &format!("{ONCE}\n{trust}"));
        let _gateway = Gateway::start_in(&folder).await;
        assert_eq!(ask(&folder, SOCKET, "X-Forwarded-For: 192.0.2.1\r\n").await.status, 200);
        assert_eq!(api.last().headers["x-forwarded-for"], hops);
        assert_eq!(ask(&folder, SOCKET, "X-Forwarded-For: 192.0.2.2\r\n").await.status, second);
    }
}

#[tokio::test]
async fn http2_tls_and_the_proxy_protocol_work_on_it() {
    const HEADER: &str = "PROXY TCP4 203.0.113.7 10.0.0.1 1234 443\r\n";
    let (ca, api) = (Ca::new(), Api::start().await);
    let folder = before(&api, ", proxy_protocol = true", TRUSTING);
    let _plain = Gateway::start_in(&folder).await;
    let mut wire = connect(&folder, SOCKET).await;
    wire.send(HEADER).await;
    Client::over(wire.0).await.call(request("GET", "/")).await;

    let folder = before(&api, ", proxy_protocol = true, tls = [{ cert = 'a.pem' }]", TRUSTING);
    folder.write("a.pem", ca.issue(&["a.test"]).combined());
    let _secure = Gateway::start_in(&folder).await;
    let mut wire = connect(&folder, SOCKET).await;
    wire.send(HEADER).await;
    get(&mut ca.client(&TLS13, "").over(wire.0.into_inner(), "a.test").await.unwrap()).await;
    let clients = api.seen().into_iter().map(|seen| seen.headers["x-forwarded-for"].clone());
    assert_eq!(clients.collect::<Vec<_>>(), ["203.0.113.7"; 2]);
}

#[tokio::test]
async fn it_can_decide_for_another_proxy() {
    let listener =
        format!("listeners = [{{ address = 'unix:{SOCKET}', decide = 'forward_auth' }}]");
    let folder = Folder::with_config(&format!("{TRUSTING}\n{ONCE}\n{listener}\nroutes.path = '/'"));
    let _gateway = Gateway::start_in(&folder).await;
    let request = "X-Forwarded-Method: GET\r\nX-Forwarded-Uri: /a\r\nX-Forwarded-Host: a\r\n";
    for (client, status) in [("192.0.2.1", 200), ("192.0.2.2", 200), ("192.0.2.1", 429)] {
        let headers = format!("{request}X-Forwarded-For: {client}\r\n");
        assert_eq!(ask(&folder, SOCKET, &headers).await.status, status);
    }
}

#[tokio::test]
async fn a_large_body_passes_and_the_connection_is_kept() {
    let api = Api::start().await;
    let folder = before(&api, "", "");
    let _gateway = Gateway::start_in(&folder).await;
    let (mut client, body) = (connect(&folder, SOCKET).await, "x".repeat(900_000));
    for _ in 0..2 {
        client.send(Call::new(api.address, "POST", "/").body(&body).text()).await;
        assert_eq!(client.answer().await.status, 200);
        assert_eq!(api.last().body, body);
    }
}

#[tokio::test]
async fn the_path_starts_from_the_files_folder_and_a_stop_removes_it() {
    let folder = Folder::with_config(&file("").replace("unix:", " UNIX: "));
    let path = folder.path("gateway.toml");
    let command = Folder::new();
    let mut gateway =
        Gateway::spawn(&folder, command.command(&["run", "-c", path.to_str().unwrap()])).await;
    assert_eq!(ask(&folder, SOCKET, "").await.status, 200);
    gateway.stop().await;
    assert!(!folder.path(SOCKET).exists());
}

#[tokio::test]
async fn the_socket_of_a_crash_is_replaced_and_its_counts_are_found() {
    let limit = "limits.a.rate = '1/day'\nroute_defaults.limits = 'a'";
    let folder = Folder::with_config(&format!("{}\n{limit}", file("")));
    let mut gateway = Gateway::start_in(&folder).await;
    assert_eq!(ask(&folder, SOCKET, "").await.status, 200);
    gateway.stop().await;
    drop(Gateway::start_in(&folder).await);
    assert!(folder.path(SOCKET).exists());
    let _gateway = Gateway::start_in(&folder).await;
    assert_eq!(ask(&folder, SOCKET, "").await.status, 429);
}

#[tokio::test]
async fn a_live_socket_and_any_other_file_are_left_alone() {
    let folder = Folder::with_config(&file(""));
    let path = folder.path(SOCKET);
    let fails = |cause: &str| {
        let finished = folder.run(&["run"]);
        assert!(finished.code == 1 && finished.stderr.contains(cause), "{}", finished.stderr);
    };
    let mut first = Gateway::start_in(&folder).await;
    fails("a program is listening there");
    assert_eq!(ask(&folder, SOCKET, "").await.status, 200);
    first.stop().await;

    let _datagrams = UnixDatagram::bind(&path).unwrap();
    fails("a program is listening there");
    fs::remove_file(&path).unwrap();

    folder.write(SOCKET, "precious");
    fails("a file that is no socket is there");
    assert_eq!(fs::read_to_string(&path).unwrap(), "precious");
    fs::remove_file(&path).unwrap();

    drop(UnixListener::bind(folder.path("stale.sock")).unwrap());
    symlink("stale.sock", &path).unwrap();
    fails("a file that is no socket is there");
    assert!(path.is_symlink() && path.exists());
}

#[tokio::test]
async fn a_stop_leaves_the_socket_that_has_taken_its_place() {
    let folder = Folder::with_config(&file(""));
    let mut first = Gateway::start_in(&folder).await;
    fs::remove_file(folder.path(SOCKET)).unwrap();
    let _second = Gateway::start_in(&folder).await;
    first.stop().await;
    assert_eq!(ask(&folder, SOCKET, "").await.status, 200);
}

#[tokio::test]
async fn a_reload_sets_the_mode_and_makes_and_removes_the_file() {
    let folder = Folder::with_config(&file(""));
    let gateway = Gateway::start_in(&folder).await;
    assert_eq!(mode(&folder), 0o666);
    for (text, bits) in [("660", 0o660), ("0600", 0o600), ("0o606", 0o606)] {
        assert!(gateway.reload(&file(&format!(", socket_mode = '{text}'"))).await);
        assert_eq!(mode(&folder), bits);
    }

    let with_another = file(" }, { address = 'unix:other.sock'");
    assert!(!gateway.reload(&format!("{with_another}\nmistake = 1")).await);
    assert_eq!((mode(&folder), folder.path("other.sock").exists()), (0o606, false));

    let whole_path = format!("unix:{}", folder.path("").display());
    assert!(gateway.reload(&file("").replace("unix:", &whole_path)).await);
    fs::remove_file(folder.path(SOCKET)).unwrap();
    assert!(gateway.reload(&file("")).await);
    assert_eq!(ask(&folder, SOCKET, "").await.status, 200);

    assert!(gateway.reload(&file("").replace(SOCKET, "other.sock")).await);
    eventually("the file is removed", async || !folder.path(SOCKET).exists()).await;
    assert_eq!(ask(&folder, "other.sock", "").await.status, 200);
}

#[test]
fn check_names_each_mistake_and_makes_no_file() {
    let long = file("").replace(SOCKET, &"a".repeat(120));
    for (text, code, said) in [
        (file(""), 0, "Listens on http://unix:http.sock"),
        (file("").replace(SOCKET, "absent/a.sock"), 0, "its folder does not exist"),
        (file("").replace(SOCKET, ""), 1, "this is not an address to listen on"),
        (long, 1, "use a path of at most 100 bytes"),
        (file(" }, { address = 'unix:./http.sock'"), 1, "give this one another path"),
        (file(", socket_mode = 660"), 1, "three octal digits in quotes"),
        (file(", socket_mode = '668'"), 1, "three octal digits in quotes"),
        (file(", socket_mode = '4755'"), 1, "three octal digits in quotes"),
        (file(" }, { address = ':0', socket_mode = '660'"), 1, "only a Unix socket has a mode"),
    ] {
        let folder = Folder::with_config(&text);
        let Finished { code: found, stdout, stderr } = folder.run(&["check"]);
        assert!(found == code && (stdout + &stderr).contains(said), "{text}\n{stderr}");
        assert!(!folder.path(SOCKET).exists());
    }
}

#[tokio::test]
async fn health_explain_and_drill_work_beside_the_running_gateway() {
    let api = Api::start().await;
    let folder = before(&api, "", ONCE);
    assert_eq!(folder.run(&["health"]).code, 1);
    let _gateway = Gateway::start_in(&folder).await;
    assert_eq!(folder.run(&["health"]).stdout, "ready at unix:http.sock\n");
    assert!(folder.run(&["explain", "http://a/"]).stdout.contains("once"));
    let drilled = folder.run(&["drill", "--json", "--capacity", "4", "--duration", "1s", "noisy"]);
    assert!(drilled.stdout.contains("\"verdict\""), "{}", drilled.stderr);
    assert_eq!(ask(&folder, SOCKET, "").await.status, 200);
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn nginx_in_front_names_each_client_with_the_documented_lines() {
    let api = Api::start().await;
    let folder = before(&api, "", &format!("{ONCE}\n{TRUSTING}"));
    let _gateway = Gateway::start_in(&folder).await;
    let page = include_str!("../../../docs/running.md");
    let lines = page.split_once("```nginx").unwrap().1.split_once("```").unwrap().0;
    let lines = lines.replace("/run/sluicegate/", folder.path("").to_str().unwrap());
    let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    let front = folder.path("nginx.sock");
    // nginx cannot report a port that the system chose, so it takes its clients from a header.
    let text = format!(
        "daemon off; master_process off; pid pid; events {{}}\n\
         http {{ access_log off; {paths} set_real_ip_from unix:;\n\
         server {{ listen unix:{}; {lines} }} }}",
        front.display()
    );
    folder.write("nginx.conf", text);
    let mut command = tokio::process::Command::new(program("nginx"));
    command.args(["-e", "error.log", "-c", "nginx.conf", "-p"]).arg(folder.path(""));
    let _nginx = command.stdin(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    eventually("nginx starts", async || UnixStream::connect(&front).await.is_ok()).await;

    for (client, status) in [("192.0.2.1", 200), ("192.0.2.2", 200), ("192.0.2.1", 429)] {
        let headers = format!("X-Real-IP: {client}\r\nX-Forwarded-For: 198.51.100.1\r\n");
        let answer = ask(&folder, "nginx.sock", &headers).await;
        assert_eq!(
            (answer.status, answer.headers.contains_key("retry-after")),
            (status, status == 429)
        );
    }
}
