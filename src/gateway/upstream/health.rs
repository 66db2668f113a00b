//! Active health checks.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::task::{AbortHandle, JoinSet};
use tracing::{info, warn};

use super::pool::Pool;
use super::resolve::{self, Group};
use super::server::{Server, Socket};
use super::{Outbound, Upstream, attempt};
use crate::config::HealthCheck;
use crate::http::RequestBody;

/// One lost check may be bad luck.
const FAILURES_TO_GO_DOWN: u32 = 2;

impl Upstream {
    /// Keeps the servers' addresses and health up to date, until the tasks are dropped.
    pub(crate) fn watch(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        for group in &self.groups {
            let interval = self.settings.resolve_interval;
            tasks.spawn_local(resolve::keep_resolved(group.clone(), interval));
            tasks.spawn_local(keep_all_checked(self.clone(), group.clone()));
        }
    }
}

/// Checks each address of the group for as long as it has it.
async fn keep_all_checked(upstream: Arc<Upstream>, group: Arc<Group>) {
    let (mut updates, mut tasks) = (group.servers.subscribe(), JoinSet::new());
    let mut checked: Vec<(Arc<Server>, AbortHandle)> = Vec::new();
    loop {
        let servers = updates.borrow_and_update().clone();
        let is_gone = |old: &Arc<Server>| !servers.iter().any(|new| Arc::ptr_eq(old, new));
        checked.extract_if(.., |(old, _)| is_gone(old)).for_each(|(_, task)| task.abort());
        while tasks.try_join_next().is_some() {}
        for server in servers.into_iter().filter(|server| server.socket != Socket::Pending) {
            if !checked.iter().any(|(old, _)| Arc::ptr_eq(old, &server)) {
                let checking = keep_checked(upstream.clone(), group.clone(), server.clone());
                checked.push((server, tasks.spawn_local(checking)));
            }
        }
        if updates.changed().await.is_err() {
            return;
        }
    }
}

async fn keep_checked(upstream: Arc<Upstream>, group: Arc<Group>, server: Arc<Server>) {
    let name = &upstream.settings.name;
    let Some(check) = &upstream.settings.health_check else {
        return server.fails_checks.store(false, Relaxed);
    };
    let mut failures = 0u32;
    loop {
        let outcome = tokio::time::timeout(check.timeout, probe(&upstream, &server, check)).await;
        match outcome.unwrap_or_else(|_| Err("no answer in time".into())) {
            Ok(()) => {
                failures = 0;
                if server.fails_checks.swap(false, Relaxed) {
                    info!("upstream {name}: {server} is healthy again");
                }
            }
            Err(cause) => {
                server.note_not_connected();
                failures = failures.saturating_add(1);
                if failures >= FAILURES_TO_GO_DOWN
                    && !server.fails_checks.swap(true, Relaxed)
                    && !group.is_spare(&server)
                {
                    warn!("upstream {name}: {server} fails its health check: {cause}");
                }
            }
        }
        tokio::time::sleep(check.interval).await;
    }
}

/// Each check has a new connection, since a server that takes no new ones is not healthy.
async fn probe(
    upstream: &Upstream,
    server: &Arc<Server>,
    check: &HealthCheck,
) -> Result<(), String> {
    let pool = Rc::new(Pool::new(server.clone()));
    let request = Outbound { fixed_host: check.host.clone(), ..Outbound::get(check.path.as_str()) };
    let mut upload = RequestBody::default();
    let outcome = attempt::send(upstream, &pool, &request, &mut upload, true).await;
    match outcome.map_err(|failure| failure.to_string())?.status {
        status if status.is_success() || status.is_redirection() => Ok(()),
        status if check.host.is_none() && matches!(status.as_u16(), 400 | 421) => {
            Err(format!("it answers {status}; if it wants another Host, set `health_check.host`"))
        }
        status => Err(format!("it answers {status}")),
    }
}
