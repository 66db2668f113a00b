//! One worker's way to one upstream: it picks a server, and tries again where that is safe.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::balance::{RetryBudget, Rotation};
use super::pool::Pool;
use super::{Download, Failure, Outbound, Upload, Upstream, exchange};
use crate::response::Response;

const FIRST_BACK_OFF_MICROS: u64 = 10_000;

pub(crate) struct Client {
    pub(crate) upstream: Arc<Upstream>,
    pools: Vec<Rc<Pool>>,
    rotation: Rotation,
    budget: RetryBudget,
}

impl Client {
    pub(crate) fn new(upstream: Arc<Upstream>) -> Self {
        Self {
            pools: upstream
                .servers
                .iter()
                .map(|server| Rc::new(Pool::new(server.clone())))
                .collect(),
            rotation: Rotation::new(upstream.servers.len()),
            budget: RetryBudget::new(),
            upstream,
        }
    }

    /// Keeps plain connections over a reload. Those with TLS were verified under old settings.
    pub(crate) fn inherit(&mut self, old: &Self) {
        for pool in self.pools.iter_mut().filter(|_| self.upstream.tls.is_none()) {
            if let Some(same) = old.pools.iter().find(|old| Arc::ptr_eq(&old.server, &pool.server))
            {
                *pool = same.clone();
            }
        }
    }

    pub(crate) fn close_idle(&self) {
        self.pools.iter().for_each(|pool| pool.close_idle(self.upstream.settings.idle_timeout));
    }

    pub(crate) async fn send(
        &self,
        request: &Outbound<'_>,
        upload: &mut Upload,
    ) -> Result<Response<Download>, Failure> {
        let (upstream, settings) = (&*self.upstream, &self.upstream.settings);
        self.budget.note_request();
        let mut chosen = self.rotation.pick(upstream, &[]).ok_or(Failure::NoHealthyServer)?;
        let mut tried = Vec::new();
        let mut met_stale = false;
        loop {
            let pool = &self.pools[chosen];
            let failure = match exchange::attempt(upstream, pool, request, upload, met_stale).await
            {
                Ok(response) => {
                    pool.server.note_success();
                    upstream.pause().inspect(|pause| pause.heed(&response));
                    return Ok(response);
                }
                Err(failure @ Failure::Upload(_)) => return Err(failure),
                Err(failure) => failure,
            };
            let is_safe = failure.sent_nothing()
                || (request.method.is_idempotent() && !matches!(failure, Failure::Slow));
            let is_safe = is_safe && upload.rewind();

            // A kept connection that turns out closed says nothing about the server.
            if matches!(failure, Failure::Stale | Failure::Declined) && !met_stale {
                met_stale = true;
                if is_safe {
                    continue;
                }
                return Err(failure);
            }
            pool.server.note_failure(&failure, settings);
            tried.push(chosen);
            let may_retry = is_safe && tried.len() <= settings.retries as usize;
            match may_retry.then(|| self.rotation.pick(upstream, &tried)).flatten() {
                Some(other) if failure.sent_nothing() || self.budget.allow_retry() => {
                    chosen = other
                }
                _ => return Err(failure),
            }
            let back_off = fastrand::u64(..FIRST_BACK_OFF_MICROS << (tried.len() - 1));
            Box::pin(tokio::time::sleep(Duration::from_micros(back_off))).await;
        }
    }
}
