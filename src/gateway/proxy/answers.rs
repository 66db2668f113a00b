//! The responses that a route gives by itself.

use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use serde_json::json;

use super::WorkerState;
use super::reason::Reason;
use crate::gateway::admission::Permit;
use crate::gateway::clock;
use crate::gateway::upstream::UpstreamBody;
use crate::http::response::Response;
use crate::limit::{Claim, Kind, Unit, whole_seconds};
use crate::policy::{ConnectionInfo, Content, Escape, Target, Template};

pub(super) fn empty(status: StatusCode) -> Response<UpstreamBody> {
    Response::new(status, UpstreamBody::default())
}

pub(super) fn json(status: StatusCode, body: String) -> Response<UpstreamBody> {
    uncached(status, const { HeaderValue::from_static("application/json") }, body)
}

pub(super) fn html(status: StatusCode, body: String) -> Response<UpstreamBody> {
    uncached(status, const { HeaderValue::from_static("text/html; charset=utf-8") }, body)
}

/// For the CA, if this is its request. To a proxy that asks for a decision, a 200 would mean more.
pub(super) fn challenge(
    head: &Parts,
    peer: &ConnectionInfo,
    state: &WorkerState,
) -> Option<Response<UpstreamBody>> {
    let body =
        state.snapshot.managed.challenges.answer_http(head).filter(|_| peer.dialect.is_none())?;
    Some(uncached(
        StatusCode::OK,
        const { HeaderValue::from_static("application/octet-stream") },
        body,
    ))
}

fn uncached(status: StatusCode, media_type: HeaderValue, body: String) -> Response<UpstreamBody> {
    let mut response = Response::new(status, UpstreamBody::Whole(body.into()));
    response.fields.push(CONTENT_TYPE, media_type);
    response.fields.push(CACHE_CONTROL, const { HeaderValue::from_static("no-store") });
    response
}

pub(super) fn content(
    status: StatusCode,
    content: &Content,
    target: &Target,
    retry_after: u64,
) -> Response<UpstreamBody> {
    match content.text.render_refusal(target.scope(), content.escape, retry_after) {
        body if body.is_empty() || [204, 304].contains(&status.as_u16()) => empty(status),
        body => {
            let mut response = Response::new(status, UpstreamBody::Whole(body.into()));
            response.fields.append("content-type", &content.media_type);
            response
        }
    }
}

pub(super) fn redirect(
    status: StatusCode,
    to: &Template,
    target: &Target,
) -> Response<UpstreamBody> {
    let mut response = empty(status);
    if let Ok(location) = HeaderValue::try_from(to.render(target.scope(), Escape::Url)) {
        response.fields.append("location", &location);
    }
    response
}

pub(super) async fn usage<'p>(
    target: &Target<'p, '_>,
    state: &'p WorkerState,
) -> Result<Response<UpstreamBody>, Reason> {
    let mut permit = Permit::new(state.redis());
    let is_partial = permit.survey(target.usage_claims()?).await?;
    let report = |claim: &Claim| {
        let (standing, quota) = (claim.standing?, claim.rule.quota);
        let mut entry = json!({
            "name": claim.limit.name,
            "algorithm": claim.limit.kind.name(),
            "limit": quota.capacity,
            "used": quota.capacity.saturating_sub(standing.remaining),
            "remaining": standing.remaining,
        });
        if !claim.limit.counts(Unit::Requests) {
            entry["unit"] = claim.limit.charging.unit.name().into();
        }
        if claim.limit.kind != Kind::Concurrency {
            entry["reset"] = whole_seconds(standing.reset_at).into();
            entry["rate"] = quota.rate.count.into();
            entry["period"] = whole_seconds(quota.rate.period.length_at(clock::now())).into();
        }
        Some(entry)
    };
    let limits: Vec<_> = permit.claims().filter_map(report).collect();
    let (consumer, plan) = (target.request.consumer(), target.request.plan());
    let mut body = json!({ "consumer": consumer, "plan": plan, "limits": limits });
    if is_partial {
        body["partial"] = true.into();
    }
    Ok(json(StatusCode::OK, body.to_string()))
}
