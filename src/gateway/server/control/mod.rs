//! Start, reload and drain.

mod reload;
mod signals;
mod state;
mod usage;

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::{error, info, warn};

use super::generation::{Generation, LoadedConfig};
use super::listeners::{self, Bound};
use super::watch::Watch;
use super::workers::Workers;
use super::{Options, StartError, address_lists, geo, jwks, maintenance, self_check};
use crate::config::{self, Config, Report};
use crate::gateway::acme;
use crate::gateway::admin::{Admin, Phase, ReloadRequest};
use crate::gateway::clock;
use crate::gateway::store::StateFile;
use crate::gateway::store::bans::Bans;
use crate::gateway::telemetry::{Sink, access, main_log};
use crate::gateway::tls::Acceptors;
use signals::Signals;

struct Control {
    options: Options,
    acceptors: Arc<Acceptors>,
    /// The settings that only a restart changes are these.
    at_start: config::Server,
    state_file: Option<Arc<StateFile>>,
    /// That of the ledger that is open.
    usage_file: Option<PathBuf>,
    workers: Rc<Workers>,
    generation: Generation,
    sockets: Vec<Bound>,
    watch: Watch,
    acme: acme::Manager,
    admin: Admin,
    reload_requests: mpsc::Receiver<ReloadRequest>,
    /// These two last as long as the generation.
    accepting: JoinSet<()>,
    background_tasks: JoinSet<()>,
}

