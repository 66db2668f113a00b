//! The proxies in the race, and how each is started.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::configs::{self, Job};
use crate::peers::{self, HAPROXY_ARGUMENTS, NGINX_ARGUMENTS, SLUICEGATE_ARGUMENTS};
use crate::process::{self, Server, absolute};
use crate::track::Track;
use crate::workload::Workload;

pub(crate) struct Contender {
    pub(crate) name: String,
    kind: Kind,
    program: PathBuf,
}

#[derive(Clone, Copy)]
enum Kind {
    Nginx,
    Haproxy,
    Sluicegate { with_headers: bool },
}

impl Contender {
    pub(crate) fn all(sluicegate: &Path, extra_nginx: &[PathBuf]) -> Result<Vec<Self>> {
        let mut all = vec![Self::peer("nginx", Kind::Nginx, process::find("nginx")?)?];
        for program in extra_nginx {
            all.push(Self::peer("nginx", Kind::Nginx, absolute(program)?)?);
        }
        all.push(Self::peer("HAProxy", Kind::Haproxy, process::find("haproxy")?)?);
        for (name, with_headers) in [("Sluicegate", false), ("Sluicegate, defaults", true)] {
            let kind = Kind::Sluicegate { with_headers };
            all.push(Self { name: name.into(), kind, program: absolute(sluicegate)? });
        }
        Ok(all)
    }

    fn peer(name: &str, kind: Kind, program: PathBuf) -> Result<Self> {
        let version = peers::version(&program)?;
        Ok(Self { name: format!("{name} {version}"), kind, program })
    }

    pub(crate) fn is_peer(&self) -> bool {
        !matches!(self.kind, Kind::Sluicegate { .. })
    }

    pub(crate) fn start(&self, track: &Track, workload: Workload) -> Result<Server> {
        let job = Job { workload, port: process::free_port()?, upstream_port: track.upstream.port };
        let (config, arguments) = match self.kind {
            Kind::Nginx => (configs::nginx(&job), NGINX_ARGUMENTS),
            Kind::Haproxy => (configs::haproxy(&job), HAPROXY_ARGUMENTS),
            Kind::Sluicegate { with_headers } => {
                (configs::sluicegate(&job, with_headers), SLUICEGATE_ARGUMENTS)
            }
        };
        let mut command = process::pinned(track.proxy_core, &self.program);
        Server::start(command.args(arguments), &track.file("proxy.conf"), &config, job.port)
    }
}
