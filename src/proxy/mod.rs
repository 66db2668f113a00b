//! The path of a request, from its head to its response.

mod answers;
mod busy;
mod caller;
mod fairness;
mod forward;
mod forwarding;
mod gateway;
mod hints;
mod pacing;
mod rate_headers;
mod redirects;
mod refusal;
mod reply;
mod watch;

use std::rc::Rc;

use http::StatusCode;
use http::request::Parts;

use crate::admission::Pass;
use crate::clock;
use crate::limit::{Claim, Lease};
use crate::policy::{Action, BodyNeed, Escape, Target};
use crate::response::Response;
use crate::telemetry::Visit;
use crate::upstream::{Download, Inflow, Slot, Upload};
use forward::{Downstream, forward};
use refusal::Refusal;

pub(crate) use busy::{Busy, Stall};
pub(crate) use caller::Caller;
pub(crate) use gateway::{Gateway, Site};
pub(crate) use hints::EarlyHints;
pub(crate) use reply::{Reply, SMALL_BODY};

/// Every failure is a response too.
pub(crate) async fn serve(
    head: &Parts,
    body: Option<Inflow>,
    busy: Busy,
    hints: Option<&EarlyHints>,
    site: &Site,
) -> Response<Reply> {
    let (caller, gateway) = (busy.caller(), &*site.gateway);
    let mut upload = Upload::new(head, body, gateway.server.body_timeout, || busy.for_body());

    let mut lease = Lease::default();
    let (response, line, ending) = {
        let (policy, peer) = (&gateway.policy, &caller.peer);
        if caller.requests.get() == 1 {
            forwarding::warn_of_unlisted_proxy(head, peer, &policy.trust);
        }
        let resolved = policy.resolve(head, peer);
        let visit = &mut Visit::begin(&gateway.meters, policy, head, peer, resolved.as_ref().ok());
        let response = match &resolved {
            Ok(target) => {
                let outcome =
                    respond(target, &mut upload, &mut lease, &busy, hints, site, visit).await;
                let mut response = match outcome {
                    Ok(response) => response,
                    Err(why) => {
                        pacing::pace(why.noted_in(visit), &busy, gateway).await.on_route(target)
                    }
                };
                edit_response(target, &mut response);
                response
            }
            Err(rejection) => {
                let is_banned = gateway.bans.covers(policy.client_of(head, peer));
                let refusal = if is_banned { Refusal::Banned } else { Refusal::from(*rejection) };
                pacing::pace(refusal.noted_in(visit), &busy, gateway).await.response(head, policy)
            }
        };
        let line = visit.line(response.status);
        let ending = reply::may_be_cut(&response.body, caller).then(|| visit.ending()).flatten();
        (response, line, ending)
    };

    // Saying so lets the client stop sending, and keeps it from using the connection again.
    let is_unwanted = !response.status.is_success() || upload.is_unread();
    let closes = upload.has_long_rest() && is_unwanted;
    response
        .map(|download| Reply::new(download, lease, line, busy).counted_by(ending).closing(closes))
}

/// The answer to bytes that make no request.
pub(crate) fn serve_unreadable(
    status: StatusCode,
    detail: &'static str,
    busy: Busy,
    site: &Site,
) -> Response<Reply> {
    let (mut head, ()) = http::Request::new(()).into_parts();
    (head.method, head.uri) = ("-".parse().unwrap_or_default(), http::Uri::from_static("*"));
    let (Gateway { meters, policy, .. }, peer) = (&*site.gateway, &busy.caller().peer);
    let mut visit = Visit::begin(meters, policy, &head, peer, None);
    let response = Refusal::Unreadable(status, detail).noted_in(&mut visit).response(&head, policy);
    let line = visit.line(status);
    drop(visit);
    response.map(|download| Reply::new(download, Lease::default(), line, busy))
}

