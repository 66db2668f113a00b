//! One client's connection, from its first byte to its last.

mod http1;
mod http2;
mod linger;
mod timeouts;
mod turn;

use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::BytesMut;
use tokio::net::TcpStream;
use tokio::task::{spawn_local, yield_now};
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;

use super::preface;
use super::screening::{ListenerConfig, refuse, screen};
use super::socket::Socket;
use super::worker::{Accepted, Counted, Worker};
use crate::gateway::clock;
use crate::gateway::proxy::Downstream;
use crate::gateway::shield::ConnectionPermit;
use crate::gateway::telemetry::Cause;
use crate::gateway::telemetry::Outcome;
use crate::gateway::tls::{ALPN_HTTP2, Acceptor, Greeting, LARGEST_HELLO, Opening, Proof};
use crate::http::Stream;
use crate::policy::{ConnectionInfo, Fingerprint, Scheme, TlsInfo};
use timeouts::Timeouts;

#[cfg(any(test, fuzzing))]
pub(crate) use http2::intake::fuzz::fuzz as fuzz_frames;
pub(super) use turn::speed_up_slow_line;

/// A handshake counts as abandoned after this, though it may still finish.
const HANDSHAKE_LEFT_OPEN: Duration = Duration::from_secs(4);
/// The memory of a handshake, besides what the client has sent.
const HANDSHAKE_BYTES: usize = 24 * 1024;

enum ClientStream {
    Plain(Socket),
    Tls(Box<TlsStream<Socket>>),
}

/// Its task is kept small, since an idle connection has it for as long as it is open.
pub(super) fn spawn(accepted: Accepted, worker: Rc<Worker>) {
    let (presence, unread) = (accepted.permit.presence.clone(), accepted.permit.presence.clone());
    let opening = Box::pin(open(accepted, worker));
    spawn_local(async move {
        let serving = pin!(async {
            let Some(mut open) = opening.await else { return };
            open.serving.as_mut().await;
            open.is_finished = true;
        });
        presence.until_evicted(serving).await;
    });
    // What a new socket has to read is known only once the runtime has looked at it.
    spawn_local(async move {
        let began = clock::now();
        yield_now().await;
        unread.note_read(began);
    });
}

/// A connection whose client and protocol are known.
struct Open {
    serving: Pin<Box<dyn Future<Output = ()>>>,
    downstream: Rc<Downstream>,
    is_finished: bool,
    _count: Counted,
}

/// When its worker stops, this runs ahead of the end of its responses, to tell them why.
impl Drop for Open {
    fn drop(&mut self) {
        if !self.is_finished {
            self.downstream.cut.set(Some(Outcome::CutShutdown));
        }
    }
}

async fn open(accepted: Accepted, worker: Rc<Worker>) -> Option<Open> {
    let task = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
    let Accepted { stream, address, listener_config, permit, count } = accepted;
    let mut timeouts = Timeouts::new(worker.clone(), task.clone());

    let mut negotiating = pin!(negotiate(stream, address, permit, &listener_config, &worker));
    let negotiated = poll_fn(|context| match negotiating.as_mut().poll(context) {
        Poll::Ready(negotiated) => Poll::Ready(negotiated.ok()),
        Poll::Pending => timeouts.poll_first_head(context).map(|()| None),
    });
    let (client, (mut peer, proof), permit, is_http2) = negotiated.await?;
    peer.dialect = listener_config.dialect;

    let socket = match &client {
        ClientStream::Plain(socket) => socket,
        ClientStream::Tls(stream) => stream.get_ref().0,
    };
    timeouts.traffic = socket.traffic.clone();
    let (opening, socket) =
        (Opening { listener: listener_config.id, proof }, socket.stream.clone());
    let downstream = Rc::new(Downstream::new(peer, opening, socket, permit, is_http2, task));
    let io: Box<dyn Stream> = match client {
        ClientStream::Plain(socket) => Box::new(socket),
        ClientStream::Tls(stream) => stream,
    };
    let serving: Pin<Box<dyn Future<Output = ()>>> = if is_http2 {
        Box::pin(http2::serve(io, downstream.clone(), timeouts))
    } else {
        Box::pin(http1::serve(io, downstream.clone(), timeouts))
    };
    Some(Open { serving, downstream, is_finished: false, _count: count })
}

