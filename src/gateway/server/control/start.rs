//! A start, afresh or as the new process of an upgrade.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::info;

use super::signals::{Signals, notify};
use super::sockets::bind_admin;
use super::{Control, log_warnings, open_access_log, state, usage};
use crate::config::{self, Origin, Report};
use crate::gateway::acme;
use crate::gateway::admin::{self, Admin, Phase};
use crate::gateway::server::generation::LoadedConfig;
use crate::gateway::server::listeners::{self, Bound};
use crate::gateway::server::upgrade::{CommandSocket, Inheritance, Place, Predecessor};
use crate::gateway::server::watch::Watch;
use crate::gateway::server::workers::Workers;
use crate::gateway::server::{Options, StartError, address_lists, self_check, systemd};
use crate::gateway::store::bans::Bans;
use crate::gateway::telemetry::{access, main_log};
use crate::gateway::tls::Acceptors;

const MAX_ROUTES_LOGGED: usize = 50;
const LOOK_FOR_SIGNALS: Duration = Duration::from_millis(1);

impl Control {
    pub(super) async fn start(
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
            successors_place: Place::default(),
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
        control.acme.hold_orders(predecessor.is_some());
        control.restart_tasks().await;
        // Only now are Redis's servers known, for the workers to connect to.
        if control.generation.snapshot.fleet.is_some() {
            control.workers.adopt(&control.generation.snapshot).await;
        }
        if let Some(old) = predecessor {
            // Whoever stops this process wants the upgrade off, and not the gateway.
            let taken = match timeout(LOOK_FOR_SIGNALS, signals.stop()).await {
                Ok(()) => Err(io::Error::other("it was told to stop")),
                Err(_) => old.take_over(control.generation.snapshot.clone()).await,
            };
            match taken {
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
        control.acme.hold_orders(false);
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
}
