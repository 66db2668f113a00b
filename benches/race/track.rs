//! What all contenders share: two cores, a certificate and an upstream.

use std::path::PathBuf;

use tempfile::TempDir;

use crate::peers::{self, NGINX_ARGUMENTS};
use crate::process::{self, Server};
use crate::{Result, configs, cpu};

pub(crate) struct Track {
    pub(crate) proxy_core: u32,
    pub(crate) load_core: u32,
    /// Before the folder, so that it has stopped by the time that is removed.
    pub(crate) upstream: Server,
    folder: TempDir,
}

impl Track {
    pub(crate) fn new() -> Result<Self> {
        let (load_core, proxy_core) = cpu::two_cores()?;
        let folder = TempDir::with_prefix_in("race-", env!("CARGO_TARGET_TMPDIR"))?;
        peers::write_identity(folder.path())?;

        let port = process::free_port()?;
        let upstream = Server::start(
            process::pinned(load_core, process::find("nginx")?).args(NGINX_ARGUMENTS),
            &folder.path().join("upstream.conf"),
            &configs::upstream(port),
            port,
        );
        let upstream = upstream.map_err(|error| format!("the upstream: {error}"))?;
        Ok(Self { proxy_core, load_core, upstream, folder })
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}
