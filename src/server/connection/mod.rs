//! One client's connection, from its first byte to its last.

mod timeouts;

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, Shutdown};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use bytes::BytesMut;
use http::{Method, Request};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;

use super::listeners::Entrance;
use super::listeners::screening::{screen, turn_away};
use super::socket::Socket;
use super::streams::{Backlog, Streams};
use super::workers::{Arrival, Worker};
use super::{preface, tunnel};
use crate::policy::{Peer, Scheme};
use crate::proxy::{self, Busy, Caller};
use crate::shield::Seat;
use crate::tls::ALPN_HTTP2;
use crate::upstream::{LARGEST_HEAD, MOST_HEADERS};
use timeouts::{Timeouts, Verdict};

const BUFFER: usize = 128 * 1024;
const MOST_STREAMS: u32 = 256;
/// Far below the connection's, or one upload that waits in a queue would stall the others.
const STREAM_WINDOW: u32 = 256 * 1024;
const CONNECTION_WINDOW: u32 = 32 * STREAM_WINDOW;

const LINGER_SILENCE: Duration = Duration::from_secs(2);
const LINGER_TIME: Duration = Duration::from_secs(30);
const LINGER_BYTES: usize = 256 * 1024 * 1024;

enum Transport {
    Plain(Socket),
    Tls(Box<TlsStream<Socket>>),
}

pub(super) async fn serve(arrival: Arrival, worker: Rc<Worker>) {
    let task = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
    let presence = arrival.seat.presence.clone();
    presence.wake_on_eviction(task.clone());
    let mut serving = pin!(serve_to_the_end(arrival, worker, task));
    poll_fn(|context| match presence.is_evicted() {
        true => Poll::Ready(()),
        false => serving.as_mut().poll(context),
    })
    .await;
}

async fn serve_to_the_end(arrival: Arrival, worker: Rc<Worker>, task: Waker) {
    let Arrival { stream, address, entrance, seat, count: _count } = arrival;
    let mut timeouts = Timeouts::new(worker.clone(), task.clone());

    let mut greeting = Box::pin(greet(stream, address, seat, &entrance, &worker));
    let greeted = poll_fn(|context| match greeting.as_mut().poll(context) {
        Poll::Ready(greeted) => Poll::Ready(greeted.ok()),
        Poll::Pending => timeouts.poll_greeting(context).map(|()| None),
    });
    let Some((transport, peer, seat, is_http2)) = greeted.await else { return };
    drop(greeting);

    let socket = match &transport {
        Transport::Plain(socket) => socket,
        Transport::Tls(stream) => stream.get_ref().0,
    };
    timeouts.traffic = socket.traffic.clone();
    let caller = Rc::new(Caller::new(peer, socket.stream.clone(), seat, is_http2, task));
    match (transport, is_http2) {
        (Transport::Plain(io), false) => Box::pin(serve_http1(io, caller, timeouts)).await,
        (Transport::Tls(io), false) => Box::pin(serve_http1(io, caller, timeouts)).await,
        (Transport::Plain(io), true) => Box::pin(serve_http2(io, caller, timeouts)).await,
        (Transport::Tls(io), true) => Box::pin(serve_http2(io, caller, timeouts)).await,
    }
}

/// Learns who the client is and whether it speaks HTTP/2.
async fn greet(
    stream: std::net::TcpStream,
    mut address: IpAddr,
    mut seat: Seat,
    entrance: &Entrance,
    worker: &Worker,
) -> io::Result<(Transport, Peer, Seat, bool)> {
    let (mut stream, mut early) = (TcpStream::from_std(stream)?, BytesMut::new());
    // From anyone else, such a header is just a malformed request.
    if entrance.proxy_protocol
        && worker.site().gateway.policy.trust.proxies.contains(address.to_canonical())
    {
        address = preface::read_proxy_header(&mut stream, &mut early).await?.unwrap_or(address);
        match screen(seat.shield(), &worker.site().gateway, address, entrance) {
            Ok(source) => source.into_iter().for_each(|source| seat.assign(source)),
            Err(rebuff) => {
                turn_away(&stream.into_std()?, rebuff, seat.shield(), entrance);
                return Err(io::ErrorKind::PermissionDenied.into());
            }
        }
    }
    let Some(acceptor) = &entrance.tls else {
        let is_http2 = preface::is_http2(&mut stream, &mut early).await?;
        let transport = Transport::Plain(Socket::new(stream, early.freeze()));
        return Ok((transport, Peer::new(address, Scheme::Http, entrance.port), seat, is_http2));
    };
    let handshake = Handshake(&seat);
    let stream = Box::new(acceptor.accept(Socket::new(stream, early.freeze())).await?);
    std::mem::forget(handshake);
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(ALPN_HTTP2);
    Ok((Transport::Tls(stream), Peer::new(address, Scheme::Https, entrance.port), seat, is_http2))
}

/// Counts as abandoned when dropped, whether it failed, timed out or gave way.
struct Handshake<'a>(&'a Seat);

impl Drop for Handshake<'_> {
    fn drop(&mut self) {
        self.0.note_abandoned_handshake();
    }
}

