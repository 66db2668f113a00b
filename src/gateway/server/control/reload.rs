//! A reload: all of the new file, or none of it.

use tokio::task::spawn_blocking;
use tracing::{error, info, warn};

use super::{Control, log_warnings, open_access_log, state};
use crate::config::{self, Report, StatePath};
use crate::gateway::admin::{Admin, Reloaded};
use crate::gateway::server::generation::LoadedConfig;
use crate::gateway::server::listeners;
use crate::gateway::telemetry::{access, main_log};

impl Control {
    pub(super) async fn reload(&mut self) -> Reloaded {
        let reloaded = self.take_file().await;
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
        reloaded
    }

    async fn take_file(&mut self) -> Reloaded {
        self.watch.catch_up();
        let (origin, acceptors) = (self.options.origin.clone(), self.acceptors.clone());
        // Off this thread, which must go on accepting connections.
        let loading = spawn_blocking(move || {
            let report = Report::default();
            let loaded = LoadedConfig::load(&origin, &acceptors, &report);
            let access_log = loaded.as_ref().and_then(|new| open_access_log(&new.config, &report));
            (loaded, access_log, report)
        });
        let Ok((loaded, access_log, report)) = loading.await else { return Reloaded::default() };
        self.watch.follow(report.files_read());
        let Some(mut loaded) = loaded else { return Reloaded { report, ..Reloaded::default() } };
        loaded.check_redis(Some(&self.generation.snapshot), &report).await;
        let (config, flags) = (&loaded.config, self.options.address_flags);
        let sockets = listeners::bind(&config.listeners, &self.sockets, flags, &report);
        let admin_socket = Admin::bind(Some(&self.admin), config.admin.as_ref(), &report);
        // The first limit that needs the default file must not wait for a restart.
        let is_default = |server: &config::Server| matches!(server.state_file, StatePath::Default);
        if self.state_file.is_none()
            && is_default(&self.at_start)
            && is_default(&config.server)
            && !report.has_mistakes()
        {
            let (origin, bans) = (&self.options.origin, &self.generation.snapshot.bans);
            self.state_file = state::open(&mut loaded.config, origin, bans, &report);
        }
        if report.has_mistakes() {
            return Reloaded { report, ..Reloaded::default() };
        }
        let config = &loaded.config;
        main_log::follow(&config.log);
        log_warnings(&report);
        let needs_restart = self.restart_settings(&config.server);
        for name in &needs_restart {
            warn!("`{name}` has changed, and needs a restart to take effect");
        }

        let old = self.generation.snapshot.clone();
        self.generation = loaded.finish(Some(&old), old.bans.clone());
        self.restart_tasks().await;
        access::switch_to(access_log);
        self.workers.adopt(&self.generation.snapshot).await;
        self.admin.adopt(self.generation.view(), admin_socket);
        let earlier = std::mem::replace(&mut self.sockets, sockets);
        self.accept(&earlier);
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
