//! Holds back the refusals of an address that floods, so that it cannot come straight back.

use std::time::Duration;

use tokio::time::Instant;

use super::refusal::Refusal;
use super::{Busy, Caller};
use crate::limit::{Nanos, whole_seconds};
use crate::policy::Target;
use crate::shield::PACE;
use crate::upstream::Sender;

/// Counts the refusal against its address, and says whether it is to wait.
pub(super) fn is_due(refusal: Refusal, target: &Target, caller: &Caller, now: Nanos) -> bool {
    matches!(refusal, Refusal::OverLimit(_) | Refusal::Overloaded { .. })
        && !target.request.via_trusted_proxy
        && caller.seat.note_refusal(now)
}

/// Waits, and takes that time off the refusal's `retry_after`.
pub(super) async fn hold(refusal: &mut Refusal, busy: &Busy) {
    let (caller, due) = (busy.caller(), Instant::now() + Duration::from_nanos(PACE));
    let mut debt = Debt(caller, Some(due));
    let Some(_place) = caller.seat.pace() else { return };
    busy.note_stall(Some(Instant::now()));
    tokio::time::sleep_until(due).await;
    debt.1 = None;
    busy.note_stall(None);
    if let Refusal::OverLimit(denial) = refusal {
        denial.retry_after = denial.retry_after.saturating_sub(whole_seconds(PACE)).max(1);
    }
}

/// A wait that the refusal does not serve falls on its connection. Otherwise resetting the stream,
/// or filling the places, would be a way round.
struct Debt<'a>(&'a Caller, Option<Instant>);

impl Drop for Debt<'_> {
    fn drop(&mut self) {
        self.1.into_iter().for_each(|due| self.0.rest_until(due));
    }
}
