//! Charges a request's permit for the tokens, bytes and messages in its bodies, as they flow.

mod bytes;
mod call;
mod counts;
mod messages;
mod reader;

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use ::bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::WorkerState;
use crate::gateway::admission::Permit;
use crate::gateway::shield::Account;
use crate::gateway::telemetry::{Outcome, RequestRecord};
use crate::gateway::upstream::{Failure, SendProgress, UpstreamBody};
use crate::http::response::{Fields, Response};
use crate::http::{self, Compressor, Framing, RequestBody, Throttle, Throttled, Throttles};
use crate::limit::Unit;
use crate::policy::{Direction, LimitPolicy, Target};
use bytes::{ByteThrottle, Flow};
use call::ModelCall;
use counts::Counts;
use messages::MessageThrottle;
use reader::TokenReader;

/// Only a request on a route with such limits has one.
pub(super) struct Meter {
    counts: Counts,
    /// Until its tokens have been charged.
    call: Option<ModelCall>,
    reader: Option<TokenReader>,
    download: Option<Box<Throttled>>,
    pub(super) tunnel: TunnelThrottles,
}

#[derive(Default)]
pub(crate) struct TunnelThrottles {
    pub(crate) messages: Throttles,
    pub(crate) upload: Throttles,
    pub(crate) download: Throttles,
}

impl Meter {
    /// For a request that has just been admitted.
    pub(super) fn begin(
        target: &Target,
        permit: &Permit,
        body: &mut RequestBody,
        state: &Rc<WorkerState>,
    ) -> Box<Self> {
        let counts = Counts::of(permit, target, body.kept(), state);
        let call = ModelCall::begin(target, &counts, body);
        let meter = Box::new(Self {
            counts,
            call,
            reader: None,
            download: None,
            tunnel: TunnelThrottles::default(),
        });
        if !body.is_empty() {
            let framing = Framing::of(&target.request.head.headers);
            let messages = framing.and_then(|framing| meter.messages(target, framing));
            body.throttle(
                messages
                    .into_iter()
                    .chain(meter.bytes(target, Direction::Upload, Flow::Body(body.length())))
                    .collect(),
            );
        }
        meter
    }

    /// A plan that is unlimited has no counts, and what it uses is measured all the same.
    fn counts_of(&self, target: &Target, unit: Unit, direction: Direction) -> Option<Counts> {
        let applies = |it: &LimitPolicy| {
            it.limit.counts(unit) && it.metering.direction.is_none_or(|own| own == direction)
        };
        let counts = self.counts.only(applies);
        (!counts.is_empty() || target.limits_of(unit).any(applies)).then_some(counts)
    }

    fn messages(&self, target: &Target, framing: Framing) -> Option<Box<dyn Throttle>> {
        let counts = self.counts_of(target, Unit::Messages, Direction::Upload)?;
        Some(Box::new(MessageThrottle::new(counts, framing)))
    }

    fn bytes(
        &self,
        target: &Target,
        direction: Direction,
        flow: Flow,
    ) -> Option<Box<dyn Throttle>> {
        let counts = self.counts_of(target, Unit::Bytes, direction)?;
        Some(Box::new(ByteThrottle::new(&counts, flow)))
    }

    /// `fields` are those of the 101.
    fn for_tunnel(&self, target: &Target, fields: &Fields) -> TunnelThrottles {
        let is_websocket =
            |name: &[u8]| name.get(..9).is_some_and(|it| it.eq_ignore_ascii_case(b"websocket"));
        let has_messages = fields.get_all("upgrade").flat_map(http::tokens).any(is_websocket);
        let bytes = |direction| self.bytes(target, direction, Flow::Tunnel).into_iter().collect();
        TunnelThrottles {
            messages: self
                .messages(target, Framing::WebSocket)
                .filter(|_| has_messages)
                .into_iter()
                .collect(),
            upload: bytes(Direction::Upload),
            download: bytes(Direction::Download),
        }
    }

