//! One request and its response on one link, with both directions moving at once.

use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode};
use http_body::Frame;
use tokio::time::Instant;

use super::outbound::OnHint;
use super::pool::{Link, Pool};
use super::server::InFlight;
use super::{Outbound, Upstream, UpstreamBody, UpstreamPermit, affinity};
use crate::config::{Balance, Protocol};
use crate::http::response::Response;
use crate::http::{BodyError, RequestBody};

/// Why there is no response, or no whole one.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("every server fails its health check")]
    NoHealthyServer,
    #[error("cannot connect: {0}")]
    Unreachable(io::Error),
    #[error("it declined the request")]
    Declined,
    #[error("it closed a kept connection")]
    Stale,
    #[error("{0}")]
    Broken(String),
    #[error("it did not answer in time")]
    Slow,
    #[error(transparent)]
    RequestBody(#[from] BodyError),
}

impl Failure {
    pub(super) fn broken(cause: impl ToString) -> Self {
        Self::Broken(cause.to_string())
    }

    /// Whether the server certainly did not act on the request.
    pub(super) fn sent_nothing(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Declined)
    }
}

pub(super) struct Exchange {
    pub(super) link: Link,
    pool: Rc<Pool>,
    pub(super) is_sending: bool,
    /// When the server last took or gave anything.
    pub(super) last_progress: Instant,
    _in_flight: Option<InFlight>,
}

/// Sends the request once, on a kept connection unless `fresh`.
pub(super) async fn attempt(
    upstream: &Upstream,
    pool: &Rc<Pool>,
    request: &Outbound<'_>,
    upload: &mut RequestBody,
    fresh: bool,
) -> Result<Response<UpstreamBody>, Failure> {
    let (settings, endpoint) = (&upstream.settings, &pool.server.endpoint);
    let counts = settings.balance == Balance::LeastInFlight;
    let in_flight = counts.then(|| InFlight::begin(&pool.server));
    // Servers sign in only HTTP/1 connections, but gRPC cannot do with one.
    let wants_http1 = request.upgrade.is_some() || (pool.is_private && !request.is_grpc());
    let needs_http1 = wants_http1 && endpoint.protocol != Protocol::H2c;
    let mut now = Instant::now();
    let kept = if fresh { None } else { pool.reuse(needs_http1, settings.idle_timeout, now) };
    let mut link = match kept {
        Some(link) => link,
        None => {
            let link = Box::pin(pool.open(upstream, needs_http1)).await?;
            now = Instant::now();
            link
        }
    };
    let host = request.host(endpoint, settings.preserve_host);
    match &mut link {
        Link::Http1(connection) => connection.begin(request, host, upload.length()),
        Link::Http2(stream) => stream.begin(request, host, endpoint.protocol, upload)?,
    }
    let pool = pool.clone();
    let exchange =
        Exchange { link, pool, is_sending: true, last_progress: now, _in_flight: in_flight };
    let timeout = settings.response_timeout;
    let mut awaited = Awaited { exchange: Some(exchange), slot: request.slot, timeout };
    if upload.length().is_none() && request.sends_stream() {
        upload.allow_silence(settings.stream_silence());
    }
    let mut is_late = false;
    let head = poll_fn(|context| {
        let Some(exchange) = &mut awaited.exchange else { return Poll::Pending };
        loop {
            let timeout = if is_late { settings.stream_head_timeout } else { timeout };
            match ready!(exchange.poll_head(context, upload, timeout, request.on_hint)) {
                Err(Failure::Slow) if !is_late && request.expects_stream() => is_late = true,
                head => return Poll::Ready(head),
            }
        }
    })
    .await;
    let (mut exchange, head) = (awaited.exchange.take().ok_or(Failure::Declined)?, head?);
    if affinity::is_challenge(&head)
        && let (Some(owner), Link::Http1(_)) = (request.owner, &exchange.link)
        && !exchange.pool.is_private
    {
        exchange.pool = owner.bind(&exchange.pool);
    }

    let status = head.status;
    if status == StatusCode::SWITCHING_PROTOCOLS && !request.offers(&head.fields) {
        return Err(Failure::broken("its 101 does not name a protocol that was asked for"));
    }
    let is_measured = head.fields.length().is_some()
        || request.method == Method::HEAD
        || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
    Ok(head.map(|()| match exchange.link {
        Link::Http1(connection) if status == StatusCode::SWITCHING_PROTOCOLS => {
            UpstreamBody::Tunnel(Box::new(connection.into_tunnel(exchange._in_flight)))
        }
        _ => UpstreamBody::begin(exchange, upload, status.is_success(), is_measured),
    }))
}

