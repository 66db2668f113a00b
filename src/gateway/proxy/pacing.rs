//! Holds back the refusals of an address that floods, so that it cannot come straight back.

use tokio::time::{Instant, sleep_until, timeout_at};

use super::reason::Reason;
use super::{Downstream, RequestGuard, Snapshot};
use crate::gateway::clock;
use crate::gateway::shield::PACE;
use crate::http::{Holder, Sender};
use crate::limit::{Denial, MILLISECOND, Nanos, SECOND};

/// Waits end together on this beat, since waking up costs a worker more than a refusal does.
const BEAT: Nanos = 20 * MILLISECOND;
/// Pacing allows a connection a refusal a second on each stream, which is too many of larger heads.
const USUAL_HEAD: usize = 8 * 1024;

/// Counts the refusal against its address, and says whether it is to wait.
pub(super) fn is_due(
    refusal: Reason,
    downstream: &Downstream,
    snapshot: &Snapshot,
    now: Nanos,
) -> bool {
    snapshot.server.shield.pace_refusals
        && refusal.is_paced()
        && !snapshot.policy.trust.proxies.contains(downstream.peer.address)
        && downstream.permit.note_refusal(now)
}

/// Waits, and takes that time off the refusal's `retry_after`. A request that `was_admitted` may
/// still hold room in its limits, and so waits no longer than it must.
pub(super) async fn hold(
    refusal: &mut Reason,
    guard: &RequestGuard,
    snapshot: &Snapshot,
    was_admitted: bool,
) {
    let downstream = guard.downstream();
    if let Some(waste) = guard.head_bytes().checked_sub(USUAL_HEAD).filter(|_| downstream.is_http2)
    {
        downstream.note_waste(waste);
    }
    let now = clock::now();
    let due = on_the_beat(now + PACE);
    // A refusal that waits keeps its head in memory.
    let place = (!guard.account().is_over_share()).then(|| downstream.permit.pace());
    let Some(_place) = place.flatten() else { return downstream.rest_until(due) };
    let takes_turn = downstream.peer.tls.is_some() && guard.is_first() && !was_admitted;
    let turn = takes_turn.then(|| downstream.permit.take_turn(now, &snapshot.server)).flatten();
    let _debt = Debt(downstream, due);
    guard.note_stall(Some(Instant::now()));
    if let Some(turn) = turn {
        timeout_at(on_the_beat(turn), downstream.permit.shield().draining.wait()).await.ok();
    }
    sleep_until(due).await;
    guard.note_stall(None);
    if let Reason::OverLimit(Denial { retry_after, .. })
    | Reason::Overloaded { retry_after }
    | Reason::TooManyBadKeys { retry_after }
    | Reason::AuthBusy { retry_after }
    | Reason::UpstreamPaused { retry_after } = refusal
    {
        *retry_after = retry_after.saturating_sub(clock::now().saturating_sub(now) / SECOND).max(1);
    }
}

fn on_the_beat(time: Nanos) -> Instant {
    clock::instant_of(time.next_multiple_of(BEAT))
}

/// A wait that the client walks out on within its first second. Resetting the stream, or hanging up
/// and coming straight back, would otherwise be a way round.
struct Debt<'a>(&'a Downstream, Instant);

impl Drop for Debt<'_> {
    fn drop(&mut self) {
        let Self(downstream, due) = *self;
        match downstream.is_http2 {
            _ if Instant::now() >= due => {}
            true => downstream.rest_until(due),
            false => downstream.permit.note_abandoned_handshake(),
        }
    }
}
