//! An upstream that knows how many requests it has had at once.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinError;

use crate::Result;
use crate::row::{CAP, Row, WORK};
use crate::task::Task;

pub(crate) struct Upstream {
    pub(crate) port: u16,
    load: Arc<Load>,
    _task: Task,
}

struct Load {
    /// Without these it answers at once.
    workers: Option<Semaphore>,
    in_flight: AtomicUsize,
    peak: AtomicUsize,
}

impl Upstream {
    pub(crate) fn start(row: Row) -> Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        socket.set_tcp_nodelay(true)?;
        socket.set_nonblocking(true)?;
        socket.listen(4096)?;
        let listener = std::net::TcpListener::from(socket);
        let workers = (row == Row::Crowd).then(|| Semaphore::new(CAP));
        let load = Arc::new(Load { workers, in_flight: 0.into(), peak: 0.into() });
        let port = listener.local_addr()?.port();
        Ok(Self { port, _task: Task::start(0, accept(listener, load.clone()))?, load })
    }

    /// The most at once since the last call.
    pub(crate) fn take_peak(&self) -> usize {
        self.load.peak.swap(0, Relaxed)
    }
}

async fn accept(listener: std::net::TcpListener, load: Arc<Load>) {
    let Ok(listener) = TcpListener::from_std(listener) else { return };
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let load = load.clone();
        let service = service_fn(move |_| answer(load.clone()));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

/// Like most applications, it finishes a request even if the connection closes.
async fn answer(load: Arc<Load>) -> std::result::Result<Response<Full<Bytes>>, JoinError> {
    load.peak.fetch_max(load.in_flight.fetch_add(1, Relaxed) + 1, Relaxed);
    let work = tokio::spawn(async move {
        if let Some(workers) = &load.workers {
            let _worker = workers.acquire().await;
            tokio::time::sleep(WORK).await;
        }
        load.in_flight.fetch_sub(1, Relaxed);
    });
    work.await.map(|()| Response::new("ok".into()))
}
