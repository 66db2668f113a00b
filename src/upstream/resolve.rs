//! Follows a server's name to its addresses.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::net::lookup_host;
use tracing::{info, warn};

use super::server::Server;
use crate::config::Address;

const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// While lookups fail, the last addresses stay in use.
pub(super) async fn keep_resolved(server: Arc<Server>, interval: Duration) {
    let Address::Tcp { host, port } = &server.endpoint.address else { return };
    let host = host.to_str();
    let mut was_failing = false;
    loop {
        let found = lookup_host((&*host, *port)).await.map(Vec::from_iter);
        match &found {
            Err(error) if !was_failing => {
                warn!("cannot resolve {host}, and will keep trying: {error}")
            }
            Ok(_) if was_failing => info!("{host} resolves again"),
            _ => {}
        }
        was_failing = found.is_err();
        server.addresses.send_modify(|known| {
            let known: &mut Vec<SocketAddr> = known.get_or_insert_default();
            let Ok(found) = found else { return };
            if !known.iter().all(|address| found.contains(address)) {
                server.generation.fetch_add(1, Relaxed);
            }
            *known = found;
        });
        tokio::time::sleep(if was_failing { interval.min(RETRY_AFTER_FAILURE) } else { interval })
            .await;
    }
}
