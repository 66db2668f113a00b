//! Waits in an upstream's fair queue for a slot. Dropping the wait gives up the turn.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use super::{Declined, WaitOptions};
use crate::gateway::clock;
use crate::gateway::upstream::{UpstreamLimiter, UpstreamPermit};
use crate::http::Deadline;
use crate::limit::{Applicant, Reception, Turn};

struct Waiter<'a> {
    limiter: &'a UpstreamLimiter,
    turn: Option<Turn>,
    has_timed_out: bool,
}

/// `on_waiting` is called if there is no slot free and the request joins the queue.
pub(super) async fn take_slot<F: Future<Output = ()>>(
    limiter: &Arc<UpstreamLimiter>,
    who: Applicant,
    options: &WaitOptions<'_>,
    departure: impl FnOnce() -> F,
    on_waiting: impl FnOnce(),
) -> Result<UpstreamPermit, Declined> {
    let shed = || Declined::Overloaded { retry_after: limiter.note_shed() };
    let now = clock::now();
    let reception = limiter.queue.lock().arrive(who, options.room.spare(options.seats), now);
    let turn = match reception {
        Reception::Granted => return Ok(limiter.granted()),
        Reception::Shed => return Err(shed()),
        Reception::Waiting(turn) => turn,
    };
    let mut waiter = Waiter { limiter, turn: Some(turn), has_timed_out: false };
    // The queue has seen to the cap, if need be by displacing another waiter.
    let _seat = options.room.enter(usize::MAX);
    on_waiting();

    let (mut departure, mut timer) = (pin!(departure()), Deadline::default());
    poll_fn(|context| {
        if departure.as_mut().poll(context).is_ready() {
            return Poll::Ready(Err(Declined::ClientLeft));
        }
        let reception = limiter.queue.lock().attend(turn, context.waker());
        if let Reception::Waiting(_) = reception {
            std::task::ready!(timer.poll(context, clock::instant_of(now + who.max_wait)));
            waiter.has_timed_out = true;
        } else {
            waiter.turn = None;
        }
        Poll::Ready(if reception == Reception::Granted {
            Ok(limiter.granted())
        } else {
            Err(shed())
        })
    })
    .await
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if let Some(turn) = self.turn {
            let now = clock::now();
            self.limiter.queue.lock().leave(turn, self.has_timed_out, now);
        }
    }
}
