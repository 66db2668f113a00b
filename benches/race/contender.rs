//! The proxies in the race, and how each is started.

use std::path::{Path, PathBuf};

use crate::configs::{self, Job};
use crate::dial::Dialler;
use crate::peers::{self, HAPROXY_ARGUMENTS, NGINX_ARGUMENTS, SLUICEGATE_ARGUMENTS};
use crate::process::{self, Server, absolute};
use crate::track::Track;
use crate::workload::Workload;
use crate::{Result, cpu};

pub(crate) struct Contender {
    pub(crate) name: String,
    kind: Kind,
    program: PathBuf,
    /// The others are measured against it.
    is_peer: bool,
}

#[derive(Clone, Copy)]
enum Kind {
    Nginx,
    Haproxy,
    Sluicegate { has_defaults: bool },
}

impl Contender {
    pub(crate) fn all(sluicegate: &Path, extra_nginx: &[PathBuf]) -> Result<Vec<Self>> {
        let mut all = vec![Self::peer("nginx", Kind::Nginx, process::find("nginx")?)?];
        for program in extra_nginx {
            all.push(Self::peer("nginx", Kind::Nginx, absolute(program)?)?);
        }
        all.push(Self::peer("HAProxy", Kind::Haproxy, process::find("haproxy")?)?);
        for (name, has_defaults) in [("Sluicegate", false), ("Sluicegate, defaults", true)] {
            let kind = Kind::Sluicegate { has_defaults };
            all.push(Self {
                name: name.into(),
                kind,
                program: absolute(sluicegate)?,
                is_peer: false,
            });
        }
        Ok(all)
    }

    /// Two builds of Sluicegate, with the baseline in the place of the peers.
    pub(crate) fn builds(sluicegate: &Path, baseline: &Path) -> Result<Vec<Self>> {
        let kind = Kind::Sluicegate { has_defaults: false };
        let build = |name: &str, path, is_peer| -> Result<_> {
            Ok(Self { name: name.into(), kind, program: absolute(path)?, is_peer })
        };
        Ok(vec![build("Baseline", baseline, true)?, build("Sluicegate", sluicegate, false)?])
    }

    fn peer(name: &str, kind: Kind, program: PathBuf) -> Result<Self> {
        let version = peers::version(&program)?;
        Ok(Self { name: format!("{name} {version}"), kind, program, is_peer: true })
    }

    pub(crate) fn is_peer(&self) -> bool {
        self.is_peer
    }

    pub(crate) fn paces(&self) -> bool {
        matches!(self.kind, Kind::Sluicegate { has_defaults: true })
    }

    pub(crate) fn start(&self, track: &Track, workload: Workload) -> Result<Entrant<'_>> {
        let job = Job { workload, port: process::free_port()?, upstream_port: track.upstream.port };
        let (config, arguments) = match self.kind {
            Kind::Nginx => (configs::nginx(&job), NGINX_ARGUMENTS),
            Kind::Haproxy => (configs::haproxy(&job), HAPROXY_ARGUMENTS),
            Kind::Sluicegate { has_defaults } => {
                (configs::sluicegate(&job, has_defaults), SLUICEGATE_ARGUMENTS)
            }
        };
        let mut command = process::pinned(track.proxy_core, &self.program);
        let file = track.file(&format!("proxy-{}.conf", job.port));
        let server = Server::start(command.args(arguments), &file, &config, job.port);
        let server = server.map_err(|error| format!("{}: {error}", self.name))?;
        Ok(Entrant {
            contender: self,
            server,
            dialler: track.dialler(job.port, workload.protocol)?,
        })
    }
}

/// A contender that is running.
pub(crate) struct Entrant<'a> {
    pub(crate) contender: &'a Contender,
    pub(crate) server: Server,
    pub(crate) dialler: Dialler,
}

impl Entrant<'_> {
    /// Says whose failure it is.
    pub(crate) fn named<T>(&self, outcome: Result<T>) -> Result<T> {
        Ok(outcome.map_err(|error| format!("{}: {error}", self.contender.name))?)
    }
}

/// The CPU microseconds that a process uses during `work`.
pub(crate) fn microseconds_of(process: u32, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let before = cpu::nanoseconds_used(process)?;
    work()?;
    Ok(cpu::nanoseconds_used(process)?.saturating_sub(before) as f64 / 1000.0)
}
