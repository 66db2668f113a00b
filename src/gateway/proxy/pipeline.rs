//! What happens to every request, in order.

use std::pin::pin;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use http::StatusCode;
use http::request::Parts;

use super::checks::LiveChecks;
use super::context::{Context, Exchange, Inputs};
use super::forward::forward;
use super::metering::{self, Meter};
use super::refusal::Refusal;
use super::{
    EarlyHints, RequestGuard, ResponseBody, WorkerState, answers, billing, deciding, pacing,
};
use crate::gateway::telemetry::Outcome;
use crate::gateway::upstream::UpstreamBody;
use crate::http::response::Response;
use crate::http::{Incoming, RequestBody};
use crate::policy::{Action, Verdict};

/// Until there is a response: the request's future, and on HTTP/1 hyper's buffers. After that, a
/// connection's own memory is limited by `max_connections` alone, so that streams can be many.
const UNANSWERED_HTTP2_BYTES: usize = 4 * 1024;
const UNANSWERED_HTTP1_BYTES: usize = 20 * 1024;

type Answer = Response<UpstreamBody>;

/// Every failure is a response too. Its body owns the context, whose end settles the request.
pub(crate) fn serve(
    mut head: Parts,
    body: Option<Incoming>,
    guard: RequestGuard,
    hints: Option<&EarlyHints>,
    state: Rc<WorkerState>,
) -> impl Future<Output = Response<ResponseBody>> {
    let timeout = state.snapshot.server.body_timeout;
    let mut body = RequestBody::new(&head, body, timeout, || guard.for_body());
    let (downstream, account) = (guard.downstream().clone(), guard.account().clone());
    deciding::read_question(&mut head, &downstream.peer, &state.snapshot.policy.trust);
    let bytes = if downstream.is_http2 { UNANSWERED_HTTP2_BYTES } else { UNANSWERED_HTTP1_BYTES };
    let trace = state.snapshot.tracer.as_ref().and_then(|tracer| tracer.begin(&head.headers));
    let inputs = Inputs { head, downstream, account, state, trace };
    let mut exchange = Exchange::new(inputs, |inputs| Context::new(inputs, guard.head_bytes()));
    let unanswered = guard.account().buffer(bytes);
    async move {
        let answer = exchange.with_dependent_mut(|_, cx| {
            boxed(|| async {
                let mut answer = match handle(cx, &mut body, hints).await {
                    Ok(answer) => answer,
                    Err(refusal) => refuse(refusal, cx, &mut body, &guard).await,
                };
                cx.complete(&mut answer).await;
                deciding::translate(&mut answer, cx.inputs.downstream.peer.dialect);
                answer
            })
        });
        let answer = answer.await;
        drop(unanswered);
        ResponseBody::wrap(answer, &body, exchange, guard)
    }
}

/// Unlike `Box::pin`, this does not first build the future on the stack and then copy all of it.
#[inline(always)]
fn boxed<'a, F: Future + 'a>(make: impl FnOnce() -> F) -> LocalBoxFuture<'a, F::Output> {
    Box::<F>::into_pin(Box::write(Box::new_uninit(), make()))
}

async fn handle(
    cx: &mut Context<'_>,
    body: &mut RequestBody,
    hints: Option<&EarlyHints>,
) -> Result<Answer, Refusal> {
    if let Some(answer) =
        answers::challenge(&cx.inputs.head, &cx.inputs.downstream.peer, &cx.inputs.state)
    {
        cx.record.note_outcome(Outcome::Allowed, None);
        return Ok(answer);
    }
    cx.check_bans()?;
    cx.check_connection()?;
    cx.check_memory()?;
    let (inputs, target) = (cx.inputs, cx.target.as_ref().map_err(|reason| *reason)?);
    let verdict =
        target.decide(&mut LiveChecks { inputs, target, permit: &mut cx.permit, body }).await?;
    let Verdict::Admitted(path) = verdict else {
        cx.record.note_outcome(Outcome::Allowed, None);
        return Ok(answers::empty(StatusCode::NO_CONTENT));
    };
    cx.record.note_limits(
        target,
        cx.permit.own_claims(),
        true,
        cx.permit.waited(),
        body.kept(),
        cx.now(),
    );
    cx.meter = target.is_metered().then(|| Meter::begin(target, &cx.permit, body, &inputs.state));
    billing::on_admission(target, &mut cx.record)?;
    let response = match target.action() {
        Action::Forward(upstream) => {
            cx.record.note_forwarding(*upstream, cx.now());
            let held = (cx.permit.upstream.as_ref(), &mut cx.occupancy, &cx.progress);
            let forwarding = pin!(forward(target, path, body, (inputs, *upstream), held, hints));
            let meter = cx.meter.as_deref();
            metering::reporting(forwarding, &cx.progress, meter, &mut cx.record).await?
        }
        Action::Respond { status, content } => {
            Refusal::if_closed(answers::content(*status, content, target, 0))?
        }
        Action::Redirect { status, to } => answers::redirect(*status, to, target),
        Action::Usage => Box::pin(answers::usage(target, &inputs.state)).await?,
        Action::Admit => deciding::admit(target)?,
    };
    cx.record.note_outcome(Outcome::Allowed, None);
    cx.record.note_forwarded(Some(response.status));
    Ok(response)
}

/// The one way out for a request that is not served.
async fn refuse(
    mut refusal: Refusal,
    cx: &mut Context<'_>,
    body: &mut RequestBody,
    guard: &RequestGuard,
) -> Answer {
    cx.note_refusal(refusal.reason, body.kept());
    body.forget();
    let Inputs { head, downstream, state, .. } = cx.inputs;
    let is_paced = pacing::is_due(refusal.reason, downstream, &state.snapshot, cx.now());
    guard.note_refused(is_paced);
    if is_paced {
        let was_admitted = cx.permit.is_admitted();
        Box::pin(pacing::hold(&mut refusal.reason, guard, &state.snapshot, was_admitted)).await;
        cx.was_paced = true;
    }
    refusal.into_response(head, &downstream.peer, &state.snapshot.policy, cx.target.as_ref().ok())
}
