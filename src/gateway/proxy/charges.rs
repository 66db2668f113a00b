//! The charges that depend on the response: its status, and a cost that it states.

use http::HeaderMap;

use crate::gateway::admission::Permit;
use crate::gateway::telemetry::RequestRecord;
use crate::gateway::upstream::UpstreamBody;
use crate::http::response::Response;
use crate::limit::{Claim, Unit};
use crate::policy::{Action, Target};

#[derive(Default)]
pub(super) struct Charges {
    /// The limits whose `cost_header` has not come yet. It may be in the trailers.
    awaited: Vec<usize>,
}

impl Charges {
    /// `tokens` are those that it has used, if that is known. With `is_whole`, it ends with its head.
    pub(super) async fn on_head(
        &mut self,
        (tokens, is_whole): (Option<u64>, bool),
        response: &mut Response<UpstreamBody>,
        target: &Target<'_, '_>,
        permit: &mut Permit<'_>,
        record: &mut RequestRecord<'_>,
    ) {
        let (status, is_forwarded) =
            (response.status, matches!(target.route.action, Action::Forward(_)));
        let name = |claim: &Claim| target.policy.limits[claim.id].cost_header.as_ref();
        let stated = |claim: &Claim| match name(claim)?.as_str() {
            "content-length" => response.fields.length().map(|it| Some(it.min(u32::MAX.into()))),
            name => response.fields.get_all(name).next().map(cost_in),
        };
        let reported = |claim: &Claim| match claim.limit.counts(Unit::LlmTokens) {
            true => tokens,
            false => stated(claim).flatten(),
        };
        for claim in permit.own_claims() {
            let units = claim.charge(status.as_u16(), reported);
            // An error often has no cost to state.
            let is_due = is_forwarded
                && name(claim).is_some()
                && (status.is_success() || stated(claim).is_some());
            if record.note_charge(claim, units) && units > 0 && is_due && reported(claim).is_none()
            {
                self.awaited.push(claim.id);
            }
        }
        let succeeded = permit.marks.iter().filter(|mark| target.is_success(mark.id, status));
        succeeded.for_each(|mark| permit.set_used(mark));
        permit.charge_response(status.as_u16(), reported, is_whole).await;
        if !self.awaited.is_empty() && !is_whole {
            // A body of a stated length would end at its last byte, before the trailers are read.
            response.fields.unstate_length();
        }
    }

    /// The cost that was held has been charged by now, so only what is above it is added.
    pub(super) fn on_trailers(
        &mut self,
        trailers: &HeaderMap,
        target: &Target,
        permit: &Permit,
        record: &RequestRecord,
    ) {
        for claim in permit.own_claims() {
            let name = target.policy.limits[claim.id].cost_header.as_ref();
            let cost = name.and_then(|name| cost_in(trailers.get(name)?.as_bytes()));
            if let Some((cost, at)) = cost.zip(self.awaited.iter().position(|id| *id == claim.id)) {
                let more = cost.saturating_sub(claim.cost.into());
                self.awaited.swap_remove(at);
                permit.charge_more(claim, more);
                record.note_units(claim.id, more);
            }
        }
    }

    pub(super) fn on_end(&self, record: &RequestRecord) {
        self.awaited.iter().for_each(|limit| record.note_missing_cost(*limit));
    }
}

/// Rounded up.
pub(super) fn cost_in(value: &[u8]) -> Option<u64> {
    let cost: f64 = str::from_utf8(value).ok()?.trim().parse().ok()?;
    (cost >= 0.0 && cost.is_finite()).then(|| cost.ceil().min(u32::MAX.into()) as u64)
}
