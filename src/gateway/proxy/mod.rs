//! The path of a request, from its head to its response.

mod answers;
mod downstream;
mod fairness;
mod forward;
mod forwarding;
mod hints;
mod pacing;
mod rate_headers;
mod redirects;
mod refusal;
mod request_guard;
mod response_body;
mod snapshot;
mod watch;

use std::rc::Rc;

use http::StatusCode;
use http::request::Parts;

use crate::gateway::admission::Permit;
use crate::gateway::clock;
use crate::gateway::telemetry::RequestRecord;
use crate::gateway::upstream::{UpstreamBody, UpstreamPermit};
use crate::http::response::Response;
use crate::http::{Incoming, RequestBody};
use crate::limit::{Claim, ConcurrencyGuard};
use crate::policy::{Action, BodyNeed, Escape, Target};
use forward::{ClientSide, forward};
use refusal::Refusal;

pub(crate) use downstream::Downstream;
pub(crate) use hints::EarlyHints;
pub(crate) use request_guard::{RequestGuard, Stall};
pub(crate) use response_body::{ResponseBody, SMALL_BODY, Upgraded};
pub(crate) use snapshot::{Snapshot, WorkerState};

/// Every failure is a response too.
pub(crate) async fn serve(
    head: Parts,
    body: Option<Incoming>,
    busy: RequestGuard,
    hints: Option<&EarlyHints>,
    state: Rc<WorkerState>,
) -> Response<ResponseBody> {
    let (head, state) = (&head, &*state);
    let (downstream, snapshot) = (busy.downstream(), &*state.snapshot);
    let mut upload = RequestBody::new(head, body, snapshot.server.body_timeout, || busy.for_body());

    let mut lease = ConcurrencyGuard::default();
    let (response, line, ending) = {
        let (policy, peer) = (&snapshot.policy, &downstream.peer);
        if downstream.requests.get() == 1 {
            forwarding::warn_of_unlisted_proxy(head, peer, &policy.trust);
        }
        let resolved = policy.resolve(head, peer);
        let record =
            &mut RequestRecord::begin(&snapshot.meters, policy, head, peer, resolved.as_ref().ok());
        let response = match &resolved {
            Ok(target) => {
                let outcome =
                    respond(target, &mut upload, &mut lease, &busy, hints, state, record).await;
                let mut response = match outcome {
                    Ok(response) => response,
                    Err(why) => {
                        pacing::pace(why.noted_in(record), &busy, snapshot).await.on_route(target)
                    }
                };
                edit_response(target, &mut response);
                response
            }
            Err(rejection) => {
                let is_banned = snapshot.bans.covers(policy.client_of(head, peer));
                let refusal = if is_banned { Refusal::Banned } else { Refusal::from(*rejection) };
                pacing::pace(refusal.noted_in(record), &busy, snapshot).await.response(head, policy)
            }
        };
        let line = record.line(response.status);
        let ending = response_body::may_be_cut(&response.body, downstream)
            .then(|| record.ending())
            .flatten();
        (response, line, ending)
    };

    // Saying so lets the client stop sending, and keeps it from using the connection again.
    let is_unwanted = !response.status.is_success() || upload.is_unread();
    let closes = upload.has_long_rest() && is_unwanted;
    response
        .map(|body| ResponseBody::new(body, lease, line, busy).counted_by(ending).closing(closes))
}

/// The answer to bytes that make no request.
pub(crate) async fn serve_unreadable(
    status: StatusCode,
    detail: &'static str,
    busy: RequestGuard,
    state: Rc<WorkerState>,
) -> Response<ResponseBody> {
    let (mut head, ()) = http::Request::new(()).into_parts();
    (head.method, head.uri) = ("-".parse().unwrap_or_default(), http::Uri::from_static("*"));
    let (Snapshot { meters, policy, .. }, peer) = (&*state.snapshot, &busy.downstream().peer);
    let mut record = RequestRecord::begin(meters, policy, &head, peer, None);
    let response =
        Refusal::Unreadable(status, detail).noted_in(&mut record).response(&head, policy);
    let line = record.line(status);
    drop(record);
    response.map(|body| ResponseBody::new(body, ConcurrencyGuard::default(), line, busy))
}

