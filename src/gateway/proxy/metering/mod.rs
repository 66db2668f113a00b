//! Charges a request's permit for the tokens, bytes and messages in its bodies, as they flow.

mod bytes;
mod counts;
mod messages;
mod tokens;

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use ::bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::WorkerState;
use crate::gateway::admission::Permit;
use crate::gateway::shield::Account;
use crate::gateway::telemetry::RequestRecord;
use crate::gateway::upstream::{Failure, UpstreamBody};
use crate::http::response::{Fields, Response};
use crate::http::{self, Framing, RequestBody, Throttle, Throttled, Throttles};
use crate::limit::Unit;
use crate::policy::{Direction, LimitPolicy, Target};
use bytes::ByteThrottle;
use counts::Counts;
use messages::MessageThrottle;
use tokens::TokenReader;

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

struct ModelCall {
    /// These two are the prompt's estimate, and the most that is held.
    input: u64,
    held: u64,
    is_background: bool,
    added_usage: bool,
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
        let call = target.prompt().map(|prompt| {
            let max_outputs = target.limits_of(Unit::LlmTokens).map(|it| it.metering.max_output);
            ModelCall {
                input: prompt.input,
                held: prompt.most(max_outputs.min().unwrap_or_default()),
                is_background: prompt.is_background,
                added_usage: prompt
                    .usage_edit
                    .clone()
                    .is_some_and(|(at, text)| body.edit(at, text.as_bytes())),
            }
        });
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
                messages.into_iter().chain(meter.bytes(target, Direction::Upload, false)).collect(),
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
        is_tunnel: bool,
    ) -> Option<Box<dyn Throttle>> {
        let counts = self.counts_of(target, Unit::Bytes, direction)?;
        Some(Box::new(ByteThrottle::new(&counts, is_tunnel)))
    }

    /// `fields` are those of the 101.
    fn for_tunnel(&self, target: &Target, fields: &Fields) -> TunnelThrottles {
        let is_websocket =
            |name: &[u8]| name.get(..9).is_some_and(|it| it.eq_ignore_ascii_case(b"websocket"));
        let has_messages = fields.get_all("upgrade").flat_map(http::tokens).any(is_websocket);
        let bytes = |direction| self.bytes(target, direction, true).into_iter().collect();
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
        target: &Target,
        account: &Rc<Account>,
        record: &RequestRecord,
    ) -> Option<u64> {
        if !record.is_served() {
            return self.end_call(0);
        }
        if matches!(response.body, UpstreamBody::Tunnel(_)) {
            self.tunnel = self.for_tunnel(target, &response.fields);
        } else {
            let throttles = self.bytes(target, Direction::Download, false).into_iter().collect();
            self.download = Throttled::new(throttles, account.buffer(0));
        }
        if !response.status.is_success() {
            return self.end_call(0);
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
        let tokens = self.end_with_tokens_so_far(record);
        self.reader = None;
        tokens
    }

    pub(super) fn poll_frame(
        &mut self,
        body: &mut UpstreamBody,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        loop {
            if let Some(download) = self.download.as_mut().filter(|it| it.rest() > 0) {
                return download
                    .poll_piece(context)
                    .map(|it| Some(it.map(Frame::data).map_err(Failure::from)));
            }
            let frame = ready!(match &mut self.reader {
                Some(reader) => reader.poll_frame(body, context),
                None => Pin::new(&mut *body).poll_frame(context),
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
        if is_last || self.reader.as_ref().is_some_and(|it| it.has_ended || it.usage.is_over()) {
            self.end_with_tokens_so_far(record).into_iter().for_each(|it| permit.charge_tokens(it));
        } else if let (Some(call), Some(reader)) = (&mut self.call, &self.reader)
            && let (tokens, _) = reader.usage.tokens(call.input, false)
            && tokens > call.held
        {
            // An estimate may be too high and a charge is final, so until the end more is only held.
            call.held = tokens.max(call.held + call.held / 4);
            permit.hold_tokens(call.held);
        }
        let used = self.counts.used.take();
        for unit in Unit::METERED.into_iter().filter(|unit| used[*unit] > 0) {
            record.note_used(unit, used[unit]);
        }
    }

    fn end_with_tokens_so_far(&mut self, record: &RequestRecord) -> Option<u64> {
        let call = self.call.as_ref()?;
        let Some(reader) = &self.reader else {
            return self.end_call(if call.is_background { call.held } else { call.input });
        };
        let (tokens, is_stated) = reader.usage.tokens(call.input, reader.is_broken);
        if call.is_background && !is_stated {
            return self.end_call(tokens.max(call.held));
        }
        if !is_stated && tokens > 0 && (reader.has_ended || reader.usage.is_over()) {
            self.token_counts().ids().for_each(|limit| record.note_missing_cost(limit));
        }
        self.end_call(tokens)
    }

    /// Returns these tokens for the permit to be charged, unless it has been.
    fn end_call(&mut self, tokens: u64) -> Option<u64> {
        self.call.take()?;
        self.token_counts().note_charged(tokens);
        self.counts.note_used(Unit::LlmTokens, tokens);
        Some(tokens)
    }

    fn token_counts(&self) -> Counts {
        self.counts.only(|it| it.limit.counts(Unit::LlmTokens))
    }
}
