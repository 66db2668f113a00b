//! The gateways that are flooded, and how each is started.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::configs::{self, Job};
use crate::peers::{self, HAPROXY_ARGUMENTS, NGINX_ARGUMENTS, SLUICEGATE_ARGUMENTS};
use crate::process::{self, Server};

pub(crate) struct Contender {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    program: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Nginx { is_tuned: bool },
    Haproxy { is_tuned: bool },
    Sluicegate,
}

impl Contender {
    pub(crate) fn all(sluicegate: &Path, is_alone: bool) -> Result<Vec<Self>> {
        let peers = [
            ("nginx", Kind::Nginx { is_tuned: false }, ""),
            ("nginx", Kind::Nginx { is_tuned: true }, ", tuned"),
            ("HAProxy", Kind::Haproxy { is_tuned: false }, ""),
            ("HAProxy", Kind::Haproxy { is_tuned: true }, ", tuned"),
        ];
        let mut all = Vec::new();
        for (name, kind, tuning) in peers.into_iter().filter(|_| !is_alone) {
            let program = process::find(&name.to_lowercase())?;
            let name = format!("{name} {}{tuning}", peers::version(&program)?);
            all.push(Self { name, kind, program });
        }
        let program = process::absolute(sluicegate)?;
        all.push(Self { name: "Sluicegate".into(), kind: Kind::Sluicegate, program });
        Ok(all)
    }

    pub(crate) fn start(&self, job: &Job, core: u32, folder: &Path) -> Result<Server> {
        let (config, arguments) = match self.kind {
            Kind::Nginx { is_tuned } => (configs::nginx(job, is_tuned), NGINX_ARGUMENTS),
            Kind::Haproxy { is_tuned } => (configs::haproxy(job, is_tuned), HAPROXY_ARGUMENTS),
            Kind::Sluicegate => (configs::sluicegate(job), SLUICEGATE_ARGUMENTS),
        };
        let mut command = process::pinned(core, &self.program);
        Server::start(command.args(arguments), &folder.join("gateway.conf"), &config, job.port)
    }
}
