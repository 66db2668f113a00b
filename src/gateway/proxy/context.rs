//! What is known of one request, from its head to the end of its response.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{self, Poll};

use bytes::Bytes;
use http::request::Parts;
use http_body::{Body, Frame, SizeHint};
use self_cell::self_cell;

use super::charges::Charges;
use super::metering::Meter;
use super::reason::Reason;
use super::{
    Downstream, WorkerState, billing, compression, forwarding, rate_headers, route_headers,
};
use crate::gateway::admission::Permit;
use crate::gateway::clock;
use crate::gateway::shield::{Account, Action};
use crate::gateway::store::bans::Bans;
use crate::gateway::telemetry::{Outcome, RequestRecord, Trace};
use crate::gateway::tls::Validity;
use crate::gateway::upstream::{Failure, Occupancy, SendProgress, UpstreamBody};
use crate::http::response::Response;
use crate::http::{Buffered, Compressor, Holder, spare_maps};
use crate::limit::{BanScope, Claim, Nanos};
use crate::policy::{Request, Scope, Target};

/// The memory of a request, besides its head's text and its buffers.
const REQUEST_BYTES: usize = 2 * 1024;

/// What the context borrows from.
pub(super) struct Inputs {
    pub(super) head: Parts,
    pub(super) downstream: Rc<Downstream>,
    pub(super) account: Rc<Account>,
    pub(super) state: Rc<WorkerState>,
    pub(super) trace: Option<Trace>,
}

self_cell!(
    /// A context with its inputs, which the response's body can then own.
    pub(super) struct Exchange {
        owner: Inputs,
        #[not_covariant]
        dependent: Context,
    }
);

/// Dropping it ends the request, whether it was answered or its client left.
pub(super) struct Context<'a> {
    pub(super) inputs: &'a Inputs,
    pub(super) target: Result<Target<'a, 'a>, Reason>,
    pub(super) permit: Permit<'a>,
    pub(super) record: RequestRecord<'a>,
    pub(super) occupancy: Occupancy<'a>,
    _head: Buffered,
    charges: Charges,
    pub(super) meter: Option<Box<Meter>>,
    pub(super) compressor: Option<Box<Compressor<Failure>>>,
    pub(super) was_paced: bool,
    pub(super) progress: SendProgress,
    is_logged: bool,
}

impl Inputs {
    fn request(&self) -> Request<'_> {
        self.state.snapshot.policy.read(&self.head, &self.downstream.peer)
    }

    #[cold]
    fn end_span(&self, trace: &Trace, target: Option<&Target>, record: &mut RequestRecord) {
        let Some(tracer) = &self.state.snapshot.tracer else { return };
        let ending = record.note_trace(trace, &self.state.snapshot.policy);
        match target {
            Some(routed) => tracer.end(trace, routed.scope(), target, ending),
            None => {
                tracer.end(trace, Scope { request: &self.request(), route: None }, None, ending)
            }
        }
    }
}

impl Drop for Inputs {
    fn drop(&mut self) {
        spare_maps::keep(std::mem::take(&mut self.head.headers));
    }
}

impl<'a> Context<'a> {
    pub(super) fn new(inputs: &'a Inputs, head_bytes: usize) -> Self {
        let Inputs { head, downstream, account, state, .. } = inputs;
        let policy = &state.snapshot.policy;
        if downstream.requests.get() == 1 {
            forwarding::warn_of_unlisted_proxy(head, &downstream.peer, &policy.trust);
        }
        let fault = |rejection| head.extensions.get().copied().unwrap_or(Reason::from(rejection));
        let request = inputs.request();
        if downstream.permit.is_exempt() {
            account
                .assign(downstream.permit.shield().source(request.client, &state.snapshot.server));
        }
        Self {
            record: RequestRecord::new(&state.snapshot.meters, request.client),
            target: policy.route(request).map_err(fault),
            occupancy: Occupancy::default(),
            _head: account.buffer(REQUEST_BYTES + head_bytes),
            permit: Permit::new(state.redis()),
            charges: Charges::default(),
            meter: None,
            compressor: None,
            was_paced: false,
            progress: SendProgress::default(),
            is_logged: false,
            inputs,
        }
    }

