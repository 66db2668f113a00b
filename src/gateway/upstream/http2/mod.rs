//! HTTP/2 to an upstream.
//!
//! It uses h2 directly, since hyper's client neither says how many streams a server allows until
//! it is too late, nor hands a body back for a retry.

mod request;
mod tiers;
mod turns;

use std::cell::Cell;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::{Ping, Reason, SendStream};
use http::{HeaderMap, StatusCode, header};
use http_body::Frame;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::shares::Descriptor;
use super::{Failure, MAX_INTERIM_RESPONSES, OnHint};
use crate::http::response::{Fields, Response};
use crate::http::{
    BodyError, Buffered, Deadline, Http2Body, LARGEST_HEAD, RequestBody, content_length,
    is_hop_by_hop,
};
use turns::InTurns;

pub(super) use tiers::{Counted, OpenStreams, TIERS};

const STREAM_WINDOW: u32 = 512 * 1024;
/// With room for every stream's window, clients that read slowly cannot stall the others.
const MAX_STREAMS: usize = 256;
const CONNECTION_WINDOW: u32 = STREAM_WINDOW * MAX_STREAMS as u32;
const SEND_BUFFER: usize = 128 * 1024;
/// For a connection that nobody uses any more to send the rest and close.
const CLOSING_TIME: Duration = Duration::from_secs(60);

/// Dropping it lets its streams finish, and then closes it.
pub(super) struct Connection {
    sender: SendRequest<Bytes>,
    /// Each stream holds a reference, so their count is the number of streams.
    usage: Rc<Usage>,
    is_proven: Cell<bool>,
}

struct Usage {
    last: Cell<Instant>,
    is_retired: Cell<bool>,
    /// Streams given up since the last response. h2 keeps them while the server reads nothing.
    abandoned: Cell<usize>,
    /// Dropped with the last user of the connection.
    _in_use: oneshot::Sender<()>,
}

impl Connection {
    pub(super) async fn open(
        stream: Box<dyn crate::http::Stream>,
        descriptor: Option<Descriptor>,
    ) -> io::Result<Self> {
        let handshake = h2::client::Builder::new()
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buffer_size(SEND_BUFFER)
            .max_header_list_size(LARGEST_HEAD as u32)
            // `Http2Body` keeps small frames from piling up, and one stream must not end them all.
            .data_frame_budget(usize::MAX)
            .enable_push(false)
            .handshake(InTurns::new(stream));
        let (sender, mut connection) = handshake.await.map_err(io::Error::other)?;
        // A server sends its settings first, so by the time it has answered they are known.
        if let Some(mut pings) = connection.ping_pong() {
            tokio::select! {
                pong = pings.ping(Ping::opaque()) => pong.map(|_| ()).map_err(io::Error::other)?,
                _ = &mut connection => return Err(io::Error::other("it does not speak HTTP/2")),
            }
        }
        let (_in_use, unused) = oneshot::channel();
        tokio::task::spawn_local(async move {
            tokio::select! {
                _ = &mut connection => {}
                _ = unused => drop(timeout(CLOSING_TIME, connection).await),
            }
            drop(descriptor);
        });
        let (last, is_retired, abandoned) = (Instant::now().into(), false.into(), 0.into());
        let usage = Rc::new(Usage { last, is_retired, abandoned, _in_use });
        Ok(Self { sender, usage, is_proven: Cell::new(false) })
    }

    pub(super) fn is_open(&self) -> bool {
        let readiness = self.sender.clone().poll_ready(&mut Context::from_waker(Waker::noop()));
        !self.usage.is_retired.get() && !matches!(readiness, Poll::Ready(Err(_)))
    }

    fn streams(&self) -> usize {
        Rc::strong_count(&self.usage) - 1
    }

    pub(super) fn has_room(&self) -> bool {
        self.streams() < self.sender.current_max_send_streams().min(MAX_STREAMS)
    }

    pub(super) fn has_been_idle_for(&self, time: Duration) -> bool {
        self.streams() == 0 && self.usage.last.get().elapsed() >= time
    }

    pub(super) fn stream(&self, counted: Rc<Counted>) -> Box<Stream> {
        Box::new(Stream {
            sender: self.sender.clone(),
            usage: self.usage.clone(),
            _counted: counted,
            is_reused: self.is_proven.replace(true),
            request: None,
            unsent: Bytes::new(),
            response: None,
            interim_responses: 0,
            body: None,
            buffered: Buffered::default(),
            deadline: Deadline::default(),
        })
    }
}