/// An exchange before its response. If this is dropped with it, the client has left.
struct Awaited<'a> {
    exchange: Option<Exchange>,
    slot: Option<&'a Rc<UpstreamPermit>>,
    timeout: Duration,
}

/// Many servers go on with a request whose connection has closed, so hanging up would be a way past
/// `max_in_flight`. The exchange goes on without its client, and keeps the slot until the answer.
impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        if let (Some(slot), Some(mut exchange)) = (self.slot, self.exchange.take())
            && !exchange.is_sending
            && tokio::runtime::Handle::try_current().is_ok()
        {
            let (slot, timeout) = (slot.clone(), self.timeout);
            tokio::task::spawn_local(async move {
                let nothing = &mut RequestBody::default();
                poll_fn(|context| exchange.poll_head(context, nothing, timeout, None)).await.ok();
                drop((exchange, slot));
            });
        }
    }
}

impl Exchange {
    /// Sends what it can. A server that stops reading is no failure yet: it may have answered.
    pub(super) fn send(
        &mut self,
        context: &mut Context<'_>,
        upload: &mut RequestBody,
    ) -> Result<(), Failure> {
        if !self.is_sending {
            return Ok(());
        }
        let mut has_moved = false;
        let outcome = match &mut self.link {
            Link::Http1(connection) => connection.poll_send(context, upload, &mut has_moved),
            Link::Http2(stream) => stream.poll_send(context, upload, &mut has_moved),
        };
        // The end of a body counts too, though it may take no bytes.
        if (has_moved || outcome.is_ready()) && !upload.is_empty() {
            self.last_progress = Instant::now();
        }
        self.is_sending = outcome?.is_pending();
        Ok(())
    }

    fn poll_head(
        &mut self,
        context: &mut Context<'_>,
        upload: &mut RequestBody,
        timeout: Duration,
        on_hint: OnHint<'_>,
    ) -> Poll<Result<Response<()>, Failure>> {
        self.send(context, upload)?;
        let head = match &mut self.link {
            Link::Http1(connection) => connection.poll_head(context, on_hint),
            Link::Http2(stream) => stream.poll_head(context, on_hint),
        };
        // While the client is the slow one, its own timeout runs.
        if head.is_ready() || (self.is_sending && upload.is_waiting_for_client()) {
            return head;
        }
        self.poll_stall(context, timeout).map(Err)
    }

    pub(super) fn poll_stall(
        &mut self,
        context: &mut Context<'_>,
        timeout: Duration,
    ) -> Poll<Failure> {
        let deadline = match &mut self.link {
            Link::Http1(connection) => &mut connection.deadline,
            Link::Http2(stream) => &mut stream.deadline,
        };
        ready!(deadline.poll(context, self.last_progress + timeout));
        if let Link::Http2(stream) = &self.link {
            stream.retire_connection();
        }
        Poll::Ready(Failure::Slow)
    }

    pub(super) fn poll_frame(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Failure>> {
        match &mut self.link {
            Link::Http1(connection) => connection.poll_frame(context),
            Link::Http2(stream) => stream.poll_frame(context),
        }
    }

    /// How much of the response's body is still to come, if that is known.
    pub(super) fn remaining(&self) -> Option<u64> {
        match &self.link {
            Link::Http1(connection) => connection.remaining(),
            Link::Http2(stream) => stream.has_ended().then_some(0),
        }
    }

    /// Gives the link back. The pool keeps it only if both messages went through whole.
    pub(super) fn finish(self) {
        self.pool.keep(self.link, Instant::now());
    }
}
