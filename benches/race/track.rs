//! What all contenders share: two cores, a certificate and an upstream.

use std::fs;
use std::path::PathBuf;

use rustls::pki_types::CertificateDer;
use tempfile::TempDir;

use crate::dial::{Dialler, Protocol};
use crate::peers::{self, NGINX_ARGUMENTS};
use crate::process::{self, Server};
use crate::{Result, configs, cpu};

pub(crate) struct Track {
    pub(crate) proxy_core: u32,
    pub(crate) load_core: u32,
    /// Before the folder, so that it has stopped by the time that is removed.
    pub(crate) upstream: Server,
    certificate: CertificateDer<'static>,
    folder: TempDir,
}

impl Track {
    /// Keeps this thread on the load's core from now on.
    pub(crate) fn new() -> Result<Self> {
        let (load_core, proxy_core) = cpu::two_cores()?;
        let folder = TempDir::with_prefix_in("race-", env!("CARGO_TARGET_TMPDIR"))?;
        let certificate = peers::write_identity(folder.path())?;
        fs::write(folder.path().join(configs::LARGE_FILE), vec![b'x'; configs::LARGE_BYTES])?;
        rlimit::increase_nofile_limit(16_384)?;
        process::pin_self(load_core)?;

        let port = process::free_port()?;
        let upstream = Server::start(
            process::pinned(load_core, process::find("nginx")?).args(NGINX_ARGUMENTS),
            &folder.path().join("upstream.conf"),
            &configs::upstream(port),
            port,
        );
        let upstream = upstream.map_err(|error| format!("the upstream: {error}"))?;
        Ok(Self { proxy_core, load_core, upstream, certificate, folder })
    }

    pub(crate) fn both_cores(&self) -> String {
        format!("{},{}", self.load_core, self.proxy_core)
    }

    pub(crate) fn dialler(&self, port: u16, protocol: Protocol) -> Result<Dialler> {
        Dialler::new(port, protocol, &self.certificate)
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}