async fn serve_http1(
    io: impl AsyncRead + AsyncWrite + Unpin + 'static,
    caller: Rc<Caller>,
    mut timeouts: Timeouts,
) {
    let worker = timeouts.worker.clone();
    let service = service_fn(|request| proxy::serve(request, Busy::begin(&caller), worker.site()));
    // hyper looks for a client that has left by reading, which takes a new buffer for each request.
    // Without TLS, whose goodbye is data, a peek tells as much.
    let peeks = caller.peer.scheme == Scheme::Http;
    let mut connection = http1::Builder::new()
        .half_close(peeks)
        .max_buf_size(BUFFER)
        .max_header_size(LARGEST_HEAD)
        .max_headers(MOST_HEADERS)
        .header_read_timeout(None)
        // One copy into one buffer costs less than a vectored write of a small response.
        .writev(false)
        .serve_connection(TokioIo::new(io), service);
    let outcome = poll_fn(|context| {
        std::task::ready!(timeouts.poll_rest(context, &caller));
        loop {
            if let Poll::Ready(outcome) = Pin::new(&mut connection).poll(context) {
                return Poll::Ready(Some(outcome));
            }
            if peeks && caller.is_busy() && caller.poll_closed(context).is_ready() {
                return Poll::Ready(None);
            }
            match std::task::ready!(timeouts.poll(context, &caller, true)) {
                Verdict::Finish => Pin::new(&mut connection).graceful_shutdown(),
                Verdict::Cut => return Poll::Ready(None),
            }
        }
    });
    let Some(outcome) = outcome.await else { return };
    let parts = connection.into_parts();
    let mut io = parts.io.into_inner();
    if let Some((tunnel, _lease)) = caller.tunnel.take().filter(|_| outcome.is_ok()) {
        caller.seat.presence.set_spare_from(None);
        let settings = timeouts.worker.site().gateway.server.clone();
        return Box::pin(tunnel::carry(io, parts.read_buf, tunnel, &timeouts.traffic, &settings))
            .await;
    }
    let was_malformed = outcome.as_ref().is_err_and(hyper::Error::is_parse);
    if outcome.is_ok() || was_malformed {
        // hyper leaves this out after a request that asked for an upgrade.
        if !timeouts.traffic.is_half_closed.get() {
            timeout(LINGER_SILENCE, io.shutdown()).await.ok();
        }
        if caller.may_be_sending.get() || was_malformed || !parts.read_buf.is_empty() {
            timeout(LINGER_TIME, linger(&caller)).await.ok();
        }
    }
}

/// Closing with data unread sends a reset, which can wipe the response before the client reads it.
async fn linger(caller: &Caller) {
    let (mut scrap, mut total) = (vec![0; 16 * 1024], 0);
    while total < LINGER_BYTES {
        let mut buffer = ReadBuf::new(&mut scrap);
        let read = poll_fn(|context| {
            Pin::new(&mut *caller.socket.borrow_mut()).poll_read(context, &mut buffer)
        });
        if !matches!(timeout(LINGER_SILENCE, read).await, Ok(Ok(()))) || buffer.filled().is_empty()
        {
            return;
        }
        total += buffer.filled().len();
    }
}

async fn serve_http2(
    io: impl AsyncRead + AsyncWrite + Unpin + 'static,
    caller: Rc<Caller>,
    mut timeouts: Timeouts,
) {
    let body_timeout = timeouts.worker.site().gateway.server.body_timeout;
    let mut builder = http2::Builder::new(Streams { caller: caller.clone(), body_timeout });
    builder
        .max_concurrent_streams(MOST_STREAMS)
        .max_header_list_size(LARGEST_HEAD as u32)
        .max_send_buf_size(BUFFER)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW);
    let (worker, backlog) = (timeouts.worker.clone(), Backlog::default());
    timeouts.backlog = Some(backlog.clone());
    let service = service_fn(|request: Request<Incoming>| {
        let (is_head, backlog) = (request.method() == Method::HEAD, backlog.clone());
        let (busy, site) = (Busy::begin(&caller), worker.site());
        async move { proxy::serve(request, busy, site).await.map(|reply| backlog.track(reply, is_head)) }
    });
    let mut connection = builder.serve_connection(TokioIo::new(io), service);
    poll_fn(|context| {
        std::task::ready!(timeouts.poll_rest(context, &caller));
        while Pin::new(&mut connection).poll(context).is_pending() {
            match std::task::ready!(timeouts.poll(context, &caller, false)) {
                Verdict::Finish => Pin::new(&mut connection).graceful_shutdown(),
                Verdict::Cut => break,
            }
        }
        Poll::Ready(())
    })
    .await;
    drop(connection);
    // A client that is still reading goes on sending window updates.
    if caller.requests.get() > 0 && !timeouts.traffic.is_blocked.get() {
        socket2::SockRef::from(&*caller.socket.borrow()).shutdown(Shutdown::Write).ok();
        timeout(LINGER_TIME, linger(&caller)).await.ok();
    }
}
