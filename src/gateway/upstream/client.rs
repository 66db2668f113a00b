//! One worker's way to one upstream: it picks a server, and tries again where that is safe.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::balance::{Member, RetryBudget, Rotation};
use super::server::Socket;
use super::{Failure, Outbound, Upstream, UpstreamBody, attempt};
use crate::http::RequestBody;
use crate::http::response::Response;

const FIRST_BACK_OFF_MICROS: u64 = 10_000;

pub(crate) struct Client {
    pub(crate) upstream: Arc<Upstream>,
    rotation: RefCell<Rc<Rotation>>,
    budget: RetryBudget,
}

/// The servers on which one request has failed.
#[derive(Default)]
struct Tries {
    failed: Vec<usize>,
    retries: u32,
    first_failure: Option<Instant>,
}

impl Client {
    pub(crate) fn new(upstream: Arc<Upstream>) -> Self {
        let rotation = RefCell::new(Rc::new(Rotation::new(&upstream, None)));
        Self { rotation, budget: RetryBudget::default(), upstream }
    }

    /// Keeps plain connections over a reload. Those with TLS were verified under old settings.
    pub(crate) fn inherit(&mut self, old: &Self) {
        if self.upstream.tls.is_none() {
            self.rotation = Rc::new(Rotation::new(&self.upstream, Some(&old.rotation()))).into();
        }
    }

    pub(crate) fn close_idle(&self) {
        for member in &self.rotation().members {
            member.pool.close_idle(self.upstream.settings.idle_timeout);
        }
    }

    /// The servers as of the last lookups.
    fn rotation(&self) -> Rc<Rotation> {
        let mut rotation = self.rotation.borrow_mut();
        if rotation.version != self.upstream.version() {
            *rotation = Rc::new(Rotation::new(&self.upstream, Some(&rotation)));
        }
        rotation.clone()
    }

    pub(crate) async fn send(
        &self,
        request: &Outbound<'_>,
        upload: &mut RequestBody,
    ) -> Result<Response<UpstreamBody>, Failure> {
        let (upstream, settings) = (&*self.upstream, &self.upstream.settings);
        self.budget.note_request();
        let mut rotation = self.rotation();
        let mut chosen = rotation.first_for(request).ok_or(Failure::NoHealthyServer)?;
        let signs_in = request.signs_in();
        let (mut tries, mut met_stale) = (Tries::default(), false);
        loop {
            let Member { pool: shared, group, .. } = &rotation.members[chosen];
            if shared.server.socket == Socket::Pending {
                let lookup = Box::pin(timeout(settings.connect_timeout, group.first_lookup()));
                lookup.await.map_err(|elapsed| Failure::Unreachable(elapsed.into()))?;
                let awaited = group.clone();
                rotation = self.rotation();
                tries.failed.clear();
                // This may be the last retry, which must not go to a server that has just failed.
                let found = rotation.pick(|at| {
                    let Member { pool, group, .. } = &rotation.members[at];
                    Arc::ptr_eq(group, &awaited) && pool.server.has_address()
                });
                chosen = found
                    .or_else(|| rotation.first_for(request))
                    .ok_or(Failure::NoHealthyServer)?;
                continue;
            }
            let private = request
                .owner
                .and_then(|it| if signs_in { Some(it.bind(shared)) } else { it.pool(shared) });
            let pool = private.as_ref().unwrap_or(shared);
            let failure = match attempt::send(upstream, pool, request, upload, met_stale).await {
                Ok(response) => {
                    pool.server.note_success();
                    upstream.pause().inspect(|pause| pause.note_response(&response));
                    return Ok(response);
                }
                Err(failure @ (Failure::RequestBody(_) | Failure::OverShare)) => {
                    return Err(failure);
                }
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
            request.owner.inspect(|owner| owner.unbind(shared));
            if !group.is_spare(&pool.server) {
                pool.server.note_failure(&failure, settings, rotation.members.len() > 1);
            }
            if !is_safe {
                return Err(failure);
            }
            chosen = Box::pin(self.move_on(&rotation, chosen, &mut tries, failure)).await?;
        }
    }

    /// The server to try after `failed`, or else the failure.
    async fn move_on(
        &self,
        rotation: &Rotation,
        failed: usize,
        tries: &mut Tries,
        failure: Failure,
    ) -> Result<usize, Failure> {
        let settings = &self.upstream.settings;
        tries.failed.push(failed);
        let is_new = |at| !tries.failed.contains(&at);

        // Any client tries a name's next address, so that does not use up `retries`.
        let group = |at: usize| Arc::as_ptr(&rotation.members[at].group);
        if matches!(failure, Failure::Unreachable(_))
            && tries.first_failure.get_or_insert_with(Instant::now).elapsed()
                < settings.connect_timeout
            && let Some(other) = rotation.pick(|at| is_new(at) && group(at) == group(failed))
        {
            return Ok(other);
        }
        let is_backup = |at: usize| rotation.members[at].is_backup;
        let next = if tries.retries < settings.retries {
            rotation.pick(is_new)
        } else if settings.retries > 0 && !tries.failed.iter().copied().any(is_backup) {
            // Or many failing servers would use up every request's retries ahead of the backup.
            rotation.pick(is_backup)
        } else {
            None
        };
        match next {
            Some(other) if failure.sent_nothing() || self.budget.allow_retry() => {
                let back_off = fastrand::u64(..FIRST_BACK_OFF_MICROS << tries.retries);
                tries.retries += 1;
                sleep(Duration::from_micros(back_off)).await;
                Ok(other)
            }
            _ => Err(failure),
        }
    }
}
