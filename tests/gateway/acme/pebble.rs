//! A real CA on loopback, for which every name is 127.0.0.1. It validates from three connections.

use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::balancer::Balancer;
use crate::fleet::servers::free_port;
use crate::proxy::kit::pki::{Ca, presented};
use crate::support::*;

pub struct Pebble {
    /// Where it looks for the two challenges.
    pub tls: Balancer,
    pub http: Balancer,
    /// Of its own HTTPS, and not of what it issues.
    pub ca: Ca,
    pub port: u16,
    management_port: u16,
    dns: String,
    folder: Folder,
    roots: RootCertStore,
    process: Option<Child>,
    _dns_server: Child,
}

async fn wait_for_port(port: u16) {
    eventually("it listens", async || TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
}

impl Pebble {
    pub async fn start() -> Self {
        Self::issuing_for(90 * 24 * 3600).await
    }

    pub async fn issuing_for(seconds: u64) -> Self {
        let [port, management_port, dns_port, dns_management] = [(); 4].map(|()| free_port());
        let dns = format!("127.0.0.1:{dns_port}");
        let dns_server = Command::new("pebble-challtestsrv")
            .args(["-dns01", &dns, "-management", &format!("127.0.0.1:{dns_management}")])
            .args(["-defaultIPv6", "", "-http01", "", "-https01", "", "-tlsalpn01", ""])
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let (tls, http) = (Balancer::start().await, Balancer::start().await);
        let (ca, folder) = (Ca::new(), Folder::new());
        let pair = ca.issue(&["127.0.0.1"]);
        let settings = json!({
            "listenAddress": format!("127.0.0.1:{port}"),
            "managementListenAddress": format!("127.0.0.1:{management_port}"),
            "certificate": "cert.pem",
            "privateKey": "key.pem",
            "httpPort": http.port,
            "tlsPort": tls.port,
            "certificateValidityPeriod": seconds,
            "domainBlocklist": ["blocked.test"],
        });
        folder.write("pebble.json", json!({ "pebble": settings }).to_string());
        folder.write("ca.pem", ca.pem());
        folder.write("cert.pem", pair.cert);
        folder.write("key.pem", pair.key);
        let roots = RootCertStore::empty();
        let mut pebble = Self {
            tls,
            http,
            ca,
            port,
            management_port,
            dns,
            folder,
            roots,
            process: None,
            _dns_server: dns_server,
        };
        wait_for_port(dns_port).await;
        pebble.launch().await;
        pebble
    }

    /// Each time with a new root, and with no accounts.
    pub async fn launch(&mut self) {
        let process = Command::new("pebble")
            .args(["-config", "pebble.json", "-dnsserver", &self.dns])
            .envs([
                ("PEBBLE_VA_NOSLEEP", "1"),
                ("PEBBLE_WFE_NONCEREJECT", "0"),
                ("PEBBLE_AUTHZREUSE", "0"),
            ])
            .current_dir(self.folder.path(""))
            .stdout(File::create(self.folder.path("log")).unwrap())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn();
        self.process = Some(process.unwrap());
        wait_for_port(self.port).await;
        wait_for_port(self.management_port).await;
        let root = self.fetch(self.management_port, "/roots/0").await;
        self.roots.add(CertificateDer::from_pem_slice(root.as_bytes()).unwrap()).unwrap();
    }

    pub async fn kill(&mut self) {
        self.process.take().unwrap().kill().await.unwrap();
    }

    pub async fn fetch(&self, port: u16, path: &str) -> String {
        let mut stream =
            self.ca.client(&TLS13, "").connect(([127, 0, 0, 1], port).into(), "127.0.0.1").await;
        let request =
            format!("GET {path} HTTP/1.0\r\nHost: 127.0.0.1:{port}\r\nUser-Agent: test\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut answer = String::new();
        in_time(stream.read_to_string(&mut answer)).await.ok();
        answer.split_once("\r\n\r\n").unwrap().1.into()
    }

    /// The `[acme]` table, with the directory at this port.
    pub fn table(&self, port: u16) -> String {
        let ca = self.folder.path("ca.pem");
        format!("[acme]\ndirectory = 'https://127.0.0.1:{port}/dir'\nca = '{}'\n", ca.display())
    }

    fn count(&self, text: &str) -> usize {
        fs::read_to_string(self.folder.path("log")).unwrap().matches(text).count()
    }

    pub fn orders(&self) -> usize {
        self.count("Added order")
    }

    pub fn issued(&self) -> usize {
        self.count("Issued certificate")
    }

    pub fn accounts(&self) -> usize {
        self.count("accounts in memory")
    }

    /// As a client that trusts what this CA issues.
    pub async fn connect(
        &self,
        address: SocketAddr,
        name: &str,
    ) -> io::Result<TlsStream<TcpStream>> {
        let config = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(self.roots.clone())
            .with_no_client_auth();
        let (name, socket) =
            (name.to_owned().try_into().unwrap(), TcpStream::connect(address).await?);
        in_time(TlsConnector::from(Arc::new(config)).connect(name, socket)).await
    }

    /// The certificate that the gateway presents for a name, if it is good.
    pub async fn served(&self, gateway: &Gateway, name: &str) -> Option<CertificateDer<'static>> {
        Some(presented(&self.connect(gateway.address, name).await.ok()?))
    }

    pub async fn wait_for(&self, gateway: &Gateway, name: &str) -> CertificateDer<'static> {
        let mut served = None;
        let is_served = async || {
            served = self.served(gateway, name).await;
            served.is_some()
        };
        eventually("a good certificate is served", is_served).await;
        served.unwrap()
    }
}

impl Drop for Pebble {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = fs::read_to_string(self.folder.path("log")).unwrap_or_default();
            eprintln!("pebble's log:\n{log}");
        }
    }
}
