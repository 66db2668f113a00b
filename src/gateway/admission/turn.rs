//! Waits in an upstream's fair queue for a slot. Dropping the wait gives up the turn.

use std::sync::Arc;

use super::Declined;
use super::wait::Waiter;
use crate::gateway::clock;
use crate::gateway::upstream::{UpstreamLimiter, UpstreamPermit};
use crate::limit::{Applicant, Key, Traits, Turn, TurnStatus};

/// A request, as an upstream's queue sees it.
pub(crate) struct Arrival<T> {
    pub(crate) who: Applicant,
    pub(crate) route: Key,
    /// Reads its traits, which few requests need.
    pub(crate) traits: T,
}

struct TurnGuard<'a> {
    limiter: &'a UpstreamLimiter,
    /// Until the queue has decided.
    turn: Option<Turn>,
    has_timed_out: bool,
}

/// `on_waiting` is called if there is no slot free and the request joins the queue.
pub(super) async fn take_slot<'t, F: Future<Output = ()>>(
    (limiter, Arrival { who, route, traits }): (
        &Arc<UpstreamLimiter>,
        Arrival<impl FnOnce() -> Traits<'t>>,
    ),
    mut waiter: Waiter<'_, impl Fn() -> F>,
    on_waiting: impl FnOnce(),
) -> Result<UpstreamPermit, Declined> {
    let (arrived, spare) = (clock::now(), waiter.options.room.spare(waiter.options.max_waiting));
    let mut status = limiter.with(|control| {
        let left_to_others =
            if waiter.options.has_other_upstreams { control.queue.waiting() / 3 } else { 0 };
        control.arrive((who, traits), spare.saturating_sub(left_to_others), arrived)
    });
    if let TurnStatus::Waiting(turn) = status {
        let mut guard = TurnGuard { limiter, turn: Some(turn), has_timed_out: false };
        // The queue has seen to the cap, if need be by displacing another waiter.
        waiter.options.max_waiting = usize::MAX;
        let (mut wait, deadline) = (waiter.begin()?, arrived + who.max_wait);
        on_waiting();
        wait.run(|now, waker| {
            status = limiter.with(|control| control.queue.poll(turn, waker));
            guard.turn.take_if(|_| status != TurnStatus::Waiting(turn));
            guard.has_timed_out = now >= deadline;
            Ok((guard.turn.is_some() && !guard.has_timed_out).then_some(deadline))
        })
        .await?;
    }
    match status {
        TurnStatus::Granted => Ok(limiter.granted(route)),
        _ => Err(Declined::Overloaded { retry_after: limiter.note_shed() }),
    }
}

impl Drop for TurnGuard<'_> {
    fn drop(&mut self) {
        if let Some(turn) = self.turn {
            let now = clock::now();
            self.limiter.with(|control| control.queue.leave(turn, self.has_timed_out, now));
        }
    }
}