    /// Returns the tokens to charge, if the response shows them already.
    pub(super) fn on_head(
        &mut self,
        response: &mut Response<UpstreamBody>,
        will_compress: bool,
        target: &Target,
        account: &Rc<Account>,
        record: &RequestRecord,
    ) -> Option<u64> {
        if record.outcome() != Outcome::Allowed {
            return self.call.take().map(|_| 0);
        }
        if matches!(response.body, UpstreamBody::Tunnel(_)) {
            self.tunnel = self.for_tunnel(target, &response.fields);
        } else {
            let length = response.fields.length().or(response.body.size_hint().exact());
            let flow = Flow::Body(length.filter(|_| !will_compress));
            let throttles = self.bytes(target, Direction::Download, flow).into_iter().collect();
            self.download = Throttled::new(throttles, account.buffer(0));
        }
        if !response.status.is_success() {
            return self.call.take().map(|_| 0);
        }
        let added_usage = self.call.as_ref()?.added_usage;
        let reader = self.reader.insert(TokenReader::new(
            &mut response.fields,
            added_usage,
            account.buffer(0),
        ));
        let UpstreamBody::Whole(data) = &response.body else { return None };
        if reader.changes_body() {
            return None;
        }
        reader.read(data.clone());
        reader.has_ended = true;
        Some(self.call.take()?.end(self.reader.take().as_ref(), record))
    }

    pub(super) fn poll_frame(
        &mut self,
        body: &mut UpstreamBody,
        mut compressor: Option<&mut Compressor<Failure>>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        loop {
            if let Some(download) = self.download.as_mut().filter(|it| it.rest() > 0) {
                return download
                    .poll_piece(context)
                    .map(|it| Some(it.map(Frame::data).map_err(Failure::from)));
            }
            // Tokens are read before compression, and bytes are counted after it.
            let mut source = |context: &mut Context<'_>| match &mut self.reader {
                Some(reader) => reader.poll_frame(body, context),
                None => Pin::new(&mut *body).poll_frame(context),
            };
            let frame = ready!(match &mut compressor {
                Some(compressor) => compressor.poll_frame(context, source),
                None => source(context),
            });
            match (frame, &mut self.download) {
                (Some(Ok(frame)), Some(download)) if frame.is_data() => {
                    download.push(frame.into_data().unwrap_or_default());
                }
                (frame, _) => return Poll::Ready(frame),
            }
        }
    }

    /// Whether the client gets the body as the upstream has it, and at once.
    pub(super) fn leaves_body_alone(&self) -> bool {
        self.reader.is_none() && self.download.is_none()
    }

    /// What the client has still to get, where the upstream has `sent` to come.
    pub(super) fn size_hint(&self, sent: SizeHint) -> SizeHint {
        let is_kept = !self.reader.as_ref().is_some_and(TokenReader::changes_body);
        let rest = self.download.as_ref().map_or(0, |download| download.rest() as u64);
        let length = sent.exact().filter(|_| is_kept).map(|length| length.saturating_add(rest));
        length.map(SizeHint::with_exact).unwrap_or_default()
    }

    /// Brings the permit and the record up to what has flowed. With `is_last`, no more will.
    pub(super) fn settle(
        &mut self,
        permit: &mut Permit,
        record: &mut RequestRecord,
        is_last: bool,
    ) {
        // A client may leave at the last event, and send its next request at once.
        let reader = self.reader.as_ref();
        if let Some(call) =
            self.call.take_if(|_| is_last || reader.is_some_and(TokenReader::is_over))
        {
            permit.charge_tokens(call.end(reader, record));
        } else if let (Some(call), Some(reader)) = (&mut self.call, reader) {
            call.keep_up(reader, permit);
        }
        self.report(record);
    }

    pub(super) fn report(&self, record: &mut RequestRecord) {
        let used = self.counts.used.take();
        for unit in Unit::METERED.into_iter().filter(|unit| used[*unit] > 0) {
            record.note_used(unit, used[unit]);
        }
    }
}

/// Keeps the record up to date with an upload, while the response is awaited.
pub(super) fn reporting<F: Future>(
    mut forwarding: Pin<&mut F>,
    progress: &SendProgress,
    meter: Option<&Meter>,
    record: &mut RequestRecord,
) -> impl Future<Output = F::Output> {
    poll_fn(move |context| {
        let response = forwarding.as_mut().poll(context);
        record.note_uploading(progress.awaits_client.get());
        meter.inspect(|meter| meter.report(record));
        response
    })
}
