//! One request on HTTP/2, and its response.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::Buf;
use futures_util::future::Either;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::request::Parts;
use http::{Method, StatusCode, header};
use http_body::Body;
use tokio::time::Instant;

use super::body::IncomingBody;
use super::date;
use crate::gateway::proxy::{
    self, Downstream, EarlyHints, RequestGuard, ResponseBody, SMALL_BODY, Stall, WorkerState,
};
use crate::gateway::telemetry::Outcome;
use crate::http::Deadline;
use crate::http::response::{Fields, Response};
use crate::http::{Chunk, Http2Body, Incoming, REAL_PROGRESS, content_length, memory_of};

pub(super) fn serve<'a>(
    request: (Parts, RecvStream),
    sender: SendResponse<Chunk>,
    guard: RequestGuard,
    downstream: &'a Downstream,
    state: Rc<WorkerState>,
) -> impl Future<Output = ()> + 'a {
    let evictable = downstream.evicts_streams().then(|| guard.account().presence.clone());
    let serving = serve_to_the_end(request, sender, guard, downstream, state);
    let Some(presence) = evictable else { return Either::Left(serving) };
    let mut serving = Box::pin(serving);
    Either::Right(async move { presence.until_evicted(serving.as_mut()).await })
}

/// Not an `async fn`, which would keep room for its arguments twice.
fn serve_to_the_end(
    (head, stream): (Parts, RecvStream),
    mut sender: SendResponse<Chunk>,
    guard: RequestGuard,
    downstream: &Downstream,
    state: Rc<WorkerState>,
) -> impl Future<Output = ()> {
    let (mut body, mut is_wanted) = (None, None);
    if !stream.is_end_stream() {
        is_wanted = head.headers.contains_key(header::EXPECT).then(Rc::<Cell<bool>>::default);
        let stated = head.headers.get(header::CONTENT_LENGTH);
        let length = stated.and_then(|length| content_length(length.as_bytes()));
        let (is_wanted, sent) =
            (is_wanted.clone(), Http2Body::new(stream, guard.account().buffer(0)));
        body = Some(Box::pin(IncomingBody { body: sent, length, is_wanted }) as Incoming);
    }

    let wants_head_only = head.method == Method::HEAD;
    async move {
        let response = {
            let hints = EarlyHints::default();
            let mut serving = pin!(proxy::serve(head, body, guard, Some(&hints), state.clone()));
            let served = poll_fn(|context| {
                let served = serving.as_mut().poll(context);
                for headers in hints.take().into_iter().map(Fields::into_map) {
                    downstream.unsent_heads.update(|bytes| bytes + memory_of(&headers));
                    let mut hint = http::Response::new(());
                    (*hint.status_mut(), *hint.headers_mut()) = (StatusCode::EARLY_HINTS, headers);
                    sender.send_informational(hint).ok();
                }
                if let Poll::Ready(response) = served {
                    return Poll::Ready(Some(response));
                }
                if is_wanted.take_if(|is_wanted| is_wanted.get()).is_some() {
                    let mut interim = http::Response::new(());
                    *interim.status_mut() = StatusCode::CONTINUE;
                    sender.send_informational(interim).ok();
                }
                sender.poll_reset(context).map(|_| None)
            });
            let Some(response) = served.await else { return };
            response
        };

        let is_over = wants_head_only || response.body.is_end_stream();
        let (response, body) = split(response);
        downstream.unsent_heads.update(|bytes| bytes + memory_of(response.headers()));
        let Ok(mut out) = sender.send_response(response, is_over) else {
            return sender.send_reset(Reason::INTERNAL_ERROR);
        };
        if !is_over
            && send_body(body, &mut out, downstream, state.snapshot.server.send_timeout)
                .await
                .is_none()
        {
            out.send_reset(Reason::INTERNAL_ERROR);
        }
    }
}

fn split(response: Response<ResponseBody>) -> (http::Response<()>, ResponseBody) {
    let Response { status, mut fields, body } = response;
    if status == StatusCode::UPGRADE_REQUIRED {
        // HTTP/2 forbids both.
        fields.remove(&["connection", "upgrade"]);
    }
    if let Some(length @ 1..) = body.size_hint().exact() {
        fields.state_length(length);
    }
    let mut head = http::Response::new(());
    (*head.status_mut(), *head.headers_mut()) = (status, fields.into_map());
    date::add_if_missing(head.headers_mut());
    (head, body)
}

async fn send_body(
    mut body: ResponseBody,
    out: &mut SendStream<Chunk>,
    downstream: &Downstream,
    timeout: Duration,
) -> Option<()> {
    let mut window = None;
    loop {
        let frame = poll_fn(|context| match Pin::new(&mut body).poll_frame(context) {
            Poll::Ready(frame) => Poll::Ready(frame.transpose().ok()),
            Poll::Pending => out.poll_reset(context).map(|_| None),
        });
        let mut data = match frame.await?.map(|frame| frame.into_data()) {
            Some(Ok(data)) => data,
            Some(Err(trailers)) => return out.send_trailers(trailers.into_trailers().ok()?).ok(),
            None => return out.send_data(Chunk::empty(), true).ok(),
        };
        let is_last = body.is_end_stream();
        if is_last && data.remaining() <= SMALL_BODY && window.is_none() {
            return out.send_data(data, true).ok();
        }
        downstream.permit.frames.note_chunk(data.remaining());
        let window =
            window.get_or_insert_with(|| Box::new(Window::new(downstream, body.stall(), timeout)));
        while data.has_remaining() {
            let room = window.room(out, data.remaining()).await;
            if window.has_timed_out {
                body.note_cut(Outcome::CutClientStalled);
            }
            let piece = data.split_to(room?);
            out.send_data(piece, is_last && !data.has_remaining()).ok()?;
        }
        if is_last {
            return Some(());
        }
    }
}

/// Waits for the client to take more of one response.
struct Window<'a> {
    downstream: &'a Downstream,
    stall: Stall,
    timeout: Duration,
    deadline: Deadline,
    /// When the client began to take only a trickle, and how much it has taken since.
    trickle: Option<(Instant, u64)>,
    has_timed_out: bool,
}

impl<'a> Window<'a> {
    fn new(downstream: &'a Downstream, stall: Stall, timeout: Duration) -> Self {
        Self {
            downstream,
            stall,
            timeout,
            deadline: Deadline::default(),
            trickle: None,
            has_timed_out: false,
        }
    }

    /// How much of `wanted` can be sent, or none if the client has left or stalled.
    async fn room(&mut self, out: &mut SendStream<Chunk>, wanted: usize) -> Option<usize> {
        out.reserve_capacity(wanted);
        let mut waiting_since = None;
        let room = poll_fn(|context| {
            while out.capacity() == 0 {
                if let Poll::Ready(granted) = out.poll_capacity(context) {
                    if granted.is_none_or(|granted| granted.is_err()) {
                        return Poll::Ready(None);
                    }
                    continue;
                }
                let since = *waiting_since.get_or_insert_with(Instant::now);
                let (began, _) = *self.trickle.get_or_insert((since, 0));
                self.stall.set(Some(began));
                let deadline = self.downstream.stall_deadline(began, since + self.timeout);
                ready!(self.deadline.poll(context, deadline));
                self.has_timed_out = true;
                return Poll::Ready(None);
            }
            Poll::Ready(Some(out.capacity().min(wanted)))
        })
        .await?;
        self.stall.set(None);
        self.trickle.take_if(|(_, taken)| {
            *taken += room as u64;
            *taken >= REAL_PROGRESS
        });
        Some(room)
    }
}
