//! Sockets from systemd, and the units that are shipped.

use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::process::Command;

use tokio::net::TcpStream;

use super::unix;
use crate::fleet::servers::free_port;
use crate::proxy::kit::{program, run};
use crate::support::*;

const ANSWERING: &str = "routes = { respond = {}, limits = 'a' }\nlimits.a.rate = '3/day'";

/// Passes the socket as systemd does, and keeps it open as systemd does.
async fn start_with(folder: &Folder, socket: &TcpListener) -> Gateway {
    let mut command = Command::new("sh");
    command.args(["-c", "LISTEN_PID=$$ LISTEN_FDS=1 exec \"$0\" 3<&0 </dev/null", BINARY]);
    command.current_dir(folder.path("")).env("STATE_DIRECTORY", folder.path(""));
    command.stdin(OwnedFd::from(socket.try_clone().unwrap()));
    Gateway::spawn(folder, command).await
}

#[tokio::test]
async fn a_connection_waits_through_a_restart() {
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    let folder = Folder::with_config(&format!("listeners.address = '{address}'\n{ANSWERING}"));
    let mut gateway = start_with(&folder, &socket).await;
    assert_eq!(gateway.get("/").statuses(3).await, [200; 3]);
    gateway.stop().await;
    let mut waiting = gateway.get("/").begin().await;
    let _again = start_with(&folder, &socket).await;
    assert_eq!(waiting.answer().await.status, 429);
}

#[tokio::test]
async fn a_socket_without_a_listener_is_told_of_and_kept_for_a_reload() {
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    let gateway = start_with(&Folder::with_config(ANSWERING), &socket).await;
    gateway.wait_for_log(&format!("systemd listens on {address}, but no listener does")).await;
    gateway.upgrade().await;
    gateway.wait_for_drains(1).await;
    let on = |address: String| format!("listeners.address = '{address}'\n{ANSWERING}");
    assert!(!gateway.reload(&on(format!("0.0.0.0:{}", address.port()))).await);
    assert!(gateway.log().contains("write the one in its `ListenStream`"));
    assert!(gateway.reload(&on(address.to_string())).await);
    assert_eq!(Call::new(address, "GET", "/").await.status, 200);
}

#[tokio::test]
#[ignore = "needs systemd"]
async fn ports_and_paths_from_systemd_serve_listeners_and_the_admin_through_an_upgrade() {
    let [public, admin] = [(); 2].map(|()| SocketAddr::from(([127, 0, 0, 1], free_port())));
    let port = public.port();
    let folder = Folder::with_config(&format!(
        "listeners = [{{ address = '0.0.0.0:{port}' }}, {{ address = 'unix:http.sock' }}]\n\
         admin.address = '{admin}'\nserver.state_file = 'none'\n{ANSWERING}"
    ));
    let mut command = Command::new(program("systemd-socket-activate"));
    command.args(["-l", &port.to_string(), "-l"]).arg(folder.path("http.sock"));
    command.args(["-l", &admin.to_string(), BINARY]).current_dir(folder.path(""));
    let first_client = async {
        eventually("systemd listens", async || TcpStream::connect(admin).await.is_ok()).await;
        Call::new(public, "GET", "/").await.status
    };
    let (mut gateway, status) = tokio::join!(Gateway::spawn(&folder, command), first_client);
    assert_eq!(status, 200);
    assert_eq!(unix::ask(&folder, "http.sock", "").await.status, 200);
    gateway.upgrade().await;
    assert_eq!(unix::ask(&folder, "http.sock", "").await.status, 200);
    assert_eq!(Call::new(public, "GET", "/").await.status, 429);
    assert_eq!(gateway.admin("GET", "/readyz").await.status, 200);
    gateway.stop().await;
    assert!(folder.path("http.sock").exists() && !gateway.log().contains("WARN"));
}

#[tokio::test]
#[ignore = "needs systemd"]
async fn systemd_finds_no_fault_in_the_units() {
    let (folder, service) = (Folder::new(), include_str!("../../../deploy/sluicegate.service"));
    folder.write("sluicegate.service", service.replace("/usr/local/bin/sluicegate", BINARY));
    folder.write("sluicegate.socket", include_str!("../../../deploy/sluicegate.socket"));
    let arguments = ["verify", "./sluicegate.service", "./sluicegate.socket"];
    let verified = run(&folder, "systemd-analyze", &arguments).await;
    let said = String::from_utf8_lossy(&verified.stderr);
    assert!(verified.status.success() && !said.contains("sluicegate"), "{said}");
}
