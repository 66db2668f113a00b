//! Start, reload, upgrade and drain.

mod reload;
mod signals;
mod sockets;
mod start;
mod state;
mod stop;
mod upgrade;
mod usage;

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::{error, warn};

use super::generation::Generation;
use super::listeners::Bound;
use super::upgrade::{CommandSocket, Draining, Place, Predecessor, Request, Successor};
use super::watch::Watch;
use super::workers::Workers;
use super::{Options, StartError, address_lists, geo, jwks, maintenance};
use crate::config::{self, Config, Report};
use crate::gateway::acme;
use crate::gateway::admin::{Admin, ReloadRequest};
use crate::gateway::store::StateFile;
use crate::gateway::telemetry::{Sink, access};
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
    /// In use or not. They cannot be opened again, so they are kept for a later reload.
    from_systemd: Vec<Bound>,
    command_socket: Option<CommandSocket>,
    /// The process that this one took over from.
    predecessor: Option<Draining>,
    successors_place: Place,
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
}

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
