//! One client's connection, from its first byte to its last.

mod date;
mod http1;
mod http2;
mod linger;
mod timeouts;

use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use bytes::BytesMut;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;

use super::listeners::Entrance;
use super::listeners::screening::{screen, turn_away};
use super::preface;
use super::socket::Socket;
use super::workers::{Arrival, Worker};
use crate::policy::{Peer, Scheme};
use crate::proxy::Caller;
use crate::shield::Seat;
use crate::telemetry::Outcome;
use crate::tls::{ALPN_HTTP2, Acceptor};
use crate::upstream::Stream;
use timeouts::Timeouts;

/// A handshake counts as abandoned after this, though it may still finish.
const HANDSHAKE_LEFT_OPEN: Duration = Duration::from_secs(4);

#[cfg(any(test, fuzzing))]
pub(crate) use http1::fuzz::fuzz as fuzz_request;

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
    let io: Box<dyn Stream> = match transport {
        Transport::Plain(socket) => Box::new(socket),
        Transport::Tls(stream) => stream,
    };
    let mut serving: Pin<Box<dyn Future<Output = ()>>> = if is_http2 {
        Box::pin(http2::serve(io, caller.clone(), timeouts))
    } else {
        Box::pin(http1::serve(io, caller.clone(), timeouts))
    };
    let unfinished = Unfinished(&caller);
    serving.as_mut().await;
    std::mem::forget(unfinished);
}

/// Dropped ahead of a connection's responses when it is evicted or its worker stops, to say which.
struct Unfinished<'a>(&'a Caller);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        // A connection with a response under way is evicted only if it has stalled.
        let has_stalled = self.0.seat.presence.is_evicted();
        self.0.cut.set(Some(if has_stalled {
            Outcome::CutClientStalled
        } else {
            Outcome::CutShutdown
        }));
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
    stream.set_nonblocking(true)?;
    let (mut stream, mut early) = (TcpStream::from_std(stream)?, BytesMut::new());
    // From anyone else, such a header is just a malformed request.
    if entrance.proxy_protocol
        && worker.site().gateway.policy.trust.proxies.contains(address.to_canonical())
    {
        address = preface::read_proxy_header(&mut stream, &mut early).await?.unwrap_or(address);
        let source = screen(seat.shield(), &worker.site().gateway, address, entrance);
        if let Err(rebuff) = source.and_then(|source| seat.assign(source)) {
            turn_away(&stream.into_std()?, rebuff, seat.shield(), entrance);
            return Err(io::ErrorKind::PermissionDenied.into());
        }
    }
    let Some(acceptor) = &entrance.tls else {
        let is_http2 = preface::is_http2(&mut stream, &mut early).await?;
        let transport = Transport::Plain(Socket::new(stream, early.freeze()));
        return Ok((transport, Peer::new(address, Scheme::Http, entrance.port), seat, is_http2));
    };
    let stream = Box::new(shake_hands(acceptor, Socket::new(stream, early.freeze()), &seat).await?);
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(ALPN_HTTP2);
    Ok((Transport::Tls(stream), Peer::new(address, Scheme::Https, entrance.port), seat, is_http2))
}

async fn shake_hands(
    acceptor: &Acceptor,
    socket: Socket,
    seat: &Seat,
) -> io::Result<TlsStream<Socket>> {
    let (handshake, mut accepting) = (Handshake(seat), pin!(acceptor.accept(socket)));
    let Ok(stream) = timeout(HANDSHAKE_LEFT_OPEN, &mut accepting).await else {
        drop(handshake);
        return accepting.await;
    };
    stream.inspect(|_| std::mem::forget(handshake))
}

/// Counts as abandoned when dropped, whether it failed, was left open or gave way.
struct Handshake<'a>(&'a Seat);

impl Drop for Handshake<'_> {
    fn drop(&mut self) {
        self.0.note_abandoned_handshake();
    }
}