    /// Reading the clock costs enough to reuse the limits' reading.
    pub(super) fn now(&self) -> Nanos {
        self.permit.now().filter(|_| !self.was_paced).unwrap_or_else(clock::now)
    }

    /// An operator's ban holds whatever else is wrong with the request.
    pub(super) fn check_bans(&self) -> Result<(), Reason> {
        let client = match &self.target {
            Ok(target) => target.request.client,
            Err(_) => self.inputs.request().client,
        };
        if self.inputs.state.snapshot.bans.covers(client) { Err(Reason::Banned) } else { Ok(()) }
    }

    /// A connection must not outlast its client certificate, or the rules that let it in.
    pub(super) fn check_connection(&self) -> Result<(), Reason> {
        let Inputs { downstream, state, .. } = self.inputs;
        let cert = downstream.peer.client_cert.as_deref();
        let validity = state.snapshot.listener_rules.validity(&downstream.opening, cert);
        downstream.is_outdated.update(|was| was || validity != Validity::Holds);
        if validity == Validity::Void { Err(Reason::OutdatedConnection) } else { Ok(()) }
    }

    pub(super) fn check_memory(&self) -> Result<(), Reason> {
        if self.inputs.account.is_over_share() { Err(Reason::OverBufferShare) } else { Ok(()) }
    }

    /// Frees what the request holds, and tells the counters. `body` is what its keys were read from.
    pub(super) fn note_refusal(&mut self, reason: Reason, body: &[u8]) {
        let (outcome, limit) = reason.outcome();
        self.record.note_outcome(outcome, limit);
        self.record.note_forwarded(None);
        (self.occupancy, self.permit.upstream) = (Occupancy::default(), None);
        if let Reason::OverBufferShare = reason {
            self.inputs.downstream.permit.shield().note(Action::BufferShare);
        }
        // The meter has entered a limit's refusal of a body.
        let is_entered = self.permit.is_admitted() && limit.is_some();
        if let Some(cause) = reason.cause().filter(|_| !is_entered) {
            let (target, claims) = (self.target.as_ref().ok(), self.permit.own_claims());
            self.record.note_turned_away(cause, target, claims, body, self.now());
        }
        if self.permit.is_admitted() {
            return;
        }
        self.permit.release();
        if let Some(target) = self.target.as_ref().ok().filter(|_| reason.is_from_limits()) {
            let (permit, now) = (&self.permit, self.now());
            for claim in permit.own_claims().filter(|claim| claim.bans_until > 0) {
                self.note_offender(claim, target, body);
            }
            self.record.note_limits(target, permit.own_claims(), false, permit.waited(), body, now);
        }
    }

    #[cold]
    fn note_offender(&self, claim: &Claim, target: &Target, body: &[u8]) {
        let (Some(ban), Some(ban_key)) = (claim.limit.ban, claim.ban_key) else { return };
        let who = match ban.scope {
            BanScope::Key => target.key_label(claim, body),
            BanScope::Address => {
                target.policy.limits[claim.id].key.network_label(target.request.client)
            }
        };
        let id = Bans::offender_id(claim.limit, ban_key);
        let offenders = self.inputs.state.snapshot.bans.offenders(claim.limit);
        offenders.record(id, claim.bans_until, Some(who), Some(claim.key), self.now());
    }

