//! Start, reload, upgrade and drain.

mod reload;
mod signals;
mod state;
mod upgrade;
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
use super::upgrade::{CommandSocket, Draining, Inheritance, Predecessor, Request, Successor};
use super::watch::Watch;
use super::workers::Workers;
use super::{Options, StartError, address_lists, geo, jwks, maintenance, self_check, systemd};
use crate::config::{self, Config, ListenAddress, Origin, Report};
use crate::gateway::acme;
use crate::gateway::admin::{self, Admin, Phase, ReloadRequest};
use crate::gateway::clock;
use crate::gateway::store::StateFile;
use crate::gateway::store::bans::Bans;
use crate::gateway::telemetry::{Sink, access, main_log};
use crate::gateway::tls::Acceptors;
use signals::{Signals, notify};

/// How long a silent connection is kept in a drain. In an upgrade, nobody is waiting for the exit.
const GRACE_AT_STOP: Duration = Duration::from_secs(1);
const GRACE_IN_UPGRADE: Duration = Duration::from_secs(5);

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
    /// In use or not. They cannot be opened again, so they are kept for a later reload.
    from_systemd: Vec<Bound>,
    command_socket: Option<CommandSocket>,
    /// The process that this one took over from.
    predecessor: Option<Draining>,
    watch: Watch,
    acme: acme::Manager,
    admin: Admin,
    reload_requests: mpsc::Receiver<ReloadRequest>,
    /// These two last as long as the generation.
    accepting: JoinSet<()>,
    background_tasks: JoinSet<()>,
    self_check: JoinSet<()>,
}