pub(super) struct Stream {
    sender: SendRequest<Bytes>,
    usage: Rc<Usage>,
    _counted: Rc<Counted>,
    is_reused: bool,
    /// Present while there is more to send.
    request: Option<SendStream<Bytes>>,
    unsent: Bytes,
    response: Option<ResponseFuture>,
    interim_responses: u8,
    body: Option<Http2Body>,
    /// For the response's body.
    buffered: Buffered,
    pub(super) deadline: Deadline,
}

impl Stream {
    pub(super) fn poll_send(
        &mut self,
        context: &mut Context<'_>,
        upload: &mut RequestBody,
        has_moved: &mut bool,
    ) -> Poll<Result<(), BodyError>> {
        while let Some(request) = &mut self.request {
            let sent = if request.poll_reset(context).is_ready() {
                None
            } else if self.unsent.is_empty() {
                match ready!(upload.poll_frame(context)).transpose()?.map(Frame::into_data) {
                    Some(Ok(data)) => {
                        self.unsent = data;
                        Some(())
                    }
                    last => {
                        let trailers = last.and_then(|frame| frame.err()?.into_trailers().ok());
                        let ended = match trailers {
                            Some(trailers) => request.send_trailers(trailers),
                            None => request.send_data(Bytes::new(), true),
                        };
                        // If it failed, the response says why.
                        ended.ok().and(None)
                    }
                }
            } else {
                request.reserve_capacity(self.unsent.len());
                match request.capacity().min(self.unsent.len()) {
                    0 => ready!(request.poll_capacity(context)).and_then(Result::ok).map(drop),
                    room => request.send_data(self.unsent.split_to(room), false).ok(),
                }
            };
            *has_moved = true;
            if sent.is_none() {
                self.request = None;
            }
        }
        Poll::Ready(Ok(()))
    }

    pub(super) fn poll_head(
        &mut self,
        context: &mut Context<'_>,
        on_hint: OnHint<'_>,
    ) -> Poll<Result<Response<()>, Failure>> {
        let Some(response) = &mut self.response else { return Poll::Ready(Err(Failure::Declined)) };
        while let Some(on_hint) = on_hint
            && self.interim_responses < MAX_INTERIM_RESPONSES
            && let Poll::Ready(Some(Ok(interim))) = response.poll_informational(context)
        {
            self.interim_responses += 1;
            if interim.status() == StatusCode::EARLY_HINTS {
                on_hint(passed_fields(interim.headers()));
            }
        }
        let response = ready!(Pin::new(response).poll(context)).map_err(|error| {
            // h2 gives a GOAWAY as the error only of streams that the server says it never began.
            if error.is_remote()
                && (error.is_go_away() || error.reason() == Some(Reason::REFUSED_STREAM))
            {
                Failure::Declined
            } else if error.is_io() && self.is_reused {
                Failure::Stale
            } else {
                Failure::broken(error)
            }
        })?;
        self.response = None;
        self.usage.abandoned.set(0);
        let (sent, body) = response.into_parts();
        let mut head =
            Response { status: sent.status, fields: passed_fields(&sent.headers), body: () };
        let stated = sent.headers.get(header::CONTENT_LENGTH);
        if let Some(length) = stated.and_then(|length| content_length(length.as_bytes())) {
            head.fields.state_length(length);
        }
        self.body = Some(Http2Body::new(body, std::mem::take(&mut self.buffered)));
        Poll::Ready(Ok(head))
    }

    /// Keeps new streams off the connection. One that has died in silence would otherwise stay in
    /// use, and never idle, until TCP gives up on it.
    pub(super) fn retire_connection(&self) {
        self.usage.is_retired.set(true);
    }

    pub(super) fn has_ended(&self) -> bool {
        self.body.as_ref().is_none_or(Http2Body::has_ended)
    }

    pub(super) fn poll_frame(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Failure>> {
        let Some(body) = &mut self.body else { return Poll::Ready(Ok(None)) };
        body.poll_frame(context).map_err(Failure::broken)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.usage.last.set(Instant::now());
        self.usage.abandoned.update(|count| count + usize::from(self.response.is_some()));
        if self.usage.abandoned.get() >= MAX_STREAMS {
            self.retire_connection();
        }
    }
}

/// The fields that go on to the client, but for the length.
fn passed_fields(headers: &HeaderMap) -> Fields {
    let mut fields = Fields::with_capacity(headers.len());
    for (name, value) in headers {
        if !is_hop_by_hop(name) && name != header::CONTENT_LENGTH {
            fields.push(name.clone(), value.clone());
        }
    }
    fields
}
