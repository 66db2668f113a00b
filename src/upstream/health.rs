//! Active health checks.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tracing::{info, warn};

use super::pool::Pool;
use super::{Outbound, Upload, Upstream, exchange};
use crate::config::HealthCheck;

/// One lost check may be bad luck.
const FAILURES_TO_GO_DOWN: u32 = 2;

pub(super) async fn keep_checked(upstream: Arc<Upstream>, position: usize) {
    let (server, name) = (&upstream.servers[position], &upstream.settings.name);
    let Some(check) = &upstream.settings.health_check else {
        return server.fails_checks.store(false, Relaxed);
    };
    let mut failures = 0u32;
    loop {
        let outcome = tokio::time::timeout(check.timeout, probe(&upstream, position, check)).await;
        match outcome.unwrap_or_else(|_| Err("no answer in time".into())) {
            Ok(()) => {
                failures = 0;
                if server.fails_checks.swap(false, Relaxed) {
                    info!("upstream {name}: {} is healthy again", server.endpoint);
                }
            }
            Err(cause) => {
                failures = failures.saturating_add(1);
                if failures >= FAILURES_TO_GO_DOWN && !server.fails_checks.swap(true, Relaxed) {
                    warn!("upstream {name}: {} fails its health check: {cause}", server.endpoint);
                }
            }
        }
        tokio::time::sleep(check.interval).await;
    }
}

/// Each check has a new connection, since a server that takes no new ones is not healthy.
async fn probe(upstream: &Upstream, position: usize, check: &HealthCheck) -> Result<(), String> {
    let pool = Rc::new(Pool::new(upstream.servers[position].clone()));
    let (request, mut upload) = (Outbound::get(check.path.as_str()), Upload::default());
    let outcome = exchange::attempt(upstream, &pool, &request, &mut upload, true).await;
    match outcome.map_err(|failure| failure.to_string())?.status {
        status if status.is_success() || status.is_redirection() => Ok(()),
        status => Err(format!("it answers {status}")),
    }
}
