//! A gateway and Redis on loopback, new for each measurement.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};

use socket2::SockRef;
use tempfile::TempDir;

use crate::process::{self, Server};
use crate::wire::{PATIENCE, Wire};
use crate::{Result, cpu};

pub(crate) struct Bench {
    pub(crate) rounds: u32,
    program: PathBuf,
    folder: TempDir,
    own_core: u32,
    gateway_core: u32,
}

pub(crate) struct Gateway {
    server: Server,
    upstream: TcpListener,
}

impl Bench {
    pub(crate) fn new(program: &Path, rounds: u32) -> Result<Self> {
        let (own_core, gateway_core) = cpu::two_cores()?;
        process::pin_self(own_core)?;
        let (program, folder) = (process::absolute(program)?, tempfile::tempdir()?);
        Ok(Self { rounds, program, folder, own_core, gateway_core })
    }

    /// Every route of `config` leads to this program.
    pub(crate) fn gateway(&self, config: &str) -> Result<Gateway> {
        let upstream = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        SockRef::from(&upstream).set_read_timeout(Some(PATIENCE))?;
        let port = process::free_port()?;
        let config = format!(
            "listeners.address = '127.0.0.1:{port}'\nserver.workers = 1\n\
             upstreams.bench = {{ servers = ['http://{}'], idle_timeout = '1h' }}\n\
             route_defaults.upstream = 'bench'\n{config}",
            upstream.local_addr()?
        );
        let mut command = process::pinned(self.gateway_core, &self.program);
        let file = self.folder.path().join("gateway.toml");
        let server = Server::start(command.args(["run", "-c"]), &file, &config, port)?;
        Ok(Gateway { server, upstream })
    }

    pub(crate) fn redis(&self) -> Result<Server> {
        let port = process::free_port()?;
        let mut command = process::pinned(self.own_core, process::find("redis-server")?);
        let settings = format!("bind 127.0.0.1\nport {port}\nsave ''");
        Server::start(&mut command, &self.folder.path().join("redis.conf"), &settings, port)
    }
}

impl Gateway {
    /// A client's end.
    pub(crate) fn connect(&self) -> Result<Wire> {
        Wire::new(TcpStream::connect((Ipv4Addr::LOCALHOST, self.server.port))?)
    }

    /// The upstream's end of the next connection that the gateway opens.
    pub(crate) fn accept(&self) -> Result<Wire> {
        let accepted = self.upstream.accept();
        Wire::new(accepted.map_err(|error| format!("no request reached the upstream: {error}"))?.0)
    }

    pub(crate) fn cpu_microseconds(&self) -> Result<f64> {
        Ok(cpu::nanoseconds_used(self.server.id())? as f64 / 1e3)
    }
}

impl Drop for Gateway {
    /// A drain would wait for bodies that never end.
    fn drop(&mut self) {
        self.server.child.kill().ok();
    }
}
