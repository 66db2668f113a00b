//! A name with several addresses, each of which is a server.

use std::process::Command;

use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::kit::*;
use crate::support::*;

const CHECK: &str =
    "upstreams.api.health_check = { path = '/healthz', interval = '50ms', timeout = '20s' }";

/// The file is never shortened, so a lookup finds either the old addresses or the new.
fn point(folder: &Folder, addresses: &[&str]) {
    let lines: String = addresses.iter().map(|address| format!("{address} api.test\n")).collect();
    let mut options = std::fs::File::options();
    let mut file = options.create(true).write(true).open(folder.path("hosts")).unwrap();
    std::io::Write::write_all(&mut file, format!("{lines:200}\n").as_bytes()).unwrap();
}

/// The mounts exist for the gateway alone, and leave it no name server to ask.
async fn start(port: &Port, addresses: &[&str], settings: &str) -> Gateway {
    let url = format!("http://api.test:{}", port.address.port());
    let usual = "admin.address = '127.0.0.1:0'\nupstreams.api.resolve_interval = '50ms'";
    let folder = Folder::with_config(&config(&[&url], &format!("{usual}\n{settings}")));
    point(&folder, addresses);
    folder.write("nsswitch.conf", "hosts: files\n");
    let script = "mount --bind hosts /etc/hosts && \
                  mount --bind nsswitch.conf /etc/nsswitch.conf && exec \"$0\"";
    let mut command = Command::new(program("unshare"));
    command.args(["--map-root-user", "--mount", "sh", "-c", script, BINARY]);
    command.current_dir(folder.path("")).env("RESOLV_MULTI", "on");
    Gateway::spawn(&folder, command).await
}

async fn serve(address: &str, port: &Port) -> (Api, JoinSet<()>) {
    let (api, mut task) = (Api::start().await, JoinSet::new());
    let (listener, onward) = (TcpListener::bind((address, port.address.port())).await, api.address);
    let listener = listener.unwrap();
    task.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(relay(stream, onward));
        }
    });
    (api, task)
}

fn requests(api: &Api) -> usize {
    api.seen().iter().filter(|seen| seen.target == "/").count()
}

/// Each server's series from its last label on.
async fn states(gateway: &Gateway) -> Vec<String> {
    let page = gateway.admin("GET", "/metrics").await.body;
    let start = "sluicegate_upstream_server_up{upstream=\"api\",server=\"http://api.test:";
    let rests = page.lines().filter_map(|line| line.strip_prefix(start)?.split_once('"'));
    rests.map(|(_, rest)| rest.replace('"', "")).collect()
}

#[tokio::test]
#[ignore = "needs unshare"]
async fn each_address_is_checked_and_balanced_as_they_come_and_go() {
    let port = Port::new();
    let (first, _first) = serve("127.0.0.2", &port).await;
    let gateway = start(&port, &["127.0.0.2", "127.0.0.3"], CHECK).await;
    gateway.wait_for_log("at 127.0.0.3 fails its health check").await;
    assert_eq!(states(&gateway).await, [",address=127.0.0.2} 1", ",address=127.0.0.3} 0"]);
    assert_eq!(gateway.get("/").statuses(4).await, [200; 4]);

    let (second, _second) = serve("127.0.0.3", &port).await;
    gateway.wait_for_log("at 127.0.0.3 is healthy again").await;
    gateway.get("/").statuses(6).await;
    assert_eq!((requests(&first), requests(&second)), (7, 3));

    point(&gateway.folder, &["127.0.0.3", "127.0.0.4"]);
    gateway.wait_for_log("at 127.0.0.4 fails its health check").await;
    assert_eq!(states(&gateway).await, [",address=127.0.0.3} 1", ",address=127.0.0.4} 0"]);
    gateway.get("/").statuses(4).await;
    assert_eq!((requests(&first), requests(&second)), (7, 7));
}

#[tokio::test]
#[ignore = "needs unshare"]
async fn an_address_that_breaks_requests_is_ejected_alone_and_they_are_sent_again() {
    let port = Port::new();
    let (sick, _well) = (port.listen(9), serve("127.0.0.2", &port).await);
    tokio::spawn(async move { while sick.accept().await.is_ok() {} });
    let gateway = start(&port, &["127.0.0.1", "127.0.0.2"], "upstreams.api.eject_for = '1h'").await;
    assert_eq!(gateway.get("/").statuses(8).await, [200; 8]);
    gateway.wait_for_log("at 127.0.0.1 is ejected").await;
    assert_eq!(gateway.post("/", "body").statuses(4).await, [200; 4]);
}

#[tokio::test]
#[ignore = "needs unshare"]
async fn a_server_that_listens_on_one_ip_version_is_well() {
    let (api, port) = (Api::start().await, Port::new());
    let _server = port.serve(&api, None);
    for check in ["", CHECK] {
        let settings = format!("upstreams.api.retries = 0\n{check}");
        let gateway = start(&port, &["::1", "127.0.0.1"], &settings).await;
        assert_eq!(gateway.post("/", "body").statuses(8).await, [200; 8]);
        assert_eq!(states(&gateway).await, ["} 1"]);
        assert!(!gateway.log().contains("upstream api"), "{}", gateway.log());
    }
}