async fn respond<'p>(
    target: &Target<'p, '_>,
    upload: &mut Upload,
    lease: &mut Lease,
    busy: &Busy,
    hints: Option<&EarlyHints>,
    site: &'p Site,
    visit: &mut Visit<'_, '_>,
) -> Result<Response<Download>, Refusal> {
    let (gateway, route, caller) = (&*site.gateway, target.route, busy.caller());
    if gateway.bans.covers(target.request.client) {
        return Err(Refusal::Banned);
    }
    target.check_address()?;
    if target.is_preflight {
        visit.allow();
        return Ok(answers::empty(StatusCode::NO_CONTENT));
    }
    if !upload.is_empty() {
        upload.limit_to(route.max_body.unwrap_or(u64::MAX))?;
    }
    let path = target.upstream_target()?;
    let gated = gateway.upstream_of(route).and_then(|up| Some((up, up.gate.as_ref()?)));
    // A slow client should not hold a scarce slot while it sends what could be in hand already.
    let body = match target.body_need() {
        BodyNeed::Whole => Box::pin(upload.read_whole()).await?,
        BodyNeed::None if gated.is_none() || !upload.is_small() => &[],
        BodyNeed::None | BodyNeed::Start => Box::pin(upload.read_start()).await?,
    };

    let mut pass = Pass::new(target.claims(body)?, site.redis());
    let (door, departure) = (gateway.door(route), || caller.departure());
    let mut slot: Option<Rc<Slot>> = None;
    let admission = match gated {
        None => pass.admit(door, departure).await,
        Some((upstream, gate)) => {
            let who = fairness::applicant(target, upstream, gate, &gateway.server);
            let granted = Box::pin(pass.admit_through(gate, who, door, departure)).await;
            granted.map(|granted| slot = Some(caller.hold(granted)))
        }
    };
    watch::note_admission(visit, admission, &pass, (target, body), gateway);
    let mut now = pass.now();
    let outcome = match (admission, &route.action) {
        (Err(declined), _) => {
            let mut refusal = Refusal::from(declined);
            if pacing::is_due(refusal, caller, gateway, now) {
                Box::pin(pacing::hold(&mut refusal, busy)).await;
                now = clock::now();
            }
            Err(refusal)
        }
        (Ok(()), Action::Forward(upstream)) => {
            visit.note_forwarding(*upstream, now);
            let downstream = Downstream { caller, hints, slot: slot.as_ref() };
            // Boxed, or every refusal would pay for copying the larger state of a forwarding.
            Box::pin(forward(target, path, upload, downstream, (site, *upstream))).await
        }
        (Ok(()), Action::Respond { status, content }) => {
            Ok(answers::content(*status, content, target, 0))
        }
        (Ok(()), Action::Redirect { status, to }) => Ok(answers::redirect(*status, to, target)),
        (Ok(()), Action::Usage) => Box::pin(answers::usage(target, site)).await,
    };

    match &outcome {
        Ok(_) => visit.allow(),
        Err(refusal) => _ = refusal.noted_in(visit),
    }
    visit.note_forwarded(outcome.as_ref().ok().map(|response| response.status));
    let status = outcome
        .as_ref()
        .map_or_else(|refusal| refusal.status(&gateway.policy), |response| response.status);
    let is_upstreams = outcome.is_ok() && matches!(route.action, Action::Forward(_));
    let mut response = outcome.unwrap_or_else(|refusal| refusal.on_route(target));
    // A tunnel is no longer a request, and may stay open for hours.
    let slot = slot.filter(|_| matches!(response.body, Download::Streaming(_)));
    if pass.has_more_to_settle() {
        let is_whole = matches!(response.body, Download::Whole(_));
        let reported = |claim: &Claim| reported_cost(claim, target, &response);
        if is_upstreams {
            visit.note_missing_costs(pass.own_claims(), |claim| {
                lacks_cost(claim, target, &response)
            });
        }
        visit.note_charges(pass.own_claims(), |claim| claim.charge(status.as_u16(), reported));
        *lease = Box::pin(pass.settle(status.as_u16(), reported, is_whole)).await;
    }
    slot.into_iter().for_each(|slot| lease.attach(slot));
    rate_headers::add(&mut response.fields, pass.claims(), gateway, now.max(pass.now()));
    Ok(response)
}

/// The cost in the limit's `cost_header`, rounded up.
fn reported_cost(claim: &Claim, target: &Target, response: &Response<Download>) -> Option<u64> {
    let name = target.request.policy.limits[claim.id].cost_header.as_ref()?;
    let cost: f64 = response.fields.get(name.as_str())?.trim().parse().ok()?;
    (cost >= 0.0 && cost.is_finite()).then(|| cost.ceil().min(u32::MAX.into()) as u64)
}

/// Whether the response should state its cost, and does not. An error need not state one.
fn lacks_cost(claim: &Claim, target: &Target, response: &Response<Download>) -> bool {
    let Some(name) = &target.request.policy.limits[claim.id].cost_header else { return false };
    let is_charged = claim.charge(response.status.as_u16(), |_| None) > 0;
    is_charged
        && (response.status.is_success() || response.fields.get_all(name.as_str()).next().is_some())
        && reported_cost(claim, target, response).is_none()
}

fn edit_response(target: &Target, response: &mut Response<Download>) {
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
