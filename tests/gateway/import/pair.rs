//! nginx and the gateway, each serving the same fixture in front of one API.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::support::{Api, Folder, Gateway, eventually, free_addresses};

pub struct Pair {
    pub api: Api,
    pub nginx: Side,
    pub gateway: Side,
    pub toml: String,
    _running: (Nginx, Gateway),
}

/// What stands for a fixture's ports 8080 and 8081.
#[derive(Clone, Copy)]
pub struct Side(pub [SocketAddr; 2]);

pub struct Nginx {
    child: Child,
    folder: Folder,
}

pub fn fixture(name: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gateway/import/fixtures");
    std::fs::read_to_string(folder.join(name)).unwrap()
}

impl Pair {
    pub async fn start(text: &str) -> Self {
        let (api, nginx, gateway) = (Api::start().await, Side::free(), Side::free());
        let folder = Folder::new();
        folder.write("site.conf", gateway.fill_in(text, &api));
        let imported = folder.run(&["import", "nginx", "site.conf"]);
        assert_eq!(imported.code, 0, "{}", imported.stderr);
        // The test shows this only if it fails.
        eprintln!("{}\n{}", imported.stdout, imported.stderr);
        folder.write("gateway.toml", &imported.stdout);
        let original = Nginx::start(&nginx.fill_in(text, &api)).await;
        let _running = (original, Gateway::start_in(&folder).await);
        Self { api, nginx, gateway, toml: imported.stdout, _running }
    }
}

impl Side {
    pub fn free() -> Self {
        Self(free_addresses())
    }

    pub fn fill_in(&self, text: &str, api: &Api) -> String {
        text.replace("127.0.0.1:3000", &api.address.to_string())
            .replace("127.0.0.1:8080", &self.0[0].to_string())
            .replace("127.0.0.1:8081", &self.0[1].to_string())
    }
}

impl Nginx {
    pub async fn start(site: &str) -> Self {
        let folder = Folder::new();
        let modules = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let scratch = modules.map(|name| format!("{name}_temp_path {name};")).concat();
        let process = "daemon off; master_process off; pid nginx.pid; error_log error.log;";
        let http = format!("access_log off; absolute_redirect off; {scratch}\n{site}\n");
        folder.write("nginx.conf", format!("{process} events {{}} http {{ {http} }}"));
        let mut command = Command::new(Self::program());
        command.arg("-p").arg(folder.path("")).args(["-c", "nginx.conf"]).stdin(Stdio::null());
        let mut nginx = Self { child: command.spawn().unwrap(), folder };
        // It writes this file once it listens.
        eventually("nginx starts", async || {
            assert!(nginx.child.try_wait().unwrap().is_none(), "nginx refused the fixture");
            nginx.folder.path("nginx.pid").exists()
        })
        .await;
        nginx
    }

    fn program() -> PathBuf {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
        folders.map(|folder| folder.join("nginx")).find(|file| file.is_file()).expect("no nginx")
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
