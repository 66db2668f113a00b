//! The shipped lines, in real nginx, Caddy and Traefik.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use tokio::io::BufReader;
use tokio::net::TcpSocket;
use tokio::process::Child;

use super::config;
use crate::proxy::kit::serve;
use crate::support::*;

const LIMITS: &str = "
    limits.login = { rate = '2/h' }
    limits.slow = { rate = '20/s', burst = 1, queue = 10, max_wait = '20s' }
    routes = [
        { path = '/login', methods = ['POST'], hosts = ['gateway.test'], limits = ['login'] },
        { path = '/page', limits = ['login'] },
        { path = '/slow', limits = ['slow'] },
        { path = '/closed', allow_ips = [] },
        { path = '/old', redirect = { to = '/new{uri}' } },
    ]";

/// A proxy in front of an API, which asks the gateway.
struct Site {
    api: Api,
    gateway: Gateway,
    address: SocketAddr,
    folder: Folder,
    _proxy: Option<Child>,
}

impl Site {
    async fn new(dialect: &str) -> Self {
        let (api, gateway) = (Api::start().await, Gateway::start(&config(dialect, LIMITS)).await);
        let [address] = free_addresses();
        Self { api, gateway, address, folder: Folder::new(), _proxy: None }
    }

    fn shipped(&self, name: &str) -> String {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy/proxies").join(name);
        let text = std::fs::read_to_string(path).unwrap();
        text.replace("127.0.0.1:8081", &self.gateway.address.to_string())
    }

    async fn run(mut self, name: &str, arguments: &[&str]) -> Self {
        self._proxy = Some(serve(&self.folder, name, arguments, self.address).await);
        eventually("it has its routes", async || self.call("GET", "/").status().await == 200).await;
        self
    }

    async fn run_nginx(self, server: &str) -> Self {
        let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"));
        let text = format!(
            "daemon off; master_process off; pid pid; events {{}}
             http {{ access_log off; {} upstream sluicegate {{ server {}; keepalive 64; }}
                     server {{ listen {}; client_max_body_size 4m; {server} }} }}",
            scratch.concat(),
            self.gateway.address,
            self.address,
        );
        self.folder.write("nginx.conf", text);
        self.run("nginx", &["-e", "error.log", "-c", "nginx.conf", "-p", "."]).await
    }

    fn call(&self, method: &str, target: &str) -> Call {
        Call::new(self.address, method, target)
    }

    /// From `127.0.0.CLIENT`, and with headers that describe another client and another request.
    async fn log_in(&self, client: u8) -> Answer {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((Ipv4Addr::new(127, 0, 0, client), 0).into()).unwrap();
        let mut wire = Wire(BufReader::new(socket.connect(self.address).await.unwrap()));
        let call = self.call("POST", "/login").from(&format!("203.0.113.{}", self.api.count()));
        let call = call.header("X-Forwarded-Uri", "/").header("X-Forwarded-Method", "GET");
        wire.send(call.header("X-Forwarded-Host", "other.test").body("user=a").text()).await;
        wire.answer().await
    }

    /// `away` is the status that the lines promise while the gateway is away.
    async fn keeps_the_promises(mut self, away: u16) {
        let before = self.api.count();
        assert_eq!([self.log_in(2).await.status, self.log_in(2).await.status], [200; 2]);
        assert_eq!(self.api.last().body, "user=a");
        let refused = self.log_in(2).await;
        assert_eq!((refused.status, refused.header("content-type")), (429, "application/json"));
        assert!((1700..=1800).contains(&refused.number("retry-after")));
        assert_eq!(refused.json()["retry_after"], refused.number("retry-after"));
        assert_eq!((self.log_in(3).await.status, self.api.count()), (200, before + 3));
        assert_eq!(self.call("GET", "/slow").passes_at_once(6).await, 6);
        assert_eq!(self.call("GET", "/closed").status().await, 403);
        let mut hostless = Wire::connect(self.address).await;
        hostless.send("GET /closed HTTP/1.0\r\n\r\n").await;
        assert_eq!(hostless.head().await.status, 403);

        self.gateway.stop().await;
        assert_eq!(self.call("GET", "/").status().await, away);
    }

    async fn is_redirected(&self) {
        let moved = self.call("GET", "/old?a").await;
        assert_eq!((moved.status, moved.header("location")), (308, "/new/old?a"));
        assert_eq!(self.call("GET", "/old?q=\"<a>\"").status().await, 308);
    }
}

