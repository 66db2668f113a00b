//! Turns a configuration into all that serves it, short of binding its addresses.

use std::collections::HashMap;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;

use crate::config::{self, AddressUrl, Config, Destination, Jwks, Origin, Report};
use crate::gateway::acme;
use crate::gateway::admin::View;
use crate::gateway::admission::WaitingRoom;
use crate::gateway::proxy::{Snapshot, auth};
use crate::gateway::store::bans::Bans;
use crate::gateway::store::redis::Fleet;
use crate::gateway::store::usage::Ledger;
use crate::gateway::telemetry::{Meters, Tracer};
use crate::gateway::tls::{Acceptor, Acceptors, Certificates, ListenerRules, Managed};
use crate::gateway::upstream::Upstream;

/// A configuration with its certificates loaded.
pub(super) struct LoadedConfig {
    pub(super) config: Config,
    pub(super) upstreams: Vec<Upstream>,
    /// Only if this load has opened it. Otherwise any that is open stays.
    pub(super) ledger: Option<Arc<Ledger>>,
    acceptors: Vec<Option<Acceptor>>,
    admin_tls: Option<TlsAcceptor>,
    certificates: Vec<Arc<Certificates>>,
    key_server: Option<Upstream>,
    fleet: Option<Fleet>,
    tracer: Option<Tracer>,
    managed: Arc<Managed>,
    acme: Option<acme::Prepared>,
}

/// What one load of the file amounts to.
pub(super) struct Generation {
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) listeners: Vec<(config::Listener, Option<Acceptor>)>,
    pub(super) certificates: Vec<Arc<Certificates>>,
    pub(super) acme: Option<acme::Prepared>,
    pub(super) jwks: Option<(Jwks, Arc<Upstream>)>,
    pub(super) address_urls: Vec<AddressUrl>,
    pub(super) admin: Option<config::Admin>,
    admin_tls: Option<TlsAcceptor>,
    /// From Redis. A fleet that is kept over a reload may have an older answer.
    pub(super) hides_clients: bool,
    pub(super) usage_key: Option<[u8; 32]>,
}

impl Generation {
    pub(super) fn view(&self) -> View {
        let (snapshot, certificates) = (self.snapshot.clone(), self.certificates.clone());
        let address_urls = self.address_urls.clone();
        View {
            settings: self.admin.clone(),
            tls: self.admin_tls.clone(),
            snapshot,
            certificates,
            address_urls,
            fleet_key: self.usage_key,
        }
    }
}

/// Reads the configuration and every file that it names, as a start would.
pub(crate) fn check(origin: &Origin, report: &Report) -> Option<Config> {
    let acceptors = Acceptors::new().inspect_err(|error| {
        report.mistake(None, format!("TLS cannot be set up: {error}"), "check /dev/urandom");
    });
    let config = LoadedConfig::read(origin, &acceptors.ok()?, report)?.0.config;
    // Only a warning, since a service manager may make the folder as it starts the gateway.
    let log = match &config.log.access {
        Some(Destination::File(path)) => Some(path),
        _ => None,
    };
    let files = log.into_iter().chain(config.server.state_file.named()).chain(&config.usage_file);
    let sockets = config.listeners.iter().map(|listener| &listener.address);
    let sockets = sockets.filter_map(|address| Some((address.value.path()?, address.place)));
    for (path, place) in files.map(|file| (&*file.value, file.place)).chain(sockets) {
        if path.parent().is_some_and(|folder| !folder.join(".").is_dir()) {
            report.warn(place, "its folder does not exist", "make it before the gateway starts");
        }
    }
    Some(config)
}

impl LoadedConfig {
    pub(super) fn load(origin: &Origin, shared: &Acceptors, report: &Report) -> Option<Self> {
        let (mut loaded, acme) = Self::read(origin, shared, report)?;
        loaded.acme =
            acme.filter(|_| !report.has_mistakes()).and_then(|it| it.open_storage(report));
        Some(loaded)
    }

