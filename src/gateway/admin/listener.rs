//! The admin listener's connections, capped in number and in time.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::os::unix::net::UnixDatagram;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::HeaderValue;
use http::header::CONNECTION;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use super::routes;
use super::state::{Socket, ThreadState};
use crate::http::Stream;

const MAX_CONNECTIONS: usize = 64;
const LARGEST_HEAD: usize = 64 * 1024;
/// For a request's head, the quiet before it included.
const HEAD_TIMEOUT: Duration = Duration::from_secs(20);
/// After this a connection is asked to end, and then has `LAST_ANSWER` to do so.
const LONGEST_CONNECTION: Duration = Duration::from_secs(300);
const LAST_ANSWER: Duration = Duration::from_secs(30);
/// In an upgrade, a connection that has yet to send its request gets this long.
const FIRST_REQUEST: Duration = Duration::from_secs(1);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
const SPARE_DESCRIPTORS: usize = 4;

/// Held back, so that the listener can still answer when the process has no others left.
#[derive(Default)]
struct Spares(RefCell<Vec<UnixDatagram>>);

impl Spares {
    fn refill(&self) {
        let mut held = self.0.borrow_mut();
        let missing = SPARE_DESCRIPTORS - held.len();
        held.extend((0..missing).map_while(|_| UnixDatagram::unbound().ok()));
    }

    /// It does not wait, or another thread would take the descriptor meanwhile.
    fn accept(&self, listener: &TcpListener) -> Option<TcpStream> {
        drop(self.0.borrow_mut().pop());
        let accepted = listener.accept().now_or_never();
        self.refill();
        Some(accepted?.ok()?.0)
    }
}

pub(super) async fn serve(
    mut sockets: watch::Receiver<Option<Arc<Socket>>>,
    state: Rc<ThreadState>,
) {
    let mut connections = VecDeque::new();
    loop {
        let socket = sockets.borrow_and_update().clone();
        let until_paused = async {
            let mut is_paused = state.gateway.is_paused.subscribe();
            tokio::select! {
                biased;
                _ = is_paused.wait_for(|is_paused| *is_paused) => {}
                never = accept(socket, &state, &mut connections) => match never {},
            }
            drop(is_paused);
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            changed = sockets.changed() => if changed.is_err() { return },
            never = until_paused => match never {},
        }
    }
}

async fn accept(
    socket: Option<Arc<Socket>>,
    state: &Rc<ThreadState>,
    connections: &mut VecDeque<JoinHandle<()>>,
) -> Infallible {
    let Some(socket) = socket else { return std::future::pending().await };
    let listener = loop {
        match socket.listener.try_clone().and_then(TcpListener::from_std) {
            Ok(listener) => break listener,
            Err(_) => sleep(PAUSE_AFTER_ERROR).await,
        }
    };
    let spares = Rc::new(Spares::default());
    loop {
        spares.refill();
        let accepted = listener.accept().await.ok().map(|(stream, _)| stream);
        let Some(stream) = accepted.or_else(|| spares.accept(&listener)) else {
            sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        // The oldest makes way, so that idle connections cannot shut out a health check.
        if connections.len() >= MAX_CONNECTIONS {
            connections.pop_front().inspect(JoinHandle::abort);
        }
        let is_paused = state.gateway.is_paused.subscribe();
        let (serving, spares) =
            (serve_connection(stream, socket.configured, state.clone(), is_paused), spares.clone());
        connections.push_back(spawn_local(async move {
            serving.await;
            spares.refill();
        }));
        tokio::task::yield_now().await;
    }
}

async fn serve_connection(
    stream: TcpStream,
    listener_config: SocketAddr,
    state: Rc<ThreadState>,
    mut is_paused: watch::Receiver<bool>,
) {
    stream.set_nodelay(true).ok();
    let tls = state.gateway.view.load().tls.clone();
    let stream: Box<dyn Stream> = match tls {
        None => Box::new(stream),
        Some(acceptor) => match timeout(HEAD_TIMEOUT, acceptor.accept(stream)).await {
            Ok(Ok(stream)) => Box::new(stream),
            _ => return,
        },
    };
    let has_asked = Cell::new(false);
    let service = service_fn(|request| {
        let state = state.clone();
        has_asked.set(true);
        async move {
            let mut answer = routes::answer(request, listener_config, &state).await;
            if *state.gateway.is_paused.borrow() {
                answer.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(answer)
        }
    });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(LARGEST_HEAD)
            // A change that has begun is finished, whether or not its client waits to hear of it.
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service)
    );
    let paused = async {
        is_paused.wait_for(|is_paused| *is_paused).await.ok();
        if !has_asked.get() {
            sleep(FIRST_REQUEST).await;
        }
    };
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        _ = timeout(LONGEST_CONNECTION, paused) => {}
    }
    connection.as_mut().graceful_shutdown();
    timeout(LAST_ANSWER, connection).await.ok();
}
