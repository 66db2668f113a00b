//! A reload: all of the new file, or none of it.
//!
//! All that takes longer with a larger file is done off the main thread, which accepts connections.

use std::sync::Arc;

use tokio::task::{spawn_blocking, spawn_local};
use tracing::{error, info, warn};

use super::sockets::bind_admin;
use super::{Control, log_warnings, open_access_log, state, usage};
use crate::config::{self, Report, StatePath};
use crate::gateway::admin::{ReloadRequest, Reloaded};
use crate::gateway::proxy::Snapshot;
use crate::gateway::server::generation::LoadedConfig;
use crate::gateway::server::{address_lists, listeners, maintenance};
use crate::gateway::telemetry::{access, main_log};

/// A reload that has read the file, and has changed nothing yet.
#[derive(Default)]
pub(super) struct Begun {
    loaded: Option<LoadedConfig>,
    report: Report,
    asker: Option<ReloadRequest>,
}

impl Control {
    /// Reads the file. The future that it returns waits for other servers, so it is to be spawned.
    pub(super) async fn begin_reload(
        &mut self,
        asker: Option<ReloadRequest>,
    ) -> impl Future<Output = Begun> + use<> {
        self.watch.catch_up();
        let (origin, acceptors) = (self.options.origin.clone(), self.acceptors.clone());
        let loading = spawn_blocking(move || {
            let report = Report::default();
            (LoadedConfig::load(&origin, &acceptors, &report), report)
        });
        let read = loading.await.inspect(|(_, report)| self.watch.follow(report.files_read()));
        let (loaded, report) = read.unwrap_or_default();
        let (old, lists) = (self.generation.snapshot.clone(), self.generation.address_urls.clone());
        async move {
            if let Some(loaded) = &loaded {
                loaded.check_redis(Some(&old), &report).await;
                address_lists::prepare(&loaded.config.address_urls, Some(&lists), &report).await;
            }
            Begun { loaded, report, asker }
        }
    }

    pub(super) async fn end_reload(&mut self, Begun { loaded, report, asker }: Begun) {
        let reloaded = match loaded {
            Some(loaded) => self.take(loaded, report).await,
            None => Reloaded { report, ..Reloaded::default() },
        };
        self.admin.count_reload(reloaded.is_taken);
        if reloaded.is_taken {
            let policy = &self.generation.snapshot.policy;
            info!("reloaded: {} routes, {} limits", policy.routes.len(), policy.limits.len());
        } else {
            // logrotate may have sent the signal, and knows nothing of a mistake in the file.
            access::reopen();
            let mistakes = reloaded.report.render(false);
            error!("not reloaded, and nothing has changed:\n{}", mistakes.trim_end());
        }
        if let Some(asker) = asker {
            asker.send(reloaded).ok();
        }
    }

    async fn take(&mut self, mut loaded: LoadedConfig, report: Report) -> Reloaded {
        let (config, flags) = (&loaded.config, self.options.address_flags);
        let sockets = listeners::bind(&config.listeners, &self.open_sockets(), flags, &report);
        let admin_socket = bind_admin(config, self.admin.socket(), &self.from_systemd, &report);
        // The first limit that needs the default file must not wait for a restart.
        let is_default = |server: &config::Server| matches!(server.state_file, StatePath::Default);
        let needs_state_file =
            self.state_file.is_none() && is_default(&self.at_start) && is_default(&config.server);
        let mut needs_restart = self.restart_settings(&config.server);
        let usage_file = config.usage_file.clone().map(|file| file.value);
        let needs_ledger = self.usage_file.is_none();
        needs_restart
            .extend((!needs_ledger && usage_file != self.usage_file).then_some("usage.file"));

        let (origin, old) = (self.options.origin.clone(), self.generation.snapshot.clone());
        let finishing = spawn_blocking(move || {
            // Not before the wait for other servers, during which the log may be rotated.
            let access_log = open_access_log(&loaded.config, &report);
            let state_file = (needs_state_file && !report.has_mistakes())
                .then(|| state::open(&mut loaded, &origin, &old.bans, None, &report));
            loaded.ledger = needs_ledger.then(|| usage::open(&loaded.config, &report)).flatten();
            if report.has_mistakes() {
                return (None, report);
            }
            main_log::follow(&loaded.config.log);
            log_warnings(&report);
            let generation = loaded.finish(Some(&old), old.bans.clone());
            (Some((generation, state_file.flatten(), access_log)), report)
        });
        let Ok((finished, report)) = finishing.await else { return Reloaded::default() };
        let Some((generation, state_file, access_log)) = finished else {
            return Reloaded { report, ..Reloaded::default() };
        };
        for name in &needs_restart {
            warn!("`{name}` has changed, and needs a restart to take effect");
        }

        self.state_file = self.state_file.take().or(state_file);
        self.usage_file = self.usage_file.take().or(usage_file);
        spawn_local(retire(std::mem::replace(&mut self.generation, generation).snapshot));
        self.restart_tasks().await;
        access::switch_to(access_log);
        self.workers.adopt(&self.generation.snapshot).await;
        self.admin.adopt(self.generation.view(), admin_socket);
        let earlier = std::mem::replace(&mut self.sockets, sockets);
        self.accept(&earlier);
        self.warn_of_unused_sockets();
        for closed in
            earlier.iter().filter(|old| self.sockets.iter().all(|new| new.local != old.local))
        {
            info!("no longer listening on {}", closed.local);
        }
        Reloaded { is_taken: true, report, needs_restart }
    }

    fn restart_settings(&self, wanted: &config::Server) -> Vec<&'static str> {
        let path = |server: &config::Server| {
            let named = server.state_file.named().map(|file| file.value.clone());
            (std::mem::discriminant(&server.state_file), named)
        };
        let changes = [
            ("workers", wanted.workers != self.at_start.workers),
            ("state_file", path(wanted) != path(&self.at_start)),
        ];
        changes.into_iter().filter_map(|(name, has_changed)| has_changed.then_some(name)).collect()
    }
}

/// Outwaits the requests that use an old snapshot, so that no worker has to stop and free it.
async fn retire(mut snapshot: Arc<Snapshot>) {
    loop {
        tokio::time::sleep(maintenance::TICK).await;
        match Arc::try_unwrap(snapshot) {
            Ok(unused) => return drop(spawn_blocking(|| drop(unused))),
            Err(in_use) => snapshot = in_use,
        }
    }
}