/// Learns who the client is and whether it speaks HTTP/2.
async fn negotiate(
    stream: std::net::TcpStream,
    mut address: IpAddr,
    mut permit: ConnectionPermit,
    listener_config: &ListenerConfig,
    worker: &Worker,
) -> io::Result<(ClientStream, (ConnectionInfo, Proof), ConnectionPermit, bool)> {
    stream.set_nonblocking(true)?;
    let (mut stream, mut early) = (TcpStream::from_std(stream)?, BytesMut::new());
    let note_refusal =
        |cause, address| worker.state().snapshot.meters.refusals.note_connection(cause, address);
    // From anyone else, such a header is just a malformed request.
    if listener_config.proxy_protocol
        && worker.state().snapshot.policy.trust.proxies.contains(address.to_canonical())
    {
        address = preface::read_proxy_header(&mut stream, &mut early).await?.unwrap_or(address);
        let source = screen(permit.shield(), &worker.state().snapshot, address, listener_config);
        if let Err(refusal) = source.and_then(|source| permit.assign(source)) {
            note_refusal(Cause::of_action(refusal.cause), address);
            refuse(&stream.into_std()?, refusal, permit.shield(), listener_config);
            return Err(io::ErrorKind::PermissionDenied.into());
        }
    }
    let Some(acceptor) = &listener_config.tls else {
        let is_http2 = preface::is_http2(&mut stream, &mut early).await?;
        let client = ClientStream::Plain(Socket::new(stream, early.freeze()));
        let info = ConnectionInfo::new(address, Scheme::Http, listener_config.port);
        return Ok((client, (info, Proof::NotAsked), permit, is_http2));
    };
    let (stream, Greeting { fingerprint, proof, client_cert }) =
        handshake_tls(acceptor, Socket::new(stream, early.freeze()), address, &permit)
            .await
            .inspect_err(|error| note_refusal(Cause::of_handshake(error), address))?;
    let stream = Box::new(stream);
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(ALPN_HTTP2);
    let mut info = ConnectionInfo::new(address, Scheme::Https, listener_config.port);
    info.tls = Some(Box::new(tls_info(stream.get_ref().1, fingerprint)));
    info.client_cert = client_cert;
    Ok((ClientStream::Tls(stream), (info, proof), permit, is_http2))
}

fn tls_info(session: &rustls::ServerConnection, fingerprint: Option<Fingerprint>) -> TlsInfo {
    let is_1_2 = session.protocol_version() == Some(rustls::ProtocolVersion::TLSv1_2);
    let version = if is_1_2 { "TLSv1.2" } else { "TLSv1.3" };
    TlsInfo { version, server_name: session.server_name().map(Box::from), fingerprint }
}

async fn handshake_tls(
    acceptor: &Acceptor,
    socket: Socket,
    address: IpAddr,
    permit: &ConnectionPermit,
) -> io::Result<(TlsStream<Socket>, Greeting)> {
    let (handshake, traffic) = (Handshake(permit), socket.traffic.clone());
    let (mut buffered, mut accept) =
        (permit.open_account().buffer(0), pin!(acceptor.accept(socket, address)));
    let mut accepting = poll_fn(|context| {
        let accepted = accept.as_mut().poll(context);
        // rustls has one copy of the hello, and the fingerprint is read from another.
        buffered.set(HANDSHAKE_BYTES + 2 * traffic.bytes_read.get().min(LARGEST_HELLO));
        accepted
    });
    let Ok(stream) = timeout(HANDSHAKE_LEFT_OPEN, &mut accepting).await else {
        drop(handshake);
        return accepting.await;
    };
    stream.inspect(|_| std::mem::forget(handshake))
}

/// Counts as abandoned when dropped, whether it failed, was left open or gave way.
struct Handshake<'a>(&'a ConnectionPermit);

impl Drop for Handshake<'_> {
    fn drop(&mut self) {
        self.0.note_abandoned_handshake();
    }
}
