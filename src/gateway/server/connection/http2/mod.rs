//! HTTP/2 with a client. All the streams of a connection run in its task.

mod batch;
mod body;
mod date;
mod stream;

use std::future::poll_fn;
use std::net::Shutdown;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Poll, ready};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::linger::linger;
use super::timeouts::{Timeouts, Verdict};
use crate::gateway::proxy::{Downstream, RequestGuard};
use crate::http::{LARGEST_HEAD, Stream};
use batch::Batched;

const MAX_STREAMS: u32 = 256;
const SEND_BUFFER: usize = 128 * 1024;
/// Far below the connection's, or one upload that waits in a queue would stall the others.
const STREAM_WINDOW: u32 = 256 * 1024;
const CONNECTION_WINDOW: u32 = 32 * STREAM_WINDOW;

pub(super) async fn serve(io: Box<dyn Stream>, downstream: Rc<Downstream>, mut timeouts: Timeouts) {
    let io = Batched::new(io);
    let mut handshake = h2::server::Builder::new()
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(LARGEST_HEAD as u32)
        .max_send_buffer_size(SEND_BUFFER)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .handshake(io.clone());
    let negotiated = poll_fn(|context| match Pin::new(&mut handshake).poll(context) {
        Poll::Ready(connection) => Poll::Ready(connection.ok()),
        Poll::Pending if matches!(io.poll_send(context), Poll::Ready(Err(_))) => Poll::Ready(None),
        Poll::Pending => timeouts.poll_first_head(context).map(|()| None),
    });
    let Some(mut connection) = negotiated.await else { return };

    let mut streams = FuturesUnordered::new();
    poll_fn(|context| {
        let mut has_news = true;
        while has_news {
            ready!(timeouts.poll_rest(context, &downstream));
            // Each accept also writes what is ready, so the streams run between rounds of them.
            while let Poll::Ready(Some(())) = streams.poll_next_unpin(context) {}
            has_news = false;
            while let Poll::Ready(accepted) = connection.poll_accept(context) {
                let Some(Ok((request, sender))) = accepted else { return Poll::Ready(()) };
                let (guard, state) = (RequestGuard::begin(&downstream), timeouts.worker.state());
                streams.push(stream::serve(request, sender, guard, &downstream, state));
                has_news = true;
            }
            if !has_news && let Poll::Ready(Err(_)) = io.poll_send(context) {
                return Poll::Ready(());
            }
            if !has_news && let Poll::Ready(verdict) = timeouts.poll(context, &downstream, false) {
                let Verdict::Finish = verdict else { return Poll::Ready(()) };
                connection.graceful_shutdown();
                has_news = true;
            }
        }
        Poll::Pending
    })
    .await;
    drop((streams, connection, io));

    // A client that is still reading goes on sending window updates.
    if downstream.requests.get() > 0 && !timeouts.traffic.is_blocked.get() {
        socket2::SockRef::from(&*downstream.socket.borrow()).shutdown(Shutdown::Write).ok();
        Box::pin(linger(&downstream)).await;
    }
}
