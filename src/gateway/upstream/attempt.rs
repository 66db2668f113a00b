//! One try at a request, on one server, up to its response's head.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, ready};
use std::time::Duration;

use http::{Method, StatusCode};
use tokio::time::Instant;

use super::exchange::Exchange;
use super::pool::{Link, Pool};
use super::server::InFlight;
use super::{Failure, Outbound, Upstream, UpstreamBody, UpstreamPermit, affinity};
use crate::config::{Balance, Protocol};
use crate::http::RequestBody;
use crate::http::response::Response;

/// A request that has waited so long for its own client says nothing of the upstream's latency.
const SLOW_UPLOAD: Duration = Duration::from_millis(50);

/// Sends the request once, on a kept connection unless `fresh`.
pub(super) async fn send(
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
    let reuse = || pool.reuse(needs_http1, request.client, settings.idle_timeout, now);
    let mut link = match (!fresh).then(reuse).flatten() {
        Some(link) => link,
        None => {
            let link = Box::pin(pool.open(upstream, needs_http1, request.client)).await?;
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
    let exchange = Exchange { link, pool, is_sending: true, last_progress: now, in_flight };
    let timeout = settings.response_timeout;
    let mut awaited = Awaited { exchange: Some(exchange), slot: request.slot, timeout };
    if upload.length().is_none() && request.sends_stream() {
        upload.allow_silence(settings.stream_silence());
    }
    let (mut is_late, mut client_time, mut awaits_client_since) = (false, Duration::ZERO, None);
    let head = poll_fn(|context| {
        client_time += awaits_client_since.take().as_ref().map_or(Duration::ZERO, Instant::elapsed);
        let Some(exchange) = &mut awaited.exchange else { return Poll::Pending };
        loop {
            let timeout = if is_late { settings.stream_head_timeout } else { timeout };
            let head = exchange.poll_head(context, upload, timeout, request.on_hint);
            awaits_client_since = upload.is_waiting_for_client().then(Instant::now);
            let has_failed = matches!(head, Poll::Ready(Err(_)));
            // A head alone may still wait for its write, but nothing stops that any more.
            let is_sent = !has_failed && (!exchange.is_sending || upload.is_empty());
            if let Some(progress) = request.progress {
                progress.is_sent.set(is_sent);
                let is_uploading = head.is_pending() && exchange.is_sending;
                progress.awaits_client.set(is_uploading && awaits_client_since.is_some());
            }
            match ready!(head) {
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
    request.slot.filter(|_| client_time < SLOW_UPLOAD).inspect(|slot| slot.note_answer(status));
    if status == StatusCode::SWITCHING_PROTOCOLS && !request.offers(&head.fields) {
        return Err(Failure::broken("its 101 does not name a protocol that was asked for"));
    }
    let is_measured = head.fields.length().is_some()
        || request.method == Method::HEAD
        || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
    Ok(head.map(|()| match exchange.link {
        Link::Http1(connection) if status == StatusCode::SWITCHING_PROTOCOLS => {
            UpstreamBody::Tunnel(Box::new(connection.into_tunnel(exchange.in_flight)))
        }
        _ => UpstreamBody::begin(
            exchange,
            upload,
            status.is_success(),
            is_measured,
            &request.buffered,
        ),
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
            && slot.is_scarce
            && !exchange.is_sending
            && tokio::runtime::Handle::try_current().is_ok()
        {
            let (slot, timeout) = (slot.clone(), self.timeout.min(slot.longest_hold()));
            tokio::task::spawn_local(async move {
                let nothing = &mut RequestBody::default();
                let head = poll_fn(|context| exchange.poll_head(context, nothing, timeout, None));
                head.await.iter().for_each(|head| slot.note_answer(head.status));
                drop((exchange, slot));
            });
        }
    }
}
