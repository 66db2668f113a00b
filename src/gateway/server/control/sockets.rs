//! The listening sockets that the gateway holds, its own and systemd's.

use std::sync::Arc;

use tokio::task::JoinSet;
use tracing::{info, warn};

use super::Control;
use crate::config::{Config, ListenAddress, Report};
use crate::gateway::admin::{self, Admin};
use crate::gateway::server::listeners::Bound;

impl Control {
    pub(super) fn accept(&mut self, earlier: &[Bound]) {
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
    pub(super) fn open_sockets(&self) -> Vec<Bound> {
        self.sockets.iter().chain(self.spare_sockets()).cloned().collect()
    }

    fn spare_sockets(&self) -> impl Iterator<Item = &Bound> {
        self.from_systemd.iter().filter(|passed| !self.sockets.iter().any(|used| used.is(passed)))
    }

    pub(super) fn warn_of_unused_sockets(&self) {
        let admin = self.admin.socket().and_then(|socket| socket.listener.local_addr().ok());
        let admin = admin.map(ListenAddress::Tcp);
        for Bound { local, .. } in
            self.spare_sockets().filter(|it| Some(&it.local) != admin.as_ref())
        {
            warn!("systemd listens on {local}, but no listener does, so nobody is answered there");
        }
    }
}

/// On systemd's socket if that has the address, or else on the `present` one while the address stays.
pub(super) fn bind_admin(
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
