//! Tells the counters, the access log and the list of bans what became of a request.

use super::Snapshot;
use super::refusal::Refusal;
use crate::gateway::admission::{Declined, Permit};
use crate::gateway::store::bans::Bans;
use crate::gateway::telemetry::{Outcome, RequestRecord};
use crate::limit::{BanScope, Claim, Denial, Nanos};
use crate::policy::Target;

impl Refusal {
    pub(super) fn noted_in(self, record: &mut RequestRecord) -> Self {
        let (outcome, limit) = match self {
            Self::OverLimit(Denial { id, .. }) => (Outcome::Limited, Some(id)),
            Self::UpstreamPaused { .. } => (Outcome::Limited, None),
            Self::MissingKey(id) => (Outcome::Unauthorized, Some(id)),
            Self::Banned => (Outcome::Banned, None),
            Self::Forbidden => (Outcome::Forbidden, None),
            Self::NoRoute => (Outcome::NoRoute, None),
            Self::Unreadable(..) | Self::Malformed(_) | Self::BodyStalled | Self::BodyTooLarge => {
                (Outcome::Invalid, None)
            }
            Self::TooManyWaiting | Self::Overloaded { .. } => (Outcome::Overloaded, None),
            Self::StoreUnavailable => (Outcome::StoreUnavailable, None),
            Self::NoHealthyServer | Self::UpstreamBroken | Self::UpstreamSlow => {
                (Outcome::UpstreamError, None)
            }
            Self::ClientLeft => (Outcome::Abandoned, None),
        };
        record.refuse(outcome, limit);
        self
    }
}

/// `body` is what the request's keys were read from.
pub(super) fn note_admission(
    record: &mut RequestRecord,
    admission: Result<(), Declined>,
    pass: &Permit,
    (target, body): (&Target, &[u8]),
    snapshot: &Snapshot,
) {
    match admission {
        Ok(()) => {}
        // It counts as a request whose task was dropped does.
        Err(Declined::ClientLeft) => return,
        Err(declined) => {
            Refusal::from(declined).noted_in(record);
            for claim in pass.own_claims().filter(|claim| claim.bans_until > 0) {
                note_offender(claim, target, body, &snapshot.bans, pass.now());
            }
        }
    }
    record.note_limits(pass.own_claims(), admission.is_ok(), pass.waited(), body, pass.now());
}

#[cold]
fn note_offender(claim: &Claim, target: &Target, body: &[u8], bans: &Bans, now: Nanos) {
    let (Some(ban), Some(ban_key)) = (claim.limit.ban, claim.ban_key) else { return };
    let who = match ban.scope {
        BanScope::Key => target.key_label(claim, body),
        BanScope::Address => {
            target.request.policy.limits[claim.id].key.network_label(target.request.client)
        }
    };
    let id = Bans::offender_id(claim.limit, ban_key);
    bans.offenders(claim.limit).record(id, claim.bans_until, Some(who), Some(claim.key), now);
}
