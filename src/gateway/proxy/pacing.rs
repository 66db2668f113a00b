//! Holds back the refusals of an address that floods, so that it cannot come straight back.

use tokio::time::Instant;

use super::refusal::Refusal;
use super::{Downstream, RequestGuard, Snapshot};
use crate::gateway::clock;
use crate::gateway::shield::PACE;
use crate::http::Sender;
use crate::limit::{Denial, MILLISECOND, Nanos, whole_seconds};

/// Waits end together on this beat, since waking up costs a worker more than a refusal does.
const BEAT: Nanos = 20 * MILLISECOND;

/// Counts the refusal against its address, and says whether it is to wait.
pub(super) fn is_due(
    refusal: Refusal,
    downstream: &Downstream,
    snapshot: &Snapshot,
    now: Nanos,
) -> bool {
    snapshot.server.shield.pace_refusals
        && refusal.is_paced()
        && !snapshot.policy.trust.proxies.contains(downstream.peer.address)
        && downstream.seat.note_refusal(now)
}

/// Gives the refusal back when it may be sent.
pub(super) async fn pace(
    mut refusal: Refusal,
    busy: &RequestGuard,
    snapshot: &Snapshot,
) -> Refusal {
    if is_due(refusal, busy.downstream(), snapshot, clock::now()) {
        Box::pin(hold(&mut refusal, busy)).await;
    }
    refusal
}

/// Waits, and takes that time off the refusal's `retry_after`.
pub(super) async fn hold(refusal: &mut Refusal, busy: &RequestGuard) {
    let downstream = busy.downstream();
    let due = clock::instant_of((clock::now() + PACE).next_multiple_of(BEAT));
    let Some(_place) = downstream.seat.pace() else { return downstream.rest_until(due) };
    let debt = Debt(downstream, due);
    busy.note_stall(Some(Instant::now()));
    tokio::time::sleep_until(due).await;
    std::mem::forget(debt);
    busy.note_stall(None);
    if let Refusal::OverLimit(Denial { retry_after, .. })
    | Refusal::Overloaded { retry_after }
    | Refusal::UpstreamPaused { retry_after } = refusal
    {
        *retry_after = retry_after.saturating_sub(whole_seconds(PACE)).max(1);
    }
}

/// A wait that the client walks out on. Resetting the stream, or hanging up and coming straight
/// back, would otherwise be a way round.
struct Debt<'a>(&'a Downstream, Instant);

impl Drop for Debt<'_> {
    fn drop(&mut self) {
        if self.0.is_http2 {
            self.0.rest_until(self.1);
        } else {
            self.0.seat.note_abandoned_handshake();
        }
    }
}
