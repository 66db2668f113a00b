//! Which requests the usage ledger counts, and what they cost there and in the access log.

use http::{HeaderMap, HeaderName};

use super::charges::cost_in;
use super::reason::Reason;
use crate::gateway::telemetry::{Outcome, RequestRecord};
use crate::gateway::upstream::UpstreamBody;
use crate::http::response::Response;
use crate::limit::Nanos;
use crate::policy::{Action, Target};

fn is_counted(target: &Target) -> bool {
    !target.is_preflight && !matches!(target.route.action, Action::Usage)
}

/// For a request that its limits have admitted. Credentials that contradict each other are refused,
/// since the upstream might serve one of their owners, and nobody would be billed.
pub(super) fn on_admission(target: &Target, record: &mut RequestRecord) -> Result<(), Reason> {
    if record.has_ledger() && is_counted(target) {
        target.request.identity()?;
        record.open_account(target);
    }
    Ok(())
}

/// Counts it at its response's head, however long the body lasts.
pub(super) fn on_head(
    response: &Response<UpstreamBody>,
    target: &Target,
    record: &mut RequestRecord,
    now: Nanos,
) {
    if !is_counted(target) {
        return;
    }
    let is_forwarded = matches!(target.route.action, Action::Forward(_));
    if record.outcome().is_refusal() {
        record.note_refused(target, now);
    } else if record.outcome() == Outcome::Allowed
        && (is_forwarded || response.status.as_u16() < 400)
    {
        let stated = |name: &HeaderName| match name.as_str() {
            "content-length" => response.fields.length().map(|it| it.min(u32::MAX.into())),
            name => cost_in(response.fields.get_all(name).next()?),
        };
        let cost = target.cost(record.priced_limits(), Some(response.status), stated);
        record.note_served(cost, now);
    }
}

/// A cost in the trailers can only raise the one that has been counted.
pub(super) fn on_trailers(trailers: &HeaderMap, target: &Target, record: &mut RequestRecord) {
    let stated = |name: &HeaderName| cost_in(trailers.get(name)?.as_bytes());
    let mut limits = target.routes().flat_map(|route| &route.limits);
    if record.is_billed()
        && limits
            .any(|it| target.policy.limits[it.id].cost_header.as_ref().and_then(stated).is_some())
    {
        record.raise_cost(target.cost(record.priced_limits(), record.status(), stated));
    }
}

/// Counts a request that ends with no response. Hanging up must not make the upstream's work free.
pub(super) fn on_end(is_sent: bool, target: &Target, record: &mut RequestRecord, now: Nanos) {
    if !record.is_billed() || record.status().is_some() || !is_counted(target) {
        return;
    }
    if record.outcome().is_refusal() {
        record.note_refused(target, now);
    } else if is_sent && record.outcome() == Outcome::Abandoned {
        record.note_served(target.cost(record.priced_limits(), None, |_| None), now);
    }
}