    /// Charges what depends on the response's head, and adds the gateway's own fields to it.
    pub(super) async fn complete(&mut self, response: &mut Response<UpstreamBody>) {
        self.record.note_response(response.status);
        let Ok(target) = &self.target else { return };
        if self.record.is_billed() {
            let now = self.now();
            billing::on_head(response, target, &mut self.record, now);
        }
        // A tunnel is no longer a request to its upstream, and may stay open for hours.
        let is_streaming = matches!(response.body, UpstreamBody::Streaming(_));
        self.permit.upstream.take_if(|slot| !(is_streaming && slot.lasts_to_the_end()));
        let compresses = target.route.compress && self.record.outcome() == Outcome::Allowed;
        let coding = compresses.then(|| compression::choose(response, &self.inputs.head)).flatten();
        let tokens = self.meter.as_mut().and_then(|meter| {
            meter.on_head(response, coding.is_some(), target, &self.inputs.account, &self.record)
        });
        let is_whole = matches!(response.body, UpstreamBody::Whole(_))
            && self.meter.as_ref().is_none_or(|meter| meter.leaves_body_alone());
        if self.permit.awaits_response() {
            let (permit, record) = (&mut self.permit, &mut self.record);
            Box::pin(self.charges.on_head((tokens, is_whole), response, target, permit, record))
                .await;
        }
        let snapshot = &self.inputs.state.snapshot;
        // Only now, since the length as the upstream states it may be the cost.
        if let Some(coding) = coding {
            let (buffered, budget) = (self.inputs.account.buffer(0), snapshot.server.max_buffered);
            self.compressor = compression::apply(coding, response, is_whole, buffered, budget);
        }
        rate_headers::add(&mut response.fields, self.permit.claims(), snapshot, self.now());
        if let Some(api) = target.api() {
            rate_headers::add_for_api(
                api,
                &mut response.fields,
                self.permit.claims(),
                snapshot,
                self.now(),
            );
        }
        route_headers::add(target, response.status, &mut response.fields);
    }

    /// The response's next frame, counted and charged.
    pub(super) fn poll_frame(
        &mut self,
        body: &mut UpstreamBody,
        context: &mut task::Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let frame = match (&mut self.meter, self.compressor.as_deref_mut()) {
            (Some(meter), compressor) => meter.poll_frame(body, compressor, context),
            (None, Some(compressor)) => {
                compressor.poll_frame(context, |context| Pin::new(&mut *body).poll_frame(context))
            }
            (None, None) => Pin::new(body).poll_frame(context),
        };
        match &self.meter {
            // Only an upload can have moved.
            Some(meter) if frame.is_pending() => meter.report(&mut self.record),
            _ => self.settle_units(false),
        }
        if let Poll::Ready(Some(Ok(frame))) = &frame {
            self.record.note_bytes(frame.data_ref().map_or(0, Bytes::len));
            if let (Some(trailers), Ok(target)) = (frame.trailers_ref(), &self.target) {
                self.charges.on_trailers(trailers, target, &self.permit, &self.record);
                billing::on_trailers(trailers, target, &mut self.record);
            }
        }
        frame
    }

    /// Whether the client gets the body as the upstream has it, and at once.
    pub(super) fn leaves_body_alone(&self) -> bool {
        self.compressor.is_none() && self.meter.as_ref().is_none_or(|it| it.leaves_body_alone())
    }

    /// What the client has still to get, where the upstream has `sent` to come.
    pub(super) fn size_hint(&self, sent: SizeHint) -> SizeHint {
        match &self.meter {
            _ if self.compressor.is_some() => SizeHint::default(),
            Some(meter) => meter.size_hint(sent),
            None => sent,
        }
    }

    /// Brings the limits and the record up to what has flowed. With `is_last`, no more will.
    pub(super) fn settle_units(&mut self, is_last: bool) {
        if let Some(meter) = &mut self.meter {
            meter.settle(&mut self.permit, &mut self.record, is_last);
        }
    }

    /// Counts and logs the request, once.
    pub(super) fn log(&mut self) {
        if !std::mem::replace(&mut self.is_logged, true) {
            let (inputs, target) = (self.inputs, self.target.as_ref().ok());
            self.charges.on_end(&self.record);
            let (policy, now) = (&inputs.state.snapshot.policy, self.now());
            if let Some(target) = target {
                billing::on_end(self.progress.is_sent.get(), target, &mut self.record, now);
            }
            if let Some(trace) = inputs.trace.as_ref().filter(|trace| trace.is_sampled()) {
                inputs.end_span(trace, target, &mut self.record);
            }
            self.record.finish(policy, target, || inputs.request(), now);
        }
    }
}

/// The permit is dropped right after, which frees the request's slots.
impl Drop for Context<'_> {
    fn drop(&mut self) {
        self.settle_units(true);
        self.log();
    }
}
