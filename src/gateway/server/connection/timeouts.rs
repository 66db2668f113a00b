//! How long a connection may keep the gateway waiting, all on one timer.

use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::time::Instant;

use crate::gateway::proxy::Downstream;
use crate::gateway::server::socket::Traffic;
use crate::gateway::server::worker::Worker;
use crate::gateway::telemetry::Outcome;
use crate::http::Deadline;

/// A connection that is closing with nothing under way gets this long to finish writing.
const CLOSING_GRACE: Duration = Duration::from_secs(1);
/// A drain closes no connection sooner. One that looks idle may have a request that the worker has
/// yet to hear of, above all after the pause of an upgrade.
const SHORTEST_GRACE: Duration = Duration::from_millis(100);

pub(super) enum Verdict {
    /// Take no more requests, and finish those under way.
    Finish,
    Cut,
}

pub(super) struct Timeouts {
    pub(super) worker: Rc<Worker>,
    pub(super) traffic: Rc<Traffic>,
    /// The connection's place among the worker's tasks.
    slot: usize,
    deadline: Deadline,
    opened: Instant,
    requests_seen: u64,
    was_busy: bool,
    head_began: Option<Instant>,
    blocked_since: Option<Instant>,
    /// Once finishing, when that began or anything was last written.
    finishing: Option<Instant>,
}

impl Timeouts {
    pub(super) fn new(worker: Rc<Worker>, task: Waker) -> Self {
        let slot = worker.tasks.borrow_mut().insert(task);
        Self {
            worker,
            traffic: Rc::default(),
            slot,
            deadline: Deadline::default(),
            opened: Instant::now(),
            requests_seen: 0,
            was_busy: false,
            head_began: None,
            blocked_since: None,
            finishing: None,
        }
    }

    /// Ready when the time for all up to the end of the first request's head is over.
    pub(super) fn poll_first_head(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.deadline.poll(context, self.first_head_deadline(|usual| usual))
    }

    fn first_head_deadline(&self, extend: impl FnOnce(Instant) -> Instant) -> Instant {
        let usual = extend(self.opened + self.worker.state().snapshot.server.header_timeout);
        let draining = self.worker.drain.get().map(|drain| drain.since + drain.grace);
        draining.map_or(usual, |sooner| sooner.min(usual))
    }

    /// To be called before each poll of the connection, which must wait until this is ready.
    pub(super) fn poll_rest(
        &mut self,
        context: &mut Context<'_>,
        downstream: &Downstream,
    ) -> Poll<()> {
        if let Some(until) = downstream.rests_until.get() {
            ready!(self.deadline.poll(context, until));
            downstream.rests_until.set(None);
        }
        Poll::Ready(())
    }

    /// Ready once the last request ended so long ago.
    pub(super) fn poll_idle_for(
        &mut self,
        context: &mut Context<'_>,
        downstream: &Downstream,
        time: Duration,
    ) -> Poll<()> {
        self.deadline.poll(context, downstream.idle_since().unwrap_or(self.opened) + time)
    }

    /// To be called after each poll of the connection that left it pending.
    pub(super) fn poll(
        &mut self,
        context: &mut Context<'_>,
        downstream: &Downstream,
        is_http1: bool,
    ) -> Poll<Verdict> {
        self.observe(downstream, is_http1);
        let extend = |deadline| downstream.permit.slow_wait.extend(deadline);
        if is_http1 && downstream.requests.get() == 0 {
            let cut_at = self.first_head_deadline(extend);
            return self.deadline.poll(context, cut_at).map(|()| Verdict::Cut);
        }
        // HTTP/1 can announce a close only in a response, so it waits a little for a last request.
        let drain = self.worker.drain.get();
        let at_most_grace = |since: Instant, usual: Duration| {
            let draining = drain.map(|it| (since + it.grace).max(it.since + SHORTEST_GRACE));
            draining.map_or(since + usual, |sooner| sooner.min(since + usual))
        };
        let is_ending = (drain.is_some() && !is_http1) || downstream.is_outdated.get();
        if self.finishing.is_none() && is_ending {
            return self.finish();
        }
        let state = self.worker.state();
        let settings = &state.snapshot.server;
        if let Some(since) = self.blocked_since {
            ready!(
                self.deadline
                    .poll(context, downstream.stall_deadline(since, since + settings.send_timeout))
            );
            downstream.cut.set(Some(Outcome::CutClientStalled));
            downstream.abort_on_close();
            return Poll::Ready(Verdict::Cut);
        }
        if downstream.is_busy() {
            return Poll::Pending;
        }
        let idle_since = downstream.idle_since();
        let cut_at = match (self.finishing, self.head_began) {
            (Some(since), _) => since.max(idle_since.unwrap_or(since)) + CLOSING_GRACE,
            (None, Some(began)) => extend(at_most_grace(began, settings.header_timeout)),
            (None, None) => {
                let first_head = self.opened + settings.header_timeout;
                let next_head = idle_since.map(|since| at_most_grace(since, settings.idle_timeout));
                ready!(self.deadline.poll(context, next_head.unwrap_or(first_head)));
                return self.finish();
            }
        };
        self.deadline.poll(context, cut_at).map(|()| Verdict::Cut)
    }

    fn finish(&mut self) -> Poll<Verdict> {
        self.finishing = Some(Instant::now());
        Poll::Ready(Verdict::Finish)
    }

    fn observe(&mut self, downstream: &Downstream, is_http1: bool) {
        let (has_read, has_written) =
            (self.traffic.bytes_read.take() > 0, self.traffic.has_written.take());
        let was_busy = std::mem::replace(&mut self.was_busy, downstream.is_busy());
        let seen = std::mem::replace(&mut self.requests_seen, downstream.requests.get());
        if seen != self.requests_seen || was_busy || downstream.is_busy() {
            self.head_began = None;
        } else if has_read && is_http1 {
            self.head_began.get_or_insert_with(Instant::now);
        }
        self.blocked_since = match self.blocked_since {
            _ if !self.traffic.is_blocked.get() => None,
            Some(since) if !has_written => Some(since),
            _ => Some(Instant::now()),
        };
        downstream.note_blocked(self.blocked_since);
        // On HTTP/2, answers to pings are writes too, and must not keep a connection for ever.
        if let Some(since) = self.finishing.as_mut().filter(|_| has_written && is_http1) {
            *since = Instant::now();
        }
    }
}

impl Drop for Timeouts {
    fn drop(&mut self) {
        self.worker.tasks.borrow_mut().try_remove(self.slot);
    }
}