/// Serves until a signal says to stop.
pub(crate) fn run(options: Options) -> Result<(), StartError> {
    let runtime = Builder::new_current_thread().enable_all().build_local(LocalOptions::default())?;
    let outcome = runtime.block_on(async {
        // Before anything else, since process 1 gets no signal that it has not asked for.
        let mut signals = Signals::ask_for()?;
        let mut control = Control::start(options).await?;
        let served = control.serve(&mut signals).await.inspect_err(|why| error!("stopping: {why}"));
        control.delay(&mut signals).await;
        control.drain(&mut signals).await?;
        served.map_err(|why| StartError::System(why.into()))
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

impl Control {
    async fn start(options: Options) -> Result<Self, StartError> {
        let acceptors = Arc::new(Acceptors::new().map_err(StartError::System)?);
        let report = Report::default();
        let Some(mut loaded) = LoadedConfig::load(&options.origin, &acceptors, &report) else {
            return Err(StartError::Mistakes(report.into()));
        };
        main_log::follow(&loaded.config.log);
        loaded.check_redis(None, &report).await;
        address_lists::prepare(&loaded.config.address_urls, None, &report).await;
        let sockets =
            listeners::bind(&loaded.config.listeners, &[], options.address_flags, &report);
        let admin_socket = Admin::bind(None, loaded.config.admin.as_ref(), &report);
        let bans = Arc::new(Bans::default());
        // A second gateway, started by mistake, fails to bind and must not touch the first's file.
        let state_file = (!report.has_mistakes())
            .then(|| state::open(&mut loaded, &options.origin, &bans, &report));
        let access_log = open_access_log(&loaded.config, &report);
        loaded.ledger = usage::open(&loaded.config, &report);
        let usage_file = loaded.config.usage_file.clone().map(|file| file.value);
        if report.has_mistakes() {
            return Err(StartError::Mistakes(report.into()));
        }
        log_warnings(&report);
        for (route, rules) in config::describe(&loaded.config).into_iter().take(MAX_ROUTES_LOGGED) {
            info!("route {route}: {}", rules.join(" | "));
        }
        if let Some(more @ 1..) = loaded.config.policy.routes.len().checked_sub(MAX_ROUTES_LOGGED) {
            info!("and {more} more routes, which `sluicegate check` lists");
        }

        access::switch_to(access_log);
        let generation = loaded.finish(None, bans);
        let workers = Rc::new(Workers::start(&generation.snapshot)?);
        tokio::task::spawn_local(self_check::keep_checking(workers.clone()));
        let (reloader, reload_requests) = mpsc::channel(1);
        let (shield, readiness) = (workers.shield.clone(), workers.readiness.clone());
        let mut control = Self {
            at_start: generation.snapshot.server.clone(),
            state_file: state_file.flatten(),
            admin: Admin::start(generation.view(), admin_socket, shield, readiness, reloader)?,
            watch: Watch::new(report.files_read()),
            acme: acme::Manager::default(),
            accepting: JoinSet::new(),
            background_tasks: JoinSet::new(),
            usage_file,
            workers,
            reload_requests,
            options,
            acceptors,
            generation,
            sockets,
        };
        control.restart_tasks().await;
        // Only now are Redis's servers known, for the workers to connect to.
        if control.generation.snapshot.fleet.is_some() {
            control.workers.adopt(&control.generation.snapshot).await;
        }
        control.accept(&[]);
        control.admin.enter(Phase::Ready);
        info!("ready");
        let addresses: Vec<_> =
            control.sockets.iter().filter_map(|socket| socket.local.tcp()).collect();
        let on_ready = control.options.on_ready;
        // It may print, to a pipe that is full.
        tokio::task::spawn_blocking(move || {
            main_log::flush();
            on_ready(&addresses);
        });
        notify(NotifyState::Ready);
        Ok(control)
    }

    /// Starts the generation's background work in place of the last one's.
    async fn restart_tasks(&mut self) {
        let Generation { snapshot, certificates, jwks, admin, hides_clients, .. } =
            &self.generation;
        let mut tasks = JoinSet::new();
        snapshot.upstreams.iter().for_each(|upstream| upstream.watch(&mut tasks));
        snapshot.tracer.iter().for_each(|tracer| tracer.exporter.start(&mut tasks));
        let asking = snapshot.listener_rules.acceptors();
        tasks.spawn_local(maintenance::renew_certificates(certificates.clone(), asking));
        for source in &self.generation.address_urls {
            tasks.spawn_local(address_lists::keep_fresh(source.clone()));
        }
        for file in &snapshot.policy.geo.files {
            tasks.spawn_local(geo::keep_fresh(file.clone()));
        }
        if let Some(fleet) = &snapshot.fleet {
            fleet.watch(&mut tasks).await;
            tasks.spawn_local(fleet.clone().share_bans(snapshot.bans.clone(), *hides_clients));
            if !snapshot.auth.is_empty() {
                tasks.spawn_local(fleet.clone().share_revocations(snapshot.revocations.clone()));
            }
            if admin.is_some() {
                tasks.spawn_local(fleet.clone().keep_measured());
            }
        }
        self.acme
            .follow(self.generation.acme.as_ref(), &snapshot.managed, snapshot.fleet.as_ref())
            .await;
        if let Some(ledger) = &snapshot.meters.ledger {
            ledger.share(snapshot.fleet.clone(), self.generation.usage_key).await;
        }
        if let Some((source, server)) = jwks {
            server.watch(&mut tasks);
            jwks::follow(source, server, snapshot, &mut tasks).await;
        }
        self.background_tasks = tasks;
    }

    fn accept(&mut self, earlier: &[Bound]) {
        self.accepting = JoinSet::new();
        let limit = self.workers.set_capacity(&self.generation.snapshot.server);
        for (socket, (listener, tls)) in self.sockets.iter().zip(&self.generation.listeners) {
            if !earlier.iter().any(|old| old.local == socket.local) {
                info!(
                    "listening on {}://{}",
                    if tls.is_some() { "https" } else { "http" },
                    socket.local
                );
            }
            socket.set_mode(listener.socket_mode);
            let listener_config = socket.listener_config(listener, tls.clone());
            self.accepting.spawn_local(socket.clone().accept(
                listener_config,
                self.workers.clone(),
                limit,
            ));
        }
    }

    /// The error is a part that has died. Only a restart brings that back, so the gateway stops.
    async fn serve(&mut self, signals: &mut Signals) -> Result<(), &'static str> {
        let mut maintenance = maintenance::Schedule::new();
        let mut ticks = tokio::time::interval(maintenance::TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        // One reload at a time. A call for another waits in its signal, its channel or the watch.
        let mut reloads = JoinSet::new();
        loop {
            tokio::select! {
                () = Signals::stop(&mut signals.terminate, &mut signals.interrupt) => return Ok(()),
                () = self.workers.one_has_ended() => return Err("a worker has died"),
                Some(_) = self.accepting.join_next() => return Err("a listener has died"),
                _ = signals.hang_up.recv(), if reloads.is_empty() => {
                    reloads.spawn_local(self.begin_reload(None).await);
                }
                _ = signals.reopen.recv() => access::reopen(),
                Some(asker) = self.reload_requests.recv(), if reloads.is_empty() => {
                    reloads.spawn_local(self.begin_reload(Some(asker)).await);
                }
                Some(begun) = reloads.join_next() => self.end_reload(begun.unwrap_or_default()).await,
                _ = ticks.tick() => {
                    maintenance.tick(&self.generation, self.state_file.as_ref(), &self.workers);
                    if self.options.watch && reloads.is_empty() && self.watch.has_settled_on_a_change() {
                        reloads.spawn_local(self.begin_reload(None).await);
                    }
                }
            }
        }
    }

    /// Fails `/readyz` and goes on serving, so that a load balancer has time to notice.
    async fn delay(&mut self, signals: &mut Signals) {
        self.admin.enter(Phase::Draining);
        self.reload_requests.close();
        while self.reload_requests.try_recv().is_ok() {}
        notify(NotifyState::Stopping);
        let delay = self.generation.snapshot.server.drain_delay;
        if !delay.is_zero() {
            info!("stopping in {delay:?}");
            let second_signal = Signals::stop(&mut signals.terminate, &mut signals.interrupt);
            let ticking = async {
                let mut maintenance = maintenance::Schedule::new();
                loop {
                    maintenance.tick(&self.generation, self.state_file.as_ref(), &self.workers);
                    tokio::time::sleep(maintenance::TICK).await;
                }
            };
            tokio::select! {
                _ = tokio::time::timeout(delay, ticking) => {}
                () = second_signal => {}
            }
        }
    }

    async fn drain(mut self, signals: &mut Signals) -> Result<(), StartError> {
        let snapshot = &self.generation.snapshot;
        self.accepting.shutdown().await;
        for (socket, (listener, tls)) in self.sockets.drain(..).zip(&self.generation.listeners) {
            let listener_config = socket.listener_config(listener, tls.clone());
            socket.close(&listener_config, &self.workers);
        }
        let timeout = snapshot.server.drain_timeout;
        info!("draining {} connections, for at most {timeout:?}", self.workers.connections());
        self.workers.drain();
        self.acme.stop().await;

        let mut maintenance = maintenance::Schedule::new();
        let drained = async {
            while self.workers.connections() > 0 {
                maintenance.tick(&self.generation, self.state_file.as_ref(), &self.workers);
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::select! {
            _ = tokio::time::timeout(timeout, drained) => {}
            () = Signals::stop(&mut signals.terminate, &mut signals.interrupt) => {}
        }
        if let cut @ 1.. = self.workers.connections() {
            warn!("closing {cut} connections that had not finished");
        }
        self.workers.stop();
        maintenance::sum_up(snapshot, &self.workers);
        let mut saved = Ok(());
        if let Some(file) = &self.state_file {
            let failed = |error| format!("cannot save {}: {error}", file.path().display());
            saved = file.save(&snapshot.policy, &snapshot.upstreams, clock::now()).map_err(failed);
        }
        access::flush();
        if let Some(tracer) = &snapshot.tracer {
            tracer.exporter.stop().await;
        }
        if let Some(ledger) = &snapshot.meters.ledger {
            saved = match (saved, ledger.stop().await) {
                (Err(state), Err(usage)) => Err(format!("{state}; {usage}")),
                (state, usage) => state.and(usage),
            };
        }
        if let Some(fleet) = &snapshot.fleet {
            self.background_tasks.shutdown().await;
            fleet.leave().await;
        }
        saved.map_err(|why| StartError::System(why.into()))?;
        info!("stopped");
        Ok(())
    }
}

const MAX_ROUTES_LOGGED: usize = 50;

/// A configuration that is not going to be used leaves no file behind.
fn open_access_log(config: &Config, report: &Report) -> Option<Sink> {
    access::open(config.log.access.as_ref().filter(|_| !report.has_mistakes())?, report)
}

fn log_warnings(report: &Report) {
    let warnings = report.render(false);
    if !warnings.is_empty() {
        warn!("the configuration may not do what is meant:\n{}", warnings.trim_end());
    }
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        warn!("cannot reach systemd: {error}");
    }
}