async fn respond<'p>(
    target: &Target<'p, '_>,
    upload: &mut RequestBody,
    lease: &mut ConcurrencyGuard,
    busy: &RequestGuard,
    hints: Option<&EarlyHints>,
    state: &'p WorkerState,
    record: &mut RequestRecord<'_, '_>,
) -> Result<Response<UpstreamBody>, Refusal> {
    let (snapshot, route, downstream) = (&*state.snapshot, target.route, busy.downstream());
    if snapshot.bans.covers(target.request.client) {
        return Err(Refusal::Banned);
    }
    target.check_address()?;
    if target.is_preflight {
        record.allow();
        return Ok(answers::empty(StatusCode::NO_CONTENT));
    }
    if !upload.is_empty() {
        upload.limit_to(route.max_body.unwrap_or(u64::MAX))?;
    }
    let path = target.upstream_target()?;
    let gated = snapshot.upstream_of(route).and_then(|up| Some((up, up.limiter.as_ref()?)));
    // A slow client should not hold a scarce slot while it sends what could be in hand already.
    let body = match target.body_need() {
        BodyNeed::Whole => Box::pin(upload.read_whole()).await?,
        BodyNeed::None if gated.is_none() || !upload.is_small() => &[],
        BodyNeed::None | BodyNeed::Start => Box::pin(upload.read_start()).await?,
    };

    let mut pass = Permit::new(target.claims(body)?, state.redis());
    let (options, departure) = (snapshot.options(route), || downstream.departure());
    let mut slot: Option<Rc<UpstreamPermit>> = None;
    let admission = match gated {
        None => pass.admit(options, departure).await,
        Some((upstream, limiter)) => {
            let who = fairness::applicant(target, upstream, limiter, &snapshot.server);
            let granted = Box::pin(pass.admit_through(limiter, who, options, departure)).await;
            granted.map(|granted| slot = Some(downstream.hold(granted)))
        }
    };
    watch::note_admission(record, admission, &pass, (target, body), snapshot);
    let mut now = pass.now();
    let outcome = match (admission, &route.action) {
        (Err(declined), _) => {
            let mut refusal = Refusal::from(declined);
            if pacing::is_due(refusal, downstream, snapshot, now) {
                Box::pin(pacing::hold(&mut refusal, busy)).await;
                now = clock::now();
            }
            Err(refusal)
        }
        (Ok(()), Action::Forward(upstream)) => {
            record.note_forwarding(*upstream, now);
            let client_side = ClientSide { downstream, hints, slot: slot.as_ref() };
            // Boxed, or every refusal would pay for copying the larger state of a forwarding.
            Box::pin(forward(target, path, upload, client_side, (state, *upstream))).await
        }
        (Ok(()), Action::Respond { status, content }) => {
            Ok(answers::content(*status, content, target, 0))
        }
        (Ok(()), Action::Redirect { status, to }) => Ok(answers::redirect(*status, to, target)),
        (Ok(()), Action::Usage) => Box::pin(answers::usage(target, state)).await,
    };

    match &outcome {
        Ok(_) => record.allow(),
        Err(refusal) => _ = refusal.noted_in(record),
    }
    record.note_forwarded(outcome.as_ref().ok().map(|response| response.status));
    let status = outcome
        .as_ref()
        .map_or_else(|refusal| refusal.status(&snapshot.policy), |response| response.status);
    let is_upstreams = outcome.is_ok() && matches!(route.action, Action::Forward(_));
    let mut response = outcome.unwrap_or_else(|refusal| refusal.on_route(target));
    // A tunnel is no longer a request, and may stay open for hours.
    let slot = slot.filter(|_| matches!(response.body, UpstreamBody::Streaming(_)));
    if pass.has_more_to_settle() {
        let is_whole = matches!(response.body, UpstreamBody::Whole(_));
        let reported = |claim: &Claim| reported_cost(claim, target, &response);
        if is_upstreams {
            record.note_missing_costs(pass.own_claims(), |claim| {
                lacks_cost(claim, target, &response)
            });
        }
        record.note_charges(pass.own_claims(), |claim| claim.charge(status.as_u16(), reported));
        *lease = Box::pin(pass.settle(status.as_u16(), reported, is_whole)).await;
    }
    slot.into_iter().for_each(|slot| lease.attach(slot));
    rate_headers::add(&mut response.fields, pass.claims(), snapshot, now.max(pass.now()));
    Ok(response)
}

/// The cost in the limit's `cost_header`, rounded up.
fn reported_cost(claim: &Claim, target: &Target, response: &Response<UpstreamBody>) -> Option<u64> {
    let name = target.request.policy.limits[claim.id].cost_header.as_ref()?;
    let cost: f64 = response.fields.get(name.as_str())?.trim().parse().ok()?;
    (cost >= 0.0 && cost.is_finite()).then(|| cost.ceil().min(u32::MAX.into()) as u64)
}

/// Whether the response should state its cost, and does not. An error need not state one.
fn lacks_cost(claim: &Claim, target: &Target, response: &Response<UpstreamBody>) -> bool {
    let Some(name) = &target.request.policy.limits[claim.id].cost_header else { return false };
    let is_charged = claim.charge(response.status.as_u16(), |_| None) > 0;
    is_charged
        && (response.status.is_success() || response.fields.get_all(name.as_str()).next().is_some())
        && reported_cost(claim, target, response).is_none()
}

fn edit_response(target: &Target, response: &mut Response<UpstreamBody>) {
    let (route, fields) = (target.route, &mut response.fields);
    if let Some(cors) = &route.cors {
        cors.apply(&target.request.head.headers, target.is_preflight, fields);
    }
    for name in &route.response_headers.dropped {
        fields.remove(&[name.as_str()]);
    }
    for (name, template) in &route.response_headers.added {
        let value = Some(template.render(target, Escape::Line)).filter(|text| !text.is_empty());
        if let Some(value) = value.and_then(|text| text.try_into().ok()) {
            fields.append(name.as_str(), &value);
        }
    }
}