async fn nginx(change: impl Fn(String) -> String) -> Site {
    let site = Site::new("nginx").await;
    site.folder.write("sluicegate.conf", change(site.shipped("nginx.conf")));
    site.folder.write("index.html", "a page");
    let server = format!(
        "include sluicegate.conf; absolute_redirect off; rewrite ^/\\. /dotted;
         location / {{ recursive_error_pages on; error_page 418 = @app; return 418; }} location @app {{ proxy_pass {}; }}
         location /page {{ root .; try_files $uri /index.html; }} location = /index.html {{ root .; }}
         location /own {{ deny all; }}",
        site.api.url
    );
    site.run_nginx(&server).await
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn nginx_gives_a_true_429() {
    let site = nginx(|lines| lines).await;
    site.is_redirected().await;
    assert_eq!(site.call("PUT", "/").body(vec![0; 2 << 20]).status().await, 200);
    let own = site.call("GET", "/own").await;
    assert_eq!((own.status, own.header("content-type")), (403, "text/html"));
    site.keeps_the_promises(503).await;
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn nginx_charges_once_for_an_internal_redirect_and_can_pass_while_the_gateway_is_away() {
    let mut site = nginx(|lines| {
        lines
            .replace("#add_header", "add_header")
            .replace("set $sluicegate_status 503;", "return 204;")
    })
    .await;
    for remaining in [1, 0] {
        let page = site.call("GET", "/page/one").await;
        assert_eq!((&*page.body, page.number("x-ratelimit-remaining")), ("a page", remaining));
    }
    assert_eq!(site.call("GET", "/page/one").status().await, 429);
    site.gateway.stop().await;
    assert_eq!(site.call("GET", "/page/one").status().await, 200);
}

/// Around the snippets stands what the controller writes for an `auth-url`.
#[tokio::test]
#[ignore = "needs nginx"]
async fn the_snippets_for_ingress_nginx_give_a_true_429() {
    let site = Site::new("nginx").await;
    let shipped = site.shipped("ingress-nginx.yml");
    let snippet = |name: &str| {
        let lines = shipped.split_once(&format!("/{name}-snippet: |\n")).unwrap().1.lines();
        lines.take_while(|line| line.starts_with("      ")).collect::<String>()
    };
    let server = format!(
        "{} location / {{ auth_request /ask; {} proxy_pass {}; }}
         location = /ask {{
             internal; proxy_pass_request_body off; proxy_set_header Content-Length '';
             proxy_set_header X-Forwarded-Proto ''; proxy_set_header X-Forwarded-For $remote_addr;
             {} proxy_pass http://sluicegate/; }}",
        snippet("server"),
        snippet("configuration"),
        site.api.url,
        snippet("auth"),
    );
    site.run_nginx(&server).await.keeps_the_promises(500).await;
}

#[tokio::test]
#[ignore = "needs caddy"]
async fn caddy_gives_a_true_429() {
    let site = Site::new("forward_auth").await;
    let (lines, address, api) = (site.shipped("Caddyfile"), site.address, &site.api.url);
    let options = "{\n admin off\n auto_https off\n}";
    let (ip, port) = (address.ip(), address.port());
    let own = format!(
        ":{port} {{\n bind {ip}\n import sluicegate\n rewrite * /app{{uri}}\n reverse_proxy {api}\n}}"
    );
    site.folder.write("Caddyfile", format!("{options}\n{lines}\n{own}\n"));
    let site = site.run("caddy", &["run"]).await;
    site.is_redirected().await;
    site.keeps_the_promises(502).await;
}

#[tokio::test]
#[ignore = "needs traefik"]
async fn traefik_gives_a_true_429() {
    let site = Site::new("forward_auth").await;
    let own = format!(
        "  routers:\n    all: {{ rule: 'PathPrefix(`/`)', service: api, middlewares: [sluicegate@file] }}\n  \
         services:\n    api: {{ loadBalancer: {{ servers: [{{ url: '{}' }}] }} }}\n",
        site.api.url
    );
    site.folder.write("routes.yml", site.shipped("traefik.yml") + &own);
    let address = format!("--entrypoints.web.address={}", site.address);
    let arguments =
        [&address, "--providers.file.filename=routes.yml", "--global.checknewversion=false"];
    let site = site.run("traefik", &arguments).await;
    site.is_redirected().await;
    site.keeps_the_promises(500).await;
}