    /// The part of a load that writes nothing.
    fn read(
        origin: &Origin,
        shared: &Acceptors,
        report: &Report,
    ) -> Option<(Self, Option<acme::Setup>)> {
        let config = origin.load(report)?;
        let upstream = |settings: &config::Upstream| Upstream::new(settings.clone(), report);
        let upstreams: Vec<_> = config.upstreams.iter().map(upstream).collect();
        let key_server = config.jwks.as_ref().map(|jwks| upstream(&jwks.server));
        let made = config.listeners.iter().map(|listener| shared.make(listener, report));
        let (acceptors, served): (Vec<_>, Vec<_>) = made.map(Option::unzip).unzip();
        let presented =
            upstreams.iter().filter_map(|up| Some(up.tls.as_ref()?.client_certificate.clone()));
        let admin_tls = config.admin.as_ref().and_then(|admin| admin.tls.as_ref());
        let (admin_tls, of_admin) = admin_tls.map(|tls| shared.make_for_admin(tls, report)).unzip();
        let certificates =
            served.into_iter().flatten().flatten().chain(of_admin).chain(presented).collect();
        let fleet = config.redis.clone().map(|settings| Fleet::new(settings, report));
        let tracer =
            config.tracing.clone().map(|settings| Tracer::new(settings, &config.policy, report));
        let setup = config.acme.as_ref().and_then(|settings| acme::Setup::new(settings, report));
        let loaded = Self {
            config,
            upstreams,
            ledger: None,
            acceptors,
            admin_tls,
            certificates,
            key_server,
            fleet,
            tracer,
            managed: shared.managed(),
            acme: None,
        };
        Some((loaded, setup))
    }

    /// Asks a Redis that is not in use already whether the settings are right.
    pub(super) async fn check_redis(&self, old: Option<&Snapshot>, report: &Report) {
        let in_use = old.and_then(|old| old.fleet.as_ref());
        let is_new =
            |new: &&Fleet| in_use.is_none_or(|old| !new.settings.connects_like(&old.settings));
        if let Some(fleet) = self.fleet.as_ref().filter(is_new).filter(|_| !report.has_mistakes()) {
            fleet.check(report).await;
        }
    }

    /// `old` hands on its counts and queues, and what it has learnt of the upstreams.
    pub(super) fn finish(mut self, old: Option<&Snapshot>, bans: Arc<Bans>) -> Generation {
        let Config { server, listeners, header_styles, jwks, admin, log, mut policy, .. } =
            self.config;
        if let Some(old) = old {
            policy.inherit(&old.policy);
            self.tracer.iter_mut().zip(&old.tracer).for_each(|(new, old)| new.inherit(old));
            let earlier: HashMap<_, _> =
                old.upstreams.iter().map(|old| (&old.settings.name, old)).collect();
            for upstream in &mut self.upstreams {
                if let Some(same) = earlier.get(&upstream.settings.name) {
                    upstream.inherit(same);
                }
            }
        }
        let hides_clients = self.fleet.as_ref().is_some_and(|new| new.settings.hides_clients());
        let usage_key = self.fleet.as_ref().and_then(|new| new.settings.usage_key());
        let fleet = self.fleet.map(|mut fleet| match old.and_then(|old| old.fleet.as_ref()) {
            Some(old) if fleet.settings.connects_like(&old.settings) => old.clone(),
            old => {
                old.inspect(|old| fleet.inherit(old));
                Arc::new(fleet)
            }
        });
        let meters = Meters::new(
            &policy,
            self.upstreams.iter().map(|upstream| &upstream.settings.name),
            log.access.map(|_| log.format),
            self.ledger.or_else(|| old?.meters.ledger.clone()),
            old.map(|old| (&old.meters, &old.policy)),
        );
        let auth = auth::Service::all(&policy, old.map(|old| (&old.policy, &old.auth[..])));
        let upstreams = self.upstreams.into_iter().map(Arc::new).collect();
        let waiting_room: Arc<WaitingRoom> =
            old.map(|old| old.waiting_room.clone()).unwrap_or_default();
        Generation {
            snapshot: Arc::new(Snapshot {
                listener_rules: ListenerRules::new(&listeners, &self.acceptors),
                managed: self.managed,
                server,
                policy,
                upstreams,
                header_styles,
                waiting_room,
                fleet,
                bans,
                meters,
                tracer: self.tracer,
                auth,
                revocations: old.map(|old| old.revocations.clone()).unwrap_or_default(),
                decision_cache: old.map(|old| old.decision_cache.clone()).unwrap_or_default(),
            }),
            listeners: listeners.into_iter().zip(self.acceptors).collect(),
            certificates: self.certificates,
            acme: self.acme,
            admin,
            admin_tls: self.admin_tls,
            hides_clients,
            usage_key,
            address_urls: self.config.address_urls,
            jwks: jwks.zip(self.key_server.map(Arc::new)),
        }
    }
}