/// Serves until a signal says to stop.
pub(crate) fn run(options: Options) -> Result<(), StartError> {
    let runtime = Builder::new_current_thread().enable_all().build_local(LocalOptions::default())?;
    let outcome = runtime.block_on(async {
        // Before anything else, since process 1 gets no signal that it has not asked for.
        let mut signals = Signals::ask_for()?;
        let outcome = live(options, &mut signals).await;
        if signals.finish(outcome.is_ok()).await? {
            return outcome;
        }
        error!("the process that served has failed");
        Err(StartError::Told)
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

async fn live(options: Options, signals: &mut Signals) -> Result<(), StartError> {
    let (mut predecessor, inherited) = Predecessor::meet()?.unzip();
    let started =
        Control::start(options, predecessor.as_mut(), inherited.unwrap_or_default(), signals);
    let mut control = started.await.map_err(|error| {
        let why = match &error {
            StartError::Mistakes(report) => report.render(false),
            StartError::System(error) => format!("error: {error}"),
            StartError::Told => String::new(),
        };
        let is_told = predecessor.as_ref().is_some_and(|old| old.tell_of_failure(&why));
        if is_told { StartError::Told } else { error }
    })?;
    drop(predecessor);
    let served = control.serve(signals).await.inspect_err(|why| error!("stopping: {why}"));
    control.take_no_more_orders();
    if let Ok(Some(successor)) = served {
        return control.drain(signals, Some(successor)).await;
    }
    control.delay(signals).await;
    control.drain(signals, None).await?;
    served.map(drop).map_err(|why| StartError::System(why.into()))
}

impl Control {
    async fn start(
        options: Options,
        mut predecessor: Option<&mut Predecessor>,
        inherited: Inheritance,
        signals: &mut Signals,
    ) -> Result<Self, StartError> {
        let mut open = systemd::sockets()?;
        for listener in inherited.listeners {
            open.push(Bound::inherit(listener)?);
        }
        let from_systemd: Vec<_> = open.iter().filter(|it| it.is_from_systemd).cloned().collect();
        let acceptors = Arc::new(Acceptors::new().map_err(StartError::System)?);
        let report = Report::default();
        let Some(mut loaded) = LoadedConfig::load(&options.origin, &acceptors, &report) else {
            return Err(StartError::Mistakes(report.into()));
        };
        main_log::follow(&loaded.config.log);
        loaded.check_redis(None, &report).await;
        address_lists::prepare(&loaded.config.address_urls, None, &report).await;
        let sockets =
            listeners::bind(&loaded.config.listeners, &open, options.address_flags, &report);
        let admin_socket = (inherited.admin)
            .map(|(configured, listener)| Arc::new(admin::Socket { configured, listener }));
        let admin_socket = bind_admin(&loaded.config, admin_socket, &from_systemd, &report);
        let bans = Arc::new(Bans::default());
        // A second gateway, started by mistake, fails to bind and must not touch the first's file.
        let state_file = (!report.has_mistakes()).then(|| {
            state::open(&mut loaded, &options.origin, &bans, inherited.state_file, &report)
        });
        if let Some(old) = &mut predecessor {
            old.share_seeds(&mut loaded.config.policy);
        }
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
        let (reloader, reload_requests) = mpsc::channel(1);
        let (shield, readiness) = (workers.shield.clone(), workers.readiness.clone());
        let mut control = Self {
            at_start: generation.snapshot.server.clone(),
            state_file: state_file.flatten(),
            admin: Admin::start(generation.view(), shield, readiness, reloader)?,
            watch: Watch::new(report.files_read()),
            acme: acme::Manager::default(),
            accepting: JoinSet::new(),
            background_tasks: JoinSet::new(),
            self_check: JoinSet::new(),
            command_socket: match (inherited.command_socket, &options.origin) {
                (Some(descriptor), _) => CommandSocket::inherit(descriptor),
                (None, Origin::File(path)) => CommandSocket::open(path),
                _ => None,
            },
            predecessor: None,
            from_systemd,
            usage_file,
            workers,
            reload_requests,
            options,
            acceptors,
            generation,
            sockets,
        };
        control.self_check.spawn_local(self_check::keep_checking(control.workers.clone()));
        // In an upgrade the old process answers there, until this one is ready.
        if predecessor.is_none() {
            control.admin.adopt(control.generation.view(), admin_socket.clone());
        }
        control.restart_tasks().await;
        // Only now are Redis's servers known, for the workers to connect to.
        if control.generation.snapshot.fleet.is_some() {
            control.workers.adopt(&control.generation.snapshot).await;
        }
        if let Some(old) = predecessor {
            match old.take_over(control.generation.snapshot.clone()).await {
                Ok((draining, line, put_off)) => {
                    control.predecessor = Some(draining);
                    signals.took_over(line, put_off);
                }
                Err(error) => {
                    control.state_file = None;
                    control.acme.stop().await;
                    control.close().await.ok();
                    return Err(error.into());
                }
            }
        }
        // This also removes the files of the sockets that only the old process wanted.
        open.into_iter().for_each(|socket| socket.set_file_ours(true));
        control.accept(&[]);
        control.admin.enter(Phase::Ready);
        control.admin.adopt(control.generation.view(), admin_socket);
        control.warn_of_unused_sockets();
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

    /// Each once.
    fn open_sockets(&self) -> Vec<Bound> {
        self.sockets.iter().chain(self.spare_sockets()).cloned().collect()
    }

    fn spare_sockets(&self) -> impl Iterator<Item = &Bound> {
        self.from_systemd.iter().filter(|passed| !self.sockets.iter().any(|used| used.is(passed)))
    }

    fn warn_of_unused_sockets(&self) {
        let admin = self.admin.socket().and_then(|socket| socket.listener.local_addr().ok());
        let admin = admin.map(ListenAddress::Tcp);
        for Bound { local, .. } in
            self.spare_sockets().filter(|it| Some(&it.local) != admin.as_ref())
        {
            warn!("systemd listens on {local}, but no listener does, so nobody is answered there");
        }
    }

    /// Gives the process that has taken over, if that is why it ends. The error is a part that has
    /// died. Only a restart brings that back, so the gateway stops.
    async fn serve(&mut self, signals: &mut Signals) -> Result<Option<Successor>, &'static str> {
        let mut maintenance = maintenance::Schedule::new();
        let mut ticks = tokio::time::interval(maintenance::TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        // One of these at a time. A call for another waits in its signal, its channel or the watch.
        let (mut reloads, mut upgrades) = (JoinSet::new(), JoinSet::new());
        loop {
            let is_busy = !reloads.is_empty() || !upgrades.is_empty();
            tokio::select! {
                request = signals.next(is_busy) => match request {
                    Request::Stop => return Ok(None),
                    Request::Reopen => access::reopen(),
                    Request::Reload => drop(reloads.spawn_local(self.begin_reload(None).await)),
                    Request::Upgrade => drop(upgrades.spawn_local(self.begin_upgrade(None, signals))),
                },
                () = self.workers.one_has_ended() => return Err("a worker has died"),
                Some(_) = self.accepting.join_next() => return Err("a listener has died"),
                Some(asker) = self.reload_requests.recv(), if !is_busy => {
                    reloads.spawn_local(self.begin_reload(Some(asker)).await);
                }
                Some(begun) = reloads.join_next() => self.end_reload(begun.unwrap_or_default()).await,
                asker = CommandSocket::accept(self.command_socket.as_ref()), if !is_busy => {
                    upgrades.spawn_local(self.begin_upgrade(Some(asker), signals));
                }
                Some(begun) = upgrades.join_next() => {
                    if let Ok(Some(begun)) = begun
                        && let Some(successor) = self.end_upgrade(begun, signals).await
                    {
                        return Ok(Some(successor));
                    }
                }
                _ = ticks.tick() => {
                    maintenance.tick(&self.generation, self.state_file.as_ref(), &self.workers);
                    if self.options.watch && !is_busy && self.watch.has_settled_on_a_change() {
                        reloads.spawn_local(self.begin_reload(None).await);
                    }
                }
            }
        }
    }

    fn take_no_more_orders(&mut self) {
        self.command_socket = None;
        self.reload_requests.close();
        while self.reload_requests.try_recv().is_ok() {}
    }

    /// Fails `/readyz` and goes on serving, so that a load balancer has time to notice.
    async fn delay(&mut self, signals: &mut Signals) {
        self.admin.enter(Phase::Draining);
        notify(NotifyState::Stopping);
        let delay = self.generation.snapshot.server.drain_delay;
        if !delay.is_zero() {
            info!("stopping in {delay:?}");
            let ticking = async {
                let mut maintenance = maintenance::Schedule::new();
                loop {
                    maintenance.tick(&self.generation, self.state_file.as_ref(), &self.workers);
                    tokio::time::sleep(maintenance::TICK).await;
                }
            };
            tokio::select! {
                _ = tokio::time::timeout(delay, ticking) => {}
                () = signals.stop() => {}
            }
        }
    }

    async fn drain(
        mut self,
        signals: &mut Signals,
        mut successor: Option<Successor>,
    ) -> Result<(), StartError> {
        let snapshot = &self.generation.snapshot;
        self.accepting.shutdown().await;
        for (socket, (listener, tls)) in self.sockets.drain(..).zip(&self.generation.listeners) {
            let listener_config = socket.listener_config(listener, tls.clone());
            socket.close(&listener_config, &self.workers);
        }
        let timeout = snapshot.server.drain_timeout;
        info!("draining {} connections, for at most {timeout:?}", self.workers.connections());
        self.workers.drain(if successor.is_some() { GRACE_IN_UPGRADE } else { GRACE_AT_STOP });
        self.acme.stop().await;

        let mut maintenance = maintenance::Schedule::new();
        let drained = async {
            let has_predecessor = || self.predecessor.as_ref().is_some_and(|old| !old.is_over());
            while self.workers.connections() > 0 || has_predecessor() {
                maintenance.tick(&self.generation, self.state_file.as_ref(), &self.workers);
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let cut_short = async {
            let Some(successor) = &mut successor else { return signals.stop().await };
            // The first signal to stop finds it draining already.
            let second_signal = async { (signals.stop().await, signals.stop().await) };
            tokio::select! {
                _ = second_signal => {}
                status = successor.end() => warn!("the new process has ended, with {status}"),
            }
        };
        tokio::select! {
            _ = tokio::time::timeout(timeout, drained) => {}
            () = cut_short => {}
        }
        if let cut @ 1.. = self.workers.connections() {
            warn!("closing {cut} connections that had not finished");
        }
        let is_upgraded = successor.is_some();
        self.workers.stop();
        // The successor waits for this before its last save.
        drop(successor);
        self.close().await?;
        info!("{}", if is_upgraded { "the old process has drained" } else { "stopped" });
        Ok(())
    }

    async fn close(mut self) -> Result<(), StartError> {
        let snapshot = &self.generation.snapshot;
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
        saved.map_err(|why| StartError::System(why.into()))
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

/// On systemd's socket if that has the address, or else on the `present` one while the address stays.
fn bind_admin(
    config: &Config,
    present: Option<Arc<admin::Socket>>,
    from_systemd: &[Bound],
    report: &Report,
) -> Option<Arc<admin::Socket>> {
    let configured = config.admin.as_ref()?.address.value;
    let address = ListenAddress::Tcp(configured);
    let passed = from_systemd.iter().find(|it| it.serves(&address) || it.stands_in_for(&address));
    let passed = passed.and_then(|socket| socket.descriptor().try_clone_to_owned().ok());
    let passed = passed.map(|it| Arc::new(admin::Socket { configured, listener: it.into() }));
    Admin::bind(passed.or(present), config.admin.as_ref(), report)
}
